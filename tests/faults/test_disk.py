"""The disk fills, or another run is in the way."""

import os
import resource
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from components import program
from faults.staging import STEADY, STEADY_SIMULATOR, assert_one_row_each, background, faults, started
from runs import COMMAND, Run, scenario_file, slothound
from sim import simulator

BRISK = STEADY | {"workload": {"prompt_tokens": 32, "output_tokens": 2}, "users": 4, "duration": 600}


@pytest.fixture
def small_disk(tmp_path):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("mounting a file system needs root on Linux")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run([program("umount"), disk], check=True)


@pytest.mark.real
def test_a_full_disk_loses_no_record_and_still_gets_its_report(tmp_path, small_disk):
    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        started(tmp_path, BRISK, "--url", sim.url, out=small_disk / "run") as running,
    ):
        running.under_load()
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(20 * 2**20))
        run = running.finish(3)
    assert f"Cannot write to {run.path}: No space left on device" in run.stderr
    assert faults(run, 1) == [["interrupted"]]
    assert run.cells[0]["requests"] == len(run.all_requests)
    assert_one_row_each(run, sim.received())

    summary = (run.path / "summary.json").read_bytes()
    with suppress(OSError):
        (small_disk / "more").write_bytes(bytes(20 * 2**20))
    again = slothound("report", run.path)
    assert again.returncode == 3
    assert "No space left on device" in again.stderr
    assert (run.path / "summary.json").read_bytes() == summary


def test_a_file_that_cannot_grow_ends_the_run_with_whole_lines(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        started(tmp_path, BRISK, "--url", sim.url, preexec_fn=limit) as running,
    ):
        run = running.finish(3)
    assert f"Cannot write to {run.path}: File too large. What was written is intact" in run.stderr
    assert (run.path / "requests.csv").read_bytes().endswith(b"\n")
    assert slothound("report", run.path).returncode == 0
    assert Run(run.path).cells[0]["partial"]
    last_at = max(row["closed_at"] for row in run.all_requests)
    recorded = {row["seed"] for row in run.all_requests}
    assert [line for line in sim.received() if line["at"] < last_at - 1 and line["seed"] not in recorded] == []


def test_two_runs_at_once_keep_apart_and_listen_on_loopback_alone(tmp_path):
    command = [*COMMAND, "run", scenario_file(tmp_path, STEADY), "--sim"]
    listening = set()
    with ExitStack() as stack:
        processes = [stack.enter_context(background(command, cwd=tmp_path)) for _ in range(2)]
        while living := [process for process in processes if process.poll() is None]:
            with suppress(psutil.Error):
                for process in [*living, *living[0].children()]:
                    sockets = process.net_connections("inet")
                    listening |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
            time.sleep(0.3)
    assert len(listening) >= 3
    assert {address.ip for address in listening} == {"127.0.0.1"}
    first, second = map(Run, (tmp_path / "runs").iterdir())
    for run in (first, second):
        assert faults(run, 1)[-1] == []
        assert_one_row_each(run)
