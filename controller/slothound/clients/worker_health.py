"""Watches the worker itself, so that its own lag is never taken for the server's.

What delays a measurement is the time that an event waits for the loop. A timer shows that, unless the system delays
timers on purpose. Then a thread wakes the loop as a socket would, and the time runs from when it does.
"""

import time
from time import monotonic

import gevent
import psutil
from gevent.monkey import get_original

from slothound.clients.timers import SLACK_S
from slothound.clients.worker_attempt import WorkerAttempt
from slothound.records.types import Health

TICK_S = 0.02
PERIOD_S = 1.0
_sleep_in_thread = get_original("time", "sleep")


def _nap() -> float:
    _sleep_in_thread(TICK_S)
    return monotonic()


class WorkerHealthSampler:
    def __init__(self, attempt: WorkerAttempt) -> None:
        self._attempt = attempt
        self._process = psutil.Process()
        self._rows: list[Health] = []
        self._delays: list[float] = []
        self._since_at, self._since_cpu_s = monotonic(), time.process_time()
        self._ticker = gevent.spawn(self._tick)

    def _tick(self) -> None:
        while True:
            due_at = monotonic() + TICK_S
            if SLACK_S:  # a process that is frozen holds the thread up too, so the slack excuses only so much
                due_at = min(gevent.get_hub().threadpool.apply(_nap), due_at + SLACK_S)
            else:
                gevent.sleep(TICK_S)
            self._delays.append(max(0.0, monotonic() - due_at))
            if due_at - self._since_at >= PERIOD_S:
                self._add_row()

    def _add_row(self) -> None:
        attempt, delays, now, cpu_s = self._attempt, self._delays, monotonic(), time.process_time()
        self._rows.append(
            Health(
                attempt.plan.cell,
                attempt.plan.attempt,
                attempt.plan.worker,
                at=round(now - attempt.zero_at, 6),
                cpu=round((cpu_s - self._since_cpu_s) / (now - self._since_at), 3),
                loop_delay_mean_s=round(sum(delays) / len(delays), 6),
                loop_delay_max_s=round(max(delays), 6),
                in_flight=len(attempt.in_flight),
                rss_bytes=self._process.memory_info().rss,
            )
        )
        self._delays, self._since_at, self._since_cpu_s = [], now, cpu_s

    def take(self) -> list[Health]:
        rows, self._rows = self._rows, []
        return rows

    def stop(self) -> None:
        self._ticker.kill()
        if self._delays:
            self._add_row()
