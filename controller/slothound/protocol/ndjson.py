"""Newline-delimited JSON, framed incrementally. A line that the stream never finishes is never dispatched."""

from typing import ClassVar

from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import MAX_FRAME_BYTES, Event


class NdjsonFramer:
    content_type: ClassVar[str] = "application/x-ndjson"
    __slots__ = ("_line", "_max_bytes", "held_bytes")

    def __init__(self, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self.held_bytes = 0
        self._max_bytes = max_frame_bytes
        self._line = bytearray()

    def feed(self, data: bytes) -> list[Event]:
        # Nearly every read is one whole line.
        if not self.held_bytes and 1 < data.find(10) + 1 == (size := len(data)) <= self._max_bytes:
            return [Event(data.decode("utf-8", "replace"), size)]
        events, start = [], 0
        while start < len(data):
            end = data.find(10, start) + 1 or len(data)
            self._line += data[start:end]
            if len(self._line) > self._max_bytes:
                raise ProtocolError(f"a line is larger than {self._max_bytes:,} bytes")
            if data[end - 1] == 10:
                if len(self._line) > 1:
                    events.append(Event(self._line.decode("utf-8", "replace"), len(self._line)))
                self._line.clear()
            start = end
        self.held_bytes = len(self._line)
        return events
