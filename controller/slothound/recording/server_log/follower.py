"""A server's log as events on the watch's clock. No text leaves this module.

The file's time of change dates its last line, and timestamps date the others against that one. So the log's own clock,
its time zone and a sleep of the machine make no difference. Without timestamps, the reads come more often.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from slothound.recording.server_log.growing_file import GrowingFile, NewLines
from slothound.recording.server_log.same_server import SameServer
from slothound.records.types import SlotSample
from slothound.records.watched import LoggedEvent
from slothound.scenario.prompts.log_lines import LogEvent, LogParser
from slothound.text import one_line

_STAMPED_S, _UNSTAMPED_S = 1.0, 0.25  # between two reads
_WRITE_S = 0.02  # from a timestamp to the file's time of change
_HELD_EVENTS, _HELD_S = 5000, 300


class LogFollower:
    def __init__(self, path: Path, since_at: float | None = None) -> None:
        """Of the lines that are there already, it gives those after `since_at` that timestamps can date."""
        self._name, self._since_at = one_line(str(path)), since_at or math.inf
        self._file, self._parser, self._server = GrowingFile(path), LogParser(), SameServer()
        self._read_at: float | None = None
        self._last_at = -math.inf
        self._has_lines = self._has_events = self._idle = False
        self._held: deque[LoggedEvent] = deque(maxlen=_HELD_EVENTS)  # until a poll shows that they are this server's

    @property
    def interval_s(self) -> float:
        return _UNSTAMPED_S if self._has_events and self._parser.at_s is None else _STAMPED_S

    @property
    def problem(self) -> str | None:
        if isinstance(error := self._file.error, FileNotFoundError):
            return f"The log {self._name} is not there yet. It will be read once it is."
        if error:
            return f"The log {self._name} cannot be read: {error.strerror}."
        if self._has_lines and not self._has_events:
            return f"The log {self._name} is of no known kind, and is not used. Only llama-server's log can be read."
        if self._server.differs:
            return (
                f"The log {self._name} does not have the requests that /slots shows, and is not used. It is another "
                "server's or an old one, or the server runs with --log-disable or a --log-verbosity below its default."
            )
        return None

    @property
    def usable(self) -> bool:
        return self._has_events and self.problem is None

    def saw(self, samples: Sequence[SlotSample]) -> None:
        self._server.polled(samples)

    def read(self, cell: int, now: float) -> list[LoggedEvent]:
        events = self._dated(self._file.read(), cell, now)
        self._server.logged(events)
        if self._read_at is None:
            events = [each for each in events if each.at > self._since_at + _WRITE_S and each.clock_error_s < math.inf]
        while self._held and self._held[0].at < now - _HELD_S:
            self._held.popleft()
        self._read_at = now
        for event in events:
            if not (self._idle and event.kind == "idle"):  # the server says so after every poll
                self._held.append(event)
            self._idle = event.kind == "idle"
        if not self._server.agrees or not self._held:
            return []
        events = [replace(event, cell=cell) for event in self._held]
        self._held.clear()
        return events

    def _dated(self, new: NewLines, cell: int, now: float) -> list[LoggedEvent]:
        parsed: list[LogEvent] = list(filter(None, map(self._parser.feed, new.lines)))
        self._has_lines |= any(map(str.strip, new.lines))
        self._has_events |= bool(parsed)
        since_at = -math.inf if self._read_at is None else self._read_at
        end_at = now - (time.time() - new.written_at)
        # Some file systems keep whole seconds, or another machine's time.
        exact = since_at - _STAMPED_S <= end_at <= now + _WRITE_S and new.written_at % 1 != 0
        end_at = min(end_at, now) if exact else now
        events, last_s = [], self._parser.at_s
        for event in reversed(parsed):
            if event.at_s is None or last_s is None:
                at, error_s = end_at, max(end_at - since_at, _WRITE_S)
            else:  # a router's children each have a clock of their own, and journalctl's has whole seconds
                at = end_at - max(0, last_s - event.at_s)
                error_s = _WRITE_S if exact and not event.process and event.at_s % 1 else now - since_at
            events.append((at, error_s, event))
            if event.kind == "started":  # nothing says for how long the server was down
                last_s, end_at = None, at
        return [self._row(cell, *each) for each in reversed(events)]

    def _row(self, cell: int, at: float, error_s: float, event: LogEvent) -> LoggedEvent:
        self._last_at = max(self._last_at, round(at, 6))
        fields = {name: value for name, value in event._asdict().items() if name != "at_s"}
        return LoggedEvent(cell, 1, self._last_at, clock_error_s=round(error_s, 3), **fields)

    def close(self) -> None:
        self._file.close()
