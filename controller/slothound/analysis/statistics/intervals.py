"""Means, shares and percentiles with their 95% confidence intervals, and the notes that keep the two together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slothound.analysis.model import Interval, Percentiles
from slothound.analysis.reasons import Reason
from slothound.figure_table import CONFIDENCE, PERCENTILES, samples_needed

Floats = NDArray[np.float64]

_TAIL = (1 - CONFIDENCE) / 2
_Z = NormalDist().inv_cdf(1 - _TAIL)
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def t_factor(n: int) -> float:
    """Half the width of Student's interval for the mean of `n` values, in standard deviations."""
    df = n - 1
    if df <= len(_STUDENT_T):
        t = _STUDENT_T[df - 1]
    else:
        t = _Z + (_Z**3 + _Z) / (4 * df) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * df**2)
        t += (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / (384 * df**3)
    return t / math.sqrt(n)


def t_margin(values: Sequence[float]) -> float:
    """Half the width of Student's interval for the mean of two or more values."""
    return t_factor(len(values)) * math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def rank(n: int, percentile: float) -> int:
    """The nearest rank, from 1."""
    return max(1, math.ceil(n * percentile / 100))


@lru_cache(maxsize=1024)
def rank_interval(n: int, percentile: float) -> tuple[int, int]:
    """The ranks that enclose a percentile, from the exact binomial. Rank 0 and rank n + 1 mean an open side."""
    p = percentile / 100
    reach = 10 * math.sqrt(n * p * (1 - p)) + 10
    first = max(0, int(n * p - reach))
    k = np.arange(first, min(n, int(n * p + reach)))
    log_mass = np.append(0, np.cumsum(np.log((n - k) / (k + 1) * p / (1 - p))))
    mass = np.exp(log_mass - log_mass.max())
    low, high = np.searchsorted(np.cumsum(mass) / mass.sum(), [_TAIL, 1 - _TAIL])
    return first + int(low), first + int(high) + 1


def wilson(share: float, n: int) -> tuple[float, float]:
    """The interval of a share that was counted among `n`."""
    centre = share + _Z**2 / (2 * n)
    margin = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def widening(comparisons: int) -> float:
    """The factor by which margins grow so that many intervals hold together (Bonferroni, on the normal scale)."""
    return NormalDist().inv_cdf(1 - _TAIL / max(1, comparisons)) / _Z


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


class WithUnserved(NamedTuple):
    """A time as a gate sees it, when the requests that were not served count as infinitely slow."""

    unserved: int
    low: float = math.inf
    value: float = math.inf
    high: float = math.inf


@dataclass(frozen=True)
class FigureNotes:
    """What a cell knows about its figures besides their values, by dotted path."""

    prefix: str = ""
    bounds: dict[str, Interval] = field(default_factory=dict)
    unknown: dict[str, Reason] = field(default_factory=dict)
    with_unserved: dict[str, WithUnserved] = field(default_factory=dict)
    one_sample: bool = False
    """The repeats are a search's, which measures a value twice at most. Student's interval for two values is too
    wide to prove anything, so they count as one longer repeat, and the interval must take in each of them."""

    def under(self, name: str) -> "FigureNotes":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def across(self, value: float, repeats: Sequence[float]) -> tuple[float, float]:
        """The interval around a pooled figure that its values in two or more repeats call for."""
        if self.one_sample:
            return min(value, *repeats), max(value, *repeats)
        margin = t_margin(repeats)
        return value - margin, value + margin

    def bound(self, name: str, low: float, high: float) -> None:
        self.bounds[self.prefix + name] = (max(0.0, low), high if math.isfinite(high) else None)

    def explain(self, name: str, reason: Reason) -> None:
        self.unknown[self.prefix + name] = reason

    def mean(self, name: str, repeats: Sequence[float]) -> float:
        """The mean of one value for each repeat, with its interval noted."""
        value = fmean(repeats)
        if len(repeats) > 1:
            self.bound(name, *self.across(value, repeats))
        return value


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
    """By nearest rank, with order-statistic intervals.

    Requests of one repeat share its luck, so with several repeats an interval is widened to the t interval across them.
    """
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
