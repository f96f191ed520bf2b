"""Turns a run folder into batches of points. Streaming and `publish` both read it, and end with the same points.

An attempt's points are `counted` if its cell's summary rests on it. When that changes (it proves invalid, or a
resumed run replaces it) they are all written again. The caller must deliver every batch, and in order.
"""

import math
from collections.abc import Iterator
from itertools import zip_longest

from slothound.analysis.attempt import AttemptAnalysis, analyse
from slothound.analysis.cell import summarize_cell
from slothound.influx.names import attempt_tags
from slothound.influx.rows import KINDS, row_batches
from slothound.influx.running import RunningAttempt
from slothound.influx.slot_time import account_batches, grid_batches, hang_up_batches
from slothound.influx.summaries import boundary_batches, summary_batches
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt
from slothound.text import one_line


class Feed:
    def __init__(self, folder: RunFolder) -> None:
        self.whole = 0  # the attempts, from the first on, whose last batch has been handed out
        self._folder = folder
        self._counted: dict[tuple[int, int], bool] = {}  # as each (cell, attempt) was written
        self._running: RunningAttempt | None = None

    def running(self) -> Iterator[bytes]:
        """What is new of the attempt after the `whole` ones."""
        for attempt in self._folder.attempts()[self.whole : self.whole + 1]:
            self._running = self._running or RunningAttempt(self._folder, attempt)
            yield from self._running.batches(stopped=attempt.stopped_at is not None)

    def ended(self, complete: int | None = None) -> Iterator[bytes]:
        """The first `complete` attempts (by default, all) with hindsight, a cell at a time."""
        if complete == self.whole:
            return
        attempts = self._folder.attempts()
        pairs = list(zip_longest(attempts, attempts[1:]))[:complete]
        for cell in dict.fromkeys(attempt.cell for attempt, _ in pairs[self.whole :]):
            yield from self._cell(
                [analyse(self._folder.records([pair[0]], until=pair[1])[0]) for pair in pairs if pair[0].cell == cell]
            )
            while self.whole < len(pairs) and _key(attempts[self.whole]) in self._counted:
                self.whole += 1
        self._running = None

    def _cell(self, analyses: list[AttemptAnalysis]) -> Iterator[bytes]:
        final = summarize_cell(analyses)
        used = final.attempts if final.valid or final.partial else []
        first_new = min(index for index, each in enumerate(analyses) if _key(each.attempt) not in self._counted)
        for index, analysis in enumerate(analyses):
            attempt = analysis.attempt
            counted, latest = attempt.attempt in used, analysis is analyses[-1]
            tags, why_invalid = attempt_tags(self._folder.info, attempt), None if counted else _why_invalid(attempt)
            yield from account_batches(tags, attempt, analysis.snapshot.account, why_invalid, final)
            if self._counted.get(_key(attempt)) != counted:
                yield from self._attempt(analysis, tags, why_invalid)
            if index >= first_new - 1:  # the one before is no longer the latest
                cell = final if latest else summarize_cell(analyses[: index + 1])
                yield from summary_batches(tags, attempt, cell, latest=latest)
            self._counted[_key(attempt)] = counted

    def _attempt(self, analysis: AttemptAnalysis, tags: dict[str, str], why_invalid: str | None) -> Iterator[bytes]:
        attempt, records, snapshot = analysis.attempt, analysis.records, analysis.snapshot
        counted = why_invalid is None
        if slots := records.slots["slot"].unique().sort().to_list():
            # Up to the last poll, since the live grid cannot know that the window has ended.
            end_at = max(attempt.window_end_at or 0, *records.slots["answered_at"].top_k(1))
            seconds = range(int(attempt.window_start_at), math.ceil(end_at))
            yield from grid_batches(tags, snapshot.account, snapshot.spans, slots, seconds, counted=counted)
        yield from hang_up_batches(tags, snapshot.hang_ups, counted=counted and snapshot.account.measurable)
        live = self._running
        streamed = live.tails if counted and live and _key(live.attempt) == _key(attempt) else {}
        for kind, frame in zip(KINDS, (records.requests, records.slots, records.polls, records.health), strict=True):
            yield from row_batches(kind, frame[streamed[kind].rows if streamed else 0 :], tags, counted=counted)
        yield from boundary_batches(tags, self._folder.info, attempt, why_invalid)


def _why_invalid(attempt: Attempt) -> str:
    return f"left out: {one_line(attempt.problems[0].message) if attempt.problems else 'a later attempt replaced it'}"


def _key(attempt: Attempt) -> tuple[int, int]:
    return attempt.cell, attempt.attempt
