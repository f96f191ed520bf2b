"""What counts as the generator's own trouble."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from slothound.recording.worker_lag import WorkerLag, generator_lag
from slothound.records.types import Health, Request
from slothound.records.worker_messages import RecordBatch
from support.faults import started
from support.hostile import hostile
from support.runs import rows

CALM = {"cpu": 0.2, "mean_s": 0.001, "max_s": 0.02, "late": 0, "at": 10, "error": None}
LAG = [
    ({}, None),
    ({"mean_s": 0.02}, "its reads ran 20.0 ms late on average"),
    ({"max_s": 0.8}, "800 ms at worst"),
    ({"max_s": 0.8, "at": 1}, None),  # in the warm-up
    ({"cpu": 0.97}, "at 97% of a core. Use --workers 4."),
    ({"late": 5}, None),
    ({"late": 6}, "it started 6 of 100 requests more than 100 ms late, at 20% of a core. Use --workers 3."),
    ({"error": "[Errno 99] Cannot assign requested address"}, "ran out of local ports"),
    ({"error": "[Errno 49] Can't assign requested address"}, "ran out of local ports"),
    ({"error": "[Errno 55] No buffer space available"}, "ran out of socket buffers"),
    ({"error": "[Errno 111] Connection refused"}, None),
]
with_slack = pytest.mark.skipif(not Path("/proc/self/timerslack_ns").exists(), reason="it stages late timers on Linux")


def judged(cpu, mean_s, max_s, late, at, error):
    """For two workers that are alike. Every request also waited 5 s for a lane, which is no lag."""
    outcome, lateness = "connect_error" if error else "completed", [0.2] * late + [0] * (100 - late)
    ended = [
        Request(1, 1, "c", "fast", "w", "measure", id_, outcome, 10, error=error, start_lag_s=5, late_s=late_s)
        for id_, late_s in enumerate(lateness)
    ]
    worker_lag = WorkerLag(window_start_at=5)
    worker_lag.add(
        RecordBatch(
            1, 1, 0, ended, [], [], [Health(1, 1, "w", at, cpu, mean_s, max_s, 0, 0)] * 3, [], {}, False, False, 0, 0
        )
    )
    return generator_lag({"w1": worker_lag, "w2": worker_lag})


@pytest.mark.parametrize(("case", "words"), LAG)
def test_the_limits(case, words):
    problem = judged(**CALM | case)
    assert problem is None if words is None else words in problem.message


def coalesced(slack_s):
    """A prefix for a command, whose timers and whose children's then fire as late as a Mac's."""
    return ["sh", "-c", f'echo {round(slack_s * 1e9)} > /proc/$$/timerslack_ns && exec "$@"', "sh"]


@with_slack
def test_timers_that_are_only_coalesced_are_in_no_figure(tmp_path):
    """Medians, since a busy machine may add real delay."""
    clients = {"chat": {"kind": "fast", "arrivals": {"pattern": "constant", "rate": 7}}}
    scenario = {"clients": clients, "workload": {"output_tokens": 5}, "duration": 3}
    with hostile() as server, started(tmp_path, scenario, "--url", server.url, prefix=coalesced(0.075)) as running:
        run = running.finish()
    assert median(row["loop_delay_mean_s"] for row in rows(run.path / "health.csv")) < 0.02
    assert median(row["ttft_s"] for row in run.requests(outcome="completed")) < 0.02
    assert (
        median(row["sent_at"] - row["due_at"] for row in run.requests(outcome="completed")) > 0.005
    )  # the staging took hold


BUSY_WORKER = """
import json, time
from types import SimpleNamespace as Stub
from slothound.clients.worker_health import WorkerHealthSampler
import gevent

sampler = WorkerHealthSampler(Stub(plan=Stub(cell=1, attempt=1, worker="w"), zero_at=0, in_flight={}))
for _ in range(8):
    until = time.monotonic() + 0.15
    while time.monotonic() < until:
        pass
    gevent.sleep(0.001)
sampler.stop()
print(json.dumps([row.loop_delay_mean_s for row in sampler.take()]))
"""


@with_slack
def test_a_busy_worker_shows_among_coalesced_timers():
    command = [*coalesced(0.075), sys.executable, "-c", BUSY_WORKER]
    delays_s = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)
    assert max(delays_s) > 0.01
