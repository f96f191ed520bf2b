"""Percentiles by nearest rank, with order-statistic intervals.

Requests of one repeat share its luck, so with several repeats the interval is widened to the t interval across them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slothound.analysis.model import Percentiles
from slothound.analysis.statistics.intervals import FigureNotes, WithUnserved, rank, rank_interval
from slothound.figure_table import PERCENTILES, samples_needed

Floats = NDArray[np.float64]


class SortedTimes:
    """Sorted times, each of which may stand for several samples."""

    def __init__(self, values: Floats, counts: NDArray[np.int64] | None = None) -> None:
        self.values = np.sort(values)
        self.ends = None if counts is None else np.cumsum(counts[np.argsort(values)])
        self.n = len(values) if counts is None else int(counts.sum())

    def at(self, position: int) -> float:
        """The time at a rank from 1. Before the first it is zero, and past the last infinite."""
        if not 1 <= position <= self.n:
            return 0.0 if position < 1 else math.inf
        return float(self.values[position - 1 if self.ends is None else np.searchsorted(self.ends, position)])

    def percentile(self, percentile: float) -> float:
        return self.at(rank(self.n, percentile))


class Unserved(NamedTuple):
    """What a gate adds to the samples of a time."""

    served: SortedTimes  # the samples of requests that did not fail
    never: int  # infinitely slow
    waiting_s: Floats = np.empty(0)  # cut while waiting: infinitely slow if already slower than the percentile


def percentiles(
    notes: FigureNotes,
    times: SortedTimes,
    repeats: Sequence[SortedTimes] = (),
    failures: int = 0,
    unserved: Unserved | None = None,
) -> Percentiles:
    served, never, waiting_s = unserved or Unserved(times, failures)
    values = {}
    for percentile in PERCENTILES:
        name = f"p{percentile}"
        value = least = most = 0.0
        if times.n:
            value = least = most = values[name] = times.percentile(percentile)
            if len(repeats) > 1 and all(each.n >= samples_needed(percentile) for each in repeats):
                least, most = notes.across(value, [each.percentile(percentile) for each in repeats])
            low, high = map(times.at, rank_interval(times.n, percentile))
            notes.bound(name, min(low, least), max(high, most))
        if endless := never + int((waiting_s > value).sum()):
            n = served.n + endless
            low, high = map(served.at, rank_interval(n, percentile))
            middle = served.at(rank(n, percentile))
            notes.with_unserved[notes.prefix + name] = WithUnserved(endless, low, middle, max(high, most))
    if never:
        notes.with_unserved[notes.prefix + "max"] = WithUnserved(never)
    return Percentiles(
        **values,
        max=times.at(times.n) if times.n else None,
        n=times.n,
        failures=failures,
        too_few=[f"p{percentile}" for percentile in PERCENTILES if times.n < samples_needed(percentile)],
    )
