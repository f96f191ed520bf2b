"""The shipped scenario, scaled down, from the command line to the shapes in its report."""

import html
import json
import re
from itertools import pairwise

from support.runs import run


def test_incremental_draws_a_sawtooth_and_join_a_ramp(tmp_path):
    changes = [
        "duration=4s",
        "workload.output_tokens=60",
        "simulator.tokens_per_s=50",
        "clients.redraw.render.per_chunk=60ms",
    ]
    done = run(tmp_path, "parser-anatomy", "--sim", "--workers", 1, *(f"--set={change}" for change in changes))
    causes = {name: client["diagnosis"]["cause"] for name, client in done.cells[0]["clients"].items()}
    assert causes == {"incremental": "healthy", "sseclient": "healthy", "join": "parser", "redraw": "consumer"}

    page = (done.path / "report.html").read_text()
    found = re.findall(r'<h4>([^<]*)</h4>\s*<div[^>]*></div>\s*<script type="application/json">(.*?)</script>', page)
    charts = {html.unescape(title): json.loads(figure)["data"] for title, figure in found}
    for title in ("incremental: healthy", "sseclient: healthy"):
        held = charts[title][0]["y"]
        assert sum(before > 0 and after == 0 for before, after in pairwise(held)) > 20
    held = charts["join: buffered by the parser"][0]["y"]
    rising = held[: held.index(max(held)) + 1]
    assert rising == sorted(rising)
    assert len(set(rising)) > 20
    assert rising[-1] > 60 * 200  # the whole body: a frame is over 200 bytes
    assert held[-1] == 0
    assert set(charts["incremental: healthy"][2]["y"]) == {0, 1, 2, 3}  # a row for each mark
