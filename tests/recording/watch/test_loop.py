"""The loop, on a machine whose clocks a test moves."""

from types import SimpleNamespace

import pytest

from slothound import clock
from slothound.analysis.watched.model import PeriodSummary
from slothound.recording.watch import loop
from slothound.recording.watch.periods import PeriodRecorder
from slothound.recording.watch.server import ServerReading
from slothound.records.types import Poll, SlotSample
from slothound.records.watched import ServerStatus
from slothound.servers.poller import PollResult
from support.virtual_watch import FACTS, START_AT, VirtualWatch


class Machine:
    """Its server is idle. After 20 s, its monotonic clock steps by `stopped_s`, and its wall clock by `wall_s`."""

    facts, evidence, interval_s = FACTS, ("slots",), (1.5, 2.0)

    def __init__(self, stopped_s, wall_s):
        self.uptime_s, self.boot_at, self.steps = 0.0, START_AT, [(stopped_s, wall_s - stopped_s)]

    def sleep(self, time_s):
        stopped_s, step_s = self.steps.pop() if self.steps and self.uptime_s > 20 else (0, 0)
        self.uptime_s += time_s + stopped_s
        self.boot_at += step_s

    def read(self, logged=None):
        now = clock.now()
        poll = PollResult(Poll(0, 1, now, now), [SlotSample(0, 1, now, now, slot, False) for slot in range(4)])
        return ServerReading(ServerStatus(0, 1, now, "up"), poll, [])


@pytest.mark.parametrize(
    ("stopped_s", "wall_s", "cause", "gap_s"),
    [(0, 0, None, 0), (0, 600, "suspended", 600), (10, 10, "suspended", 10), (0, -600, "clock", 0)],
    ids=["nothing", "the machine sleeps", "SIGSTOP", "the clock is set back"],
)
def test_time_that_the_loop_missed_is_a_gap(tmp_path, monkeypatch, stopped_s, wall_s, cause, gap_s):
    machine, store = Machine(stopped_s, wall_s), VirtualWatch(tmp_path).store
    times = SimpleNamespace(monotonic=lambda: machine.uptime_s, time=lambda: machine.boot_at + machine.uptime_s)
    for module in (clock, loop):
        monkeypatch.setattr(module, "time", times)
    monkeypatch.setattr(clock, "EPOCH_S", START_AT)
    monkeypatch.setattr(loop.gevent, "sleep", machine.sleep)
    loop.WatchLoop(machine, None, PeriodRecorder(store, 3600, []), print).run(60)

    periods = [store.folder.summary(cell, PeriodSummary) for cell in store.folder.summarised_cells()]
    assert [gap.cause for each in periods for gap in each.gaps] == [cause] * bool(cause)
    assert sum(each.gap_s for each in periods) == pytest.approx(gap_s, abs=1.01)
    assert 52 - stopped_s < sum(each.states["idle"] * each.window_s for each in periods) < 63 - stopped_s
    assert periods[-1].end_at == pytest.approx(times.time(), abs=0.01)
