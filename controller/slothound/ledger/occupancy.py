"""One request's stay in one slot, rebuilt from the polls that showed it and from its client's own times.

Every edge is `Bounded`. The bounds come from the polls and the client's clock; decode rates only place the estimate
between them. A slot's count of decoded tokens is left over from its last task until this one's prefill ends, so a
count is believed only once the client has had a token, or once it has been seen to change.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.ledger.inputs import RequestTimes, ServerSpeed, SlotPoll
from slothound.ledger.long_batches import LongBatch
from slothound.ledger.slot_time import ZERO, Bounded, HangUp
from slothound.protocol.long_answers import chance_of_end

NOTICED_S = 1.2  # a sound server has looked at the connection by then
_POLL_DELAY_S = 0.8  # our own poll can put that off, so one count taken within 2 s shows nothing
_FEW_TOKENS = 4  # a server makes up to this many on its way to a cancel
_BY_CHANCE = 0.35  # a verdict needs three cancels, which chance then gives less than one time in twenty


class BusySample(NamedTuple):
    """A poll that showed the slot busy with this request, and what the other slots did since the poll before."""

    sent_at: float
    at: float
    decoded: int
    neighbours_gain: int = 0  # the most that another slot decoded
    neighbours_prefill: bool = False  # another slot may have been in prefill, which pauses all of them


def between(low: float, estimate: float, high: float) -> Bounded:
    high = max(low, high)
    return Bounded(low, min(max(estimate, low), high), high)


@dataclass
class Occupancy:
    slot: int | None  # None if no poll showed it
    task: int | None
    seed: int | None
    request: RequestTimes | None  # None for a foreign request
    start: Bounded = ZERO
    end: Bounded = ZERO
    samples: list[BusySample] = field(default_factory=list)
    final: int | None = None  # the count that the slot showed once it was idle
    gone: SlotPoll | None = None  # the first poll without it
    batches: list[tuple[float, float]] = field(
        default_factory=list
    )  # long batches that it is thought to have held its slot through
    prefill_until: float = 0  # the end of the last such batch that may have been its own prefill
    started_by: float | None = None  # where a blocked poll proves more than the poll's own time does
    unwatched: bool = False  # for part of its stay, a poll was missed or left it open who had the slot
    inferred: bool = False  # no poll showed it in its slot

    def counts(self) -> list[BusySample]:
        """The samples whose count is this request's own."""
        token_at = self.request.first_token_at if self.request else None
        for index, sample in enumerate(self.samples):
            if sample.decoded != self.samples[0].decoded or (token_at is not None and token_at <= sample.sent_at):
                return self.samples[index:]
        return []

    def rate(self, speed: ServerSpeed) -> float | None:
        """Its own latest decode rate, unless its reader may have set that."""
        counts = self.counts()
        if len(counts) > 1 and counts[-1].decoded > counts[-2].decoded and not (self.request and self.request.paced):
            return (counts[-1].decoded - counts[-2].decoded) / (counts[-1].at - counts[-2].at)
        return speed.typical()

    def progress(self, speed: ServerSpeed) -> tuple[float, float] | None:
        """The latest time at which its token count is known or plausible, and that count."""
        request, rate = self.request, speed.fastest()
        points: list[tuple[float, float]] = [(sample.at, sample.decoded) for sample in self.counts()[-1:]]
        if request and request.first_token_at and request.last_token_at:
            points.append((request.first_token_at, 1) if request.paced else (request.last_token_at, request.frames))
        if not points and request and rate and len(self.samples) == 1 and not self.prefill_until:
            sample = self.samples[0]
            if 0 < sample.decoded < min(request.asked_tokens, rate * (sample.at - self.start.low)):
                points.append((sample.at, sample.decoded))
        return max(points, default=None)

    def decode_start_at(self, speed: ServerSpeed) -> float | None:
        """None while nothing shows that its prefill has ended."""
        if self.request and self.request.first_token_at:
            return self.request.first_token_at
        counts, rate = self.counts(), speed.typical()
        point = (counts[0].at, counts[0].decoded) if counts else self.progress(speed)
        return point[0] - point[1] / rate if point and rate else None

    def _counted_start_at(self, speed: ServerSpeed) -> float | None:
        """When it must have started, going by its own tokens or the server's timings."""
        request = self.request
        if request is None:
            return None
        decode_at = self.decode_start_at(speed)
        if not request.first_token_at and request.closed_at and request.server_decode_s is not None:
            decode_at = request.closed_at - request.server_decode_s
        prefill_s = speed.prefill_s(request)
        return decode_at - prefill_s if decode_at and prefill_s is not None else None

    def _latest_start_at(self, now: SlotPoll) -> float:
        request, at = self.request, self.started_by or now.at
        return min(at, request.first_token_at + request.clock_error_s) if request and request.first_token_at else at

    def begin(self, before: SlotPoll, now: SlotPoll, free_at: float, speed: ServerSpeed) -> None:
        """Places the start between two polls. The slot is thought to have come free at `free_at`."""
        request, low, high = self.request, before.sent_at, self._latest_start_at(now)
        estimate = (free_at + high) / 2
        if request:
            low, estimate = max(low, request.sent_at - request.clock_error_s), max(free_at, request.sent_at)
            self.start = between(low, estimate, high)
            if not (before.no_queue and now.no_queue) or request.server_prefill_s is not None:
                estimate = max(estimate, min(self._counted_start_at(speed) or 0, high))
        estimate = min(estimate, self.started_by or now.at)
        self.start = Bounded(min(low, high, estimate), estimate, max(high, estimate))

    def finish(
        self, now: SlotPoll, speed: ServerSpeed, successor: "Occupancy | None" = None, *, queue: bool = False
    ) -> None:
        """Places the end: after the last sample, and before this poll or the next request's first token."""
        self.gone = now
        low, earliest = self.samples[-1][:2] if self.samples else self.start[:2]
        request, high = self.request, successor._latest_start_at(now) if successor else now.at
        if request and request.outcome == "completed" and request.closed_at:
            high = min(high, request.closed_at + request.clock_error_s)
        high = max(high, earliest)
        reused_at = None
        if successor and successor.samples:
            successor.start = Bounded(low, earliest, now.at)
            reused_at = successor._counted_start_at(speed)
        estimate = self._likely_end_at(earliest, high, speed)
        if estimate is None:  # with requests waiting, the slot passed straight to the next
            estimate = reused_at if queue and reused_at else (earliest + min(high, reused_at or high)) / 2
        self.end = Bounded(low, between(earliest, min(estimate, reused_at or high), high).estimate, high)

    def _likely_end_at(self, earliest: float, latest: float, speed: ServerSpeed) -> float | None:
        request = self.request
        if request is None:
            return None
        if request.outcome == "completed" and request.closed_at and not request.paced:
            return request.closed_at
        rate, point = self.rate(speed), self.progress(speed)
        prefilled_at = self.prefill_until or self.start.estimate + (speed.prefill_s(request) or 0)
        runs_on = self.ran_on(speed)
        if point is None and not request.first_token_at and ((self.final and not self.samples) or runs_on):
            point = (prefilled_at, 0)
        tokens = self.final or request.asked_tokens
        generated_at = point[0] + (tokens - point[1]) / rate if rate and point and tokens > point[1] else None
        if request.paced and speed.waits_for_readers:
            generated_at = None
        ended_early_at = request.closed_at if request.outcome != "completed" else None
        if generated_at and self.final and (runs_on or request.first_token_at or self.final < request.asked_tokens):
            return generated_at if request.paced else max(generated_at, ended_early_at or 0)
        if ended_early_at is None or ended_early_at > latest or (runs_on and generated_at):
            return generated_at if generated_at and generated_at <= latest + (latest - earliest) / 4 else None
        if request.paced:
            return min(ended_early_at, generated_at or latest) if earliest <= ended_early_at else None
        # Nothing shows that it ran on, so it went as this client's requests do, or when its batch was over.
        lag_s, from_at = speed.release_lag_s(request.client) if request.hung_up else 0, max(earliest, ended_early_at)
        lag_s = max(lag_s / 4, lag_s - (from_at - max(ended_early_at, self.start.estimate)))
        end_at = from_at + min(lag_s, (latest - from_at) * 0.75)
        return max(end_at, prefilled_at) if request.stream and not (request.first_token_at or point) else end_at

    def _noticed_at(self) -> float:
        """When a sound server would have dropped it. A request with no hang-up never is."""
        ended_early_at = self.request.ended_early_at if self.request else None
        return math.inf if ended_early_at is None else max(ended_early_at, self.start.estimate) + NOTICED_S

    def proves_running_on(self) -> bool:
        """Whether its own count went on rising after the server could have noticed its hang-up."""
        noticed_at = self._noticed_at()
        late = [sample.decoded for sample in self.counts() if sample.sent_at > noticed_at]
        return bool(late) and max(late[-1], self.final or 0) > late[0] + _FEW_TOKENS

    def ran_on(self, speed: ServerSpeed) -> bool:
        """Whether there is evidence that the server went on generating after its hang-up."""
        request = self.request
        if request is None or request.ended_early_at is None:
            return False
        if request.client in speed.runs_on or self.proves_running_on():
            return True
        if (self.final or 0) >= request.asked_tokens and (self.counts() or self._could_finish(speed)):
            return True
        point = None if request.stream or self.batches else self.progress(speed)
        return point is not None and point[0] > self._noticed_at() + _POLL_DELAY_S and point[1] > _FEW_TOKENS

    def _could_finish(self, speed: ServerSpeed) -> bool:
        """Whether there was time for its slot's last count to be its own."""
        rate = speed.fastest()
        return bool(rate and self.gone and (self.final or 0) <= rate * (self.gone.at - self.start.estimate))

    def end_is_known(self) -> bool:
        """Whether its client, or its slot's last count, dates its end."""
        request = self.request
        if request is None:
            return False
        return request.outcome == "completed" or bool(self.final and (request.first_token_at or self.counts()))

    def hold_through(self, batch: LongBatch, *, proven: bool) -> None:
        """It was gone at a blocked poll's answer, but kept its slot until then."""
        self.batches.append((batch.likely_from_at, batch.at))
        self.end = Bounded(max(self.end.low, batch.until_at) if proven else self.end.low, batch.at, batch.at)

    def cancelled(self, speed: ServerSpeed) -> bool:
        """Whether it was seen gone at a time when its generation would still have been running."""
        request = self.request
        if not (request and self.gone and speed.full_length):
            return False
        if self.final is not None and self.final >= request.asked_tokens and self.counts():
            return False
        rate = speed.fastest(margin=not (self.final and self.final < request.asked_tokens))
        earliest_at = request.sent_at if self.slot is None else max(request.sent_at, self.start.low)
        at, decoded = self.progress(speed) or (earliest_at, 0)
        if rate is None or self.gone.at >= at + (request.asked_tokens - decoded) / rate:
            return False
        if request.fixed_length:
            return True
        # It may have ended by itself: within the few tokens after its last frame, or as soon as other answers do.
        final = self.final if request.first_token_at or self.counts() else None
        if final and request.frames and (final + 1 - request.frames) / (final + 1) <= _BY_CHANCE:
            return True
        return chance_of_end((final or decoded + rate * (self.gone.at - at)) + 1, speed.free_lengths) <= _BY_CHANCE

    def generated(self, speed: ServerSpeed) -> Bounded:
        """How many tokens the server made for it."""
        assert self.request
        request, counts = self.request, self.counts()
        low = max(request.frames, counts[-1].decoded if counts else 0)
        if self.final and (counts or request.first_token_at):
            return between(max(low, self.final), self.final, self.final)
        rate, fastest, point = self.rate(speed), speed.fastest(), self.progress(speed)
        high = self.final or request.asked_tokens
        if self.final and fastest and self.final <= fastest * (self.end.high - max(self.start.low, self.prefill_until)):
            return between(low, self.final, high)
        estimate: float = low
        if point and rate:
            blocked_s = sum(max(0, until_at - max(from_at, point[0])) for from_at, until_at in self.batches)
            estimate = point[1] + rate * max(0, self.end.estimate - point[0] - blocked_s)
        return between(low, estimate, high)

    def hang_up(
        self, ended_early_at: float, speed: ServerSpeed, *, leaked: bool, cancelled: bool, stuck: bool
    ) -> HangUp:
        assert self.request
        request, start, end, error_s = self.request, self.start, self.end, self.request.clock_error_s
        lag = between(
            max(0, end.low - max(ended_early_at + error_s, start.high)),
            end.estimate - max(ended_early_at, start.estimate),
            end.high - max(ended_early_at - error_s, start.low),
        )
        generated, counts = self.generated(speed), self.counts()
        fewest = max([request.frames, *(sample.decoded for sample in counts if sample.at <= ended_early_at - error_s)])
        most = min(
            [generated.high, *(sample.decoded for sample in counts if sample.sent_at >= ended_early_at + error_s)]
        )
        if request.first_token_at and not request.paced:
            likely: float = fewest
        elif ended_early_at <= start.low:
            likely = most = 0
        else:
            decode_at = self.decode_start_at(speed) or start.estimate
            share = (ended_early_at - decode_at) / max(end.estimate - decode_at, 1e-9)
            likely = min(max(generated.estimate * share, fewest), most)
        wasted = between(max(0, generated.low - most), round(generated.estimate - likely), generated.high - fewest)
        held = self.slot is not None or request.first_token_at is not None
        polled_lag = lag if held and self.gone else None
        return HangUp(
            request.client, request.seed, ended_early_at, self.slot, polled_lag, wasted, leaked, cancelled, stuck
        )
