"""The state of one response: bytes and timestamps go in; tokens, marks and the outcome come out.

It has no socket, clock or greenlet. Its caller reads and waits, and says when, on any one clock. The first ending
stands.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from slothound.protocol.answer import Answer, error_message
from slothound.protocol.backpressure import Backpressure
from slothound.protocol.errors import ProtocolError
from slothound.protocol.http import HttpResponse, Inflater
from slothound.protocol.sse import MAX_FRAME_BYTES, Event, Framer

ResponseOutcome = Literal[
    "completed", "abandoned", "timed_out", "rejected", "server_error", "truncated", "connect_error", "cut"
]
_REJECTIONS = (429, 503, 529)  # the last is the Messages API's for an overloaded server
_CLOSED = "the connection closed"
_LAST_BYTES = (b"\r\n0\r\n\r\n", b"[DONE]")
_FRAME_BYTES = 64  # less than a token frame takes, and more than a few pings
_BYTES_PER_TOKEN = 16 * 1024  # far more than a frame takes, even with log probabilities
_BYTES_PER_EMBEDDING = 512 * 1024


class Ending(NamedTuple):
    at: float
    outcome: ResponseOutcome
    reason: str | None = None
    error: str | None = None


class TimeLimits(NamedTuple):
    """A program's timeouts, and then a person's patience."""

    connect_s: float = math.inf
    first_token_s: float = math.inf
    gap_s: float = math.inf
    total_s: float = math.inf
    patience_ends_at: float = math.inf  # for the first token
    patience_gap_s: float = math.inf


@dataclass(slots=True)  # slots keep what each frame touches in few cache lines
class ResponseState:
    framer: Framer
    answer: Answer
    asked_tokens: int
    limits: TimeLimits
    began_at: float
    joins: bool = False  # the client parses nothing before the body is whole

    # What the client does. The caller sets these.
    sent_at: float | None = None
    wanted_frames: float = math.inf  # `receive` says when there are so many
    reading: bool = False
    reading_since: float = 0
    rested_at: float = 0  # the last time that it chose not to read
    paused_at: float | None = None
    paused_frames: int | None = None
    resumed_at: float | None = None
    on_read: Callable[[int, float], None] | None = None  # given the body's new bytes and their time, for a trace
    on_event: Callable[[int, bool], None] | None = None  # given its bytes, and whether it held tokens

    # What the server has sent.
    http: HttpResponse = field(default_factory=HttpResponse)
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    answered_at: float | None = None
    streamed: bool = False
    incremental: bool = False  # and parsed as it comes
    token_times: list[float] = field(default_factory=list)  # the read that brought each token frame
    first_read_chars: int = 0
    bytes_read: int = 0
    held_peak_bytes: int = 0
    collected: list[tuple[bytes, float]] = field(default_factory=list)  # the reads that wait for the body's end
    parsed_at_end: bool = False  # so the client saw nothing before then
    backpressure: Backpressure | None = None
    ending: Ending | None = None

    max_frames: int = field(init=False)
    _max_bytes: int = field(init=False)
    _inflater: Inflater | None = None
    _reported_frames: int = 0
    _reported_unread: int = 0

    def __post_init__(self) -> None:
        self.max_frames = 2 * self.asked_tokens + 64
        self._max_bytes = 2 * MAX_FRAME_BYTES + _BYTES_PER_TOKEN * self.asked_tokens
        self._max_bytes += _BYTES_PER_EMBEDDING * self.answer.asked_results

    @property
    def compressed(self) -> bool:
        return "gzip" in self.headers.get("content-encoding", "")

    def end(self, at: float, outcome: ResponseOutcome, reason: str | None = None, error: str | None = None) -> None:
        if self.ending is None:
            self.ending = Ending(at, outcome, reason, error)
            if outcome == "completed" and self.backpressure and self.bytes_read <= self.backpressure.arrived_bytes:
                self.backpressure.pressed = False  # the whole answer fitted, so the server never had to wait

    def release(self) -> None:
        """Breaks its reference cycles, so that no garbage collection is needed to free it."""
        self.on_read = self.on_event = None
        self.http.release()

    # Bytes from a socket.

    def receive(self, data: bytes | memoryview, at: float) -> bool:
        """Whether it has ended, or has `wanted_frames`. This runs for every read, so every call in it counts."""
        http = self.http
        try:
            http.feed(data)
            if self.status is None:
                if http.status is None:
                    return False
                self.receive_head(http.status, http.headers, at)
                self._inflater = Inflater(self._max_bytes) if self.compressed else None
            if pieces := http.pieces:
                piece = pieces[0] if len(pieces) == 1 else b"".join(pieces)
                pieces.clear()
                if self._inflater is not None:
                    piece = self._inflater.feed(piece)
                framer, size = self.framer, len(piece)
                self.bytes_read += size
                if self.bytes_read > self._max_bytes:
                    self.check_size()
                if self.on_read is not None:
                    self.on_read(size, at)
                if self.incremental:
                    if framer.held_bytes + size > self.held_peak_bytes:
                        self.held_peak_bytes = framer.held_bytes + size
                    self.receive_events(framer.feed(piece), at)
                else:
                    self.collected.append((piece, at))
                    self.held_peak_bytes = self.bytes_read
            if not (http.complete or self.answer.done):
                return len(self.token_times) >= self.wanted_frames
            self._end_of_body(at, whole=http.complete)
        except ProtocolError as error:
            self.end(at, "server_error", error=str(error))
        return True

    def receive_close(self, at: float, error: str | None = None) -> None:
        """The server closed the connection, or it failed with `error`."""
        self.http.keep_alive = False
        framed = self.streamed or self.headers.keys() & {"content-length", "transfer-encoding"}
        whole = error is None and self.status is not None and not framed  # such a body ends with its connection
        try:
            self._end_of_body(at, whole=whole, cause=f"the connection failed ({error})" if error else _CLOSED)
        except ProtocolError as failure:
            self.end(at, "server_error", error=str(failure))

    def _end_of_body(self, at: float, *, whole: bool, cause: str = _CLOSED) -> None:
        if self.streamed:
            for piece, read_at in self.collected:
                self.receive_events(self.framer.feed(piece), read_at)
            self.parsed_at_end = bool(self.collected and self.token_times)
        elif whole or self.status not in (None, 200):
            self.receive_whole(b"".join(piece for piece, _ in self.collected), at)
            return
        self.receive_end(at, whole=whole, cause=cause)

    # The steps of `receive`, which a library that parses HTTP itself goes through. Some raise ProtocolError.

    def receive_head(self, status: int, headers: dict[str, str], at: float) -> None:
        """The headers' names are in lower case."""
        self.status, self.headers, self.answered_at = status, headers, at
        subtype = self.framer.content_type.partition("/")[2]
        self.streamed = status == 200 and subtype in headers.get("content-type", "").lower()
        self.incremental = self.streamed and not self.joins

    def receive_events(self, events: Iterable[Event], at: float) -> None:
        for event in events:
            if is_token := self.answer.take(event):
                times = self.token_times
                times.append(at)
                if times[0] == at:
                    self.first_read_chars = self.answer.chars
            if self.on_event is not None:
                self.on_event(event.size, is_token)

    def receive_whole(self, body: bytes, at: float) -> None:
        """A body that is not streamed: a buffered answer, or an error."""
        text = body.decode("utf-8", "replace")
        if self.status != 200:
            error = ": ".join(filter(None, (f"HTTP {self.status}", error_message(text))))
            self.end(at, "rejected" if self.status in _REJECTIONS else "server_error", error=error)
            return
        self.answer.take_whole(text)
        self.parsed_at_end = True
        if self.on_event:
            self.on_event(len(body), True)
        self.receive_end(at, whole=True)

    def receive_end(self, at: float, *, whole: bool, cause: str = _CLOSED) -> None:
        """`whole`: HTTP's own framing says that nothing is missing."""
        whole = whole or self.answer.done
        if whole and self.answer.finish_reason:
            try:
                self.answer.conclude(self.asked_tokens, len(self.token_times))
            except ProtocolError as error:
                self.end(at, "server_error", error=str(error))
            else:
                self.end(at, "completed")
        else:
            self.end(at, "truncated", error=f"{'the stream ended' if whole else cause} before the answer finished")

    def check_size(self) -> None:
        if self.bytes_read > self._max_bytes:
            raise ProtocolError(f"the body went on past {self._max_bytes:,} bytes")

    # Limits.

    def check_frames(self, at: float) -> None:
        if (frames := len(self.token_times)) >= self.max_frames:
            error = f"the stream went on past {frames:,} tokens, when {self.asked_tokens:,} were asked for"
            self.end(at, "server_error", error=error)

    def deadline(self) -> Ending:
        """The nearest limit. Neither pings nor role-only frames move it, and time spent not reading does not count."""
        limits, times = self.limits, [at for _, at in self.collected[-1:]] if self.joins else self.token_times
        endings = [Ending(self.began_at + limits.total_s, "timed_out", "total")]
        if times:
            heard_at = max(times[-1], self.reading_since)
            endings.append(Ending(heard_at + limits.gap_s, "timed_out", "gap"))
            return min(*endings, Ending(heard_at + limits.patience_gap_s, "abandoned", "patience"))
        if self.sent_at is None:
            endings.append(Ending(self.began_at + limits.connect_s, "timed_out", "connect"))
        else:
            waiting_since = max(self.sent_at, self.resumed_at or 0)
            endings.append(Ending(waiting_since + limits.first_token_s, "timed_out", "first_token"))
        return min(*endings, Ending(limits.patience_ends_at, "abandoned", "patience"))

    # Whether the server is making progress, and whether the client holds it up.

    def waiting_s(self, now: float) -> float | None:
        """For how long it has been ready for a token and had none. None while it does not read, by its own choice."""
        writing = not (self.reading_since or self.paused_at)
        if self.sent_at is None or self.ending or not (self.reading or writing):
            return None
        return now - max(self.token_times[-1] if self.token_times else self.sent_at, self.rested_at)

    def take_progress(self, unread: int | None) -> int:
        """The token frames that the server has sent since the last call: at least one, if they lie unread.

        `unread` is None for a reader that keeps up. What a slow one takes from behind a closed window may have been
        generated long ago, and does not count.
        """
        frames, self._reported_frames = len(self.token_times) - self._reported_frames, len(self.token_times)
        if unread is None:
            return frames
        grown, self._reported_unread = unread - self._reported_unread, unread
        if self.backpressure and self.backpressure.pressed and not self.reading:
            return 0
        return frames or int(grown >= _FRAME_BYTES)

    def all_arrived(self, unread: int, unread_tail: bytes | None) -> bool:
        """Whether the answer's end is among the unread bytes. Where they cannot be peeked at, their count decides."""
        if unread_tail is not None:
            return any(last in unread_tail for last in _LAST_BYTES)
        frame_bytes = self.bytes_read / len(self.token_times) if self.token_times else _BYTES_PER_TOKEN
        return self.bytes_read + unread >= 0.9 * frame_bytes * self.asked_tokens
