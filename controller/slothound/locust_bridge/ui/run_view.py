"""One start, as the page follows it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from locust.env import Environment
from rich.console import Console

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CellSummary, Summary
from slothound.errors import CannotMeasure, SlothoundError
from slothound.formatting import percent
from slothound.locust_bridge.ui.live_statistics import ChartSeries, log_requests
from slothound.locust_bridge.ui.slots_view import SlotsView
from slothound.locust_bridge.ui.start_request import StartRequest
from slothound.recording.observer import Observer
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Request
from slothound.report.files import write_text
from slothound.report.outputs import write_reports
from slothound.report.table import plain
from slothound.report.terminal import print_summary
from slothound.report.views import status

USER_COUNTS = "user_counts.csv"


class RunView(Observer):
    def __init__(self, environment: Environment, start: StartRequest, limit_s: float | None) -> None:
        self.start = start
        self.slots_view, self.series = SlotsView(), ChartSeries()
        self.outputs: Sequence[Observer] = ()
        self.folder: RunFolder | None = None  # once the load has begun
        self._begun: RunFolder | None = None
        self._analysis: AttemptAnalysis | None = None
        self.summary: Summary | None = None
        self.error: SlothoundError | None = None
        self.stop_at = math.inf
        self._environment, self._limit_s = environment, limit_s
        self._user_counts = "at,users,per_s\n"

    def run_started(self, folder: RunFolder) -> None:
        self._begun = folder

    def attempt_started(self, attempt: Attempt) -> None:
        self.folder = self._begun
        self.stop_at = min(self.stop_at, attempt.started_at + (self._limit_s or math.inf))

    def requests_ended(self, requests: list[Request]) -> None:
        log_requests(self._environment, requests)
        self.series.add(requests)

    def attempt_ended(self, analysis: AttemptAnalysis) -> None:
        self._analysis = analysis

    def write_reports(self) -> None:
        """Its one attempt is analysed again only if its line in attempts.jsonl has changed since it ended."""
        assert self.folder
        last, self._analysis = self._analysis, None
        self.summary = write_reports(self.folder, [last] if last and [last.attempt] == self.folder.attempts() else None)

    def drop_charts(self) -> None:
        """Only the latest run is drawn."""
        self.slots_view, self.series = SlotsView(), ChartSeries()

    def is_over(self) -> bool:
        return clock.now() >= self.stop_at

    def resized(self, users: int, per_s: float) -> None:
        """The cell's scenario holds only the first count, so each one is written down beside it."""
        assert self.folder
        self._user_counts += f"{clock.now():.6f},{users},{per_s:g}\n"
        with suppress(CannotMeasure):  # the controller reports a full disk, and ends the run
            write_text(self.folder.path / USER_COUNTS, self._user_counts)

    def print(self, console: Console) -> None:
        if self.summary and self.folder and self.summary.cells:
            print_summary(self.summary, console)
            console.out(plain(f"The reports are in {self.folder.path}"), highlight=False)

    @property
    def cell(self) -> CellSummary | None:
        return self.summary.cells[0] if self.summary and self.summary.cells else None

    @property
    def invalid(self) -> bool:
        """Whether it is known that its figures say nothing about the server."""
        return bool(self.error or (self.cell and not self.cell.valid))

    def view(self) -> dict[str, Any]:
        assert self.folder
        info, cell = self.folder.info, self.cell
        return {
            "id": info.id,
            "name": info.name,
            "started_at": info.started_at,
            "simulated": info.simulated,
            "folder": str(self.folder.path),
            "status": "failed" if self.error else status(cell) if cell else None,
            "leaked": percent(cell.leaked_share if cell and not self.invalid else None),
            "has_report": self.summary is not None,
            "dashboard": next(filter(None, (getattr(output, "link", None) for output in self.outputs)), None),
            "problem": cell.problems[0].message if cell and cell.problems else None,
            "error": self.error and str(self.error),
        }
