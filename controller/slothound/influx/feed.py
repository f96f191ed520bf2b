"""Turns a run folder into batches of points. Streaming and `publish` both read it, and end with the same points.

An attempt's points are `counted` if its cell's summary rests on it. When that changes (it proves invalid, or a
resumed run replaces it) they are all written again. The caller must deliver every batch, and in order.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import polars as pl

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis, analyse
from slothound.analysis.cell import summarize_cell
from slothound.influx import points
from slothound.influx.names import attempt_tags
from slothound.ledger.freezes.blocked import with_blocked
from slothound.ledger.freezes.live import LiveFreezes
from slothound.ledger.ledger import BEHIND_S, Ledger
from slothound.ledger.slot_time import Span
from slothound.records import tables
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Poll, Request, SlotSample
from slothound.text import one_line

REVISED_S = 20  # how far back the grid is corrected before the attempt ends


class _RunningAttempt:
    """Its new rows, and the ledger a moment behind them."""

    def __init__(self, folder: RunFolder, attempt: Attempt) -> None:
        self.attempt, self._tags = attempt, attempt_tags(folder.info, attempt)
        self.tails = {kind: folder.follow(attempt, tables.FILES[kind]) for kind in points.KINDS}
        self._in_flight = folder.follow(attempt, tables.IN_FLIGHT)
        self._ledger = Ledger(attempt)
        self._freezes = LiveFreezes(attempt)
        self._slots: set[int] = set()
        self._spans: list[Span] = []
        self._from = int(attempt.window_start_at)

    def batches(self, *, stopped: bool) -> Iterator[bytes]:
        read_at = clock.now()
        new = {kind: tail.read() for kind, tail in self.tails.items()}
        started = self._in_flight.read()  # after the ended ones, or a request's start could follow its end
        for kind, frame in new.items():
            yield from points.row_batches(kind, frame, self._tags, counted=True)
        if self.attempt.server.slots_off or (stopped and self.attempt.window_end_at is None):
            return  # in the second case the window has ended, and this ledger cannot know
        requests = pl.concat([started, new[Request]]).unique("seed", keep="last")  # a request's end replaces its start
        self._freezes.add(requests)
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
        yield from points.hang_up_batches(self._tags, polled, counted=True)
        yield from points.account_batches(self._tags, self.attempt, snapshot.account)
        seconds = range(self._from, math.ceil(min(last_at, self.attempt.window_end_at or math.inf)))
        self._freezes.advance(last_at)
        grid = with_blocked(replace(snapshot, spans=self._spans + snapshot.spans), self._freezes.recent)
        yield from points.grid_batches(self._tags, grid.account, grid.spans, sorted(self._slots), seconds, counted=True)
        self._from = max(self._from, seconds.stop - REVISED_S)
        self._spans = [span for span in self._spans if span.end_at > self._from]


class Feed:
    def __init__(self, folder: RunFolder) -> None:
        self.whole = 0  # the attempts, from the first on, whose last batch has been handed out
        self._folder = folder
        self._counted: dict[tuple[int, int], bool] = {}  # as each (cell, attempt) was written
        self._running: _RunningAttempt | None = None

    def running(self) -> Iterator[bytes]:
        """What is new of the attempt after the `whole` ones."""
        for attempt in self._folder.attempts()[self.whole : self.whole + 1]:
            if self._running is None:
                self._running, info = _RunningAttempt(self._folder, attempt), self._folder.info
                yield from points.boundary_batches(attempt_tags(info, attempt), info, attempt)
            yield from self._running.batches(stopped=attempt.stopped_at is not None)

    def ended(self, complete: int | None = None) -> Iterator[bytes]:
        """The first `complete` attempts (by default, all) with hindsight, a cell at a time."""
        if complete == self.whole:
            return
        attempts = self._folder.attempts()
        pairs = list(zip_longest(attempts, attempts[1:]))[:complete]
        for cell in dict.fromkeys(attempt.cell for attempt, _ in pairs[self.whole :]):
            own = (self._folder.records([attempt], until)[0] for attempt, until in pairs if attempt.cell == cell)
            yield from self._cell(list(map(analyse, own)))
            while self.whole < len(pairs) and attempts[self.whole].key in self._counted:
                self.whole += 1
        self._running = None

    def _cell(self, analyses: list[AttemptAnalysis]) -> Iterator[bytes]:
        final = summarize_cell(analyses)
        used = final.attempts if final.valid or final.partial else []
        first_new = min(index for index, each in enumerate(analyses) if each.attempt.key not in self._counted)
        for index, analysis in enumerate(analyses):
            attempt = analysis.attempt
            counted, latest = attempt.attempt in used, analysis is analyses[-1]
            tags, why_invalid = attempt_tags(self._folder.info, attempt), None if counted else _why_invalid(attempt)
            yield from points.account_batches(tags, attempt, analysis.snapshot.account, why_invalid, final)
            if self._counted.get(attempt.key) != counted:
                yield from self._attempt(analysis, tags, why_invalid)
            if index >= first_new - 1:  # the one before is no longer the latest
                cell = final if latest else summarize_cell(analyses[: index + 1])
                yield from points.summary_batches(tags, attempt, cell, latest=latest)
            self._counted[attempt.key] = counted

    def _attempt(self, analysis: AttemptAnalysis, tags: dict[str, str], why_invalid: str | None) -> Iterator[bytes]:
        attempt, records, snapshot = analysis.attempt, analysis.records, analysis.snapshot
        counted = why_invalid is None
        if slots := records.slots["slot"].unique().sort().to_list():
            # Up to the last poll, since the live grid cannot know that the window has ended.
            end_at = max(attempt.window_end_at or 0, *records.slots["answered_at"].top_k(1))
            seconds = range(int(attempt.window_start_at), math.ceil(end_at))
            yield from points.grid_batches(tags, snapshot.account, snapshot.spans, slots, seconds, counted=counted)
        yield from points.hang_up_batches(tags, snapshot.hang_ups, counted=counted and snapshot.account.measurable)
        yield from points.freeze_batches(tags, analysis.freezes.freezes, counted=counted)
        live = self._running
        streamed = live.tails if counted and live and live.attempt.key == attempt.key else {}
        frames = records.requests, records.slots, records.polls, records.health
        for kind, frame in zip(points.KINDS, frames, strict=True):
            yield from points.row_batches(kind, frame[streamed[kind].rows if streamed else 0 :], tags, counted=counted)
        yield from points.boundary_batches(tags, self._folder.info, attempt, why_invalid)


def _why_invalid(attempt: Attempt) -> str:
    return f"left out: {one_line(attempt.problems[0].message) if attempt.problems else 'a later attempt replaced it'}"
