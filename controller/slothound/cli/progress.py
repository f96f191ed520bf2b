"""Shows how a run is going: a live line with the time left on a terminal, plain lines anywhere else, and InfluxDB."""

import math
import os
import sys
from time import monotonic
from typing import TYPE_CHECKING

from slothound import clock
from slothound.control.budget import Budget
from slothound.formatting import cell_name, load_range, percent, plural, rough_time
from slothound.recording.observer import LiveAttempt, Observer, SearchProgress
from slothound.records.reader import RunFolder
from slothound.records.server_title import server_title
from slothound.records.types import Attempt
from slothound.text import one_line

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis

PLAIN_EVERY_S = 30


def _clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))


class PlainProgress(Observer):
    def __init__(self, lengths_s: dict[tuple[int, int], float | None], budget: Budget) -> None:
        """`lengths_s`: the planned length of each (cell, repeat), where it is known."""
        self._left = dict(lengths_s)
        self._planned = len(lengths_s)
        self._overruns: list[tuple[float, float]] = []  # how long cells took, against their plan
        self._began_at = self._shown_at = monotonic()
        self._simulated = ""
        self._current = (0, 0)
        self._budget = budget
        self._range = ""  # of the search that is under way
        self._search_ends_at: float | None = None
        self._whose = ""  # says so where the estimate is of one search among several
        self._several_searches = self._tuning = False

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def run_started(self, folder: RunFolder) -> None:
        server = folder.info.server
        self._simulated = "[simulated] " if folder.info.simulated else ""
        slots = f", {plural(server.slots, 'slot')}" if server.slots else ""
        earlier = folder.attempts()
        place = "" if earlier and server.command else f" at {server.url}"  # it is launched anew, on another port
        names = filter(None, (server.models, None if server.simulated else server_title(server)))
        self.note(
            one_line(f"{self._simulated}{folder.info.name}: {' on '.join(names) or 'the server'}{place}{slots}", 400)
        )
        for attempt in earlier:
            if attempt.valid:
                self._left.pop((attempt.cell, attempt.repeat), None)
        self._tuning = folder.info.command == "tune"
        self._several_searches = self._tuning or bool(folder.info.scenario.get("sweep"))
        if not self._budget.allows(planned_s := sum(filter(None, self._left.values()))):
            self.note(f"The cells need at least {rough_time(planned_s)}, so the budget will run out before they end")

    def search_progressed(self, progress: SearchProgress) -> None:
        known = load_range(progress.key, progress.passes, progress.fails)
        self._range = known and f"so far {known}"
        self._whose = " in this search" if progress.key and self._several_searches else ""
        self._search_ends_at = None if progress.left_s is None else monotonic() + progress.left_s

    def attempt_started(self, attempt: Attempt) -> None:
        self._begin(attempt)
        self.note(_joined(self._title(attempt), self._range, self._time_left()))

    def _begin(self, attempt: Attempt) -> None:
        """A cell is behind us only once another begins, since it may be tried again."""
        self._began_at = self._shown_at = monotonic()
        if self._current != (key := (attempt.cell, attempt.repeat)):
            self._left.pop(self._current, None)
            self._current = key

    def tick(self, live: LiveAttempt) -> None:
        if monotonic() - self._shown_at >= PLAIN_EVERY_S:
            self._shown_at = monotonic()
            self.note("  " + _joined(self._state(live), self._range, self._time_left()))

    def attempt_ended(self, analysis: "AttemptAnalysis") -> None:
        from slothound.analysis.cell import summarize_cell
        from slothound.report.terminal import cell_line

        if analysis.attempt.valid:
            self._overruns.append((monotonic() - self._began_at, self._left.get(self._current) or 0))
        tune_has_a_line = self._tuning and analysis.attempt.settings.get("stage") != "capacity"
        if not (tune_has_a_line and analysis.attempt.valid):
            self.note(f"  {cell_line(summarize_cell([analysis]))}")

    def _title(self, attempt: Attempt) -> str:
        number = min(self._planned - len(self._left) + 1, self._planned)
        position = f"[{number}/{self._planned}] " if self._planned else ""
        repeat = f", repeat {attempt.repeat}" if attempt.repeat > 1 and not self._tuning else ""
        return f"{self._simulated}{position}{cell_name(attempt.cell, attempt.settings)}{repeat}"

    def _state(self, live: LiveAttempt) -> str:
        attempt, now = live.attempt, clock.now()
        warming_up, draining = now < attempt.window_start_at, now > (attempt.window_end_at or now)
        phase = "warm-up" if warming_up else "draining" if draining else "measuring"
        parts = [phase, f"{live.outcomes.total():,} ended", f"{live.in_flight:,} in flight"]
        if live.last_poll and live.last_poll.slots:
            parts.append(f"{sum(slot.busy for slot in live.last_poll.slots)}/{len(live.last_poll.slots)} slots busy")
        if live.snapshot and (account := live.snapshot.account).leaked_s.low:
            parts.append(f"{percent(account.leaked_s.estimate / account.slot_s)} leaked")
        return ", ".join(parts)

    def _needed_s(self) -> float | None:
        """A search's own estimate while that lasts. Of a sweep, the plan plus what drains and waits have added."""
        if self._search_ends_at is not None:
            return left_s if (left_s := self._search_ends_at - monotonic()) > 0 else None
        if not self._left or (None in self._left.values() and not self._overruns):
            return None
        extra_s = sum(took_s - planned_s for took_s, planned_s in self._overruns) / max(len(self._overruns), 1)
        lengths_s = {key: (length_s or 0) + extra_s for key, length_s in self._left.items()}
        this_s = lengths_s.pop(self._current, 0)
        return sum(lengths_s.values()) + max(0, this_s - (monotonic() - self._began_at))

    def _time_left(self) -> str:
        needed_s, allowed_s = self._needed_s(), self._budget.left_s()
        if needed_s is not None and needed_s <= allowed_s:
            return f"about {_clock_time(needed_s)} left{self._whose}"
        return f"{_clock_time(allowed_s)} of the budget left" if allowed_s < math.inf else ""


