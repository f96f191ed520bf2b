"""Keeps a search out of swap: the memory that a launch may still take, and a guard that ends one which takes more."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import psutil

from slothound.formatting import size
from slothound.servers.launch.server_process import ServerProcess

_MIB = 2**20
_RESERVE_SHARE, _MOST_RESERVED_BYTES = 0.1, 2048 * _MIB  # that no candidate is planned to use
_MOST_SWAPPED_BYTES = 256 * _MIB
_EVERY_S = 0.1


class MemoryReading(NamedTuple):
    total_bytes: int
    available_bytes: int
    swapped_bytes: int  # only its growth means anything

    @property
    def reserve_bytes(self) -> int:
        return min(int(_RESERVE_SHARE * self.total_bytes), _MOST_RESERVED_BYTES)


def read_memory() -> MemoryReading:
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    return MemoryReading(memory.total, memory.available, swap.used if sys.platform == "darwin" else swap.sout)


def spare_bytes(server_pid: int | None) -> int:
    """Beside a running server. Linux counts a mapped model as available, though the server needs all of it."""
    reading, mapped_bytes = read_memory(), 0
    with suppress(psutil.Error):
        if server_pid:
            server = psutil.Process(server_pid)
            mapped_bytes = sum(getattr(each.memory_info(), "shared", 0) for each in (server, *server.children(True)))
    return max(0, reading.available_bytes - mapped_bytes - reading.reserve_bytes)


def runaway(before: MemoryReading, now: MemoryReading) -> str | None:
    """Why a server must end, as a clause. A machine that was short of memory before its launch is not its fault."""
    if (swapped_bytes := now.swapped_bytes - before.swapped_bytes) > _MOST_SWAPPED_BYTES:
        return f"the machine had swapped out {size(swapped_bytes)} since its launch"
    if now.available_bytes < min(now.reserve_bytes, before.available_bytes) / 2:
        return f"the machine had only {size(now.available_bytes)} of memory left"
    return None


class MemoryGuard:
    """While it is entered, it watches whichever server `current` gives, from its launch on.

    A server that it ends is down like any other, with the reason in its `exit_text`, and so in the attempt's problem.
    """

    def __init__(
        self, current: Callable[[], ServerProcess | None], read: Callable[[], MemoryReading] = read_memory
    ) -> None:
        self._current, self._read = current, read
        self._watched: ServerProcess | None = None
        self._before = self._last = read()
        self._reason: str | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def take_reason(self) -> str | None:
        """Why it has ended a server since the last call. Such a launch must not be tried again."""
        reason, self._reason = self._reason, None
        return reason

    def check(self) -> None:
        server, now = self._current(), self._read()
        if server is not self._watched:
            self._watched, self._before = server, self._last
        self._last = now
        if server and server.alive and (reason := runaway(self._before, now)):
            self._reason = reason
            server.kill(reason)

    def _watch(self) -> None:
        while not self._done.wait(_EVERY_S):
            self.check()
