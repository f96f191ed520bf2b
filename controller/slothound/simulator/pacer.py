"""Calls every decoding request at its next absolute deadline, so that lateness never adds up.

An asyncio timer per token would cost more than the token's write. This is one heap under one timer.
"""

import asyncio
import itertools
import math
from collections.abc import Callable
from heapq import heappop, heappush, heapreplace

from slothound.clock import now

PacedStep = Callable[[float], float | None]
"""Given the time at which it was due, returns its next deadline, or None to stop. It must not call `add`."""

_STEPS_PER_TURN = 256  # then the sockets get a turn, however far behind the steps are


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._heap: list[tuple[float, int, PacedStep]] = []
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = math.inf

    def add(self, due: float, step: PacedStep) -> None:
        heappush(self._heap, (due, next(self._order), step))
        if due < self._wakes_at:
            self._arm()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._wakes_at = self._heap[0][0]
        self._timer = self._loop.call_later(self._wakes_at - now(), self._turn)

    def _turn(self) -> None:
        heap, started_at = self._heap, now()
        self._timer, self._wakes_at = None, math.inf
        for _ in range(_STEPS_PER_TURN):
            due, order, step = heap[0]
            if due > started_at:
                break
            if (next_due := step(due)) is not None:
                heapreplace(heap, (next_due, order, step))
                continue
            heappop(heap)
            if not heap:
                return
        self._arm()
