"""One request of a watched server, as far as the polls and the log show it. Where both tell, the log counts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from slothound.ledger.freezes import TINY_PROMPT
from slothound.ledger.watched.model import Source
from slothound.records.trace_file import LengthsFrom
from slothound.scenario.prompts.logged_tasks import LoggedTask


class PromptSize(NamedTuple):
    read: int  # the tokens that did not come from the cache
    cached: int | None
    source: LengthsFrom

    @property
    def tokens(self) -> int:
        return self.read + (self.cached or 0)


@dataclass
class PolledRequest:
    """Its times are estimates."""

    start_at: float
    start_error_s: float
    seen_at: float  # by the last poll that showed it
    first_token_at: float | None = None
    decoding_at: float = math.inf  # the first poll that showed a token of it
    end_at: float | None = None
    decoded: int = 0
    decoded_before: int | None = None  # if it was under way at the first poll
    size: PromptSize | None = None
    seen_reading: bool = False  # a poll fell within its prefill, so the length of that is more than noise
    in_doubt: bool = False  # the long batch that it seems to have caused may have been another request's
    maybe_stopped: bool = False  # or no batch at all, but a stop of the whole server


@dataclass(eq=False)
class WatchedRequest:
    slot: int
    task: int
    polled: PolledRequest | None = None
    logged: LoggedTask | None = None
    log_error_s: float = 0
    client: str | None = None
    unread: bool = False  # it was cancelled during its first batch, for which a poll waited
    cut_at: float = 0  # when the server restarted or the watch ended, if it was running
    judged: bool = False  # whether it caused a freeze
    retired: bool = False  # it is in the trace

    @property
    def evidence(self) -> tuple[Source, ...]:
        sources: dict[Source, object] = {"slots": self.polled, "log": self.logged}
        return tuple(name for name, told in sources.items() if told)

    @property
    def start_at(self) -> float:
        """Of its prefill."""
        if self.logged and (timed := self.logged.said.get("prefilled")) and self.first_token_at:
            return self.first_token_at - timed.took_s
        if self.logged:
            return self.logged.said["launched"].at_s or 0
        assert self.polled
        return self.polled.start_at

    @property
    def start_error_s(self) -> float:
        return self.polled.start_error_s if self.polled and not self.logged else self.log_error_s

    @property
    def arrived_at(self) -> float:
        return (self.logged and self.logged.at_s) or self.start_at

    @property
    def timed(self) -> bool:
        """The server's timings date its prefill. It logs them when a request has ended well."""
        return self.logged is not None and "generated" in self.logged.said

    @property
    def first_token_at(self) -> float | None:
        if self.logged and (timed := self.logged.said.get("generated")):
            return (timed.at_s or 0) - timed.took_s
        return self.polled.first_token_at if self.polled and not self.unread else None

    @property
    def end_at(self) -> float | None:
        if self.logged and (released := self.logged.said.get("released")):
            return released.at_s
        if self.polled or not (self.logged and self.logged.over):
            return self.polled.end_at if self.polled else None
        return max(self.cut_at, *(event.at_s or 0 for event in self.logged.said.values()))

    @property
    def prefill_end_at(self) -> float | None:
        """None while it lasts. Without polls, nothing tells where a cancelled request's prefill ended."""
        if self.polled or self.timed or self.unread or self.end_at is None:
            return self.first_token_at or self.end_at
        return self.start_at

    @property
    def prefill_s(self) -> float:
        return max(0, (self.prefill_end_at or 0) - self.start_at)

    @property
    def output_tokens(self) -> int | None:
        if self.logged and (lengths := self.logged.lengths()):
            return lengths.output
        return self.polled.decoded - (self.polled.decoded_before or 0) if self.polled else None

    @property
    def size(self) -> PromptSize | None:
        if logged := self.logged:
            prompt, cached = (logged.lengths() or (logged.count("prompt"), logged.count("cached")))[:2]
            if prompt and cached is not None:
                return PromptSize(prompt - cached, cached, "log")
        return self.polled.size if self.polled else None


def largest(requests: Iterable[WatchedRequest], start_at: float, end_at: float) -> WatchedRequest | None:
    """Of those in prefill for most of that time. A short prompt that shares a batch with a long one waits as long."""
    middle_at = (start_at + end_at) / 2
    reading = [each for each in requests if each.start_at <= middle_at <= (each.prefill_end_at or middle_at)]
    sized = all(each.size for each in reading)

    def weight(request: WatchedRequest) -> tuple[bool, float, bool, int]:
        size, held = request.size, request.logged.count("released") if request.logged else None
        most = size.read if size else held or math.inf
        return most > TINY_PROMPT, most if sized else round(request.prefill_s, 1), size is not None, -request.task

    return max(reading, key=weight, default=None)


def caused(request: WatchedRequest, requests: Iterable[WatchedRequest]) -> bool:
    """Whether the time of its prefill was its own doing."""
    return largest(requests, request.start_at, request.start_at + request.prefill_s) is request
