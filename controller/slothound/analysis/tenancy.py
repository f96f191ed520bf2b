"""One request's stay in one slot, rebuilt from the polls that showed it and from its client's own times.

Every edge is `Bounded`. The bounds come from the polls and the client's clock; decode rates only place the estimate
between them. A slot's count of decoded tokens is left over from its last task until this one's prefill ends, so a
count is believed only once the client has had a token, or once it has been seen to change.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.analysis.slot_time import ZERO, Bounded, HangUp
from slothound.analysis.visits import Glance, Speed, Visit


class Sighting(NamedTuple):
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
class Tenancy:
    slot: int | None  # None if no poll showed it
    task: int | None
    seed: int | None
    visit: Visit | None  # None for a foreign request
    start: Bounded = ZERO
    end: Bounded = ZERO
    sightings: list[Sighting] = field(default_factory=list)
    final: int | None = None  # the count that the slot showed once it was idle
    gone: Glance | None = None  # the first poll without it

    def counts(self) -> list[Sighting]:
        """The sightings whose count is this request's own."""
        token_at = self.visit.first_token_at if self.visit else None
        for index, seen in enumerate(self.sightings):
            if seen.decoded != self.sightings[0].decoded or (token_at is not None and token_at <= seen.sent_at):
                return self.sightings[index:]
        return []

    def rate(self, speed: Speed) -> float | None:
        """Its own latest decode rate, unless its reader may have set that."""
        counts = self.counts()
        if len(counts) > 1 and counts[-1].decoded > counts[-2].decoded and not (self.visit and self.visit.paced):
            return (counts[-1].decoded - counts[-2].decoded) / (counts[-1].at - counts[-2].at)
        return speed.typical()

    def progress(self, speed: Speed) -> tuple[float, float] | None:
        """The latest time at which its token count is known or plausible, and that count."""
        visit, rate = self.visit, speed.fastest()
        points: list[tuple[float, float]] = [(seen.at, seen.decoded) for seen in self.counts()[-1:]]
        if visit and visit.first_token_at and visit.last_token_at:
            points.append((visit.first_token_at, 1) if visit.paced else (visit.last_token_at, visit.frames))
        if not points and visit and rate and len(self.sightings) == 1:
            seen = self.sightings[0]
            if 0 < seen.decoded < min(visit.asked_tokens, rate * (seen.at - self.start.low)):
                points.append((seen.at, seen.decoded))
        return max(points, default=None)

    def decode_start_at(self, speed: Speed) -> float | None:
        """None while nothing shows that its prefill has ended."""
        if self.visit and self.visit.first_token_at:
            return self.visit.first_token_at
        counts, rate = self.counts(), speed.typical()
        point = (counts[0].at, counts[0].decoded) if counts else self.progress(speed)
        return point[0] - point[1] / rate if point and rate else None

    def _counted_start_at(self, speed: Speed) -> float | None:
        """When it must have started, going by its own tokens or the server's timings."""
        visit = self.visit
        if visit is None:
            return None
        decode_at = self.decode_start_at(speed)
        if not visit.first_token_at and visit.closed_at and visit.server_decode_s is not None:
            decode_at = visit.closed_at - visit.server_decode_s
        prefill_s = speed.prefill_s if visit.server_prefill_s is None else visit.server_prefill_s
        return decode_at - prefill_s if decode_at and prefill_s is not None else None

    def _latest_start_at(self, now: Glance) -> float:
        visit = self.visit
        return min(now.at, visit.first_token_at + visit.clock_error_s) if visit and visit.first_token_at else now.at

    def begin(self, before: Glance, now: Glance, free_at: float, speed: Speed) -> None:
        """Places the start between two polls. The slot is thought to have come free at `free_at`."""
        visit, low, high = self.visit, before.sent_at, self._latest_start_at(now)
        estimate = (free_at + high) / 2
        if visit:
            low, estimate = max(low, visit.sent_at - visit.clock_error_s), max(free_at, visit.sent_at)
            self.start = between(low, estimate, high)
            if not (before.no_queue and now.no_queue) or visit.server_prefill_s is not None:
                estimate = max(estimate, min(self._counted_start_at(speed) or 0, high))
        estimate = min(estimate, now.at)
        self.start = Bounded(min(low, high, estimate), estimate, max(high, estimate))

    def finish(self, now: Glance, speed: Speed, successor: "Tenancy | None" = None, *, queue: bool = False) -> None:
        """Places the end: after the last sighting, and before this poll or the next tenant's first token."""
        self.gone = now
        low, earliest = self.sightings[-1][:2] if self.sightings else self.start[:2]
        visit, high = self.visit, successor._latest_start_at(now) if successor else now.at
        if visit and visit.outcome == "completed" and visit.closed_at:
            high = min(high, visit.closed_at + visit.clock_error_s)
        high = max(high, earliest)
        reused_at = None
        if successor and successor.sightings:
            successor.start = Bounded(low, earliest, now.at)
            reused_at = successor._counted_start_at(speed)
        estimate = self._likely_end_at(earliest, high, speed)
        if estimate is None:  # with requests waiting, the slot passed straight to the next
            estimate = reused_at if queue and reused_at else (earliest + min(high, reused_at or high)) / 2
        self.end = Bounded(low, between(earliest, min(estimate, reused_at or high), high).estimate, high)

    def _likely_end_at(self, earliest: float, latest: float, speed: Speed) -> float | None:
        visit = self.visit
        if visit is None:
            return None
        if visit.outcome == "completed" and visit.closed_at and not visit.paced:
            return visit.closed_at
        rate, point = self.rate(speed), self.progress(speed)
        if point is None and self.final and not self.sightings and not visit.first_token_at:
            point = (self.start.estimate + (speed.prefill_s or 0), 0)
        tokens = self.final or visit.asked_tokens
        generated_at = point[0] + (tokens - point[1]) / rate if rate and point and tokens > point[1] else None
        if visit.paced and speed.waits_for_readers:
            generated_at = None
        if generated_at and self.final:
            return generated_at
        if visit.closed_at and earliest <= visit.closed_at <= latest and visit.outcome != "completed":
            # Nothing showed it outlasting its client, so it is not assumed to have.
            return min(visit.closed_at, generated_at or latest)
        return generated_at if generated_at and generated_at <= latest + (latest - earliest) / 4 else None

    def cancelled(self, speed: Speed) -> bool:
        """Whether it was seen gone at a time when its generation would still have been running."""
        visit = self.visit
        if not (visit and self.gone and visit.fixed_length and speed.full_length):
            return False
        if self.final is not None and self.final >= visit.asked_tokens and self.counts():
            return False
        rate = speed.fastest(margin=not (self.final and self.final < visit.asked_tokens))
        at, decoded = self.progress(speed) or (max(visit.sent_at, self.start.low), 0)
        return rate is not None and self.gone.at < at + (visit.asked_tokens - decoded) / rate

    def generated(self, speed: Speed) -> Bounded:
        """How many tokens the server made for it."""
        assert self.visit
        visit, counts = self.visit, self.counts()
        low = max(visit.frames, counts[-1].decoded if counts else 0)
        if self.final and (counts or visit.first_token_at):
            return between(max(low, self.final), self.final, self.final)
        rate, fastest, point = self.rate(speed), speed.fastest(), self.progress(speed)
        high = self.final or visit.asked_tokens
        if self.final and fastest and self.final <= fastest * (self.end.high - self.start.low):
            return between(low, self.final, high)
        estimate = point[1] + rate * max(0, self.end.estimate - point[0]) if point and rate else low
        return between(low, estimate, high)

    def hang_up(self, left_at: float, leaked: bool, cancelled: bool, speed: Speed) -> HangUp:
        assert self.visit
        visit, start, end, error_s = self.visit, self.start, self.end, self.visit.clock_error_s
        lag = between(
            max(0, end.low - max(left_at + error_s, start.high)),
            end.estimate - max(left_at, start.estimate),
            end.high - max(left_at - error_s, start.low),
        )
        generated, counts = self.generated(speed), self.counts()
        fewest = max([visit.frames, *(seen.decoded for seen in counts if seen.at <= left_at - error_s)])
        most = min([generated.high, *(seen.decoded for seen in counts if seen.sent_at >= left_at + error_s)])
        if visit.first_token_at and not visit.paced:
            likely: float = fewest
        elif left_at <= start.low:
            likely = most = 0
        else:
            decode_at = self.decode_start_at(speed) or start.estimate
            share = (left_at - decode_at) / max(end.estimate - decode_at, 1e-9)
            likely = min(max(generated.estimate * share, fewest), most)
        wasted = between(max(0, generated.low - most), round(generated.estimate - likely), generated.high - fewest)
        held = self.slot is not None or visit.first_token_at is not None
        return HangUp(
            visit.client, visit.seed, left_at, self.slot, lag if held and self.gone else None, wasted, leaked, cancelled
        )
