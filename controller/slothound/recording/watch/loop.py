"""The watch's loop waits for each moment to poll, follows the log meanwhile, and notices time that it missed."""

import time
from collections.abc import Callable
from typing import Any

import gevent
import gevent.util

from slothound import clock
from slothound.recording.poll_schedule import shared_poll_at
from slothound.recording.server_log.follower import LogFollower
from slothound.recording.watch.periods import PeriodRecorder
from slothound.recording.watch.server import ServerReading, WatchedServer
from slothound.records.watch_folder import WatchSource

LATE_S = 1  # a loop that wakes this late, or a clock that steps this far, has left a gap
_TICK_S = 1
_MEANWHILE_S = 2  # between two readings of the sockets while a poll waits
_LAST_POLL_S = 3  # how long the end waits for one more answer


class WatchLoop:
    def __init__(
        self, server: WatchedServer, log: LogFollower | None, recorder: PeriodRecorder, on_turn: Callable[[str], None]
    ) -> None:
        """`on_turn` is told the state of the server, or `silent`, once each reading of it is recorded."""
        self._server, self._log, self._recorder, self._on_turn = server, log, recorder, on_turn
        self._awake_at = self._answered_at = clock.now()
        self._gaps = 0
        self._logged = False
        self._end_at = float("inf")  # on the monotonic clock

    @property
    def evidence(self) -> list[WatchSource]:
        return [*self._server.evidence, "log"] if self._log and not self._log.problem else self._server.evidence

    def run(self, duration_s: float | None) -> None:
        self._awake_at = self._answered_at = clock.now()
        self._end_at = time.monotonic() + (duration_s or float("inf"))
        self._recorder.begin(self._awake_at, self._server.facts, self.evidence)
        try:
            while True:
                if reading := self._read():
                    self._record(reading)
                if time.monotonic() >= self._end_at:
                    break
                self._wait_for_moment()
        finally:
            self._woke(_TICK_S)
            self._recorder.close(clock.now())

    def _wait_for_moment(self) -> None:
        while (left_s := shared_poll_at(self._answered_at, self._server.interval_s) - clock.now()) > 0:
            self._wait(left_s)

    def _read(self) -> ServerReading | None:
        """None if a gap fell within it, since its times are then not the server's."""
        logged, self._logged = self._logged if self._log and self._log.usable else None, False
        reading = gevent.spawn(gevent.util.wrap_errors((Exception,), self._server.read), logged=logged)
        gaps, health, meanwhile_at = self._gaps, None, time.monotonic() + _MEANWHILE_S
        try:
            while not reading.ready() and time.monotonic() < self._end_at + _LAST_POLL_S:
                self._wait(meanwhile_at - time.monotonic(), reading)
                if health is not None and health.ready():
                    if gaps == self._gaps:
                        self._recorder.add_status(status := health.get())
                        self._on_turn("silent" if self._server.trouble else status.state)
                    health = None
                if time.monotonic() >= meanwhile_at and not reading.ready():
                    meanwhile_at = time.monotonic() + _MEANWHILE_S
                    health = gevent.spawn(self._server.check_health) if health is None else health
                    self._recorder.add(self._server.read_sockets())
                    self._tick()
        finally:
            gevent.killall([each for each in (reading, health) if each is not None], block=False)
        self._answered_at = clock.now()
        if isinstance(reading.value, Exception):
            raise reading.value
        return reading.value if gaps == self._gaps else None

    def _record(self, reading: ServerReading) -> None:
        status, poll, sockets = reading
        if poll and self._log:
            self._log.saw(poll.slots)
        self._recorder.set_server(status, self._server.facts, self.evidence)
        self._recorder.add_status(status, polled=bool(poll and not poll.poll.error))
        if poll:
            self._recorder.add_poll(poll)
        self._recorder.add(sockets)
        self._follow_log()
        self._on_turn(status.state)
        self._tick()

    def _tick(self) -> None:
        self._recorder.tick(clock.now(), may_end_period=time.monotonic() < self._end_at - _TICK_S)

    def _wait(self, time_s: float, greenlet: "gevent.Greenlet[..., Any] | None" = None) -> None:
        time_s = max(0.001, min(time_s, self._log.interval_s if self._log else _TICK_S))
        gevent.sleep(time_s) if greenlet is None else greenlet.join(time_s)
        self._woke(time_s)
        self._follow_log()

    def _woke(self, waited_s: float) -> None:
        """While the machine sleeps, the monotonic clock stands still and the wall clock does not."""
        now, step_s = clock.now(), time.time() - clock.now()
        if abs(step_s) > LATE_S or now - self._awake_at > waited_s + LATE_S:
            clock.resync()
            now, self._gaps = clock.now(), self._gaps + 1
            self._answered_at = min(self._answered_at, now)
            self._recorder.skip(self._awake_at, now, "clock" if step_s < -LATE_S else "suspended")
        self._awake_at = now

    def _follow_log(self) -> None:
        if self._log and (events := self._log.read(self._recorder.period.cell, clock.now())):
            self._logged |= any(each.task is not None for each in events)
            self._recorder.add(events)
