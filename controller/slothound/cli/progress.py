"""Shows how a run is going: a live line with an ETA on a terminal, plain lines anywhere else, and InfluxDB."""

import os
import sys
from time import monotonic
from typing import TYPE_CHECKING

from slothound import clock
from slothound.control.budget import Budget
from slothound.formatting import cell_name, percent, plural
from slothound.recording.observer import LiveAttempt, Observer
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


class PlainProgress(Observer):
    def __init__(self, lengths_s: dict[tuple[int, int], float | None]) -> None:
        """`lengths_s`: the planned length of each (cell, repeat), where it is known."""
        self._left = dict(lengths_s)
        self._planned = len(lengths_s)
        self._overruns: list[tuple[float, float]] = []  # how long cells took, against their plan
        self._began_at = self._shown_at = monotonic()
        self._simulated = ""
        self._current = (0, 0)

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

    def attempt_started(self, attempt: Attempt) -> None:
        self._begin(attempt)
        self.note(f"{self._title(attempt)}{self._eta(attempt)}")

    def _begin(self, attempt: Attempt) -> None:
        """A cell is behind us only once another begins, since it may be tried again."""
        self._began_at = self._shown_at = monotonic()
        if self._current != (key := (attempt.cell, attempt.repeat)):
            self._left.pop(self._current, None)
            self._current = key

    def tick(self, live: LiveAttempt) -> None:
        if monotonic() - self._shown_at >= PLAIN_EVERY_S:
            self._shown_at = monotonic()
            self.note(f"  {self._state(live)}{self._eta(live.attempt)}")

    def attempt_ended(self, analysis: "AttemptAnalysis") -> None:
        from slothound.analysis.cell import summarize_cell
        from slothound.report.terminal import cell_line

        if analysis.attempt.valid:
            self._overruns.append((monotonic() - self._began_at, self._left.get(self._current) or 0))
        self.note(f"  {cell_line(summarize_cell([analysis]))}")

    def _title(self, attempt: Attempt) -> str:
        number = min(self._planned - len(self._left) + 1, self._planned)
        position = f"[{number}/{self._planned}] " if self._planned else ""
        repeat = f", repeat {attempt.repeat}" if attempt.repeat > 1 else ""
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

    def _left_s(self, attempt: Attempt) -> float | None:
        """The plan, plus what drains and waits have added to each cell so far."""
        if not self._left or (None in self._left.values() and not self._overruns):
            return None
        extra_s = sum(took_s - planned_s for took_s, planned_s in self._overruns) / max(len(self._overruns), 1)
        lengths_s = {key: (length_s or 0) + extra_s for key, length_s in self._left.items()}
        this_s = lengths_s.pop((attempt.cell, attempt.repeat), 0)
        return sum(lengths_s.values()) + max(0, this_s - (monotonic() - self._began_at))

    def _eta(self, attempt: Attempt) -> str:
        left_s = self._left_s(attempt)
        return "" if left_s is None else f"; about {_clock_time(left_s)} left"


class TerminalProgress(PlainProgress):
    wants_ledger = True

    def __init__(self, lengths_s: dict[tuple[int, int], float | None]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        super().__init__(lengths_s)
        self._bar = Progress(
            BarColumn(14),
            TextColumn("{task.fields[eta]}", markup=False),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="ellipsis")),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", total=None, eta="")
        self._run_began_at = monotonic()

    def note(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, emoji=False)

    def attempt_started(self, attempt: Attempt) -> None:
        self._begin(attempt)
        self.note(self._title(attempt))
        self._bar.start()

    def tick(self, live: LiveAttempt) -> None:
        left_s, spent_s = self._left_s(live.attempt), monotonic() - self._run_began_at
        self._bar.update(
            self._task,
            description=self._state(live),
            total=None if left_s is None else spent_s + left_s + 1,
            completed=spent_s,
            eta=_clock_time(spent_s) if left_s is None else f"ETA {_clock_time(left_s)}",
            refresh=True,
        )

    def load_stopping(self) -> None:
        self._bar.update(self._task, description="waiting for idle slots", refresh=True)

    def close(self) -> None:
        self._bar.stop()


def progress(lengths_s: dict[tuple[int, int], float | None], budget: Budget | None = None) -> PlainProgress:
    live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    return (TerminalProgress if live else PlainProgress)(lengths_s)


def influx_observers(url: str | None) -> list[Observer]:
    """What `--influx` adds to a run. It checks the token and the bucket, so it is called before the load."""
    if url is None:
        return []
    from slothound.recording.influx_stream import InfluxStream

    return [InfluxStream(url)]
