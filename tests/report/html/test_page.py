"""report.html in real Chromium: offline, without an error, and with the records' own figures in its charts."""

import json
from contextlib import contextmanager

import msgspec
import pytest
from pytest import approx

from slothound.analysis.model import Finding
from slothound.report.html.run import write_audit_html
from slothound.report.outputs import write_reports
from slothound.report.table import Column, Table
from support import browser
from support.runs import slothound
from support.synthetic_records import SyntheticAttempt, leak_hunt, write_run

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("report-page")]
MARKUP = '<a href="x.html">a</a><img src=x onerror=alert(1)>%{y}&lt;'
BREAKOUT = "</script><!--<script>alert(2)</script>"


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as launched:
        yield launched


@contextmanager
def opened(chromium, path):
    """Unfolds everything, and insists that every chart was drawn, with no error and no request."""
    with browser.visit(chromium, path.as_uri()) as visit:
        page = visit.page
        page.wait_for_selector("body[data-drawn]")
        for fold in page.locator("details").all():
            fold.locator("summary").click()
        page.locator("details:not([data-drawn])").first.wait_for(state="detached")
        for chart in page.locator(".chart").all():
            assert chart.locator(".point, .js-line, .hm image").count(), chart.get_attribute("aria-label")
        yield page
    assert visit.errors == []
    assert [url for url in visit.requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True, level=2))


def drawn(within):
    """Each chart's traces, as Plotly holds them."""
    return within.locator(".chart").evaluate_all("charts => charts.map(chart => chart.data)")


def with_look(traces, look):
    return [trace for trace in traces if trace.get("meta", {}).get("look") == look]


def test_the_timeline_draws_each_leak_where_it_happened(chromium, tmp_path):
    """backend starts every 10 s in slot 1, leaves after 1 s, and its slot runs on until 9.9 s; the grace is 2 s."""
    write_reports(write_run(tmp_path, leak_hunt(simulated=True)))
    with opened(chromium, tmp_path / "report.html") as page:
        assert page.locator("h2").all_inner_texts()[:2] == ["Findings", "Slot timeline"]
        assert "backend (buffered) left 6 requests running" in page.locator(".findings dd").first.inner_text()
        assert page.locator("body > .banner").inner_text().startswith("SIMULATED")
        leaking, cured = drawn(section(page, "Slot timeline"))
        (leaks,) = with_look(leaking, "orphaned")
        assert leaks["y"] == [1] * 6
        assert leaks["base"] == approx([3, 13, 23, 33, 43, 53], abs=0.01)
        assert leaks["x"] == approx([6.9] * 6, abs=0.5)
        assert leaks["marker"]["pattern"]["shape"]
        (hang_ups,) = (trace for trace in leaking if trace.get("name") == "hang-up")
        assert hang_ups["x"] == approx([1, 11, 21, 31, 41, 51])
        assert with_look(cured, "orphaned") == []

        (shares,) = drawn(section(page, "Where the slot time went"))
        (leaked,) = with_look(shares, "leaked")
        assert leaked["x"] == approx([6 * 6.9 / 120], abs=0.02)
        assert leaked["marker"]["color"] == leaks["marker"]["color"]
        for row in (0, 1):
            assert sum(x for bar in shares for x, y in zip(bar["x"], bar["y"], strict=True) if y == row) == approx(
                1, abs=0.001
            )
        assert not section(page, "Abandonment").count()


