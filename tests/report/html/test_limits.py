"""What the page draws when there is too much, too little, or something that must not be mailed."""

import json
import re

import msgspec

from slothound.records.reader import RUN, RunFolder
from slothound.report.html import page, timeline
from slothound.report.html.plot import client_pens
from slothound.report.outputs import write_reports
from support.synthetic_records import T0, SyntheticAttempt, leak_hunt, write_run


def html_of(folder):
    """Without the chart library."""
    write_reports(folder)
    return (folder.path / "report.html").read_text().partition("</footer>")[0]


def headings(html):
    return re.findall("<h2>(.*?)</h2>", html)


def test_a_crowded_timeline_keeps_its_leak_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(timeline, "MAX_BARS", 400)
    clients = {"chat": {"kind": "fast"}, "backend": {"kind": "buffered"}}
    attempt = SyntheticAttempt({"clients": clients, "duration": 100}, slots=60)
    for slot in range(59):
        attempt.user(total=4, slot=slot)
    attempt.request("backend", at=70, total=1, held=12, outcome="timed_out", asked_tokens=300, slot=59)
    chart = timeline.timeline(attempt.poll().analysis(), client_pens(clients))
    bars = [trace for trace in chart.figure["data"] if "base" in trace]
    (leak,) = (bar for bar in bars if bar["meta"]["look"] == "orphaned")
    from_s, to_s = chart.figure["layout"]["xaxis"]["range"]
    assert from_s < leak["base"][0] == 73 < to_s
    assert chart.figure["layout"]["yaxis"]["ticktext"][leak["y"][0]] == "59"
    assert sum(len(bar["x"]) for bar in bars) <= 400 + 48
    assert "48 of 60 slots" in chart.caption
    assert "of the 100 s window" in chart.caption


def test_of_many_cells_the_one_that_leaked_is_drawn_first(tmp_path):
    leaking, _ = leak_hunt()
    quiet = [
        SyntheticAttempt({"clients": {"chat": {"kind": "fast"}}, "duration": 8}, cell=cell) for cell in range(2, 16)
    ]
    html = html_of(write_run(tmp_path, [*(attempt.user(slot=0).poll() for attempt in quiet), leaking]))
    assert re.search("<h3>(Cell [0-9]+)", html)[1] == "Cell 1"
    assert "12 of 15 cells are drawn" in html


def test_charts_past_the_budget_are_left_out_with_a_word(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_CHART_BYTES", 12_000)
    html = html_of(write_run(tmp_path, leak_hunt()))
    assert 0 < sum(map(len, re.findall('<script type="application/json">(.*?)</script>', html))) <= 12_000
    assert "To keep this file small" in html


def test_sections_without_data_are_left_out(tmp_path):
    shown = headings(html_of(write_run(tmp_path / "blind", [SyntheticAttempt().user()])))
    assert shown == ["Findings", "Where requests waited", "Figures", "Scenario", "Server", "Generator health"]
    assert "The run ended before any cell began" in html_of(write_run(tmp_path / "empty", []))
    assert "synthetic server_down" in html_of(write_run(tmp_path / "down", [SyntheticAttempt(problem="server_down")]))


def test_no_key_is_shown(tmp_path):
    info = msgspec.to_builtins(write_run(tmp_path, [SyntheticAttempt().user()]).info)
    info["server"]["command"] = ["llama-server", "--api-key", "hunter2", "--threads", "4"]
    info["options"]["document"] = {
        "server": {"args": ["--hf-token=hunter3"]},
        "clients": {"chat": {"workload": {"headers": {"X-Key": "hunter4"}}}},
    }
    (tmp_path / RUN).write_text(json.dumps(info))
    html = html_of(RunFolder(tmp_path))
    assert "hunter" not in html
    assert "--threads 4" in html
    assert "X-Key" in html


def test_a_hang_up_in_the_queue_is_not_pinned_on_the_slots_tenant():
    clients = {"chat": {"kind": "fast"}, "backend": {"kind": "buffered"}}
    attempt = SyntheticAttempt({"clients": clients}, slots=1)
    attempt.request(at=0, total=10, slot=0)
    sent = {"due_at": T0 + 3, "sent_at": T0 + 3, "closed_at": T0 + 4}
    attempt.request("backend", at=10, held=10, outcome="timed_out", asked_tokens=100, slot=0, **sent)
    chart = timeline.timeline(attempt.poll(queued=lambda at: int(3 < at < 10)).analysis(), client_pens(clients))
    marks = {trace["name"]: trace["x"] for trace in chart.figure["data"] if trace.get("mode") == "markers"}
    assert marks == {"hang-up, queued": [4]}
