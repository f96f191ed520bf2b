"""The controller itself is interrupted or killed."""

import signal
import time

import psutil
import pytest

from support.faults import STEADY, assert_one_row_each, faults, is_gone, outcomes, relay_block, started, until
from support.runs import Run, json_lines, rows, slothound

ENDLESS = STEADY | {"duration": 600}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two runs at once. One gets Ctrl-C twice under load, and the other SIGTERM just after its first cell."""
    sweep = STEADY | {"sweep": {"duration": [1.5, 600]}}
    with (
        started(tmp_path_factory.mktemp("one"), ENDLESS, "--sim") as one,
        started(tmp_path_factory.mktemp("other"), sweep, "--sim") as other,
    ):
        one.under_load(requests=4)
        processes = [one.process, *one.children()]
        sockets = [each for process in processes for each in process.net_connections("inet")]
        other.load_stopped(1)
        time.sleep(0.1)  # into its analysis, or thereabouts
        other.process.terminate()
        intruder = slothound("resume", one.path)
        one.process.send_signal(signal.SIGINT)
        time.sleep(0.05)
        one.process.send_signal(signal.SIGINT)
        runs = one.finish(130), other.finish(130)
        return *runs, list(map(is_gone, processes)), sockets, intruder


@pytest.mark.xdist_group("pair")
class TestTwoRunsAtOnce:
    def test_ctrl_c_twice_leaves_a_partial_report_and_no_process(self, pair):
        run, _, gone, *_ = pair
        assert faults(run, 1) == [["interrupted"]]
        assert set(outcomes(run, 1)) == {"completed", "cut"}
        assert run.cells[0]["partial"] or "lagged" in run.stdout
        assert run.stdout.endswith("\n\n")
        assert run.stderr.endswith(f"Interrupted.\nTo finish the sweep: slothound resume {run.path}\n")
        assert all(gone)

    def test_the_slots_are_watched_up_to_the_interruption(self, pair):
        assert rows(pair[0].path / "polls.csv")[-1]["answered_at"] >= pair[0].attempts[0]["stopped_at"]

    def test_sigterm_between_cells_keeps_the_finished_cell(self, pair):
        assert faults(pair[1], 1)[0] == []
        assert outcomes(pair[1], 1)["completed"]

    def test_each_has_its_own_requests_and_no_others(self, pair):
        for run in pair[:2]:
            assert_one_row_each(run)

    def test_a_folder_that_is_being_written_is_refused_to_others(self, pair):
        assert pair[4].returncode == 2
        assert "Another slothound is writing" in pair[4].stderr

    def test_nothing_listens_beyond_loopback(self, pair):
        listening = [each.laddr.ip for each in pair[3] if each.status == psutil.CONN_LISTEN]
        assert listening == ["127.0.0.1"] * 2


def test_ctrl_c_during_start_up_leaves_no_run_and_no_process(tmp_path):
    with started(tmp_path, ENDLESS, "--sim") as running:
        running.until(lambda: running.children("slothound.locust_bridge.worker"), "a worker started")
        children = running.children()
        running.process.send_signal(signal.SIGINT)
        run = running.finish(130)
    assert all(map(is_gone, children))
    assert run.stderr.endswith("Interrupted.\n")
    assert not (run.path / "run.json").exists()


def test_after_kill_9_nothing_stays_and_resume_finishes_the_sweep(tmp_path):
    scenario = STEADY | {"proxy": relay_block(tmp_path), "sweep": {"duration": [0.5, 4, 0.4]}}
    with started(tmp_path, scenario, "--sim") as running:
        running.under_load(2, requests=4)
        children = running.children()
        assert running.children("relay.py")
        running.children("slothound.simulator")[0].suspend()  # so that it cannot heed a polite signal
        running.process.kill()
        killed_at = time.time()
        until(lambda: all(map(is_gone, children)), "its processes ended", timeout_s=10)

    path = running.path
    for name in ("requests.csv", "slots.csv", "attempts.jsonl"):
        with (path / name).open("a") as file:
            file.write('2,1,"to')
    assert slothound("report", path).returncode in (0, 3)
    killed = Run(path).cells[1]
    assert [problem["kind"] for problem in killed["problems"]] == ["interrupted"]
    assert killed["outcomes"]["lost"] >= 1

    before = [line for line in (path / "attempts.jsonl").read_text().splitlines() if line.startswith('{"cell":1,')]
    first_was_valid = Run(path).cells[0]["valid"]
    with started(tmp_path, None) as running:
        run = running.finish()
    assert faults(run, 2)[:2] == [["interrupted"], []]
    assert faults(run, 3)[-1] == []
    if first_was_valid:
        assert sum(line["cell"] == 1 for line in json_lines(path / "attempts.jsonl")) == len(before)
    for cell in run.cells:
        assert cell["requests"] == len(run.requests(cell=cell["cell"], phase="measure"))
    assert outcomes(run, 2)["lost"] == killed["outcomes"]["lost"]
    assert_one_row_each(run, killed_at=[killed_at])
