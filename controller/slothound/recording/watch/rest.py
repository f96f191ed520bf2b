"""When a model that can sleep may be polled.

A poll restarts llama-server's idle timer, so regular polls would keep it awake for ever. Once a poll has found it idle,
the next one waits for activity that shows without asking it. Where none can be seen, the silence between polls doubles
for as long as they find that nothing has happened, until it is long enough for the model to fall asleep.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import psutil

from slothound.records.watched import ClientSocket

LONGEST_SILENCE_S = 3600  # a server that stays awake through this is taken never to sleep
_FALLING_ASLEEP_S = 5
_WORKING_CORES = 0.02  # answering /health takes far less
_PROMPT_ANSWER_S = 0.25
_RECENT_S = 2.5


class ModelRest:
    def __init__(self, sleeps_after_s: float | None, process: psutil.Process | None = None) -> None:
        """`sleeps_after_s` is infinite for a model that never sleeps, and None where that is not known."""
        self.sleeps_after_s, self.process = sleeps_after_s, process
        self._idle_at: float | None = None  # the last poll, if that found it idle
        self._silence_s = 0.0
        self._tasks: object = None
        self._cpu: tuple[float, float] | None = None

    def uses_cpu(self, now: float) -> bool | None:
        """Since the last call. None where its process cannot be seen."""
        with suppress(psutil.Error):
            if self.process:
                before, self._cpu = self._cpu, (now, sum(self.process.cpu_times()[:2]))
                return before is None or self._cpu[1] - before[1] > _WORKING_CORES * max(now - before[0], 1)
        return None

    def is_due(self, now: float, active: bool | None) -> bool:
        """Of a model that is awake. `active` is None where activity would not have been seen."""
        if active or self._idle_at is None or self.sleeps_after_s == math.inf:
            return True
        if active is None:
            return now - self._idle_at >= self._silence_s
        # If it should be asleep by now, something keeps it awake. That may be another watch, so this silence grows too.
        return now - self._idle_at > max((self.sleeps_after_s or math.inf) + _FALLING_ASLEEP_S, self._silence_s)

    def polled(self, now: float, *, idle: bool, tasks: object) -> None:
        """`tasks` is anything that changes with each request that it serves."""
        quiet_s = now - self._idle_at if idle and self._idle_at is not None and tasks == self._tasks else 0
        if quiet_s >= LONGEST_SILENCE_S and self.sleeps_after_s is None:
            self.sleeps_after_s = math.inf
        self._silence_s = 2 * quiet_s if self.sleeps_after_s else min(2 * quiet_s, LONGEST_SILENCE_S)
        self._idle_at, self._tasks = now if idle else None, tasks

    def fell_asleep(self) -> None:
        """Whatever wakes it is worth a poll."""
        self._idle_at = None


def shows_request(connections: Sequence[ClientSocket]) -> bool | None:
    """Whether one waits for an answer or is getting a long one, unlike a health check. None if they do not tell."""
    times = [(each.received_ago_s, each.sent_ago_s) for each in connections]
    if any(received is None or sent is None for received, sent in times):
        return None
    return any(
        sent > received + 0.01 or (sent < _RECENT_S and received > sent + _PROMPT_ANSWER_S)
        for received, sent in times
        if received is not None and sent is not None
    )
