"""The points of an attempt that is still running: its new rows, and the ledger a moment behind them."""

import math
from collections.abc import Iterator

import polars as pl

from slothound import clock
from slothound.analysis.ledger import BEHIND_S, Ledger
from slothound.analysis.slot_time import Span
from slothound.analysis.visits import Glance, Visit, glances_in, visits_in
from slothound.influx import rows
from slothound.influx.names import attempt_tags
from slothound.influx.slot_time import account_batches, grid_batches, hang_up_batches
from slothound.influx.summaries import boundary_batches
from slothound.influx.tail import Tail
from slothound.results import tables
from slothound.results.folder import RunFolder
from slothound.results.records import Attempt, Poll, Request, SlotSample

REVISED_S = 20  # how far back the grid is corrected before the attempt ends


class Running:
    def __init__(self, folder: RunFolder, attempt: Attempt) -> None:
        self.attempt, self._info, self._tags = attempt, folder.info, attempt_tags(folder.info, attempt)
        self.tails = {kind: Tail(folder.path, attempt, kind) for kind in rows.KINDS}
        self._in_flight = Tail(folder.path, attempt, Request, tables.IN_FLIGHT)
        self._announced = False
        self._ledger = Ledger(attempt)
        self._visits: dict[int, Visit] = {}  # read, and not yet folded
        self._glances: dict[tuple[float, float], Glance] = {}  # on a router, a poll has one for each model
        self._slots: set[int] = set()
        self._queued: dict[float, int | None] = {}
        self._spans: list[Span] = []
        self._from = int(attempt.window_start_at)

    def batches(self, *, stopped: bool) -> Iterator[bytes]:
        read_at = clock.now()
        new = {kind: tail.read() for kind, tail in self.tails.items()}
        started = self._in_flight.read()  # after the ended ones, or a request's start could follow its end
        if not self._announced:
            self._announced = True
            yield from boundary_batches(self._tags, self._info, self.attempt)
        for kind, frame in new.items():
            yield from rows.row_batches(kind, frame, self._tags, counted=True)
        if self.attempt.server.slots_off or (stopped and self.attempt.window_end_at is None):
            return  # in the second case the window has ended, and this ledger cannot know
        self._take(pl.concat([started, new[Request]]), new[Poll], new[SlotSample])
        if last := self._fold(read_at - BEHIND_S):
            yield from self._ledger_batches(last)

    def _take(self, requests: pl.DataFrame, polls: pl.DataFrame, slots: pl.DataFrame) -> None:
        for visit in visits_in(requests.unique("seed", keep="last")):  # a request's end replaces its start
            self._visits[visit.seed] = visit
        self._queued |= polls.select("sent_at", "queued").iter_rows()
        for glance in glances_in(slots, self._queued):
            if begun := self._glances.get((glance.sent_at, glance.at)):  # its rows came in two reads
                begun.slots.extend(glance.slots)
            else:
                self._glances[glance.sent_at, glance.at] = glance

    def _fold(self, until_at: float) -> Glance | None:
        last = None
        waiting = sorted(self._visits.values(), key=lambda visit: -visit.sent_at)
        for glance in [glance for glance in self._glances.values() if glance.at < until_at]:
            while waiting and waiting[-1].sent_at - waiting[-1].clock_error_s <= glance.at:
                self._ledger.add_visit(self._visits.pop(waiting.pop().seed))
            self._ledger.add_glance(last := self._glances.pop((glance.sent_at, glance.at)))
            self._slots.update(each.slot for each in glance.slots)
        if last:
            self._queued = {sent_at: queued for sent_at, queued in self._queued.items() if sent_at >= last.sent_at}
        return last

    def _ledger_batches(self, last: Glance) -> Iterator[bytes]:
        spans, hang_ups = self._ledger.take()
        settlement = self._ledger.settlement()  # now only the tenancies that are still running
        self._spans += spans
        # Hindsight has these too. Of a request that no poll showed, it may think otherwise.
        seen = [one for one in hang_ups if one.slot is not None]
        yield from hang_up_batches(self._tags, seen, counted=True)
        yield from account_batches(self._tags, self.attempt, settlement.account)
        seconds = range(self._from, math.ceil(min(last.at, self.attempt.window_end_at or math.inf)))
        slots = sorted(self._slots)
        yield from grid_batches(
            self._tags, settlement.account, self._spans + settlement.spans, slots, seconds, counted=True
        )
        self._from = max(self._from, seconds.stop - REVISED_S)
        self._spans = [span for span in self._spans if span.end_at > self._from]
