"""The public probe: on its own, and as docs/anatomy.md puts it around requests and sseclient-py."""

import itertools
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from slothound.errors import BadInput
from slothound.probe import Probe
from slothound.report.html.plot import Pen
from slothound.report.html.traces import Mark, read_trace, trace_chart
from support.runs import rows, slothound
from support.sim import simulator

HEADER = "at_s,mark,event,held_bytes,unread_bytes\n"
CHECK_IMPORTS = """
from slothound.report.html.traces import write_trace_html
write_trace_html("stream.csv", "by-call.html")
assert not {"locust", "gevent"} & set(sys.modules)
"""


def test_the_documented_client_draws_a_sawtooth_without_locust(tmp_path):
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/anatomy.md").read_text(), re.S)[1]
    with simulator(tmp_path, tokens_per_s=100) as sim:
        command = [sys.executable, "-c", example + CHECK_IMPORTS, sim.url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    marks = rows(tmp_path / "stream.csv")
    reads, parses = ([row for row in marks if row["mark"] == name] for name in ("read", "parse"))
    assert 60 <= len(parses) <= 64  # the tokens, and a few frames around them
    assert all(0 < row["held_bytes"] < 2000 and row["unread_bytes"] is not None for row in reads)
    assert {row["held_bytes"] for row in parses} == {0}

    assert slothound("report", tmp_path / "stream.csv").returncode == 0
    page = (tmp_path / "stream.html").read_text()
    assert f"{len(reads)} reads and {len(parses)} handoffs" in page
    assert page == (tmp_path / "by-call.html").read_text()


def test_held_bytes_follow_reads_and_parses():
    probe = Probe(clock=itertools.count().__next__, max_marks=6)
    probe.accept()
    assert list(probe.reads([b"x" * 100])) == [b"x" * 100]
    probe.skip(10)
    probe.parse(60)
    probe.handoff()
    probe.parse()
    probe.handoff()
    expected = ["accept,1,0,", "read,1,100,", "parse,0,90,", "parse,1,30,", "handoff,1,30,", "parse,2,0,"]
    assert probe.csv() == HEADER + "".join(f"{at}.000000,{row}\n" for at, row in enumerate(expected, 1))


def test_a_read_notes_what_the_kernel_still_holds():
    near, far = socket.socketpair()
    with near, far:
        far.sendall(b"x" * 500)
        probe = Probe(near.fileno())
        probe.read(len(near.recv(200)))
    assert probe.marks[0][3:] == (200, 300)


def test_thinning_keeps_a_single_peak():
    marks = []
    for index in range(10_000):
        marks += [Mark(index / 100, "read", 9999 if index == 777 else 240, None), Mark(index / 100, "parse", 0, None)]
    held = trace_chart("", marks, Pen("#000000")).figure["data"][0]
    assert set(held["y"]) == {0, 240, 9999}
    assert len(held["y"]) < 2000


def test_a_silence_is_not_drawn_as_a_ramp():
    marks = [Mark(0, "read", 240, None), Mark(0, "parse", 0, None), Mark(30, "read", 900, None)]
    held = trace_chart("", marks, Pen("#000000")).figure["data"][0]
    assert list(zip(held["x"], held["y"], strict=True))[-2:] == [(30, 0), (30, 900)]


def test_a_trace_saved_by_a_spreadsheet_is_read(tmp_path):
    (tmp_path / "t.csv").write_bytes(f"\ufeff{HEADER}0.5,read,1,240,\n\n".replace("\n", "\r\n").encode())
    assert read_trace(tmp_path / "t.csv") == [(0.5, "read", 240, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cell,attempt\n1,1\n", "has no column at_s"),
        (HEADER, "has no marks"),
        (HEADER + "0.1,read,1,5,\nnan,read,1,5,\n", "t.csv:3: "),
        (HEADER + "0.1,<b>,1,5,\n", "t.csv:2: "),
        (HEADER + "0.1,read\n", "t.csv:2: "),
    ],
)
def test_a_file_that_is_no_trace_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_trace(tmp_path / "t.csv")
