"""A sequential test of the share of requests that miss a limit. docs/capacity-method.md has its error rates.

No test can end where the true share equals the allowed one. So a pass rules out a share that is clearly higher, and a
breach one that is clearly lower. Between those two either verdict may come, though never against the measured share.

The evidence is the log likelihood ratio of the measured share to the one that is to be ruled out. Requests in a queue
share their luck, so it counts only as many of them as are worth independent ones. A look that may stop a step needs
more evidence than the one look at its end, which pays for looking again and again. A calm stretch hides how
misses bunch, so such a look also takes them to bunch at least as much as is usual for the kind of load.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from slothound.analysis.statistics.intervals import Floats

TOLERANCE = 0.1
_AT_THE_END = math.log(20)
_TO_STOP = math.log(400)
_NEAR_MISS = 0.5  # of the limit


class LoadKind(NamedTuple):
    correlation: float  # the least that a look assumes, in requests
    round_scale: int  # times the fewest samples that a percentile needs


ONE_USER = LoadKind(1, 1)
CLOSED_LOOP = LoadKind(3, 1)
OPEN_LOOP = LoadKind(8, 4)  # nothing bounds its queue, so one bad spell can be long


class ShareTest(NamedTuple):
    requests: int
    misses: int
    side: Literal["pass", "fail"]  # where the measured share lies
    shown: bool  # for one look, when the step is over
    settled: bool  # for a look while it runs


def ruled_out(allowed: float, tolerance: float = TOLERANCE) -> tuple[float, float]:
    """The shares that a breach and a pass rule out: by default a third of 5% and three times it, or 42% and 60%."""
    high = allowed + tolerance * min(1, 20 * allowed, 4 * (1 - allowed))
    return allowed**2 / high, high


def share_test(of_limit: Floats, allowed: float, load: LoadKind, tolerance: float = TOLERANCE) -> ShareTest:
    """`of_limit` has each request's time over its limit, in the order in which they fell due. Above 1 is a miss."""
    n, misses = len(of_limit), int((of_limit > 1).sum())
    side: Literal["pass", "fail"] = "fail" if misses > allowed * n else "pass"
    if not (n and allowed):  # where no miss is allowed, one settles it, and no number of others does
        return ShareTest(n, misses, side, misses > 0, misses > 0)
    low, high = ruled_out(allowed, tolerance)
    # Misses are too few to show how they bunch, so the near misses help. What is far from the limit has no say.
    correlation = correlation_time(of_limit.clip(_NEAR_MISS, 1) + 0.01 * (of_limit > 1))
    evidence = n * _divergence(misses / n, low if side == "fail" else high)
    settled = evidence >= _TO_STOP * max(correlation, load.correlation)
    return ShareTest(n, misses, side, evidence >= _AT_THE_END * correlation, settled)


def correlation_time(values: Floats) -> float:
    """How many of them in a row are worth one independent sample: autocorrelations, up to the first not above 0."""
    if not np.ptp(values):
        return 1
    n = len(values)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(values - values.mean(), 2 * n)) ** 2)[:n]
    positive = covariances[1 : int(np.argmax(covariances <= 0))]
    return float(1 + 2 * positive.sum() / covariances[0])


def _divergence(measured: float, supposed: float) -> float:
    pairs = (measured, supposed), (1 - measured, 1 - supposed)
    return sum(share * math.log(share / other) for share, other in pairs if share)
