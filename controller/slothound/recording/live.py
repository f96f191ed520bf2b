"""The running attempt, as displays see it: counts so far, and the ledger a moment behind."""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from slothound import clock
from slothound.ledger.inputs import PolledSlot, RequestTimes, SlotPoll
from slothound.ledger.ledger import BEHIND_S, Ledger, LedgerSnapshot
from slothound.records.types import Attempt, Request
from slothound.servers.poller import PollResult


class LiveAttempt:
    def __init__(self, attempt: Attempt, *, with_ledger: bool) -> None:
        self.attempt = attempt
        self.outcomes: Counter[str] = Counter()
        self.in_flight = 0
        self.overdue_s = 0.0  # for how long nothing has been generated, once the work in hand no longer explains that
        self.look: PollResult | None = None  # the latest
        self.snapshot: LedgerSnapshot | None = None  # its spans and hang-ups are those since the last, and the running
        self._ledger = Ledger(attempt) if with_ledger and not attempt.server.slots_off else None
        self._polls: deque[SlotPoll] = deque()

    def add_requests(self, ended: list[Request], running: Iterable[Request]) -> None:
        self.outcomes.update(request.outcome for request in ended)
        if self._ledger:
            for request in (*running, *ended):
                if request.sent_at is not None:
                    self._ledger.add_request(RequestTimes.of(request))

    def add_poll_result(self, look: PollResult) -> None:
        self.look = look
        if self._ledger:
            for at, samples in groupby(look.slots, attrgetter("answered_at")):  # a router's models answer apart
                slots = [PolledSlot(slot.slot, slot.busy, slot.seed, slot.task, slot.decoded) for slot in samples]
                self._polls.append(SlotPoll(look.poll.sent_at, at, slots, look.poll.queued))

    def catch_up(self) -> None:
        while self._ledger and self._polls and self._polls[0].at < clock.now() - BEHIND_S:
            self._ledger.add_poll(self._polls.popleft())
            self.snapshot = self._ledger.snapshot()
            self._ledger.take()
