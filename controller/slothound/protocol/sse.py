"""Server-sent events, framed incrementally by the WHATWG rules.

Lines end in CRLF, LF or CR. One byte-order mark is dropped, one space after a colon is dropped, and a blank line
dispatches. An event that the stream never finishes is never dispatched. There is one extension: old llama-server
builds report a failure in an `error:` field, which becomes an event of type `error`.
"""

import re
from typing import ClassVar, Protocol

from msgspec import Struct

from slothound.protocol.errors import ProtocolError

MAX_FRAME_BYTES = 4 * 1024 * 1024
_NAMED_FRAME = re.compile(rb"event: ([\w.]+)\ndata: ").match


class Event(Struct, frozen=True, gc=False):
    data: str
    size: int  # its bytes on the wire
    type: str = "message"


class Framer(Protocol):
    """Cuts a streamed body into events. A dialect that does not use server-sent events brings its own."""

    content_type: ClassVar[str]
    held_bytes: int  # fed, and not yet part of an event

    def feed(self, data: bytes) -> list[Event]: ...


class SseFramer:
    content_type: ClassVar[str] = "text/event-stream"
    __slots__ = ("_after_cr", "_data", "_error", "_first_line", "_line", "_max_bytes", "_simple", "_type", "held_bytes")

    def __init__(self, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self.held_bytes = 0
        self._max_bytes = max_frame_bytes
        self._line = bytearray()
        self._data: list[str] = []
        self._error: list[str] = []
        self._type = ""
        self._first_line = True
        self._after_cr = False
        self._simple = False  # between two frames, with nothing carried over

    def feed(self, data: bytes) -> list[Event]:
        # Nearly every read is one whole frame with one line of data.
        if self._simple and data[-2:] == b"\n\n" and (size := len(data)) <= self._max_bytes:
            if data[:6] == b"data: ":
                line = data[6:-2]
                if 10 not in line and 13 not in line:
                    return [Event(line.decode("utf-8", "replace"), size)]
            elif named := _NAMED_FRAME(data):
                line = data[named.end() : -2]
                if 10 not in line and 13 not in line:
                    return [Event(line.decode("utf-8", "replace"), size, named[1].decode())]
        return self._feed_lines(data) if data else []

    def _feed_lines(self, data: bytes) -> list[Event]:
        if self._after_cr and data[0] == 10:  # the second half of a CRLF
            data = data[1:]
            self.held_bytes += bool(self.held_bytes)
        self._after_cr = data.endswith(b"\r")
        events = []
        for piece in data.splitlines(keepends=True):
            self.held_bytes += len(piece)
            if self.held_bytes > self._max_bytes:
                raise ProtocolError(f"an event is larger than {self._max_bytes:,} bytes")
            self._line += piece
            if piece[-1] not in b"\r\n":
                break
            line = self._line.decode("utf-8-sig" if self._first_line else "utf-8", "replace").rstrip("\r\n")
            self._line.clear()
            self._first_line = False
            if line:
                self._take_field(line)
            elif event := self._dispatch():
                events.append(event)
        self._simple = not (self.held_bytes or self._after_cr or self._first_line)
        return events

    def _take_field(self, line: str) -> None:
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "data":
            self._data.append(value)
        elif name == "error":
            self._error.append(value)
        elif name == "event":
            self._type = value
        elif not (self._data or self._error or self._type):
            self.held_bytes = 0  # a comment between events holds nothing, however many there are

    def _dispatch(self) -> Event | None:
        lines, kind = (self._error, "error") if self._error else (self._data, self._type or "message")
        event = Event("\n".join(lines), self.held_bytes, kind) if lines else None
        self._data, self._error, self._type, self.held_bytes = [], [], "", 0
        return event
