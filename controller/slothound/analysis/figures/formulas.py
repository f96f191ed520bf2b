"""The figures that a cell and each of its clients both have, pooled over repeats.

A function under `@formula` gives the figure of its own name, or None where that is undefined.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.figures.freezes import freeze_figures
from slothound.analysis.figures.inputs import with_inputs
from slothound.analysis.figures.prompt_cache import MAX_CACHE_DOUBT, prompt_cache
from slothound.analysis.figures.slots import client_accounts, slot_figures
from slothound.analysis.model import Cost, Percentiles, TimeSplit, TokenShortfall
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests import throughput
from slothound.analysis.requests.time_split import PARTS
from slothound.analysis.requests.totals import LATENCIES, OUTCOMES, RequestTotals, pool
from slothound.analysis.statistics.intervals import FigureNotes, SortedTimes, Unserved, percentiles, ratio

Formula = Callable[[FigureInputs], object]
FORMULAS: dict[str, Formula] = {}


def formula(function: Formula) -> Formula:
    FORMULAS[function.__name__] = function
    return function


def outcomes(of: FigureInputs) -> dict[str, Any]:
    return {"requests": of.totals.count("requests"), "outcomes": {name: of.totals.count(name) for name in OUTCOMES}}


def common_figures(of: FigureInputs) -> dict[str, Any]:
    windows_s = [each.window_s for each in of.attempts]
    figures = {
        **outcomes(of),
        **throughput.rates(of.notes, [each.batch_rates[of.client] for each in of.attempts], windows_s),
        "good_share": share(of, "good_share", "good", "judged"),
        "error_share": share(of, "error_share", "failed", "ended"),
        "rejected_share": share(of, "rejected_share", "rejected", "ended"),
        "backpressure_share": share(of, "backpressure_share", "pressure", "pressure_known"),
        "cached_share": _cached_share(of),
        "cache": prompt_cache(of),
        **{name: _latency(of.notes, name, of.timed_repeats) for name in LATENCIES},
        **{name: _latency(of.notes, name, of.repeats) for name in ("start_lag", "time_to_rejection")},
        **slot_figures(of),
        **freeze_figures(of),
        "stalls": of.timed.count("stalls") if of.timed.sums["flowing"] else None,
        "stalled_s": of.timed.sums["stalled_s"] if of.timed.sums["flowing"] else None,
        "late_starts": of.totals.count("late"),
        "dropped_starts": of.totals.count("dropped"),
        "retries": of.totals.count("retries"),
        "cache_hits": of.totals.count("cache_hits") if of.totals.sums["cache_known"] else None,
        "tokens_from_frames": bool(of.totals.sums["from_frames"]),
        "filtered_answers": of.totals.count("filtered"),
        "short_answers": _shortfall(of, "short"),
        "cut_prompts": _shortfall(of, "cut_prompt"),
        **{name: function(of) for name, function in FORMULAS.items()},
    }
    return with_inputs(of, figures)


def share(of: FigureInputs, name: str, part: str, whole: str) -> float | None:
    """One sum over another, with its interval across repeats noted under `name`."""
    pooled = ratio(of.totals.sums[part], of.totals.sums[whole])
    each = [totals.sums[part] / totals.sums[whole] for totals in of.repeats if totals.sums[whole]]
    if pooled is not None and len(each) > 1:
        low, high = of.notes.across(pooled, each)
        of.notes.bound(name, low, min(1.0, high))
    return pooled


def _cached_share(of: FigureInputs) -> float | None:
    """Only a finished answer tells what came from the cache, and a retry is likelier both to finish and to hit."""
    value, sums = share(of, "cached_share", "cached_tokens", "cacheable_tokens"), of.totals.sums
    cached, unknown = sums["cached_tokens"], sums["cache_unknown_tokens"]
    if value is None or not unknown:
        return value
    every = sums["cacheable_tokens"] + unknown
    low, high = of.notes.bounds.get(f"{of.notes.prefix}cached_share", (value, value))
    of.notes.bound("cached_share", min(low, cached / every), max(high or 0, (cached + unknown) / every))
    if unknown <= MAX_CACHE_DOUBT * every:
        return value
    of.notes.explain("cached_share", MissingFigure("cache_unknown"))
    return None


def _latency(notes: FigureNotes, name: str, repeats: Sequence[RequestTotals]) -> Percentiles:
    """The percentiles of one of the samples. Only those of LATENCIES know of requests that never got their time."""
    pooled, names = pool(repeats), [name, f"{name}.of_failed"] if name in LATENCIES else [name]
    times, failures, unserved = SortedTimes(pooled.sample(*names)), 0, None
    if name in LATENCIES:
        failures = pooled.count(f"{name}.failed")
        served = SortedTimes(pooled.sample(name)) if pooled.sample(names[1]).size else times
        unserved = Unserved(served, failures + pooled.count(f"{name}.hung_up"), pooled.sample(f"{name}.waiting"))
    each = [SortedTimes(totals.sample(*names)) for totals in repeats] if len(repeats) > 1 else []
    if not times.n:
        notes.explain(name, MissingFigure("no_sample"))
    return percentiles(notes.under(name), times, each, failures, unserved)


def _shortfall(of: FigureInputs, name: str) -> TokenShortfall:
    n = of.totals.count(name)
    asked, counted = (ratio(of.totals.sums[f"{name}.{tokens}"], n) for tokens in ("asked", "counted"))
    return TokenShortfall(n=n, asked_tokens=asked, counted_tokens=counted)


@formula
def gap(of: FigureInputs) -> Percentiles:
    paced = {name for each in of.attempts for name, is_paced in each.client_totals if is_paced}
    names = [of.client] if of.client else [name for name in of.scenario.clients if name not in paced]
    bins = []
    for rows in (records.gaps for records in of.records):
        own = np.isin(rows["client"].to_numpy(), names)
        bins.append((rows["gap_s"].to_numpy()[own], rows["count"].to_numpy()[own]))
    pooled = SortedTimes(*map(np.concatenate, zip(*bins, strict=True)))
    repeats = [SortedTimes(*pair) for pair in bins] if len(bins) > 1 else []
    return percentiles(of.notes.under("gap"), pooled, repeats, of.timed.count("ttft.failed"))


@formula
def cost(of: FigureInputs) -> Cost:
    notes, totals, price = of.notes, of.totals, of.scenario.price
    read = None if totals.sums["uncounted"] else totals.count("tokens_read")
    prompt = None if totals.sums["unsized_prompts"] else totals.count("prompt_tokens")
    unread: int | None = sum(account.tokens_unread for account in client_accounts(of.attempts, of.client))
    if totals.sums["hung_up"] and not all(each.snapshot.account.measurable for each in of.attempts):
        notes.explain("cost", MissingFigure("unread_unknown"))
        unread = None
    if read is None or prompt is None:
        notes.explain("cost", MissingFigure("no_token_count" if read is None else "no_prompt_count"))
    generated = None if read is None or unread is None else read + unread
    total = None
    if price and prompt is not None and generated is not None:
        total = (prompt * price.prompt + generated * price.output) / 1e6
    return Cost(
        prompt_tokens=prompt,
        tokens_read=read,
        tokens_generated=generated,
        unread_share=None if unread is None or generated is None else ratio(unread, generated),
        price=total,
        unread_price=unread * price.output / 1e6 if price and unread is not None else None,
        currency=price.currency if price else None,
    )


@formula
def time_split(of: FigureInputs) -> TimeSplit | None:
    if n := of.timed.count("timed"):
        return TimeSplit(n=n, **{name: of.timed.sums[f"split.{name}"] / n for name in PARTS})
    of.notes.explain("time_split", MissingFigure("no_timings"))
    return None
