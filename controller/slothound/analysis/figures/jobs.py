"""A batch job's completion time and throughput. A job is timed whole, whatever the measured window."""

import polars as pl

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.model import Job
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests.totals import COMPLETED, FAILED, UNCOUNTED, UNFINISHED
from slothound.analysis.statistics.intervals import WithUnserved
from slothound.scenario.clients import Client

c = pl.col


def job(of: FigureInputs, client: Client, items: int) -> Job:
    """An item is completed with its last turn, and given up when a turn has failed and has no retry left."""
    done = COMPLETED & (c("turn") == client.workload.turns)
    will_retry = FAILED & (c("outcome") != "dropped") & (c("retry") < client.retries.max)
    runs = pl.concat(
        records.requests.lazy()
        .filter(client=of.client, branch=0)
        .group_by("user", "item")
        .agg(
            c("due_at").min(),
            c("closed_at").max(),
            done=done.any(),
            given_up=(~COMPLETED & ~UNFINISHED & ~will_retry).any(),
            tokens=c("output_tokens").filter(COMPLETED).sum(),
            uncounted=UNCOUNTED.any(),
        )
        .select(
            time_s=c("closed_at").max() - c("due_at").min(),
            ended=(c("done") | c("given_up")).sum() >= items,
            completed=c("done").sum(),
            tokens=c("tokens").filter("done").sum(),
            uncounted=(c("uncounted") & c("done")).any(),
        )
        .collect()
        for records in of.records
    )
    completed = min(runs["completed"])
    if not runs["ended"].all():
        of.notes.explain("job", MissingFigure("job_unfinished"))
        return Job(items=items, completed=completed, completion_s=None, items_per_s=None, tokens_per_s=None)
    notes = of.notes.under("job")
    if completed < items:  # a job that gives up quickly must not pass a gate on its time
        notes.with_unserved[f"{notes.prefix}completion_s"] = WithUnserved(items - completed)
    generates = client.workload.dialect.generates
    if uncounted := runs["uncounted"].any() or not generates:
        notes.explain("tokens_per_s", MissingFigure("no_token_count" if generates else "no_output"))
    return Job(
        items=items,
        completed=completed,
        completion_s=notes.mean("completion_s", runs["time_s"].to_list()),
        items_per_s=notes.mean("items_per_s", (runs["completed"] / runs["time_s"]).to_list()),
        tokens_per_s=None if uncounted else notes.mean("tokens_per_s", (runs["tokens"] / runs["time_s"]).to_list()),
    )
