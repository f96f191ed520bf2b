"""Accounts for the slot time between two polls that belongs to none of the requests that they showed."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from slothound.ledger.inputs import SlotPoll
from slothound.ledger.long_batches import LongBatch
from slothound.ledger.slot_time import Span, State

MISSED_AFTER_S = 2.9  # the sampler is silent for 1.5 to 2 s, so a longer silence has lost a poll
BLIND_AFTER_S = 3.5  # from one answer to the next
_LEAST_S = 1e-4


class PollInterval(NamedTuple):
    """From one poll's answer to the next."""

    batch: LongBatch | None
    missed: bool  # it is too long, and no long batch accounts for that
    blind_from_at: float  # from here on, a slot that may have been busy is not taken to be idle

    @classmethod
    def of(cls, before: SlotPoll, now: SlotPoll, batch: LongBatch | None) -> Self:
        if now.sent_at - before.at > MISSED_AFTER_S or (batch is None and now.at - before.at > BLIND_AFTER_S):
            return cls(batch, True, before.at)
        return cls(batch, False, batch.from_at if batch else math.inf)


class UnclaimedTime(NamedTuple):
    """Where a slot held none of the requests that the two polls showed, as estimated."""

    slot: int
    start_at: float
    end_at: float
    room: tuple[float, float] | None  # if its task changed: the limits within which others may have come and gone
    unsure: bool = False  # nothing dates the end of the request before it
    wanted_at: float = math.inf  # from here on a request was waiting for it, so it was not idle


class InferredTime(NamedTuple):
    """Slot time that a request's own times show, and no poll did."""

    client: str
    state: State
    sent_at: float
    seconds: float


def fill(gaps: list[UnclaimedTime], inferred: list[InferredTime], interval: PollInterval) -> Iterator[Span]:
    """Pours the unseen requests' time into the slots whose task changed, the roomiest first."""
    demand: dict[tuple[str, State], float] = {}
    for each in inferred:
        demand[each.client, each.state] = demand.get((each.client, each.state), 0) + max(each.seconds, _LEAST_S)
    first_at = min((each.sent_at for each in inferred), default=math.inf)

    def known_until_at(gap: UnclaimedTime) -> float:
        return max(gap.start_at, min(gap.end_at, interval.blind_from_at)) if gap.room or gap.unsure else gap.end_at

    def open_s(gap: UnclaimedTime, from_at: float = first_at) -> float:
        return max(0, known_until_at(gap) - max(gap.start_at, first_at, from_at)) if gap.room or gap.unsure else 0

    wanted_s, demand_s = sum(open_s(gap, gap.wanted_at) for gap in gaps), sum(demand.values())
    poured_s = min(max(demand_s, wanted_s), sum(map(open_s, gaps)))
    owed = [(*key, seconds * poured_s / demand_s) for key, seconds in sorted(demand.items(), key=lambda item: item[1])]
    spare_s = poured_s - wanted_s
    for gap in sorted(gaps, key=lambda gap: (gap.room is None, -open_s(gap))):
        until_at = known_until_at(gap)
        extra_s = max(0, min(spare_s, open_s(gap) - open_s(gap, gap.wanted_at)))
        busy_s, spare_s = open_s(gap, gap.wanted_at) + extra_s, spare_s - extra_s
        # Those that kept a request waiting ran just before it. Others ran as soon as they could.
        at = until_at - busy_s if open_s(gap, gap.wanted_at) or not busy_s else max(gap.start_at, first_at)
        yield Span(gap.slot, gap.start_at, at, "idle")
        busy_until_at = at + busy_s
        while owed and at < busy_until_at:
            client, state, seconds = owed.pop()
            end_at = min(at + seconds, busy_until_at)
            yield Span(gap.slot, at, end_at, state, client)
            if end_at < at + seconds:
                owed.append((client, state, at + seconds - end_at))
            at = end_at
        yield Span(gap.slot, at, until_at, "idle")
        yield Span(gap.slot, until_at, gap.end_at, "unobserved")
