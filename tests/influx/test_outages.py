"""Real runs while a real influxd dies, comes back, hangs or refuses."""

import os
import shlex
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

from support.runs import COMMAND, Run, rows, run, scenario_file, slothound

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("influx-outages")]

SCENARIO = {
    "workload": {"prompt_tokens": 8, "output_tokens": 40},
    "simulator": {"tokens_per_s": 300},
    "clients": {"chat": {"kind": "fast"}},
    "warmup": 0,
    "duration": "1s",
}
FILES = {"request": "requests.csv", "slot_sample": "slots.csv", "server": "polls.csv", "generator": "health.csv"}


def assert_counts_equal(bucket, path):
    points = bucket.dump()
    for measurement, name in FILES.items():
        stored = Counter((int(point["cell"]), int(point["attempt"])) for point in points[measurement])
        assert stored == Counter((row["cell"], row["attempt"]) for row in rows(path / name)), name


@contextmanager
def running(tmp_path, bucket):
    """A cell that goes on until the test interrupts it. Its stalled reader pins a slot from the start."""
    tab = {"kind": "stalled", "after_tokens": 2, "pause": "170s", "workload": {"output_tokens": 2000}}
    endless = SCENARIO | {"duration": "170s", "grace": "500ms", "clients": SCENARIO["clients"] | {"tab": tab}}
    command = [*COMMAND, "run", scenario_file(tmp_path, endless), "--sim", "backpressure"]
    command += ["--out", tmp_path / "my run", "--influx", bucket.influx.url]
    env = os.environ | bucket.env
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def line_with(text, process):
    return next(line for line in process.stderr if text in line)


def test_influxd_is_killed_restarted_and_killed_again(influx, tmp_path):
    bucket = influx.bucket()
    with running(tmp_path, bucket) as process:
        for measurement in (*FILES, "attempt", "slot", "cell_time", "client_time", "cell_ledger", "client_ledger"):
            bucket.wait_for(f"SELECT * FROM {measurement} LIMIT 1")
        bucket.wait_for("SELECT verdict FROM client_ledger WHERE client = 'tab' AND verdict = 'leak'")
        assert bucket.rows("SELECT status FROM attempt")[0]["status"] == "running"
        influx.kill()
        assert "The run goes on" in line_with("InfluxDB at", process)
        so_far = (tmp_path / "my run/requests.csv").read_bytes().count(b"\n") - 1
        influx.start()
        line_with("taking points again", process)
        bucket.wait_for(f"SELECT n FROM (SELECT count(seed) AS n FROM request) WHERE n > {so_far}")
        influx.kill()
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
        assert process.wait() == 130
    assert "InfluxDB lacks points of cell 1. InfluxDB at" in said
    influx.start()
    command = next(line for line in said.splitlines() if "Send them with: " in line).partition(": ")[2]
    assert slothound(*shlex.split(command)[1:], env=bucket.env).returncode == 0
    assert_counts_equal(bucket, tmp_path / "my run")
    assert Run(tmp_path / "my run").cells[0]["requests"] == bucket.dump()["cell_summary"][0]["requests"]


def test_a_hung_influxd_holds_up_neither_the_run_nor_its_exit_and_resume_fills_in(influx, tmp_path):
    bucket = influx.bucket()
    env = bucket.env | {"SLOTHOUND_INFLUX_WAIT_S": "0.5"}
    influx.process.send_signal(signal.SIGSTOP)
    try:
        done = run(tmp_path, SCENARIO, "--sim", "--influx", influx.url, env=env)
    finally:
        influx.process.send_signal(signal.SIGCONT)
    assert "cannot be reached (no answer in 2 s). The run goes on" in done.stderr
    assert "InfluxDB lacks points of cell 1" in done.stderr
    assert done.cells[0]["outcomes"]["completed"]
    resumed = slothound("resume", done.path, "--influx", influx.url, env=bucket.env)
    assert resumed.returncode == 0
    assert "lacks" not in resumed.stderr
    assert_counts_equal(bucket, done.path)


def test_a_wrong_token_stops_the_run_before_the_load(influx, tmp_path):
    env = influx.bucket().env | {"SLOTHOUND_INFLUX_TOKEN": "tester:not-the-one"}
    done = run(tmp_path, SCENARIO, "--sim", "--influx", influx.url, env=env, code=2)
    assert "refused the token" in done.stderr
    assert "not-the-one" not in done.stderr
    assert not done.path.exists()
