"""A batch job's completion time and throughput. A job is timed whole, whatever the measured window."""

from collections.abc import Sequence

import polars as pl

from slothound.analysis.intervals import Notes
from slothound.analysis.model import Job
from slothound.analysis.tally import COMPLETED, UNFINISHED
from slothound.results.folder import Records

c = pl.col


def job(notes: Notes, repeats: Sequence[Records], client: str, items: int) -> Job:
    runs = pl.concat(
        records.requests.lazy()
        .filter(c("client") == client)
        .select(
            time_s=c("closed_at").max() - c("due_at").min(),
            ended=pl.struct("user", "item").n_unique().ge(items) & ~UNFINISHED.any(),
            completed=pl.struct("user", "item").filter(COMPLETED).n_unique(),
            tokens=c("output_tokens").filter(COMPLETED).sum(),
        )
        .collect()
        for records in repeats
    )
    completed = min(runs["completed"])
    if not runs["ended"].all():
        notes.explain("job", "the cell ended before the job did; raise `duration`, or leave it out")
        return Job(items=items, completed=completed, completion_s=None, items_per_s=None, tokens_per_s=None)
    notes = notes.under("job")
    return Job(
        items=items,
        completed=completed,
        completion_s=notes.mean("completion_s", runs["time_s"].to_list()),
        items_per_s=notes.mean("items_per_s", (runs["completed"] / runs["time_s"]).to_list()),
        tokens_per_s=notes.mean("tokens_per_s", (runs["tokens"] / runs["time_s"]).to_list()),
    )
