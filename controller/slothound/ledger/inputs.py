"""What the slot ledger knows of requests, polls and the server's speed."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from slothound.protocol.long_answers import AnswerLength
from slothound.records.types import HANG_UPS, Request, SlotSample

if TYPE_CHECKING:
    import polars as pl

GATEWAY_TIMEOUT = 504
POLL_INTERVAL_S = 1.75  # on average
_ENOUGH_PROMPT = 16  # tokens, for a prefill's time to be in proportion to them
_SLICE = 20_000


class RequestTimes(NamedTuple):
    """The fields of a request that bear on slots. One still in flight has no `closed_at`."""

    seed: int
    client: str
    outcome: str
    sent_at: float
    first_token_at: float | None = None
    last_token_at: float | None = None
    closed_at: float | None = None
    frames: int = 0
    output_tokens: int | None = None
    asked_tokens: int = 0
    asked_prompt_tokens: int | None = None
    fixed_length: bool = True
    status: int | None = None
    paced: bool = False
    attributable: bool = True
    server_prefill_s: float | None = None
    server_decode_s: float | None = None
    paused_at: float | None = None
    paused_frames: int | None = None
    resumed_at: float | None = None
    backpressure: bool | None = None
    clock_error_s: float = 0
    stream: bool = True
    gap_max_s: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    local_port: int | None = None
    finish_reason: str | None = None

    @classmethod
    def of(cls, request: Request) -> "RequestTimes":
        return cls._make(_FIELDS(request))

    @property
    def ended_early_at(self) -> float | None:
        """When its client went away without the whole answer. Our own teardown does not count."""
        return None if self.outcome in ("completed", "cut", "lost") else self.closed_at

    @property
    def hung_up(self) -> bool:
        """The client gave up, or a proxy did so on its behalf."""
        return self.outcome in HANG_UPS or self.status == GATEWAY_TIMEOUT

    def began_by(self, at: float) -> bool:
        """Whether its client had had a token, or the whole answer."""
        began_at = self.first_token_at or (self.closed_at if self.outcome == "completed" else None)
        return began_at is not None and began_at + self.clock_error_s < at

    def open_at(self, at: float) -> bool:
        return self.closed_at is None or at <= self.closed_at - self.clock_error_s

    def frames_read(self, at: float) -> float:
        """How far a paced reader had got: it reads at an even pace, but for its pause."""
        first_at, last_at, done = self.first_token_at, self.last_token_at, 0
        if first_at is None or last_at is None or at < first_at:
            return 0
        if self.paused_at is not None and at >= self.paused_at:
            done = self.paused_frames or 0
            if self.resumed_at is None or at <= self.resumed_at:
                return done
            return self.frames  # what piled up is read at once
        return self.frames if at >= last_at else self.frames * (at - first_at) / (last_at - first_at)


_FIELDS = attrgetter(*RequestTimes._fields)


@dataclass(frozen=True)
class SlotPoll:
    """One answered poll. What it shows was true at some moment from `sent_at` to `at`, most likely just before `at`."""

    sent_at: float
    at: float
    slots: list[SlotSample]
    queued: int | None = None

    @cached_property
    def no_queue(self) -> bool:
        return self.queued == 0 or not all(sample.busy for sample in self.slots)


def request_times_in(requests: "pl.DataFrame") -> Iterator[RequestTimes]:
    """In the order sent, a slice at a time: a sorted copy of a million requests would double their memory."""
    requests = requests.select(RequestTimes._fields)
    order = requests["sent_at"].arg_sort().slice(requests["sent_at"].null_count())
    for start in range(0, len(order), _SLICE):
        columns = requests[order.slice(start, _SLICE)].iter_columns()
        yield from map(RequestTimes, *(column.to_list() for column in columns))


class ServerSpeed:
    """How fast one slot works, in tokens per second, and how the server takes a hang-up, from the latest evidence."""

    def __init__(self) -> None:
        self._rates: deque[float] = deque(maxlen=64)
        self._ranked: list[float] | None = None
        self._floor = 0.0
        self._prefill_s: float | None = None
        self._prefill_rate: float | None = None
        self._hang_ups: Counter[str] = Counter()  # by client, of those that did not run on
        self._outlasted: Counter[str] = Counter()  # the ones that a poll found still in their slots
        self.runs_on: set[str] = set()  # clients whose requests have been seen to go on generating after a hang-up
        self.waits_for_readers = False  # a slot has been seen to stay busy after its last token
        self.full_length = True  # no answer has ended short of what was asked
        self.free_lengths: deque[AnswerLength] = deque(maxlen=64)  # of answers that were free to end early

    def measured(self, tokens: float, seconds: float) -> None:
        if tokens >= 3 and seconds >= 0.003:
            self._rates.append(tokens / seconds)
            self._ranked = None

    def at_least(self, tokens: float, seconds: float) -> None:
        """The tokens took this long or less: the time may include a queue and the prefill."""
        if seconds > 0:
            self._floor = max(self._floor, tokens / seconds)

    def learn(self, request: RequestTimes) -> None:
        if not request.fixed_length:
            tokens, whole = request.output_tokens or 0, request.outcome == "completed"
            self.free_lengths.append(AnswerLength(tokens, ended=whole and tokens < request.asked_tokens))
        if request.outcome == "completed" and request.output_tokens is not None and request.server_decode_s:
            self.full_length &= not request.fixed_length or request.output_tokens >= request.asked_tokens
            self._prefill_s = request.server_prefill_s
            fresh_tokens = (request.prompt_tokens or 0) - (request.cached_tokens or 0)
            if request.server_prefill_s and fresh_tokens >= _ENOUGH_PROMPT:
                self._prefill_rate = fresh_tokens / request.server_prefill_s
            self.measured(request.output_tokens, request.server_decode_s)
        elif not request.paced and request.first_token_at and request.last_token_at:
            self.measured(request.frames - 1, request.last_token_at - request.first_token_at)

    def prefill_s(self, request: RequestTimes) -> float | None:
        if request.server_prefill_s is not None:
            return request.server_prefill_s
        if self._prefill_rate and request.asked_prompt_tokens:
            return request.asked_prompt_tokens / self._prefill_rate
        return self._prefill_s

    def add_release(self, client: str, *, outlasted: bool) -> None:
        self._hang_ups[client] += 1
        self._outlasted[client] += outlasted

    def release_lag_s(self, client: str) -> float:
        """The mean. Polls fall at random, so the share of hang-ups that one catches is the lag over their interval."""
        return POLL_INTERVAL_S * self._outlasted[client] / (self._hang_ups[client] + 1)

    def _decile(self, tenths: int) -> float:
        self._ranked = self._ranked or sorted(self._rates)
        return self._ranked[len(self._ranked) * tenths // 10]

    def typical(self) -> float | None:
        return self._decile(5) if self._rates else self._floor or None

    def fastest(self, margin: bool = True) -> float | None:
        """A rate that generation is unlikely to beat. The margin is wider where only a floor is known."""
        if self._rates:
            return self._decile(9) * (1.25 if margin else 1)
        return self._floor * (2 if margin else 1) or None
