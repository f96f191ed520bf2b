"""Whether the generator kept up. If it did not, its own trouble would be read as the server's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from slothound.records.types import Problem
from slothound.records.worker_messages import RecordBatch

MAX_MEAN_DELAY_S = 0.010
MAX_DELAY_S = 0.5
MAX_CPU = 0.9
LATE_S = 0.1
MAX_LATE_SHARE = 0.05
_FEW_LATE = 4
_COMFORTABLE_CPU = 0.6
# By the system's own words, since a worker's error numbers need not be the controller's.
_SHORTAGES = {
    "Too many open files": "file descriptors. Raise its limit (ulimit -n), or use more workers",
    "assign requested address": "local ports. Use keep_alive, fewer hang-ups, or workers on more machines",
    "Address already in use": "local ports. Use keep_alive, fewer hang-ups, or workers on more machines",
    "No buffer space available": "socket buffers. Use workers on more machines",
}


@dataclass
class WorkerLag:
    """One worker's running totals over the measured window and the drain."""

    window_start_at: float
    rows: int = 0
    cpu_sum: float = 0
    delay_sum_s: float = 0
    delay_max_s: float = 0
    starts: int = 0
    late_starts: int = 0
    shortage: str | None = None  # what it ran out of, and the way out

    def add(self, batch: RecordBatch) -> None:
        for row in batch.health:
            if row.at > self.window_start_at:
                self.rows += 1
                self.cpu_sum += row.cpu
                self.delay_sum_s += row.loop_delay_mean_s
                self.delay_max_s = max(self.delay_max_s, row.loop_delay_max_s)
        for request in batch.ended:
            if request.phase == "measure":
                self.starts += 1
                self.late_starts += request.late_s > LATE_S
            if request.outcome == "connect_error" and (error := request.error):
                self.shortage = next((what for words, what in _SHORTAGES.items() if words in error), self.shortage)

    @property
    def cpu(self) -> float:
        return self.cpu_sum / max(self.rows, 1)

    @property
    def saturated(self) -> bool:
        return self.cpu > MAX_CPU and self.rows > 1

    def lag(self) -> str | None:
        mean_s = self.delay_sum_s / max(self.rows, 1)
        if mean_s > MAX_MEAN_DELAY_S or self.delay_max_s > MAX_DELAY_S or self.saturated:
            return f"its reads ran {mean_s * 1000:.1f} ms late on average and {self.delay_max_s * 1000:.0f} ms at worst"
        if self.late_starts > max(_FEW_LATE, MAX_LATE_SHARE * self.starts):
            return f"it started {self.late_starts:,} of {self.starts:,} requests more than {LATE_S * 1000:.0f} ms late"
        return None


def generator_lag(worker_lags: Mapping[str, WorkerLag]) -> Problem | None:
    for worker, worker_lag in worker_lags.items():
        if worker_lag.shortage:
            return Problem("generator_lag", f"worker {worker} ran out of {worker_lag.shortage}")
        if lag := worker_lag.lag():
            # A full core hides how much more was wanted, so the advice then at least doubles.
            needed = max(
                math.ceil(sum(each.cpu for each in worker_lags.values()) / _COMFORTABLE_CPU),
                len(worker_lags) * 2 if worker_lag.saturated else len(worker_lags) + 1,
            )
            starved = " If other programs held it up, give it cores of its own, or another machine (--ssh)."
            return Problem(
                "generator_lag",
                f"worker {worker} lagged: {lag}, at {worker_lag.cpu:.0%} of a core. "
                f"Use --workers {needed}.{starved * (worker_lag.cpu <= _COMFORTABLE_CPU)}",
            )
    return None
