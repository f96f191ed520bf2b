"""The memory guard, on made-up readings."""

import time
from types import SimpleNamespace

import pytest

from servers.tuning.proposing import tuned
from slothound.servers.manager import TargetOptions
from slothound.servers.tuning import memory
from slothound.servers.tuning.memory import MemoryGuard, MemoryReading, runaway
from support.components import llama_server

GB = 10**9


def reading(available, swapped=5.0):
    return MemoryReading(16 * GB, int(available * GB), int(swapped * GB))


@pytest.mark.parametrize(
    ("before", "now", "reason"),
    [
        (reading(10), reading(2, 5.1), None),
        (reading(10), reading(0.5), "only 500 MB of memory left"),
        (reading(10), reading(6, 5.4), "swapped out 400 MB"),
        (reading(0.6), reading(0.5), None),
        (reading(0.6), reading(0.2), "only 200 MB"),
    ],
)
def test_memory_runs_away_when_little_is_left_or_swap_grows(before, now, reason):
    assert reason in runaway(before, now) if reason else runaway(before, now) is None


def test_a_server_answers_only_for_the_swapping_since_its_own_launch():
    killed, state = [], SimpleNamespace(server=None, reading=reading(10))
    guard = MemoryGuard(lambda: state.server, lambda: state.reading)
    for name, swapped in (("first", 5.2), ("second", 5.4), ("third", 5.9)):
        state.server = SimpleNamespace(alive=True, kill=lambda _, name=name: killed.append(name))
        state.reading = reading(10, swapped)
        guard.check()
    assert killed == ["third"]
    assert "500 MB" in guard.take_reason() and guard.take_reason() is None


def test_the_guard_ends_a_server_with_its_reason_and_the_next_one_starts(tmp_path):
    readings = [reading(10)]
    with tuned(tmp_path) as found, MemoryGuard(lambda: found.manager.server, lambda: readings[-1]):
        readings.append(reading(0.1))
        deadline = time.monotonic() + 60
        while not (text := found.manager.child_exit_text()) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert text == "the server was stopped because the machine had only 100 MB of memory left"
        readings.append(reading(10))
        assert found.launch({"server.parallel": 2})[0].slots == 2


@pytest.mark.real
def test_a_candidate_that_would_not_fit_is_refused_before_its_launch(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "read_memory", lambda: reading(1.7))
    given, target = {"server.ctx_size": [2048, 8192, 4_000_000]}, TargetOptions(llama_server=llama_server())
    with tuned(tmp_path, target, given, server={"model": "tiny", "ctx_size": 4096}) as found:
        assert found.proposal.candidate({"server.ctx_size": 2048}).refusal is None
        assert "about 2.05 GB more memory" in found.proposal.candidate({"server.ctx_size": 4_000_000}).refusal
        assert "server.flags.cache-ram" not in found.settings
