"""A gauge of running requests: the server works for nobody while it counts more of them than there are clients.

It counts other people's requests too, names none, and may be stale.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from slothound.ledger.evidence.reading import AnyRequest, Reading, closed_at, sent_at
from slothound.ledger.slot_time import Bounded
from slothound.records.types import HANG_UPS, Poll

_LAG_S = 0.5  # from a request's write until a gauge counts it, and from its end until that reaches the client


def counted(poll: Poll) -> int:
    return (poll.running or 0) + (poll.queued or 0)


def follows(polls: Sequence[Poll], stream: AnyRequest) -> bool:
    """Whether it rose and fell with a stream that ran alone. A stale one would show a leak that is not there."""
    polls, end_at = [poll for poll in polls if poll.running is not None], closed_at(stream)
    during = [poll.running for poll in polls if (stream.first_token_at or 0) < poll.sent_at < end_at - _LAG_S]
    return all(during) and 0 in [poll.running for poll in polls if poll.sent_at > end_at][:2]


def read(polls: Sequence[Poll], due_at: float, grace_s: float, connected: int) -> Reading | None:
    """After an experiment's hang-ups, beside so many clients that stay. `polls` end with the load."""
    polls = [poll for poll in polls if poll.sent_at > due_at and poll.running is not None]
    busy = [poll for poll in polls if (poll.running or 0) > connected]
    if busy and busy[-1].sent_at > due_at + grace_s:
        return Reading("gauge", True, busy[-1].sent_at, (busy[-1].running or 0) - connected)
    if not polls or polls[-1] in busy or polls[-1].queued:
        return None
    return Reading("gauge", False, polls[-1].answered_at)


def _surely_counted(request: AnyRequest) -> tuple[float, float]:
    if request.paced:  # it stays connected after the server is done, so it may or may not be counted
        return 0, 0
    from_at = min(request.first_token_at or math.inf, sent_at(request) + _LAG_S / 2)
    return from_at, closed_at(request) - (_LAG_S / 10 if request.frames or request.outcome in HANG_UPS else _LAG_S / 2)


class Gauge:
    """The gauge through one attempt, held against all of its requests."""

    def __init__(self, polls: Sequence[Poll], requests: Sequence[AnyRequest], grace_s: float) -> None:
        self.polls, self._grace_s = [poll for poll in polls if poll.running is not None], grace_s
        self._sent = sorted(map(sent_at, requests))
        self._closed = sorted(map(closed_at, requests))
        self._hung_up = sorted(closed_at(each) for each in requests if each.outcome in HANG_UPS)
        self._unfinished = sorted(closed_at(each) for each in requests if each.outcome != "completed")
        sure = [(from_at, to_at) for from_at, to_at in map(_surely_counted, requests) if from_at < to_at]
        self._sure_sent, self._sure_closed = sorted(at for at, _ in sure), sorted(at for _, at in sure)
        self._idle_at = [poll.answered_at for poll in self.polls if counted(poll) <= self._surely_open(poll)]

    def _surely_open(self, poll: Poll) -> int:
        return max(0, bisect_left(self._sure_sent, poll.sent_at) - bisect_left(self._sure_closed, poll.answered_at))

    def _perhaps_open(self, poll: Poll) -> int:
        return bisect_right(self._sent, poll.answered_at) - bisect_left(self._closed, poll.sent_at - _LAG_S)

    def _hang_ups(self, from_at: float, to_at: float) -> list[float]:
        return self._hung_up[bisect_right(self._hung_up, from_at) : bisect_right(self._hung_up, to_at)]

    def for_nobody(self, poll: Poll) -> int:
        """How many running requests, at least, had no client, and had had the grace period."""
        in_grace = len(self._hang_ups(poll.sent_at - self._grace_s, poll.sent_at - _LAG_S))
        return max(0, (poll.running or 0) - self._perhaps_open(poll) - in_grace)

    @property
    def is_ours(self) -> bool:
        """It began at zero, hardly ever missed a connected client, and never counted more than we can have left."""
        missed = sum(counted(poll) < self._surely_open(poll) for poll in self.polls)
        explained = all(
            counted(poll) <= self._perhaps_open(poll) + bisect_right(self._unfinished, poll.answered_at)
            for poll in self.polls
        )
        return len(self.polls) > 2 and explained and missed <= len(self.polls) / 10 and any(map(counted, self.polls))

    def released_by(self, from_at: float) -> float:
        """The next poll that counted none but clients that keep up. Infinite if there was none."""
        index = bisect_right(self._idle_at, from_at)
        return self._idle_at[index] if index < len(self._idle_at) else math.inf

    def leaked_s(self, start_at: float, end_at: float, slots: int | None, closes_at: Sequence[float]) -> Bounded:
        """Within that window, if only the hang-ups at `closes_at`, which is sorted, can have run on.

        The requests that a poll finds running for nobody were, at best, the last to hang up.
        """

        def likely(poll: Poll) -> int:
            past, overdue = (bisect_right(closes_at, poll.sent_at - wait_s) for wait_s in (0, self._grace_s))
            return min(overdue, max(0, (poll.running or 0) - self._surely_open(poll) - (past - overdue)))

        low = estimate = high = 0.0
        for before, poll in pairwise(self.polls):
            from_at, to_at = max(before.sent_at, start_at), min(poll.sent_at, end_at)
            if to_at <= from_at:
                continue
            left, overdue = self.for_nobody(poll), closes_at[: bisect_right(closes_at, poll.sent_at - self._grace_s)]
            if left and not before.queued:  # otherwise they may have got their slots only just now
                low += sum(max(0, to_at - max(from_at, at + self._grace_s)) for at in overdue[-left:])
            estimate += (to_at - from_at) * (likely(before) + likely(poll)) / 2
            most = max(0, counted(before) - self._surely_open(before)) + len(self._hang_ups(before.sent_at, to_at))
            high += (to_at - from_at) * min(most, len(overdue), slots or most)
        unseen_s = max(0, end_at - max(self.polls[-1].sent_at, start_at))
        high += unseen_s * min(len(closes_at), slots or len(closes_at))
        return Bounded(low, min(max(low, estimate), high), high)
