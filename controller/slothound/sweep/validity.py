"""Whether the generator kept up. If it did not, its own delay would be read as the server's."""

import math
from statistics import fmean

from slothound.results.records import Health, Problem

MAX_MEAN_DELAY_S = 0.010
MAX_DELAY_S = 0.5
MAX_CPU = 0.9
_COMFORTABLE_CPU = 0.6


def generator_lag(health: dict[str, list[Health]], window_start_at: float) -> Problem | None:
    measured = {
        worker: kept for worker, rows in health.items() if (kept := [row for row in rows if row.at > window_start_at])
    }
    cpus = {worker: fmean(row.cpu for row in rows) for worker, rows in measured.items()}
    for worker, rows in measured.items():
        mean_s, max_s = fmean(row.loop_delay_mean_s for row in rows), max(row.loop_delay_max_s for row in rows)
        saturated = cpus[worker] > MAX_CPU and len(rows) > 1
        if mean_s > MAX_MEAN_DELAY_S or max_s > MAX_DELAY_S or saturated:
            # A full core hides how much more was wanted, so the advice then at least doubles.
            needed = max(
                math.ceil(sum(cpus.values()) / _COMFORTABLE_CPU), len(health) * 2 if saturated else len(health) + 1
            )
            starved = (
                ""
                if cpus[worker] > _COMFORTABLE_CPU
                else " Other programs held it up: give it cores of its own, or another machine (--ssh)."
            )
            return Problem(
                "generator_lag",
                f"worker {worker} lagged: its timers ran {mean_s * 1000:.1f} ms late on average and "
                f"{max_s * 1000:.0f} ms at worst, at {cpus[worker]:.0%} of a core. Use --workers {needed}.{starved}",
            )
    return None
