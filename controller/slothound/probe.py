"""Marks where each event of a stream spent its time, in slothound's clients or in yours.

It imports nothing but the standard library, and patches nothing. Call `read` when bytes reach you, `parse` when a
whole event has become a value, and `handoff` when you have acted on it; `accept`, if you can tell, when the socket
was ready. Held bytes are sampled at every mark, so a healthy stream draws a sawtooth.
`slothound report FILE.csv` charts what `save` wrote.
"""

import csv
import fcntl
import io
import struct
import termios
import time
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path

COLUMNS = ("at_s", "mark", "event", "held_bytes", "unread_bytes")
MARKS = ("accept", "read", "parse", "handoff")
MAX_MARKS = 20_000


def unread_bytes(fileno: int) -> int | None:
    """What the kernel has received on a socket, and nobody has read."""
    try:
        return int(struct.unpack("i", fcntl.ioctl(fileno, termios.FIONREAD, b"\0\0\0\0"))[0])
    except (OSError, ValueError):
        return None


class Probe:
    """Times run from its creation. It keeps the first `max_marks` marks."""

    def __init__(
        self, fileno: int | None = None, max_marks: int = MAX_MARKS, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.fileno = fileno  # the socket's, to record the kernel's unread bytes at each read
        self.held_bytes = 0
        self.marks: list[tuple[float, str, int, int, int | None]] = []
        self._max_marks = max_marks
        self._clock = clock
        self._start = clock()
        self._parsed = self._handed = 0

    def accept(self, ago_s: float = 0) -> None:
        """The socket is ready, or was so `ago_s` ago."""
        self._mark("accept", self._parsed + 1, ago_s=ago_s)

    def read(self, size: int, ago_s: float = 0) -> None:
        """`size` bytes of the body have reached user space."""
        self.held_bytes += size
        self._mark("read", self._parsed + 1, None if self.fileno is None else unread_bytes(self.fileno), ago_s)

    def reads(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Passes the body's chunks on, and marks each as read."""
        for chunk in chunks:
            self.read(len(chunk))
            yield chunk

    def parse(self, size: int | None = None) -> None:
        """An event that took up `size` of the held bytes has become a value. By default it took them all."""
        self.held_bytes = 0 if size is None else max(0, self.held_bytes - size)
        self._parsed += 1
        self._mark("parse", self._parsed)

    def skip(self, size: int) -> None:
        """`size` of the held bytes were parsed, and held nothing for the consumer: a ping, a role, the finish."""
        self.held_bytes = max(0, self.held_bytes - size)
        self._mark("parse", 0)

    def handoff(self) -> None:
        """The consumer has acted on the oldest event that was waiting for it."""
        self._handed += 1
        self._mark("handoff", self._handed)

    def _mark(self, mark: str, event: int, unread: int | None = None, ago_s: float = 0) -> None:
        if len(self.marks) < self._max_marks:
            self.marks.append((self._clock() - ago_s - self._start, mark, event, self.held_bytes, unread))

    def csv(self) -> str:
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows([COLUMNS, *((f"{at:.6f}", *rest) for at, *rest in self.marks)])
        return out.getvalue()

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(self.csv())
