"""One start, as the page follows it. Locust's table and the charts by client are fed for display only."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from locust.env import Environment
from rich.console import Console

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CellSummary, Summary
from slothound.errors import CannotMeasure, SlothoundError
from slothound.formatting import percent
from slothound.locust_bridge.ui.slots_view import SlotsView
from slothound.locust_bridge.ui.start_request import StartRequest
from slothound.recording.observer import Observer
from slothound.records.reader import RunFolder
from slothound.records.server_title import server_title
from slothound.records.types import FAILURES, Attempt, Request
from slothound.report.files import write_text
from slothound.report.outputs import write_reports
from slothound.report.table import plain
from slothound.report.terminal import print_summary
from slothound.report.views import status

USER_COUNTS = "user_counts.csv"
BUCKET_S = 3
KEPT_BUCKETS = 600


@dataclass
class _Bucket:
    values: "array[float]" = field(default_factory=lambda: array("f"))
    figure: float | None = None  # kept until another value comes


class ChartSeries:
    """By figure and client, the median time or the number of stalls in each bucket of the last half hour."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], dict[int, _Bucket]] = defaultdict(dict)

    def add(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._add("ttft", request.client, request.first_token_at, request.ttft_s)
            if request.outcome == "completed":
                self._add("total", request.client, request.closed_at, request.total_s)
            if request.frames > 1 and not request.paced:
                self._add("stalls", request.client, request.closed_at, request.stalls)

    def _add(self, figure: str, client: str, at: float | None, value: float | None) -> None:
        if at is None or value is None:
            return
        buckets, number = self._buckets[figure, client], int(at // BUCKET_S)
        if number not in buckets:
            for old in [each for each in buckets if each <= number - KEPT_BUCKETS]:
                del buckets[old]
            buckets[number] = _Bucket()
        buckets[number].values.append(value)
        buckets[number].figure = None

    def view(self) -> dict[str, Any]:
        points: dict[str, Any] = {figure: defaultdict(list) for figure in ("ttft", "total", "stalls")}
        for (figure, client), buckets in self._buckets.items():
            for number, bucket in sorted(buckets.items()):
                if bucket.figure is None:
                    value = sum(bucket.values) if figure == "stalls" else np.median(bucket.values)
                    bucket.figure = round(float(value), 6)
                points[figure][client].append(((number + 0.5) * BUCKET_S, bucket.figure))
        return points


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
        """Each is counted once, in the row of its ending. TTFT and stalls have rows outside Locust's total."""
        entries = self._environment.stats.entries
        for request in requests:
            if request.ttft_s is not None:
                entries[request.client, "TTFT"].log(round(request.ttft_s * 1000), 0)
            if request.stalls and not request.paced:
                entries[request.client, "stall"].log(round(request.stalled_s * 1000), 0)
            if request.outcome in ("cut", "lost"):  # our doing, and neither a success nor a failure
                continue
            failed = request.outcome in FAILURES
            cause = ": ".join(filter(None, (request.outcome, request.error or request.reason)))
            self._environment.events.request.fire(
                request_type="failed" if failed else "hang-up" if request.outcome == "abandoned" else "total",
                name=request.client,
                response_time=None if request.total_s is None else request.total_s * 1000,
                response_length=request.bytes_read,
                exception=cause if failed else None,
                context={"record": request},
            )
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
            "server": server_title(info.server),
            "folder": str(self.folder.path),
            "status": "failed" if self.error else status(cell) if cell else None,
            "leaked": percent(cell.leaked_share if cell and not self.invalid else None),
            "has_report": self.summary is not None,
            "dashboard": next(filter(None, (getattr(output, "link", None) for output in self.outputs)), None),
            "problem": cell.problems[0].message if cell and cell.problems else None,
            "error": self.error and str(self.error),
        }