def test_a_sweep_of_two_settings_marks_its_invalid_cell(chromium, tmp_path):
    attempts = []
    for cell, (users, parallel) in enumerate([(1, 2), (2, 2), (1, 4), (2, 4)], 1):
        settings = {"users": users, "server.parallel": parallel}
        attempt = SyntheticAttempt(cell=cell, settings=settings, problem="generator_lag" if cell == 4 else None)
        for slot in range(users):
            attempt.user(total=2, tokens=50 * parallel, slot=slot)
        for at in range(12):
            attempt.request(at=at, ttft=None, total=3 + at / 10, outcome="abandoned", reason="patience")
        attempts.append(attempt.poll(queued=lambda at: 7 * (at > 15)).health())
    write_reports(write_run(tmp_path, attempts))
    with opened(chromium, tmp_path / "report.html") as page:
        charts = drawn(section(page, "The sweep"))
        two_slots, four_slots, invalid = charts[0]
        assert (two_slots["x"], two_slots["y"], four_slots["y"]) == ([1, 2], [50, 100], [100, None])
        assert (invalid["name"], invalid["x"]) == ("invalid cell", [2])
        heat_map = next(traces[0] for traces in charts if traces[0].get("type") == "heatmap")
        assert (heat_map["z"], heat_map["text"][1][1]) == ([[50, 100], [100, None]], "invalid")
        assert section(page, "Slot timeline").locator("h3 .tag", has_text="invalid").count() == 1
        (queue,) = with_look(drawn(section(page, "Slot timeline"))[0], "queue")
        assert {(x > 15, y) for x, y in zip(queue["x"], queue["y"], strict=True)} == {(False, 0), (True, 7)}
        assert "follows from the scenario's patience" in section(page, "Abandonment").inner_text()
        assert "bends at 3 s" in section(page, "Abandonment").locator(".chart").first.text_content()
        assert not page.locator("body > .banner").count()


def test_text_from_a_scenario_or_a_server_stays_text(chromium, tmp_path):
    attempts = []
    for cell, model in enumerate((MARKUP, BREAKOUT), 1):
        attempt = SyntheticAttempt(
            {"clients": {"chat": {"kind": "fast"}}, "description": BREAKOUT},
            cell=cell,
            settings={"workload.model": model},
        )
        attempt.attempt = msgspec.structs.replace(
            attempt.attempt, server=msgspec.structs.replace(attempt.attempt.server, model=MARKUP)
        )
        attempts.append(attempt.user(slot=0).poll())
    write_reports(write_run(tmp_path, attempts, name=BREAKOUT))
    with opened(chromium, tmp_path / "report.html") as page:
        assert page.locator("h1").inner_text() == page.locator(".question").inner_text() == BREAKOUT
        assert MARKUP in section(page, "Server").inner_text()
        labels = section(page, "Where the slot time went").locator(".ytick").all_text_contents()
        for text, label in zip((MARKUP, BREAKOUT), labels, strict=True):
            assert text.replace(" ", "") in label.replace(" ", "").replace("\u200b", "")
        assert page.locator("img, .main-svg a").count() == 0


def test_the_policy_refuses_a_script_that_slipped_in(chromium, tmp_path):
    write_reports(write_run(tmp_path, [SyntheticAttempt().user(slot=0).poll()]))
    path = tmp_path / "report.html"
    path.write_text(path.read_text().replace("<main>", "<main><script>document.title = 'ran'</script>", 1))
    with browser.visit(chromium, path.as_uri()) as visit:
        assert visit.page.title() != "ran"
    assert any("Content Security Policy" in error for error in visit.errors)


def test_a_comparison_draws_its_regression_on_the_worse_side(chromium, tmp_path):
    for name, tokens in (("base", 100), ("new", 70)):
        write_run(tmp_path / name, [SyntheticAttempt().user(total=2, tokens=tokens, slot=0).poll()])
    assert slothound("compare", tmp_path / "base", tmp_path / "new", "--out", tmp_path / "out").returncode == 1
    assert json.loads((tmp_path / "out/comparison.json").read_text())["exit_code"] == 1
    with opened(chromium, tmp_path / "out/comparison.html") as page:
        (changes,) = drawn(section(page, "What changed"))
        throughput = next(point for point in changes if point["text"].startswith("throughput"))
        assert (throughput["name"], throughput["x"]) == ("regression", approx([0.3]))
        assert section(page, "Slot timeline").locator("h4").all_inner_texts() == ["Base", "New"]


def test_an_audit_opens_the_experiment_that_leaked(chromium, tmp_path):
    finding = Finding(kind="audit", label="FAIL", tone="bad", sentence=MARKUP)
    table = Table("Checks", [Column("check", numeric=False), Column("verdict")], [[BREAKOUT, "fail"]])
    write_audit_html(write_run(tmp_path, leak_hunt()), "tiny", [finding], [table])
    with opened(chromium, tmp_path / "report.html") as page:
        assert page.locator(".findings dd").inner_text() == MARKUP
        assert page.get_by_role("cell", name=BREAKOUT).count() == 1
        assert with_look(drawn(section(page, "Slot timeline").locator("div.panel"))[0], "orphaned")
        assert section(page, "Slot timeline").locator("details").count() == 1
