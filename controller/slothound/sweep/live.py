"""The running attempt, as displays see it: counts so far, and the ledger a moment behind."""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from slothound import clock
from slothound.analysis.ledger import BEHIND_S, Ledger, Settlement
from slothound.analysis.visits import Glance, Seen, Visit
from slothound.results.records import Attempt, Request
from slothound.server.monitor import Look


class Live:
    def __init__(self, attempt: Attempt, *, with_ledger: bool) -> None:
        self.attempt = attempt
        self.outcomes: Counter[str] = Counter()
        self.in_flight = 0
        self.overdue_s = 0.0  # for how long nothing has been generated, once the work in hand no longer explains that
        self.look: Look | None = None  # the latest
        self.settlement: Settlement | None = None  # its spans and hang-ups are those since the last, and the running
        self._ledger = Ledger(attempt) if with_ledger and not attempt.server.slots_off else None
        self._glances: deque[Glance] = deque()

    def add_requests(self, ended: list[Request], running: Iterable[Request]) -> None:
        self.outcomes.update(request.outcome for request in ended)
        if self._ledger:
            for request in (*running, *ended):
                if request.sent_at is not None:
                    self._ledger.add_visit(Visit.of(request))

    def add_look(self, look: Look) -> None:
        self.look = look
        if self._ledger:
            for at, samples in groupby(look.slots, attrgetter("answered_at")):  # a router's models answer apart
                slots = [Seen(slot.slot, slot.busy, slot.seed, slot.task, slot.decoded) for slot in samples]
                self._glances.append(Glance(look.poll.sent_at, at, slots, look.poll.queued))

    def catch_up(self) -> None:
        while self._ledger and self._glances and self._glances[0].at < clock.now() - BEHIND_S:
            self._ledger.add_glance(self._glances.popleft())
            self.settlement = self._ledger.settlement()
            self._ledger.take()
