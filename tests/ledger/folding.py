"""Made-up polls, and the ledger's snapshot of them."""

import math
from typing import NamedTuple

from slothound.ledger.ledger import Ledger
from slothound.records.types import Poll, SlotSample


class PolledSlot(NamedTuple):
    slot: int
    busy: bool
    seed: int | None
    task: int | None
    decoded: int | None


def records_of(polls):
    for poll in polls:
        yield Poll(1, 1, poll.sent_at, poll.at, queued=poll.queued)
        yield from (SlotSample(1, 1, poll.sent_at, poll.at, *slot) for slot in poll.slots)


def fold(attempt, requests, polls):
    ledger = Ledger(attempt)
    for record in (*records_of(polls), *requests):
        ledger.add(record)
    ledger.advance(math.inf)
    return ledger.snapshot(attempt.window_end_at)
