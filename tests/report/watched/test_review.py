"""`slothound report` on a watch's folder, and its page in real Chromium."""

import json
import shlex

import pytest
from pytest import approx

from slothound.records.trace_file import TracedRequest, TraceFile
from support import browser
from support.runs import slothound
from support.watch_periods import START_AT, office_hours, period, six_hours, write_watch

MARKUP = '<img src=x onerror=alert(1)>{{7*7}} [bold]|*a*\x1b[2J" ' + "x" * 200


def reported(path, periods):
    write_watch(path, periods)
    done = slothound("report", path, env={"TZ": "UTC"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_reports_need_no_raw_sample_and_a_name_stays_text(tmp_path):
    said = reported(tmp_path, six_hours(MARKUP))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [cell["verdict"] for cell in summary["cells"]] == ["clean", "leak", "leak", "leak", "unknown", "clean"]
    assert [cell["leaked_share"] for cell in summary["cells"][::4]] == [0, None]
    assert summary["cells"][1]["leaked_share"] == approx(600 / 14_400)
    assert "watch for longer" in summary["cells"][4]["reason"]
    assert summary["findings"][0]["kind"] == "leak"
    assert "<img src=x onerror=alert(1)>{{7*7}} [bold]|*a* [2J" in said
    assert "\x1b" not in said
    assert r"\<img src=x onerror=alert(1)\>{{7\*7}} \[bold\]\|\*a\*" in (tmp_path / "report.md").read_text()


def test_the_replay_command_takes_the_worst_freeze_from_the_trace(tmp_path):
    folder = tmp_path / "my watch"
    folder.mkdir()
    TraceFile(folder, 10**6).append([TracedRequest(START_AT + at, 50, 20, "log", 0) for at in range(5, 20_000, 10)])
    reported(folder, six_hours())
    lines = [line.strip() for line in (folder / "report.md").read_text().splitlines()]
    assert "# Replay the 5 minutes around the freeze of Mon 4 Jan 01:23:20 UTC." in lines
    replay = shlex.split(next(line for line in lines if line.startswith("slothound run")))
    assert replay[-2:] == ["--url", "http://127.0.0.1:8080"]
    assert "30 requests" in slothound("check", *replay[2:-2]).stdout


def test_a_damaged_period_is_named(tmp_path):
    write_watch(tmp_path, six_hours()).summary_path(3).write_text("{")
    done = slothound("report", tmp_path)
    assert (done.returncode, "000003.json cannot be read" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", [["compare", "."], ["resume"]])
def test_other_commands_say_that_it_is_a_watch(command, tmp_path):
    write_watch(tmp_path, [period(1)])
    done = slothound(*command, ".", cwd=tmp_path)
    assert (done.returncode, "slothound watch" in done.stderr) == (2, True)


@pytest.mark.real
def test_the_page_leads_with_the_worst_episodes_and_fits_a_phone(tmp_path):
    watches = {"hours": six_hours(MARKUP), "month": office_hours(31), "minute": [period(1, length_s=60)]}
    sections = {
        "hours": ["The worst episodes", "The watch at a glance", "Who caused them"],
        "month": ["The worst episodes", "The month at a glance", "Who caused them"],
        "minute": ["Findings", "The watch at a glance", "The clients"],
    }
    hidden = "[...document.querySelectorAll('html, .rows, pre')].filter(e => e.scrollWidth > e.clientWidth).length"
    with browser.chromium() as chromium:
        for name, periods in watches.items():
            reported(tmp_path / name, periods)
            with browser.visit(chromium, (tmp_path / name / "report.html").as_uri(), width=390) as visit:
                page = visit.page
                assert page.locator("h2").all_inner_texts()[:3] == sections[name]
                assert (page.locator("img, script").count(), page.evaluate(hidden)) == (0, 0)
                assert page.locator(".calendar .is-gap").count() == 4 * 31 * (name == "month")
                assert ("<img src=x" in page.locator("dd").first.inner_text()) == (name == "hours")
            assert (visit.errors, len(visit.requests)) == ([], 1)
