"""Throughput and goodput. One rule serves every request: it counts by the share of its lifetime inside the window.

A stream that was cut counts for what it had delivered. An answer that was cut before it could be counted, or
that came whole with no count, has an unknown length, so it only widens the bounds.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests import totals
from slothound.analysis.requests.totals import COMPLETED, FILTERED, UNCOUNTED, UNFINISHED
from slothound.analysis.statistics.intervals import FigureNotes, Floats, t_margin
from slothound.records.reader import AttemptRecords
from slothound.scenario.model import Scenario

RATES = ("tokens_per_s", "requests_per_s", "goodput_tokens_per_s", "goodput_requests_per_s")
MIN_BATCHES, MAX_BATCHES = 4, 10
MAX_DOUBT = 0.01  # the share of a rate that may be unknown, before the rate itself is

c = pl.col


class BatchRates(NamedTuple):
    """Rates in equal batches of the window: a row for each batch, and a column for each of RATES."""

    known: Floats
    doubtful: Floats  # the most that answers which were cut could add
    uncounted: Floats  # and the most that those with no count could


def window(records: AttemptRecords) -> tuple[float, float]:
    attempt = records.attempt
    return attempt.window_start_at, max(attempt.window_start_at, attempt.window_end_at or attempt.stopped_at or 0)


def batch_rates(records: AttemptRecords, scenario: Scenario) -> dict[str | None, BatchRates]:
    """Each client's, and under None their sum."""
    start_at, end_at = window(records)
    requests = records.requests
    # Batches shorter than a request would share it, and agree with each other for that reason alone.
    typical_s = cast(float | None, (requests["closed_at"] - requests["sent_at"]).median()) or 1.0
    batches = int(np.clip((end_at - start_at) / typical_s, MIN_BATCHES, MAX_BATCHES))
    rates = {name: np.zeros((batches, 3 * len(RATES))) for name in scenario.clients}
    if end_at > start_at:
        edges = np.linspace(start_at, end_at, batches + 1)[:, None]
        columns = _contributions(scenario, records.attempt.stopped_at or end_at)
        for part in requests.iter_slices(totals.SLICE_ROWS):
            sent = part.select(columns).drop_nulls("sent_at")
            for (client,), rows in sent.partition_by("client", as_dict=True, include_key=False).items():
                table = rows.to_numpy()
                elapsed = np.clip((edges - table[:, 0]) / np.maximum(table[:, 1], 1e-6), 0, 1)
                amounts = np.einsum("br,rc->bc", np.diff(elapsed, axis=0), table[:, 2:])
                rates[str(client)] += amounts * batches / (end_at - start_at)
    tables = [*rates.items(), (None, np.sum([*rates.values()], axis=0))]
    return {name: BatchRates(*np.hsplit(table, 3)) for name, table in tables}


def _contributions(scenario: Scenario, stopped_at: float) -> list[pl.Expr]:
    """The client, the start, the lifetime, and then what the request adds to each rate of each part of a BatchRates."""
    joiners = [name for name, client in scenario.clients.items() if getattr(client, "parser", None) == "join"]
    unseen = ~c("stream") | (totals.of_clients(joiners) & (c("frames") == 0))
    doubtful = (c("outcome") == "lost") | (UNFINISHED & unseen)
    good = (COMPLETED | UNFINISHED) & ~totals.missed_target(scenario.targets) & ~FILTERED
    tokens = pl.when(~doubtful).then("output_tokens").fill_null(0)
    progress = (tokens / c("asked_tokens").clip(1)).clip(0, 1)
    answers = pl.when(COMPLETED).then(1.0).when(UNFINISHED).then(progress).otherwise(0.0)
    amounts = [tokens, answers, tokens * good, answers * good]
    amounts += [c("asked_tokens") * doubtful, doubtful, c("asked_tokens") * (doubtful & good), doubtful & good]
    amounts += [c("asked_tokens") * UNCOUNTED, pl.lit(0), c("asked_tokens") * (UNCOUNTED & good), pl.lit(0)]
    return [
        c("client"),
        c("sent_at"),
        (c("closed_at").fill_null(stopped_at) - c("sent_at")).alias("lifetime_s"),
        *(amount.cast(pl.Float64).alias(str(index)) for index, amount in enumerate(amounts)),
    ]


def rates(notes: FigureNotes, repeats: Sequence[BatchRates], windows_s: Sequence[float]) -> dict[str, float | None]:
    found: dict[str, float | None] = dict.fromkeys(RATES)
    if not sum(windows_s):
        for name in RATES:
            notes.explain(name, MissingFigure("no_window"))
        return found
    means = np.array([each.known.mean(axis=0) for each in repeats])
    known = np.average(means, axis=0, weights=windows_s)
    _, doubtful, uncounted = np.average([np.mean(each, axis=1) for each in repeats], axis=0, weights=windows_s)
    batches = np.concatenate([each.known for each in repeats])
    for index, name in enumerate(RATES):
        low, high = float(known[index]), float(known[index] + doubtful[index] + uncounted[index])
        least, most = notes.across(low, means[:, index].tolist()) if len(repeats) > 1 else (low, low)
        if len(repeats) == 1 or notes.one_sample:
            margin = t_margin(batches[:, index].tolist())
            least, most = min(least, low - margin), max(most, low + margin)
        notes.bound(name, least, most + high - low)
        if high - low > MAX_DOUBT * high:
            notes.explain(name, MissingFigure("no_token_count" if uncounted[index] > MAX_DOUBT * high else "cut_short"))
        else:
            found[name] = low
    return found
