"""Which requests missed a gate's limit, and what the sequential test makes of them.

A step is judged by these functions while it runs, and again from the run folder.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from slothound.analysis.requests import totals
from slothound.analysis.requests.limits import ERROR_SHARES, RequestLimit, request_limits
from slothound.analysis.requests.totals import FAILED, LATENCIES, UNFINISHED
from slothound.analysis.statistics.sequential import (
    CLOSED_LOOP,
    ONE_USER,
    OPEN_LOOP,
    TOLERANCE,
    LoadKind,
    ShareTest,
    share_test,
)
from slothound.scenario.model import Scenario

ROUND_LIFETIMES = 6  # a round lasts so many times as long as a request, so that the queue turns over
ROUND_S = 3

c = pl.col


class Tested(NamedTuple):
    """The gates of one step, over all its attempts."""

    tests: dict[RequestLimit, ShareTest]
    window_s: float
    lifetime_s: float  # of the mean request
    rounds: float  # its length; one round is the least on which it may pass


def tolerance(scenario: Scenario) -> float:
    return scenario.search.tolerance if scenario.search else TOLERANCE


def load_kind(scenario: Scenario) -> LoadKind:
    if any(client.arrivals for client in scenario.clients.values()):
        return OPEN_LOOP
    return CLOSED_LOOP if sum(scenario.user_counts().values()) > 1 else ONE_USER


def over_limit(limit: RequestLimit, scenario: Scenario) -> pl.Expr:
    """A request's time over the limit: infinite if it was never served, and null if it gives the gate no sample."""
    if limit.figure in ERROR_SHARES:
        missed = FAILED if limit.figure == "error_share" else c("outcome") == "rejected"
        return pl.when(missed).then(math.inf).when(~UNFINISHED).then(0.0)
    if limit.figure == "good_share":
        slow = totals.missed_target(scenario.targets)
        nearest = pl.max_horizontal(0.0, *(time / limit_s for limit_s, time in totals.target_times(scenario.targets)))
        missed = slow | FAILED | totals.FILTERED | totals.OUT_OF_PATIENCE
        return pl.when(missed).then(math.inf).when(totals.COMPLETED).then(nearest)
    limit_s = limit.times[limit.figure]
    if limit.figure == "gap":
        return c("gap_max_s") / limit_s
    time, due, hung_up = LATENCIES[limit.figure]
    never = due & (FAILED | (hung_up & time.is_null()))
    late = _waiting(limit) & (limit_s < totals.LASTED_S)
    return pl.when(never).then(math.inf).when(late).then(totals.LASTED_S / limit_s).otherwise(time / limit_s)


def _waiting(limit: RequestLimit) -> pl.Expr:
    if limit.figure not in LATENCIES or limit.figure == "tpot":
        return pl.lit(False)
    time, due, _ = LATENCIES[limit.figure]
    return due & UNFINISHED & time.is_null()


def concerned(limit: RequestLimit) -> pl.Expr:
    """A cell's times leave paced readers out."""
    if limit.client:
        return (c("phase") == "measure") & (c("client") == limit.client)
    return (c("phase") == "measure") & ~(c("paced") & (limit.figure in limit.times))


def _samples(limit: RequestLimit, scenario: Scenario, requests: pl.DataFrame) -> tuple[pl.Series, int]:
    """Up to the first request that may still miss, or quick ones would be favoured. Also how many requests that is."""
    ratio = over_limit(limit, scenario)
    own = requests.lazy().filter(concerned(limit)).sort("due_at")
    known = own.select(ratio=ratio, open=_waiting(limit) & ratio.is_null()).filter(c("open").cum_sum() == 0).collect()
    return known["ratio"].drop_nulls(), known.height


def tested(scenario: Scenario, attempts: Sequence[pl.DataFrame], window_s: float) -> Tested:
    """`attempts` are the requests of each. One in flight is `lost`, and has the present as its `closed_at`."""
    lifetimes = pl.concat(each.filter(~UNFINISHED, ~c("paced")).select(totals.LASTED_S) for each in attempts)
    lifetime_s = cast(float | None, lifetimes.to_series().mean()) or window_s
    tests, rounds = {}, window_s / max(ROUND_S, ROUND_LIFETIMES * lifetime_s)
    load = load_kind(scenario)
    for limit in filter(None, request_limits(scenario).values()):
        parts = [_samples(limit, scenario, each) for each in attempts]
        ratios = np.concatenate([part.to_numpy() for part, _ in parts])
        tests[limit] = share_test(ratios, limit.allowed, load, tolerance(scenario))
        rounds = min(rounds, sum(count for _, count in parts) / limit.samples / load.round_scale)
    return Tested(tests, window_s, lifetime_s, rounds)


def passes_shown(found: Tested, scenario: Scenario, *, to_stop: bool = False) -> bool:
    """Whether the test has shown every gate to hold. A share of failures needs no test while nothing has failed."""

    def holds(limit: RequestLimit, test: ShareTest) -> bool:
        if limit.figure in ERROR_SHARES and not test.misses:
            return limit.allowed > 0 and (test.requests * limit.allowed >= 1 or not to_stop)
        return test.side == "pass" and (test.settled if to_stop else test.shown)

    return all(limit and holds(limit, found.tests[limit]) for limit in request_limits(scenario).values())
