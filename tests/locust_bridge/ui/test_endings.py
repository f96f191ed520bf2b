"""What the page says when a run ends under the user's hands, when its server falls silent, and when it is invalid."""

import json
import re
import time
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from audit.flawed import flawed
from support import browser
from support.runs import scenario_file
from support.sim import simulator

PATIENCE_MS = 90_000
SCENARIO = {
    "workload": {"output_tokens": 120},
    "clients": {"chat": {"kind": "fast", "think_time": "200ms"}},
    "server": {"hang_timeout": "15s"},
    "simulator": {"tokens_per_s": 50},
}
LOCUSTFILE = "from slothound.users import FastReader\nclass Chat(FastReader):\n    settings = {'think_time': 1}\n"


@pytest.mark.parametrize("command", ["slothound ui", "locust"])
def test_an_update_for_a_run_that_has_ended_starts_no_load(program, tmp_path, command):
    (tmp_path / "mine.py").write_text(LOCUSTFILE)
    with simulator(tmp_path, profile="fixed") as sim:
        arguments = ["-f", "mine.py", "--host", sim.url] if command == "locust" else ["--url", sim.url, "--workers", 0]
        with program(tmp_path, command, *arguments) as ui:
            assert ui.swarm(5)["success"]
            first = {"edit_dialog": "a", "edit_start": ui.json("/slothound/live")["start"]}
            assert ui.swarm(6, **first)["success"]
            ui.ask("/stop", {})
            refusals = [ui.swarm(7, **first)]
            ui.last_run()
            refusals.append(ui.swarm(7, **first))
            refusals.append(json.loads(ui.ask("/swarm", {"user_count": 7, "spawn_rate": 1}, {"Origin": ui.url})[2]))
            assert ui.json("/slothound/live")["phase"] == "idle"

            assert ui.swarm(5, host=sim.url)["success"]
            refusals.append(ui.swarm(7, **first))
            assert "another has started" in ui.json("/slothound/live?dialog=a")["refusal"]
            assert ui.json("/slothound/live?dialog=b")["refusal"] == ""
            ui.stop()
    for answer in refusals:
        assert not answer["success"]
        assert answer["message"].startswith("The run has ended")
    counts = [path.read_text() for path in tmp_path.glob("runs/*/user_counts.csv")]
    assert len(counts) == 2
    assert not any(",7," in text for text in counts)


def test_a_server_that_answers_polls_and_generates_nothing_is_not_called_clean(program, tmp_path):
    scenario = scenario_file(tmp_path, {key: SCENARIO[key] for key in ("workload", "clients")})
    with flawed() as server, program(tmp_path, "slothound ui", scenario, "--url", server.url, "--workers", 0) as ui:
        assert ui.swarm(1)["success"]
        ui.until(lambda live: live["slots_view"]["verdict"] == "clean")
        server.flaw = "freezes"
        view = ui.until(lambda live: live["slots_view"]["verdict"] == "no tokens")["slots_view"]
    assert "has generated nothing for" in view["headline"]
    assert [client["verdict"] for client in view["clients"]] == ["unknown"]


@pytest.mark.real
@pytest.mark.heavy
def test_the_page_shows_no_good_news_that_it_cannot_back(program, tmp_path):
    with (
        program(tmp_path, "slothound ui", scenario_file(tmp_path, SCENARIO), "--sim", "fixed", "--workers", 1) as ui,
        browser.chromium() as chromium,
        browser.visit(chromium, ui.url) as visit,
    ):
        page = visit.page
        banner, green = page.locator(".sh-banner"), page.locator(".sh-clean, .sh-good")
        states = page.get_by_role("table", name="Slots").locator("tbody td:nth-child(2)")
        (server,) = ui.children("slothound.simulator")
        page.get_by_role("button", name="Start").click()
        page.get_by_role("tab", name="Slots").click()
        banner.locator(".sh-clean").wait_for()

        server.suspend()
        paused_at = time.monotonic()
        try:
            banner.get_by_text("no answer for").wait_for()
            assert (green.count(), set(states.all_inner_texts())) == (0, {"unobserved"})
            page.get_by_role("button", name="Stop").click()
            found = ui.until(lambda live: live["phase"] != "loading")["slots_view"]
            assert found["verdict"] in ("no answer", "invalid")
            for said_s in re.findall(r"no answer for (\d+) s", found["headline"]):
                assert 4 <= int(said_s) <= time.monotonic() - paused_at + 5
            banner.get_by_role("link", name="Open the report").wait_for()
        finally:
            with suppress(psutil.NoSuchProcess):  # slothound ends a server of its own that hung
                server.resume()
        expect(banner).to_contain_text("This run is invalid")
        assert (green.count(), set(states.all_inner_texts())) == (0, {"unobserved"})
        assert not re.search(r"\d%|on time", page.locator("section.sh").inner_text() + banner.inner_text())

        # The Update is held back on its way until the run is over, as when the two cross.
        def after_the_end(route):
            ui.stop()
            route.continue_()

        page.get_by_role("button", name="New").click()
        page.get_by_role("button", name="Start").click()
        page.get_by_role("button", name="Edit").click()
        page.route("**/swarm", after_the_end)
        page.get_by_role("button", name="Update").click()
        expect(banner).to_contain_text("The run has ended", timeout=PATIENCE_MS)
        page.get_by_role("button", name="New").wait_for()
        live = ui.json("/slothound/live")
        assert (live["phase"], len(live["runs"])) == ("idle", 2)
    assert visit.errors == []
