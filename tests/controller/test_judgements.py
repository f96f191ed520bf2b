"""Rules that no staged run can isolate. Each runs in a subprocess, since the controller's modules bring gevent."""

import json
import subprocess
import sys
import textwrap

import pytest


def result_of(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(json.dumps, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)


CALM = {"cpu": 0.2, "mean_s": 0.001, "max_s": 0.02, "late": 0, "at": 10, "error": None}
LAG = [
    ({}, None),
    ({"mean_s": 0.02}, "its timers ran 20.0 ms late on average"),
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


@pytest.fixture(scope="module")
def lag_messages():
    """For two workers that are alike. Every request also waited 5 s for a lane, which is no lag."""
    return result_of(
        """
        import json, sys
        from slothound.results.messages import Batch
        from slothound.results.records import Health, Request
        from slothound.sweep.validity import Strain, generator_lag

        def judge(cpu, mean_s, max_s, late, at, error):
            ended = [
                Request(1, 1, "c", "fast", "w", "measure", seed, "connect_error" if error else "completed", 10,
                        error=error, start_lag_s=5, late_s=0.2 * (seed < late))
                for seed in range(100)
            ]
            strain = Strain(window_start_at=5)
            health = [Health(1, 1, "w", at, cpu, mean_s, max_s, 0, 0)] * 3
            strain.add(Batch(1, 1, 0, ended, [], [], health, [], {}, False, False, 0, 0))
            problem = generator_lag({"w1": strain, "w2": strain})
            return problem and problem.message

        print(json.dumps([judge(**case) for case in json.loads(sys.argv[1])]))
        """,
        [CALM | case for case, _ in LAG],
    )


@pytest.mark.xdist_group("lag-rules")
@pytest.mark.parametrize("index", range(len(LAG)))
def test_what_counts_as_the_generators_trouble(lag_messages, index):
    words, message = LAG[index][1], lag_messages[index]
    assert message is None if words is None else words in message


def test_one_sign_alone_never_blames_the_server():
    """A slot may take an older task, and a full listen queue refuses connections, on a server that is well."""
    found = result_of(
        """
        import json
        from types import SimpleNamespace as Stub
        from slothound.results.records import Poll, Request, SlotSample
        from slothound.server.monitor import Look
        from slothound.sweep.server_watch import ServerWatch

        def judge(tasks, *outcomes):
            stage, site = Stub(dead=lambda: None, log_tail=lambda: ""), Stub(healthy=lambda _: True)
            watch = ServerWatch(stage, site, 30, sampled=True)
            for task in tasks:
                watch.add_look(Look(Poll(1, 1, 0, 0), [SlotSample(1, 1, 0, 0, 0, True, 1, task)]))
            watch.add_requests(
                Request(1, 1, "c", "fast", "w", "measure", 1, outcome, 0, error="Connection refused")
                for outcome in outcomes
            )
            problem = watch.problem()
            return problem and problem.message

        print(json.dumps([
            judge([90, 80]), judge([80, 90], "connect_error"), judge([80, 90], "truncated"),
            judge([90, 3], "truncated"), judge([90, None]), judge([], "truncated", "connect_error"),
        ]))
        """
    )
    assert found[:3] == [None] * 3
    assert all(message.startswith("the server restarted during the cell") for message in found[3:])


@pytest.mark.parametrize(("backend", "capped"), [("", True), ("kqueue", False)])
def test_on_macos_a_worker_stays_within_what_select_can_watch(backend, capped):
    returned, in_force, hard = result_of(
        """
        import json, os, resource, sys
        from slothound.server.machine import limit_worker_files

        sys.platform, os.environ["GEVENT_BACKEND"] = "darwin", json.loads(sys.argv[1])
        print(json.dumps([limit_worker_files(), *resource.getrlimit(resource.RLIMIT_NOFILE)]))
        """,
        backend,
    )
    if 0 < hard <= 1024:
        pytest.skip("this machine's own limit is lower")
    assert (returned == in_force == 1024) if capped else (in_force >= returned > 1024)
