"""One response, as a user class sees it: something to read, to leave unread, or to hang up on.

A transport pushes bytes in from the event loop, and the user's greenlet sleeps until what it asked for has come, so
a token costs no switch of greenlet and no timer. Times here are on the monotonic clock.
"""

import math
import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass
from time import monotonic, time
from typing import NamedTuple

import gevent
from gevent.event import Event as Signal

from slothound.clients.transports.connection import unread_tail, window_open
from slothound.probe import Probe, unread_bytes
from slothound.protocol.answer import error_message
from slothound.protocol.backpressure import LEVEL_S, Pressure
from slothound.protocol.dialects.base import Dialect
from slothound.protocol.errors import ProtocolError
from slothound.protocol.retry_after import retry_after_s
from slothound.protocol.sse import MAX_FRAME_BYTES, Event
from slothound.records.types import Outcome
from slothound.scenario.clients import Render, Timeouts

REJECTIONS = (429, 503)
_SAMPLE_EVERY_S = 0.1  # the kernel's unread bytes
_LAST_BYTES = (b"\r\n0\r\n\r\n", b"[DONE]")
_FRAME_BYTES = 64  # less than a token frame takes, and more than a few pings
_BYTES_PER_TOKEN = 16 * 1024  # far more than a frame takes, even with log probabilities


class Ending(NamedTuple):
    outcome: Outcome
    at: float
    reason: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """What one request asked for, and how its client treats the answer."""

    asked_tokens: int
    timeouts: Timeouts
    leave_at: float  # a person's patience for the first token runs out
    patience_gap_s: float
    render: Render | None
    joins: bool  # it sees no token before the body is whole
    paced: bool
    reset: bool
    keep_alive: bool
    keep_text: bool
    traced: bool


