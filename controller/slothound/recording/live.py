"""The running attempt, as displays see it: counts so far, and the ledger a moment behind."""

from collections import Counter
from collections.abc import Iterable

from slothound import clock
from slothound.ledger.ledger import BEHIND_S, Ledger, LedgerSnapshot
from slothound.records.types import Attempt, Poll, Request, SlotSample
from slothound.servers.poller import PollResult


class LiveAttempt:
    def __init__(self, attempt: Attempt, *, with_ledger: bool) -> None:
        self.attempt = attempt
        self.outcomes: Counter[str] = Counter()
        self.in_flight = 0
        self.overdue_s = 0.0  # for how long nothing has been generated, once the work in hand no longer explains that
        self.last_poll: PollResult | None = None
        self.snapshot: LedgerSnapshot | None = None  # its spans and hang-ups are those since the last, and the running
        self._ledger = Ledger(attempt) if with_ledger else None

    def add_requests(self, ended: list[Request], running: Iterable[Request]) -> None:
        self.outcomes.update(request.outcome for request in ended)
        self._add(*running, *ended)

    def add_poll_result(self, result: PollResult) -> None:
        self.last_poll = result
        self._add(result.poll, *result.slots)

    def _add(self, *records: Request | Poll | SlotSample) -> None:
        if self._ledger:
            for record in records:
                self._ledger.add(record)

    def catch_up(self) -> None:
        if self._ledger:
            folded_at = self._ledger.last_poll_at
            self._ledger.advance(clock.now() - BEHIND_S)
            if self._ledger.last_poll_at != folded_at:
                self.snapshot = self._ledger.snapshot()
                self._ledger.take()
