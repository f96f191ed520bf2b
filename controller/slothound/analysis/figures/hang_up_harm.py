"""Harm that follows a hang-up and holds no slot: others' answers break off, or the server takes no more requests.

Both are read from the order of events, in every phase. They show that one thing followed another, and not why.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from slothound.analysis.model import Collateral, Lockout
from slothound.analysis.requests.totals import UNFINISHED, WENT_SILENT
from slothound.analysis.statistics.intervals import Floats
from slothound.figure_table import CONFIDENCE
from slothound.records.reader import AttemptRecords
from slothound.records.types import HANG_UPS


class Nearness(NamedTuple):
    """How soon after a hang-up an answer broke off. The last token of one that went silent may also come before."""

    after_s: float
    before_s: float


NEAR = (Nearness(0.05, 0.01), Nearness(0.5, 0.25))  # one answer can prove the first, and the second takes several
JUST_SENT_S = 0.5
MIN_REFUSED = 3
MIN_LOCKOUT_S = 2.0
GATEWAY_TIMEOUT = 504

c = pl.col
_SENT = c("sent_at").is_not_null() & c("closed_at").is_not_null()
_HUNG_UP = c("outcome").is_in(HANG_UPS)
# A proxy's timeout comes at a fixed time, as a client's does, so the two can keep in step without a cause.
_CUT_OFF = c("outcome").is_in(["truncated", "server_error"]) & c("status").ne_missing(GATEWAY_TIMEOUT)
_BROKEN = _CUT_OFF | WENT_SILENT
_REFUSED = (c("outcome") == "rejected") | ((c("outcome") == "server_error") & (c("status") >= 400).fill_null(False))


def collateral(repeats: Sequence[AttemptRecords], victim: str) -> Collateral | None:
    """The client with whose hang-ups the victim's answers broke off, where that is more than chance."""
    broken, in_flight_s = 0, 0.0
    followed: Counter[tuple[str, Nearness]] = Counter()
    exposed_s: defaultdict[tuple[str, Nearness], float] = defaultdict(float)
    for records in repeats:
        sent = records.requests.lazy().filter(_SENT)
        end_at = pl.when(WENT_SILENT).then("last_token_at").otherwise("closed_at")
        own = sent.filter(c("client") == victim).select("sent_at", end_at=end_at, broken=_BROKEN).collect()
        starts_at, ends_at = own["sent_at"].to_numpy(), own["end_at"].to_numpy()
        broke_at = own.filter("broken")["end_at"].to_numpy()
        broken += broke_at.size
        in_flight_s += float((ends_at - starts_at).sum())
        hang_ups = sent.filter(_HUNG_UP, ~_BROKEN).select("client", "closed_at").collect()
        for ((name,), rows), near in product(hang_ups.group_by("client"), NEAR):
            at = np.sort(rows["closed_at"].to_numpy())
            hit = np.searchsorted(at, broke_at + near.before_s) > np.searchsorted(at, broke_at - near.after_s)
            followed[name, near] += int(hit.sum())
            exposed_s[name, near] += _time_near(at, near, starts_at, ends_at)
    found = []
    for (name, near), n in followed.items():
        # By chance, an answer breaks off at any moment of its life alike.
        share = min(1.0, max(exposed_s[name, near], n * near.before_s) / (in_flight_s or 1))
        if n and n >= broken / 2 and (chance := _at_least(n, broken, share) * len(followed)) < 1 - CONFIDENCE:
            found.append(Collateral(after=name, broken=broken, followed=n, chance=chance))
    return min(found, key=lambda each: (-each.followed, each.chance, each.after), default=None)


def _time_near(hang_ups_at: Floats, near: Nearness, starts_at: Floats, ends_at: Floats) -> float:
    """How much of the spans from `starts_at` to `ends_at` lies near a hang-up."""
    closes_at = hang_ups_at + near.after_s
    opens_at = np.maximum(hang_ups_at - near.before_s, np.append(-np.inf, closes_at[:-1]))
    total_s = np.cumsum(closes_at - opens_at)
    times_at = np.column_stack([opens_at, closes_at]).ravel()
    so_far_s = np.column_stack([total_s - (closes_at - opens_at), total_s]).ravel()
    return float((np.interp(ends_at, times_at, so_far_s) - np.interp(starts_at, times_at, so_far_s)).sum())


def _at_least(k: int, n: int, share: float) -> float:
    """The chance of `k` or more among `n`, by the binomial distribution."""
    if not 0 < share < 1:
        return float(k == 0 or share == 1)
    ways = (math.lgamma(n + 1) - math.lgamma(i + 1) - math.lgamma(n - i + 1) for i in range(k, n + 1))
    return sum(math.exp(log + i * math.log(share) + (n - i) * math.log1p(-share)) for i, log in enumerate(ways, k))


def lockout(repeats: Sequence[AttemptRecords]) -> Lockout | None:
    found = filter(None, map(_lockout, repeats))
    return max(found, key=lambda each: each.for_s, default=None)


def _lockout(records: AttemptRecords) -> Lockout | None:
    # A request that the end of the cell cut before it could be refused was not taken either.
    just_sent = UNFINISHED & c("status").is_null() & (c("frames") == 0) & (c("closed_at") - c("sent_at") < JUST_SENT_S)
    sent = records.requests.filter(_SENT, ~just_sent)
    taken = sent.filter(~_REFUSED)
    hang_ups = taken.filter(_HUNG_UP).height
    if not hang_ups:
        return None
    refused_at = sent.filter(_REFUSED, c("sent_at") >= taken["closed_at"].max())["sent_at"]
    if refused_at.len() < MIN_REFUSED:
        return None
    for_s = cast(float, refused_at.max()) - cast(float, refused_at.min())
    return Lockout(hang_ups=hang_ups, refused=refused_at.len(), for_s=for_s) if for_s >= MIN_LOCKOUT_S else None