class Stream(ABC):
    # Slots keep what each frame touches in few cache lines.
    __slots__ = (
        "_awake",
        "_body_at",
        "_listening",
        "_listening_at",
        "_max_bytes",
        "_max_frames",
        "_pressure",
        "_rendered",
        "_rested_at",
        "_sampled_at",
        "_told_frames",
        "_told_unread_bytes",
        "_wanted",
        "answer",
        "answered_at",
        "backpressure",
        "began_at",
        "bytes_read",
        "compressed",
        "connect_s",
        "ending",
        "first_read_chars",
        "held_peak_bytes",
        "options",
        "parked",
        "parse_wait_s",
        "paused_at",
        "paused_frames",
        "probe",
        "render_s",
        "resumed_at",
        "retry_after_s",
        "sent_at",
        "shown_at",
        "status",
        "token_times",
        "unread_peak_bytes",
    )  # fmt: skip

    def __init__(self, options: RequestOptions, dialect: Dialect) -> None:
        self.options = options
        self.answer = dialect.decoder(keep_text=options.keep_text)
        self.token_times: list[float] = []  # the read that brought each token frame
        self.ending: Ending | None = None
        self.probe: Probe | None = None
        self.began_at = monotonic()
        self.connect_s: float | None = None
        self.sent_at: float | None = None
        self.answered_at: float | None = None
        self.shown_at: float | None = None  # set only where that is later than the first token's read
        self.status: int | None = None
        self.retry_after_s = 0.0
        self.compressed = False
        self.first_read_chars = 0
        self.bytes_read = self.held_peak_bytes = 0
        self.parse_wait_s = self.render_s = 0.0
        self.unread_peak_bytes: int | None = None
        self.backpressure: bool | None = None
        self.paused_at: float | None = None
        self.paused_frames: int | None = None
        self.resumed_at: float | None = None
        self.parked = False
        self._max_bytes = 2 * MAX_FRAME_BYTES + _BYTES_PER_TOKEN * options.asked_tokens
        self._max_frames = self._wanted = 2 * options.asked_tokens + 64
        self._body_at: float | None = None  # the last read, where the body is collected whole
        self._listening_at = self._rested_at = self._sampled_at = 0.0
        self._listening = False
        self._rendered = self._told_frames = self._told_unread_bytes = 0
        self._pressure: Pressure | None = None
        self._awake = Signal()

    @property
    def tokens(self) -> int:
        """The token frames read so far."""
        return len(self.token_times)

    def waiting_s(self, now: float) -> float | None:
        """For how long it has been ready for a token and had none. None while it does not read, by its own choice."""
        writing = not (self._listening_at or self.paused_at)
        if self.sent_at is None or self.ending or not (self._listening or writing):
            return None
        return now - max(self.token_times[-1] if self.token_times else self.sent_at, self._rested_at)

    def take_progress(self) -> int:
        """The token frames that the server has sent since the last call: at least one, if they lie unread.

        What a slow reader takes from behind a closed window may have been generated long ago, and does not count.
        """
        frames, self._told_frames = self.tokens - self._told_frames, self.tokens
        if not self.options.paced:
            return frames
        sock = None if self._listening else self._receive_socket()
        unread = (sock and unread_bytes(sock.fileno())) or 0
        grown, self._told_unread_bytes = unread - self._told_unread_bytes, unread
        if self.backpressure and not self._listening:
            return 0
        return frames or int(grown >= _FRAME_BYTES)

    def read(self, tokens: int | None = None, seconds: float | None = None) -> bool:
        """Reads this many more tokens, or until `seconds` after the request, or to the end. False once it has ended."""
        assert self.sent_at is not None
        wanted = self._max_frames if tokens is None else min(self.tokens + tokens, self._max_frames)
        until_at = math.inf if seconds is None else self.sent_at + seconds
        while self.ending is None and self.tokens < wanted and monotonic() < until_at:
            self._wanted = self.tokens + 1 if self.options.render else wanted
            self._wait(until_at, sip=tokens is not None and self.options.paced and not self.options.render)
            if self.options.render:
                self._render(self.options.render)
        if self.tokens >= self._max_frames:
            self.fail(
                f"the stream went on past {self.tokens:,} tokens, when {self.options.asked_tokens:,} were asked for"
            )
        return self.ending is None

    def pause(self, seconds: float | None) -> None:
        """Stops reading, for a while or for good, and keeps the connection open."""
        self.paused_at, self.paused_frames, self.parked = monotonic(), self.tokens, seconds is None
        self.rest_until(math.inf if seconds is None else self.paused_at + seconds)
        self.resumed_at = None if self.ending else monotonic()
        if self.resumed_at and self._pressure and not self._pressure.settled:
            gevent.spawn_later(LEVEL_S, self._sample_resumed, self._pressure)

    def rest_until(self, at: float) -> None:
        """Leaves the socket alone. Only the `total` timeout runs meanwhile."""
        total_at = self.began_at + (self.options.timeouts.total or math.inf)
        while self.ending is None and (now := monotonic()) < at:
            if now >= total_at:
                self.end("timed_out", "total")
            else:
                settled = self._pressure is not None and self._pressure.settled
                gevent.sleep(min(at - now, total_at - now, 1.0 if settled else LEVEL_S))
                if (now := monotonic()) - self._sampled_at >= _SAMPLE_EVERY_S:
                    self._sampled_at = now
                    self._sample_unread(now)
                self._rested_at = now

    def hang_up(self, reason: str = "hang_up") -> None:
        self.end("abandoned", reason)

    def end(self, outcome: Outcome, reason: str | None = None, error: str | None = None, at: float = 0) -> None:
        """The first ending stands."""
        if self.ending is None:
            self.ending = Ending(outcome, at or monotonic(), reason, error)
            if outcome == "completed" and self._pressure and self.bytes_read <= self._pressure.arrived_bytes:
                self.backpressure = False  # the whole answer fitted, so the server never had to wait
            self._stop_listening()

    def fail(self, error: str) -> None:
        self.end("server_error", error=error)

    def deadline(self) -> tuple[float, Outcome, str]:
        """The nearest limit. Neither pings nor role-only frames move it, and time spent not reading does not count."""
        options, inf = self.options, math.inf
        timeouts = options.timeouts
        heard_at = self._body_at if options.joins else self.token_times[-1] if self.token_times else None
        limits: list[tuple[float, Outcome, str]] = [(self.began_at + (timeouts.total or inf), "timed_out", "total")]
        if self.sent_at is None:
            limits.append((self.began_at + (timeouts.connect or inf), "timed_out", "connect"))
        elif heard_at is None:
            limits.append(
                (max(self.sent_at, self.resumed_at or 0) + (timeouts.first_token or inf), "timed_out", "first_token")
            )
        if heard_at is None:
            limits.append((options.leave_at, "abandoned", "patience"))
        else:
            heard_at = max(heard_at, self._listening_at)
            limits.append((heard_at + (timeouts.gap or inf), "timed_out", "gap"))
            limits.append((heard_at + options.patience_gap_s, "abandoned", "patience"))
        return min(limits)

    def _wait(self, until_at: float, *, sip: bool) -> None:
        self._listening_at = now = monotonic()
        self._awake.clear()
        self._listening = True
        self._listen(sip=sip)
        gap_s = min(self.options.timeouts.gap or math.inf, self.options.patience_gap_s)
        while not self._awake.is_set():
            limit_at, outcome, reason = self.deadline()
            if now >= limit_at:
                self.end(outcome, reason)
            elif now >= until_at:
                self._stop_listening()
            else:  # the first token wakes nobody, so look again within one gap
                self._awake.wait(min(limit_at - now, until_at - now, gap_s, 3600))
                now = monotonic()
        self._listening = False

    def _render(self, render: Render) -> None:
        ready_at = began_at = monotonic()
        while self._rendered < self.tokens and not (self.ending and self.ending.outcome != "completed"):
            self._rendered += 1
            ready_at += render.per_chunk + render.per_1k_chars * self.answer.chars * self._rendered / self.tokens / 1000
            if self.ending is None:
                self.rest_until(ready_at)
            elif (left_s := ready_at - monotonic()) > 0:
                gevent.sleep(left_s)
            if self._rendered == 1:
                self.shown_at = monotonic()
            if self.probe:
                self.probe.handoff()
        self.render_s += monotonic() - began_at

    def _sample_unread(self, now: float) -> None:
        sock = self._receive_socket()
        if sock and (unread := unread_bytes(sock.fileno())) is not None:
            self._pressure = pressure = self._pressure or Pressure()
            is_open = None if pressure.settled else window_open(sock)
            pressure.add(now, self.bytes_read, unread, is_open, lambda: self._all_arrived(sock, unread))
            self.unread_peak_bytes, self.backpressure = pressure.peak_bytes, pressure.pressed

    def _sample_resumed(self, pressure: Pressure) -> None:
        if self.ending is None and (sock := self._receive_socket()):
            pressure.add_resumed(self.bytes_read + (unread_bytes(sock.fileno()) or 0))
            self.backpressure = pressure.pressed

    def _all_arrived(self, sock: socket.socket, unread: int) -> bool:
        if (tail := unread_tail(sock, unread)) is not None:
            return any(last in tail for last in _LAST_BYTES)
        frame_bytes = self.bytes_read / self.tokens if self.tokens else _BYTES_PER_TOKEN
        return self.bytes_read + unread >= 0.9 * frame_bytes * self.options.asked_tokens

    # From here on, what a transport calls and provides.

    def _send_now(self) -> None:
        self.sent_at = monotonic()
        self.probe = Probe() if self.options.traced else None

    def _take_head(self, status: int, headers: dict[str, str], at: float) -> bool:
        """Whether the body is an event stream."""
        self.status, self.answered_at = status, at
        self.compressed = "gzip" in headers.get("content-encoding", "")
        self.retry_after_s = retry_after_s(headers, time())
        return status == 200 and "event-stream" in headers.get("content-type", "").lower()

    def _take_event(self, event: Event, at: float) -> None:
        if self.answer.take(event):
            times = self.token_times
            times.append(at)
            if times[0] == at:
                self.first_read_chars = self.answer.chars
            if self.probe is not None:
                self.probe.parse(event.size)
                if not self.options.render:
                    self.probe.handoff()
        elif self.probe:
            self.probe.skip(event.size)

    def _take_whole(self, body: bytes, at: float) -> None:
        """A body that is no event stream: a buffered answer, or an error."""
        text = body.decode("utf-8", "replace")
        if self.status != 200:
            outcome: Outcome = "rejected" if self.status in REJECTIONS else "server_error"
            self.end(outcome, error=f"HTTP {self.status}: {error_message(text)}".removesuffix(": "), at=at)
            return
        self.answer.take_whole(text)
        self.shown_at = monotonic()
        if self.probe:
            self.probe.parse(len(body))
            self.probe.handoff()
        self._complete(at)

    def _complete(self, at: float) -> None:
        try:
            self.answer.conclude(self.options.asked_tokens, self.tokens)
        except ProtocolError as error:
            self.end("server_error", error=str(error), at=at)
        else:
            self.end("completed", at=at)

    def _end_of_events(self, at: float, *, whole: bool, cause: str = "the connection closed") -> None:
        """`whole`: HTTP's own framing says that nothing is missing."""
        if self.answer.finish_reason and (self.answer.done or whole):
            self._complete(at)
        else:
            cause = "the stream ended" if whole or self.answer.done else cause
            self.end("truncated", error=f"{cause} before the answer finished", at=at)

    def _check_size(self) -> None:
        if self.bytes_read > self._max_bytes:
            raise ProtocolError(f"the body went on past {self._max_bytes:,} bytes")

    @abstractmethod
    def open(self, body: bytes) -> None:
        """Connects and writes the request, or sets `ending`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _listen(self, *, sip: bool) -> None:
        """Starts pushing, until `_wanted` tokens are there. `sip`: take about one frame off the socket at a time."""

    def _stop_listening(self) -> None:
        self._awake.set()

    @abstractmethod
    def _receive_socket(self) -> socket.socket | None: ...
