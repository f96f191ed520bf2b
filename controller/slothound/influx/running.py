"""The points of an attempt that is still running: its new rows, and the ledger a moment behind them."""

import math
from collections.abc import Iterator

import polars as pl

from slothound import clock
from slothound.influx import rows
from slothound.influx.names import attempt_tags
from slothound.influx.slot_time import account_batches, grid_batches, hang_up_batches
from slothound.influx.summaries import boundary_batches
from slothound.ledger.ledger import BEHIND_S, Ledger
from slothound.ledger.slot_time import Span
from slothound.records import tables
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Poll, Request, SlotSample

REVISED_S = 20  # how far back the grid is corrected before the attempt ends


class RunningAttempt:
    def __init__(self, folder: RunFolder, attempt: Attempt) -> None:
        self.attempt, self._info, self._tags = attempt, folder.info, attempt_tags(folder.info, attempt)
        self.tails = {kind: folder.follow(attempt, tables.FILES[kind]) for kind in rows.KINDS}
        self._in_flight = folder.follow(attempt, tables.IN_FLIGHT)
        self._announced = False
        self._ledger = Ledger(attempt)
        self._slots: set[int] = set()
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
        requests = pl.concat([started, new[Request]]).unique("seed", keep="last")  # a request's end replaces its start
        folded_at = self._ledger.last_poll_at
        self._ledger.add_frames(requests, new[Poll], new[SlotSample], read_at - BEHIND_S)
        self._slots.update(new[SlotSample]["slot"].unique())
        if (last_at := self._ledger.last_poll_at) and last_at != folded_at:
            yield from self._ledger_batches(last_at)

    def _ledger_batches(self, last_at: float) -> Iterator[bytes]:
        spans, hang_ups = self._ledger.take()
        snapshot = self._ledger.snapshot()  # now only the requests that are still running
        self._spans += spans
        # Hindsight has these too. Of a request that no poll showed, it may think otherwise.
        polled = [one for one in hang_ups if one.slot is not None]
        yield from hang_up_batches(self._tags, polled, counted=True)
        yield from account_batches(self._tags, self.attempt, snapshot.account)
        seconds = range(self._from, math.ceil(min(last_at, self.attempt.window_end_at or math.inf)))
        slots = sorted(self._slots)
        yield from grid_batches(
            self._tags, snapshot.account, self._spans + snapshot.spans, slots, seconds, counted=True
        )
        self._from = max(self._from, seconds.stop - REVISED_S)
        self._spans = [span for span in self._spans if span.end_at > self._from]
