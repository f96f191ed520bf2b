"""Workers that die, freeze or cannot keep up. None of it may turn into a figure about the server."""

import re
import signal
import time

import pytest

from support.faults import STEADY, STEADY_SIMULATOR, assert_one_row_each, faults, is_gone, message, outcomes, started
from support.sim import simulator

WORKER = "slothound.locust_bridge.worker"


def with_file_limit(flags, limit):
    return ["sh", "-c", f'ulimit {flags} {limit} && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def battered(tmp_path_factory):
    """One worker of two is killed in cell 1, one is frozen in cell 2, and both are killed before cell 3."""
    scenario = STEADY | {"drain": 60, "duration": 1.9, "sweep": {"users": [4, 5, 3]}}
    killed_at = []
    with started(tmp_path_factory.mktemp("battered"), scenario, "--sim", "--workers", 2) as running:
        running.under_load(1, requests=4)
        running.children(WORKER)[0].kill()
        killed_at.append(time.time())
        running.under_load(2, requests=5)
        frozen = running.children(WORKER)[0]
        frozen.suspend()
        killed_at.append(time.time())
        running.load_stopped(2, attempt=2)
        for worker in running.children(WORKER):
            worker.kill()
        killed_at.append(time.time())
        return running.finish(), killed_at, frozen


@pytest.mark.xdist_group("battered")
class TestLostWorkers:
    @pytest.mark.parametrize(("cell", "words"), [(1, "exited"), (2, "frozen")])
    def test_the_cell_is_invalid_and_tried_once_more(self, battered, cell, words):
        run = battered[0]
        assert faults(run, cell) == [["worker_lost"], []]
        assert words in message(run, cell)
        assert run.cells[cell - 1]["attempts"] == [2]

    @pytest.mark.parametrize("cell", [1, 2])
    def test_its_records_are_kept_and_what_it_had_in_flight_is_lost(self, battered, cell):
        run = battered[0]
        first = [row for row in run.all_requests if (row["cell"], row["attempt"]) == (cell, 1)]
        assert len({row["worker"] for row in first if row["outcome"] == "lost"}) == 1
        assert len({row["worker"] for row in first}) == 2
        assert set(outcomes(run, cell)) <= {"completed", "cut", "lost"}

    def test_lost_workers_are_replaced_even_between_cells(self, battered):
        run, _, frozen = battered
        assert is_gone(frozen)
        assert faults(run, 3)[-1] == []
        assert [len({row["worker"] for row in run.requests(cell=cell)}) for cell in (1, 2, 3)] == [2] * 3

    def test_every_request_has_one_row(self, battered):
        assert_one_row_each(battered[0], killed_at=battered[1])


def test_a_cell_that_lags_twice_has_no_figures(tmp_path):
    """First the controller is suspended, which is no fault of the server's or a worker's. Then the worker is."""
    scenario = STEADY | {"server": {"hang_timeout": 3}, "drain": 60}
    with started(tmp_path, scenario, "--sim") as running:
        for attempt, pause_s in ((1, 4.2), (2, 1)):
            running.under_load(attempt=attempt)
            process = running.process if attempt == 1 else running.children(WORKER)[0]
            process.send_signal(signal.SIGSTOP)
            time.sleep(pause_s)
            process.send_signal(signal.SIGCONT)
        run = running.finish(3)
    assert faults(run, 1) == [[], []]
    assert "the controller was suspended" in message(run, 1, 1)
    assert re.search(r"worker w\d lagged: .* Use --workers 2\.", message(run, 1, 2))
    assert "Use --workers 2" in run.stdout
    (cell,) = run.cells
    assert (cell["valid"], cell["verdict"], cell["tokens_per_s"]) == (False, "unknown", None)
    assert_one_row_each(run)


def test_a_soft_limit_of_256_files_is_raised(tmp_path):
    """With select(), which is what gevent's loop uses on macOS."""
    scenario = STEADY | {
        "server": {"parallel": 300, "ctx_size": 300 * 64},
        "simulator": {"profile": "fixed", "first_token": 3},
        "workload": {"prompt_tokens": 32, "output_tokens": 2},
        # In three waves, since a listen queue holds only 128 on macOS.
        "clients": {f"wave{n}": {"kind": "fast", "max_requests": 1, "start_after": 0.8 * n} for n in range(3)},
        "users": 300,
        "duration": None,
    }
    options = {"prefix": with_file_limit("-Sn", 256), "env": {"GEVENT_BACKEND": "select"}}
    with started(tmp_path, scenario, "--sim", **options) as running:
        run = running.finish()
    assert outcomes(run, 1) == {"completed": 300}
    assert_one_row_each(run)


def test_a_hard_limit_of_256_files_is_refused_before_the_first_cell(tmp_path):
    scenario = STEADY | {"sweep": {"users": [2, 300]}}
    with started(tmp_path, scenario, "--sim", prefix=with_file_limit("-n", 256)) as running:
        run = running.finish(3)
    assert "300 connections, but it may open only 256 files. Use --workers 2" in run.stderr
    assert run.truth("received") == {}


def test_running_out_of_descriptors_is_the_generators_fault(tmp_path):
    clients = {"crowd": {"kind": "fast", "arrivals": {"pattern": "constant", "rate": 100}}}
    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        started(
            tmp_path, STEADY | {"clients": clients, "duration": 30}, "--url", sim.url, prefix=with_file_limit("-n", 80)
        ) as running,
    ):
        run = running.finish(3)
    assert faults(run, 1) == [[], []]
    assert "ran out of file descriptors" in run.stdout
    assert run.cells[0]["error_share"] is None
    assert_one_row_each(run, sim.received())
