"""The server's queue, memory and CPU, and the load generator's own health, inside the measured windows."""

from collections.abc import Sequence

import polars as pl

from slothound.analysis.model import GeneratorHealth, Queue, ServerLoad
from slothound.analysis.throughput import window
from slothound.results.folder import Records

SWAP_BYTES = 16 * 2**20  # an idle machine also pages out a little

c = pl.col


def _polls(records: Records) -> pl.DataFrame:
    return records.polls.filter(c("answered_at").is_between(*window(records)))


def queue(repeats: Sequence[Records]) -> Queue | None:
    mean, peak = pl.concat(map(_polls, repeats)).select(mean=c("queued").mean(), peak=c("queued").max()).row(0)
    return None if mean is None else Queue(mean=mean, max=peak)


def server_load(repeats: Sequence[Records]) -> ServerLoad | None:
    swapped_out = c("swapped_out_bytes")
    rss, cpu, free, swapped = (
        pl.concat(map(_polls, repeats))
        .select(
            c("server_rss_bytes").max(),
            c("server_cpu").mean(),
            c("free_bytes").min(),
            (swapped_out.max() - swapped_out.min()).over("attempt").max() > SWAP_BYTES,
        )
        .row(0)
    )
    if rss is None and free is None:
        return None
    return ServerLoad(rss_peak_bytes=rss, cpu_mean=cpu, free_min_bytes=free, swapped=swapped)


def generator_health(repeats: Sequence[Records]) -> GeneratorHealth | None:
    health = pl.concat(records.health.filter(c("at").is_between(*window(records))) for records in repeats)
    if health.is_empty():
        return None
    figures = health.select(
        workers=c("worker").n_unique().over("attempt").max(),
        cpu_peak=c("cpu").max(),
        loop_delay_mean_s=c("loop_delay_mean_s").mean(),
        loop_delay_max_s=c("loop_delay_max_s").max(),
        rss_peak_bytes=c("rss_bytes").max(),
    )
    return GeneratorHealth(**figures.row(0, named=True))
