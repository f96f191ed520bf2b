"""The server's queue, memory and CPU, and the load generator's own health, inside the measured windows.

These tables are small and a sweep has many, so they are read with numpy: a polars query costs more to set up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slothound.analysis.model import GeneratorHealth, Queue, ServerLoad
from slothound.analysis.requests.throughput import window
from slothound.records.reader import AttemptRecords

SWAP_BYTES = 16 * 2**20  # an idle machine also pages out a little


def _inside(records: AttemptRecords, times: pl.Series, values: pl.Series) -> NDArray[Any]:
    """Without the nulls."""
    (start_at, end_at), at = window(records), times.to_numpy()
    return values.filter((start_at <= at) & (at <= end_at)).drop_nulls().to_numpy()


def _polled(repeats: Sequence[AttemptRecords], name: str) -> NDArray[Any]:
    return np.concatenate([_inside(each, each.polls["answered_at"], each.polls[name]) for each in repeats])


def _worker_health(repeats: Sequence[AttemptRecords], name: str) -> NDArray[Any]:
    return np.concatenate([_inside(each, each.health["at"], each.health[name]) for each in repeats])


def queue(repeats: Sequence[AttemptRecords]) -> Queue | None:
    queued = _polled(repeats, "queued")
    return Queue(mean=float(queued.mean()), max=int(queued.max())) if queued.size else None


def server_load(repeats: Sequence[AttemptRecords]) -> ServerLoad | None:
    rss, cpu, free = (_polled(repeats, name) for name in ("server_rss_bytes", "server_cpu", "free_bytes"))
    if not (rss.size or free.size):
        return None
    swapped_out = [np.ptp(found) for each in repeats if (found := _polled([each], "swapped_out_bytes")).size]
    return ServerLoad(
        rss_peak_bytes=int(rss.max()) if rss.size else None,
        cpu_mean=float(cpu.mean()) if cpu.size else None,
        free_min_bytes=int(free.min()) if free.size else None,
        swapped=bool(max(swapped_out) > SWAP_BYTES) if swapped_out else None,
    )


def generator_health(repeats: Sequence[AttemptRecords]) -> GeneratorHealth | None:
    cpu = _worker_health(repeats, "cpu")
    if not cpu.size:
        return None
    return GeneratorHealth(
        workers=max(len(set(_worker_health([each], "worker"))) for each in repeats),
        cpu_peak=float(cpu.max()),
        loop_delay_mean_s=float(_worker_health(repeats, "loop_delay_mean_s").mean()),
        loop_delay_max_s=float(_worker_health(repeats, "loop_delay_max_s").max()),
        rss_peak_bytes=int(_worker_health(repeats, "rss_bytes").max()),
    )
