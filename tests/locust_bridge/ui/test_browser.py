"""The page in real Chromium, against a real llama-server."""

import pytest
from playwright.sync_api import expect

from support import browser
from support.components import llama_server

PATIENCE_MS = 90_000


@pytest.mark.real
@pytest.mark.heavy
def test_start_a_leaking_mix_see_the_leak_stop_and_open_the_report(program, tmp_path):
    target = ["--model", "tiny", "--llama-server", llama_server(), "--set", "server.args=[--threads, 1]"]
    with (
        program(tmp_path, "slothound ui", *target) as ui,
        browser.chromium() as chromium,
        browser.visit(chromium, ui.url) as visit,
    ):
        page = visit.page
        for name in ("phone", "tab", "quitter", "backend"):
            page.get_by_role("group", name=name).get_by_role("button", name="Remove").click()
        page.get_by_role("group", name="chat").get_by_label("Output tokens").fill("200")
        page.get_by_role("button", name="buffered").click()
        added = page.get_by_role("group", name="buffered")
        added.get_by_label("Name").fill("indexer")
        added.get_by_label("Output tokens").fill("3k")
        added.get_by_label("Think time").fill("2s")
        added.get_by_label("Total timeout").fill("soon")
        page.get_by_label("Number of users").fill("2")
        page.get_by_label("Ramp up").fill("10")
        page.get_by_role("button", name="Start").click()
        page.get_by_text("clients.indexer.timeouts.total must be a time").wait_for()
        added.get_by_label("Total timeout").fill("500ms")
        page.get_by_role("button", name="Start").click()

        page.get_by_role("tab", name="Slots").click()
        for users in ("1", "4"):
            page.get_by_role("button", name="Edit").click()
            page.get_by_label("Number of users").fill(users)
            page.get_by_role("button", name="Update").click()
            if users == "1":
                page.get_by_role("alert").get_by_text("the clients need at least 2").wait_for()
        slots, clients = (page.get_by_role("table", name=name).locator("tbody tr") for name in ("Slots", "Clients"))
        slots.filter(has_text="orphaned, leaked").filter(has_text="indexer").first.wait_for()
        clients.filter(has_text="indexer").get_by_text("leak", exact=True).wait_for()
        page.locator(".sh-banner").get_by_text("of slot time leaked").wait_for()
        expect(slots).to_have_count(8, timeout=PATIENCE_MS)
        ui.until(lambda stats: stats["user_count"] == 4, "/stats/requests")

        page.get_by_role("tab", name="Statistics").click()
        page.get_by_role("row", name="TTFT chat").wait_for()
        page.get_by_role("tab", name="Charts").click()
        page.get_by_role("figure", name="Time to first token by client").locator("circle").first.wait_for()

        page.get_by_role("button", name="Stop").click()
        with page.context.expect_page() as opened:
            page.locator(".sh-banner").get_by_role("link", name="Open the report").click()
        run = ui.last_run()
        problems = {problem["kind"] for problem in run.attempts[0]["problems"]}
        assert problems <= {"generator_lag"}  # a busy machine may invalidate the run, and the report must then say so
        opened.value.get_by_text("lagged" if problems else "indexer (buffered) left").first.wait_for()
        page.get_by_role("button", name="New").click()
        expect(page.get_by_role("group", name="indexer").get_by_label("Total timeout")).to_have_value("500ms")
    assert visit.errors == []
    assert all(url.startswith((ui.url, "data:")) for url in visit.requests)
    verdicts = {name: client["verdict"] for name, client in run.cells[0]["clients"].items()}
    assert verdicts.keys() == {"chat", "indexer"}
    assert verdicts["indexer"] == "leak" != verdicts["chat"]
    assert "launch_slot" in (run.path / "server.log").read_text()
