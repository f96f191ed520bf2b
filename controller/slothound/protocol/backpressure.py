"""Whether a slow reader presses on the server: what lies unread has stopped growing, and the server has more to send.

The size of the receive buffer says nothing here. Linux doubles it and charges its own bookkeeping to it, and macOS
grows it at will.
"""

import math
from collections.abc import Callable

LEVEL_S = 0.3  # the least time for which the unread bytes must not have grown
_GAPS = 4  # or this many times the longest that they took to grow before, since a slow server fills a buffer slowly
_MAX_LEVEL_S = 3
_LEAST_BYTES = 512  # the smallest window holds more
_HEADROOM = 1.25  # a window that reopens as it is read does not fill to the same byte each time


class Backpressure:
    def __init__(self) -> None:
        self.peak_bytes = 0
        self.pressed = False
        self.arrived_bytes = 0  # by the time it pressed
        self._grew_at = math.inf
        self._level_s = LEVEL_S
        self._full_bytes = self._read_bytes = self._unread = 0
        self._whole = self._proven = False

    @property
    def settled(self) -> bool:
        """Whether no later sample can change the answer."""
        return self._whole or self._proven

    def add_resumed(self, arrived_bytes: int) -> None:
        """Soon after the reader has gone back to reading: a server that was held up has sent more by then."""
        self.pressed = self.pressed and (self._proven or arrived_bytes > self.arrived_bytes)

    def add(
        self, at: float, read_bytes: int, unread: int, window_open: bool | None, all_arrived: Callable[[], bool]
    ) -> None:
        """`window_open` is None where the kernel does not tell. `all_arrived`: the answer's end is among the unread."""
        reading, refilled = read_bytes > self._read_bytes, unread - self._unread >= self.peak_bytes / 2
        if unread > self.peak_bytes:
            if self.peak_bytes and window_open is None:
                self._level_s = min(max(self._level_s, _GAPS * (at - self._grew_at - LEVEL_S)), _MAX_LEVEL_S)
            self.peak_bytes, self._grew_at = unread, at
        self._read_bytes, self._unread = read_bytes, unread
        if self.settled:
            return
        if self.pressed and not _LEAST_BYTES <= unread <= self._full_bytes * (_HEADROOM if reading else 1):
            self.pressed = False  # there was room, or nothing came to fill it: it was the server that had paused
        if window_open or at - self._grew_at < self._level_s or unread < max(_LEAST_BYTES, self.peak_bytes / 2):
            return
        if not self.pressed:
            self._whole = all_arrived()
            self.pressed = not self._whole
            self._full_bytes, self.arrived_bytes = self.peak_bytes, read_bytes + unread
        self._proven = self.pressed and (refilled or window_open is False)
