"""Divides a watch into periods, and hands each row to the folder and to the ledger. It reads no clock."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from slothound.analysis.watched.folder import summary_of_open_period
from slothound.analysis.watched.model import PeriodSummary
from slothound.analysis.watched.period import summarise_period
from slothound.ledger.watched.fold import WatchLedger
from slothound.ledger.watched.model import WatchSnapshot
from slothound.recording.watch.observer import LiveWatch, WatchObserver
from slothound.recording.watch.store import WatchStore
from slothound.records.types import ServerFacts
from slothound.records.watch_folder import WatchPeriod, WatchSource
from slothound.records.watched import GapCause, ServerStatus, WatchedRow, WatchGap
from slothound.servers.poller import PollResult

_BETWEEN_POLLS_S = 2.5
_SLIVER_S = 1  # a period that is shorter is not worth a summary of its own


class PeriodRecorder:
    """Call `recover` and `begin`; then `add` rows, and `tick` after each poll; then `close`."""

    period: WatchPeriod

    def __init__(self, store: WatchStore, period_s: float, observers: Sequence[WatchObserver]) -> None:
        self._store, self._period_s, self._observers = store, period_s, observers
        self.folder = store.folder
        self._cell, self._due_at, self._ticked_at = 0, math.inf, -math.inf
        self._gaps: list[WatchGap] = []
        self._status: ServerStatus | None = None
        self._last_poll: PollResult | None = None
        self.has_seen = False  # anything of the server, in a period that has ended
        self.earlier_end_at: float | None = None  # of the last watch on this folder

    def recover(self) -> None:
        """Summarises what a watch that was killed has left."""
        folder = self.folder
        self._cell = max([0, *folder.summarised_cells()[-1:], *folder.raw_cells()[-1:]])
        summaries = [folder.summary(cell, PeriodSummary) for cell in folder.summarised_cells()[-1:]]
        for cell in folder.open_cells():
            if summary := summary_of_open_period(folder, cell):
                self._store.write_summary(replace(summary, partial=False))
                summaries.append(summary)
            else:
                self._store.discard(cell)
        self.earlier_end_at = max(summaries, key=lambda each: each.cell).end_at if summaries else None

    def begin(self, now: float, server: ServerFacts, evidence: list[WatchSource]) -> None:
        """The time since an earlier watch is a period of its own, so that it casts no doubt on one that was watched."""
        self.period = WatchPeriod(self._cell, now, server, evidence)
        if self.earlier_end_at is not None and self.earlier_end_at < now:
            self._start(self.earlier_end_at, afresh=True)
            self._tell_gap(self.earlier_end_at, now, "not_running")
            self._add_gap(self.earlier_end_at, now, "not_running")
            self._end(now)
        self._due_at = now + self._period_s
        self._start(now, afresh=True)

    def add(self, rows: Sequence[WatchedRow]) -> None:
        cell = self.period.cell  # the period may have changed while a poll waited for its answer
        rows = [row if row.cell == cell else replace(row, cell=cell) for row in rows]
        if rows:
            self._store.add(self.period, rows)
        for row in rows:
            self._ledger.add(row)

    def add_poll(self, result: PollResult) -> None:
        self._last_poll = result
        self.add([*result.slots, result.poll])  # so that a poll on the disk has all its slots

    def add_status(self, status: ServerStatus, *, polled: bool = False) -> None:
        """Beside a poll, one that says nothing new in its period is not kept."""
        before, self._status = self._status, replace(status, cell=self.period.cell)
        if not (polled and before and replace(before, at=status.at) == self._status):
            self.add([self._status])

    def set_server(self, status: ServerStatus, server: ServerFacts, evidence: list[WatchSource]) -> None:
        """A period has one server's slots, so another server begins another period."""
        if _essentials(server) != _essentials(self.period.server):
            self.add([status])
            self._ledger.server_replaced(status.at)
            self._end(status.at)
            self.period = replace(self.period, server=server, evidence=evidence)
            self._start(status.at, afresh=True)
        elif evidence != self.period.evidence:
            self.period = replace(self.period, evidence=evidence)
            self._store.write_period(self.period)

    def skip(self, from_at: float, to_at: float, cause: GapCause) -> None:
        """Time that was not watched. Where it covers whole periods, one stands for them all."""
        self._status = self._last_poll = None
        self._tell_gap(from_at, max(from_at, to_at), cause)
        if to_at < from_at:
            self._add_gap(from_at, from_at, cause)
            self._end(from_at)
            self._due_at = to_at + self._period_s
            self._start(to_at, afresh=True)
            return
        if to_at >= self._due_at:
            last_due_at = to_at - (to_at - self._due_at) % self._period_s
            for at in (self._due_at, last_due_at):
                if at > from_at + _SLIVER_S:
                    self._add_gap(from_at, at, cause)
                    self._next_period(at)
                    from_at = at
        self._add_gap(from_at, to_at, cause)

    def _tell_gap(self, from_at: float, to_at: float, cause: GapCause) -> None:
        for observer in self._observers:
            observer.gap_ended(WatchGap(self.period.cell, 1, from_at, to_at, cause))

    def _add_gap(self, from_at: float, to_at: float, cause: GapCause) -> None:
        if to_at > from_at or cause == "clock":
            self._gaps.append(WatchGap(self.period.cell, 1, from_at, to_at, cause))
            self.add(self._gaps[-1:])

    def tick(self, now: float, *, may_end_period: bool = True) -> None:
        self._store.check()
        self._ledger.advance(now)
        self._ticked_at = now
        if (now >= self._due_at and may_end_period) or self._store.period_is_full:
            self._next_period(now)
        self._store.add_traced(self._ledger.take_traced())
        self._tell(self._ledger.snapshot())

    def close(self, now: float) -> None:
        """The moments since the last reading were merely the wait for the next, and are left out."""
        end_at = self._ticked_at if now - _BETWEEN_POLLS_S < self._ticked_at <= now and self._status else now
        if end_at > self.period.start_at or not self.folder.summary_path(self._cell - 1).exists():
            self._end(end_at)
        else:
            self._store.add_traced(self._ledger.take_traced(ending=True))
            self._store.discard(self._cell)
        self._store.close()

    def _next_period(self, at: float) -> None:
        self._end(at, goes_on=True)
        self._start(at)

    def _start(self, at: float, *, afresh: bool = False) -> None:
        self._store.prune(at)
        if self._due_at < at + _SLIVER_S:
            self._due_at += self._period_s * (1 + (at + _SLIVER_S - self._due_at) // self._period_s)
        self._cell += 1
        self.period = replace(self.period, cell=self._cell, start_at=at)
        self._store.write_period(self.period)
        if afresh:
            self._ledger = WatchLedger(self.period.server, at)
        for observer in self._observers:
            observer.period_started(self.period)

    def _end(self, at: float, *, goes_on: bool = False) -> None:
        """With `goes_on`, the same ledger takes the next period."""
        snapshot = self._ledger.end_period(at)
        self._store.add_traced(self._ledger.take_traced(ending=not goes_on))
        summary = summarise_period(self.period, snapshot, self._gaps)
        self._gaps, self.has_seen = [], self.has_seen or summary.valid or bool(summary.episodes)
        self._store.write_summary(summary)
        self._tell(snapshot)
        for observer in self._observers:
            observer.period_ended(summary)

    def _tell(self, snapshot: WatchSnapshot) -> None:
        live = LiveWatch(self.period, snapshot, self._status, self._last_poll, self._store.error is not None)
        ended = self._ledger.take_ended()
        for observer in self._observers:
            for episode in ended:
                observer.episode_ended(episode)
            observer.watch_tick(live)


def _essentials(facts: ServerFacts) -> tuple[object, ...]:
    return facts.name, facts.build, facts.model, facts.model_slots, facts.slots, not facts.slots_off, facts.has_metrics
