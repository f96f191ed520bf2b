"""The disk fills."""

import os
import resource
import subprocess
import sys
from contextlib import suppress

import pytest

from support.components import program
from support.faults import STEADY, STEADY_SIMULATOR, assert_one_row_each, faults, started
from support.runs import slothound
from support.sim import simulator

BRISK = STEADY | {"workload": {"prompt_tokens": 32, "output_tokens": 2}, "users": 8, "duration": 600}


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
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        started(tmp_path, BRISK, "--url", sim.url, preexec_fn=limit) as running,
    ):
        run = running.finish(3)
    assert f"Cannot write to {run.path}: File too large. What was written is intact" in run.stderr
    assert (run.path / "requests.csv").read_bytes().endswith(b"\n")
    assert [problem["kind"] for problem in run.cells[0]["problems"]] == ["interrupted"]
    last_at = max(row["closed_at"] for row in run.all_requests)
    recorded = {row["seed"] for row in run.all_requests}
    assert [line for line in sim.received() if line["at"] < last_at - 1 and line["seed"] not in recorded] == []
