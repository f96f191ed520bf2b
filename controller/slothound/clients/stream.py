"""One response, as a user class sees it: something to read, to leave unread, or to hang up on.

This does the waiting, and `ResponseState` says what the bytes mean. A transport pushes them in from the event loop,
and the user's greenlet sleeps until what it asked for has come, so a token costs no switch of greenlet and no timer.
Times here are on the monotonic clock.
"""

import math
import socket
from abc import ABC, abstractmethod
from time import monotonic
from typing import NamedTuple

import gevent
from gevent.event import Event as Signal

from slothound.clients.connection import unread_tail, window_open
from slothound.probe import Probe, unread_bytes
from slothound.protocol.backpressure import LEVEL_S, Backpressure
from slothound.protocol.request import RequestBuilder
from slothound.protocol.response import ResponseOutcome, ResponseState
from slothound.scenario.clients import Render

_SAMPLE_EVERY_S = 0.1  # the kernel's unread bytes


class ClientOptions(NamedTuple):
    """How a client sends each request, and treats its response."""

    builder: RequestBuilder
    render: Render | None
    paced: bool
    reset: bool
    keep_alive: bool


class Stream(ABC):
    traced = False

    def __init__(self, response: ResponseState, options: ClientOptions) -> None:
        self.response, self.options = response, options
        self.probe: Probe | None = None
        self.connect_s: float | None = None
        self.shown_at: float | None = None  # set only where that is later than the first token's read
        self.parse_wait_s = self.render_s = self._sampled_at = 0.0
        self.parked = False  # paused for good
        self._rendered = 0
        self._socket: socket.socket | None = None
        self._awake = Signal()

    @property
    def tokens(self) -> int:
        """The token frames read so far."""
        return len(self.response.token_times)

    def read(self, tokens: int | None = None, seconds: float | None = None) -> bool:
        """Reads this many more tokens, or until `seconds` after the request, or to the end. False once it has ended."""
        response, render = self.response, self.options.render
        assert response.sent_at is not None
        wanted = response.max_frames if tokens is None else min(self.tokens + tokens, response.max_frames)
        until_at = math.inf if seconds is None else response.sent_at + seconds
        while response.ending is None and self.tokens < wanted and monotonic() < until_at:
            response.wanted_frames = self.tokens + 1 if render else wanted
            self._wait(until_at, by_frame=tokens is not None and self.options.paced and not render)
            if render:
                self._render(render)
        response.check_frames(monotonic())
        return response.ending is None

    def pause(self, seconds: float | None) -> None:
        """Stops reading, for a while or for good, and keeps the connection open."""
        response = self.response
        response.paused_at, response.paused_frames, self.parked = monotonic(), self.tokens, seconds is None
        self.rest_until(math.inf if seconds is None else response.paused_at + seconds)
        response.resumed_at = None if response.ending else monotonic()
        if response.resumed_at and response.backpressure and not response.backpressure.settled:
            gevent.spawn_later(LEVEL_S, self._sample_resumed, response.backpressure)

    def rest_until(self, at: float) -> None:
        """Leaves the socket alone. Only the `total` timeout runs meanwhile."""
        response = self.response
        total_at = response.began_at + response.limits.total_s
        while response.ending is None and (now := monotonic()) < at:
            if now >= total_at:
                self.end("timed_out", "total")
            else:
                settled = response.backpressure is not None and response.backpressure.settled
                gevent.sleep(min(at - now, total_at - now, 1.0 if settled else LEVEL_S))
                if (now := monotonic()) - self._sampled_at >= _SAMPLE_EVERY_S:
                    self._sampled_at = now
                    self._sample_unread(now)
                response.rested_at = now

    def hang_up(self, reason: str = "hang_up") -> None:
        self.end("abandoned", reason)

    def end(self, outcome: ResponseOutcome, reason: str | None = None, error: str | None = None) -> None:
        if self.response.ending is None:
            self.response.end(monotonic(), outcome, reason, error)
            self._stop_reading()

    def take_progress(self) -> int:
        if not self.options.paced:
            return self.response.take_progress(None)
        return self.response.take_progress(0 if self.response.reading else self._unread_bytes() or 0)

    def _wait(self, until_at: float, *, by_frame: bool) -> None:
        response = self.response
        response.reading, response.reading_since = True, (now := monotonic())
        self._awake.clear()
        self._start_reading(by_frame=by_frame)
        gap_s = min(response.limits.gap_s, response.limits.patience_gap_s)
        while not self._awake.is_set():
            deadline = response.deadline()
            if now >= deadline.at:
                self.end(deadline.outcome, deadline.reason)
            elif now >= until_at:
                self._stop_reading()
            else:  # the first token wakes nobody, so check again within one gap
                self._awake.wait(min(deadline.at - now, until_at - now, gap_s, 3600))
                now = monotonic()
        response.reading = False

    def _render(self, render: Render) -> None:
        response = self.response
        ready_at = began_at = monotonic()
        while self._rendered < self.tokens and not (response.ending and response.ending.outcome != "completed"):
            self._rendered += 1
            shown_chars = response.answer.chars * self._rendered / self.tokens
            ready_at += render.per_chunk + render.per_1k_chars * shown_chars / 1000
            if response.ending is None:
                self.rest_until(ready_at)
            elif (left_s := ready_at - monotonic()) > 0:
                gevent.sleep(left_s)
            if self._rendered == 1:
                self.shown_at = monotonic()
            if self.probe:
                self.probe.handoff()
        self.render_s += monotonic() - began_at

    def _unread_bytes(self) -> int | None:
        return unread_bytes(self._socket.fileno()) if self._socket else None

    def _sample_unread(self, now: float) -> None:
        response, sock = self.response, self._socket
        if sock and (unread := self._unread_bytes()) is not None:
            response.backpressure = pressure = response.backpressure or Backpressure()
            is_open = None if pressure.settled else window_open(sock)
            read = response.bytes_read
            pressure.add(now, read, unread, is_open, lambda: response.all_arrived(unread, unread_tail(sock, unread)))

    def _sample_resumed(self, pressure: Backpressure) -> None:
        if self.response.ending is None and (unread := self._unread_bytes()) is not None:
            pressure.add_resumed(self.response.bytes_read + unread)

    # From here on, what a transport calls and provides.

    def _mark_sent(self) -> None:
        self.response.sent_at = monotonic()
        if self.traced:
            self.probe, self.response.on_event = Probe(), self._trace_event

    def _trace_event(self, size: int, has_tokens: bool) -> None:
        assert self.probe
        if not has_tokens:
            self.probe.skip(size)
            return
        self.probe.parse(size)
        if not (self.options.render and self.tokens):  # or else it is handed off once it is rendered
            self.probe.handoff()

    def _stop_reading(self) -> None:
        """Wakes the user, who has what it asked for or will get no more."""
        if self.response.parsed_at_end and self.shown_at is None:
            self.shown_at, times = monotonic(), self.response.token_times
            self.parse_wait_s = self.shown_at - times[0] if times else 0.0
        self._awake.set()

    @abstractmethod
    def open(self, body: bytes) -> None:
        """Connects and writes the request, or ends the response."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _start_reading(self, *, by_frame: bool) -> None:
        """Until the response has its `wanted_frames`. `by_frame`: take about one frame off the socket at a time."""