class TerminalProgress(PlainProgress):
    wants_ledger = True

    def __init__(self, lengths_s: dict[tuple[int, int], float | None], budget: Budget) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        super().__init__(lengths_s, budget)
        self._bar = Progress(
            BarColumn(10),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            expand=True,
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", total=None)
        self._run_began_at = monotonic()

    def note(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, emoji=False)

    def attempt_started(self, attempt: Attempt) -> None:
        self._begin(attempt)
        self.note(_joined(self._title(attempt), self._range))
        self._bar.start()

    def tick(self, live: LiveAttempt) -> None:
        needed_s, spent_s = self._needed_s(), monotonic() - self._run_began_at
        left_s = min(math.inf if needed_s is None else needed_s, self._budget.left_s())
        self._bar.update(
            self._task,
            description=_joined(self._time_left() or _clock_time(spent_s), self._range, self._state(live)),
            total=spent_s + left_s + 1 if left_s < math.inf else None,
            completed=spent_s,
            refresh=True,
        )

    def load_stopping(self) -> None:
        self._bar.update(self._task, description=_joined(self._time_left(), "waiting for idle slots"), refresh=True)

    def close(self) -> None:
        self._bar.stop()


def progress(lengths_s: dict[tuple[int, int], float | None], budget: Budget | None = None) -> PlainProgress:
    live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    return (TerminalProgress if live else PlainProgress)(lengths_s, budget or Budget())


def influx_observers(url: str | None) -> list[Observer]:
    """What `--influx` adds to a run. It checks the token and the bucket, so it is called before the load."""
    if url is None:
        return []
    from slothound.recording.influx_stream import InfluxStream

    return [InfluxStream(url)]
