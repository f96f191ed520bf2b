"""The slot ledger's accounts as figures, pooled over repeats.

Their bounds are the ledger's own: what the evidence allows, and not a confidence interval.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from slothound.analysis.attempt import AttemptAnalysis, FigureInputs
from slothound.analysis.figures.freezes import why_blocked_is_unknown
from slothound.analysis.figures.outside import evidence_of, outside_figures
from slothound.analysis.model import Percentiles
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.statistics.intervals import FigureNotes, SortedTimes, percentiles, rank
from slothound.figure_table import PERCENTILES
from slothound.ledger.reasons import VerdictReason
from slothound.ledger.slot_time import STATES, ZERO, Bounded, ClientAccount, HangUp, SlotAccount

_COUNTS = ("leaked_requests", "unproven_requests", "stuck_requests", "hang_ups", "context_for_nobody")
_LEDGER_FIGURES = """
    leaked_share leaked_s leaked_s_by_cause leaked_requests unproven_requests stuck_requests cancelled_requests
    orphaned_share orphaned_prefill_s tokens_for_nobody context_for_nobody release_lag states hang_ups
"""


def client_accounts(attempts: Sequence[AttemptAnalysis], client: str | None) -> list[ClientAccount]:
    every = (pair for each in attempts for pair in each.snapshot.account.clients.items())
    return [account for name, account in every if client in (None, name)]


def slot_figures(of: FigureInputs) -> dict[str, Any]:
    notes, attempts, client = of.notes, of.attempts, of.client
    accounts = [each.snapshot.account for each in attempts]
    judged: Sequence[SlotAccount | ClientAccount] = accounts if client is None else client_accounts(attempts, client)
    decisive = min(judged, key=_precedence, default=None)
    verdict: dict[str, Any] = {
        "verdict": decisive.verdict if decisive else "unknown",
        "reason": decisive.reason if decisive else VerdictReason("no_request"),
    }
    attempts = [each for each in attempts if each.snapshot.account.measurable]
    slot_s = sum(each.snapshot.account.slot_s for each in attempts)
    if verdict["verdict"] != "unknown":
        verdict["evidence"] = "slots" if slot_s else evidence_of(verdict["reason"])
    if not slot_s:
        outside = outside_figures(of)
        for name in _LEDGER_FIGURES.split():
            if name not in outside:
                notes.explain(name, MissingFigure("no_slots") if "evidence" in verdict else accounts[0].reason)
        return verdict | outside

    parts = client_accounts(attempts, client)
    wholes = [each.snapshot.account for each in attempts] if client is None else parts
    states = {state: sum(account.state_s.get(state, 0) for account in wholes) / slot_s for state in STATES}
    if reason := why_blocked_is_unknown(of):
        notes.explain("states.blocked", reason)
        del states["blocked"]
    leaked_s = reduce(Bounded.plus, (account.leaked_s for account in wholes), ZERO)
    for_nobody = reduce(Bounded.plus, (account.tokens_for_nobody for account in parts), ZERO)
    notes.bound("leaked_s", leaked_s.low, leaked_s.high)
    notes.bound("leaked_share", leaked_s.low / slot_s, min(1.0, leaked_s.high / slot_s))
    orphaned_s = reduce(Bounded.plus, (account.orphaned_s for account in parts), ZERO)
    orphaned, lost = states["orphaned"], sum(each.state_s["unobserved"] for each in accounts if each.measurable)
    most = min(1.0, (orphaned_s.high + lost) / slot_s)
    notes.bound("orphaned_share", min(orphaned, orphaned_s.low / slot_s), max(orphaned, most))
    by_cause: Counter[str] = Counter()
    for account in parts:
        by_cause.update(account.leaked_s_by_cause)
    notes.bound("tokens_for_nobody", for_nobody.low, for_nobody.high)
    hang_ups = [one for each in attempts for one in each.snapshot.hang_ups if client in (None, one.client)]
    return verdict | {
        "states": states,
        "leaked_share": leaked_s.estimate / slot_s,
        "leaked_s": leaked_s.estimate,
        "leaked_s_by_cause": dict(by_cause),
        "orphaned_share": orphaned,
        "orphaned_prefill_s": sum(account.orphaned_prefill_s for account in parts),
        "cancelled_requests": sum(account.cancelled for account in parts),
        "release_lag": _release_lag(notes.under("release_lag"), hang_ups),
        "tokens_for_nobody": for_nobody.estimate,
        **{name: sum(getattr(account, name) for account in parts) for name in _COUNTS},
    }


def _precedence(account: SlotAccount | ClientAccount) -> int:
    """Across repeats any leak is a leak. A clean repeat outweighs one that lacks evidence, but not one in doubt."""
    clients = account.clients.values() if isinstance(account, SlotAccount) else [account]
    if account.verdict == "unknown":
        return 1 if any(each.in_doubt for each in clients) else 3
    return 0 if account.verdict == "leak" else 2


def _release_lag(notes: FigureNotes, hang_ups: list[HangUp]) -> Percentiles:
    """Until the slot was seen free. Its failures are the requests that were seen in a slot, and never out of it."""
    lags = np.array([one.release_lag_s for one in hang_ups if one.release_lag_s]).reshape(-1, 3)
    unreleased = sum(one.release_lag_s is None and one.slot is not None for one in hang_ups)
    lows, _, highs = map(SortedTimes, lags.T)
    if highs.n:
        for percentile in PERCENTILES:
            notes.bound(f"p{percentile}", lows.percentile(percentile), highs.at(rank(highs.n + unreleased, percentile)))
        notes.bound("max", lows.at(lows.n), math.inf if unreleased else highs.at(highs.n))
    return percentiles(FigureNotes(), highs, failures=unreleased)


def time_to_idle_s(of: FigureInputs) -> float | None:
    """The mean over repeats."""
    times = [time for each in of.attempts if (time := each.snapshot.account.time_to_idle_s)]
    if len(times) < len(of.attempts):
        of.notes.explain("time_to_idle_s", MissingFigure("never_idle"))
        return None
    low, estimate, high = (total / len(times) for total in reduce(Bounded.plus, times))
    of.notes.bound("time_to_idle_s", low, high)
    return estimate
