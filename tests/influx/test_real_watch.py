"""The ops review, on a real influxd that a watch of a real llama-server streamed to. summary.json has the values."""

import json
import os
import subprocess

import pytest
from pytest import approx

from influx.grafana import shown
from influx.influxd import PASSWORD, publish, view_of
from support.llama import llama
from support.runs import COMMAND, slothound
from support.traffic import Traffic

pytestmark = [pytest.mark.real, pytest.mark.heavy]


def test_the_dashboard_shows_a_real_leak_as_the_summary_has_it(influx, tmp_path):
    streamed, published, folder = influx.bucket(), influx.bucket(), tmp_path / "watch"
    with llama(tmp_path, "--parallel", 4, "--ctx-size", 32768) as url, Traffic(url) as traffic:
        command = [*COMMAND, "watch", "--url", url, "--out", folder, "--period", "3s", "--duration", "150s"]
        command += ["--influx", influx.url]
        with subprocess.Popen(command, env=os.environ | streamed.env, stdout=subprocess.DEVNULL) as watch:
            try:
                streamed.wait_for("SELECT window_s FROM watch_period")
                traffic.repeat(stream=True, tokens=7000)
                traffic.repeat(stream=False, tokens=7000, patience_s=0.5, pause_s=6, after_s=0.5)
                streamed.wait_for("SELECT leaked_s FROM watch_client WHERE leaked_s > 0")
                growing = slothound("report", folder)
            finally:
                watch.terminate()
    assert "LEAK" in growing.stdout
    summary, view = json.loads((folder / "summary.json").read_text()), view_of(publish(folder, published))

    def values(title, *names):
        return [row[name] for row in shown(streamed, title, view) for name in names]

    states, leakers = (
        summary["states"],
        {name: each for name, each in sorted(summary["clients"].items()) if "leak" in each["episode_totals"]},
    )
    assert values("Slot time leaked", "leaked") == approx([summary["leaked_share"]])
    assert values("Each period's slot time", *states) == approx(list(states.values()))
    assert values("Episodes", "leak") == [summary["episode_totals"]["leak"]["n"]]
    leaking_s = sum(cell["window_s"] for cell in summary["cells"] if cell["verdict"] == "leak")
    assert values("Time by verdict on leaks", "leak") == approx([leaking_s])
    assert values("Who leaked", "client") == list(leakers)
    assert values("Who leaked", "cost") == approx(
        [each["episode_totals"]["leak"]["cost_s"] for each in leakers.values()]
    )
    assert max(values("Most slot time lost", "cost")) == approx(summary["episodes"][0]["cost_s"][1])
    assert streamed.dump()["watch_period"] == published.dump()["watch_period"]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.rglob("*.*"))
