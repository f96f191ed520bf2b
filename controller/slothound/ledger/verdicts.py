"""Decides the leak verdicts.

`leak` needs a lower bound above zero. `clean` needs evidence that a leak would have shown. The rest is `unknown`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from slothound.ledger.reasons import LeakCause, VerdictCode, VerdictReason
from slothound.ledger.slot_time import ClientAccount, Verdict

MIN_CANCELLED = 3
MAX_HIDDEN = 0.2  # of slot time; where the polls leave room for a larger leak, finding none says little


class Visibility(NamedTuple):
    """How well the polls could see."""

    unobserved_share: float
    most_leaked_share: float  # the cell's upper bound or, where another client leaked, its own
    length_known: bool  # answers run to the length that was asked
    other_server: bool  # some requests for this model were served elsewhere
    anonymous: bool  # a busy slot showed no request id


def main_cause(leaked_s_by_cause: Mapping[Any, float]) -> LeakCause:
    """A stuck slot comes first, since it is lost for good."""
    cause: LeakCause = max(leaked_s_by_cause, key=leaked_s_by_cause.__getitem__, default="generation")
    return "stuck" if "stuck" in leaked_s_by_cause else cause


def judge_client(account: ClientAccount, visibility: Visibility) -> tuple[Verdict, VerdictReason, bool]:
    """The verdict, its reason, and whether that is a doubt, which another repeat's clean result would not outweigh."""
    if account.leaked_s.low > 0:
        cause = main_cause(account.leaked_s_by_cause)
        return "leak", VerdictReason(cause, account.leaked_requests, account.unproven_requests), False
    if doubt := _doubt(account, visibility):
        return "unknown", VerdictReason(doubt), True
    if lack := _lack(account, visibility):
        return "unknown", VerdictReason(lack), False
    if account.hang_ups:
        return "clean", VerdictReason("cancelled", account.cancelled), False
    return "clean", VerdictReason("released", account.released), False


def _doubt(account: ClientAccount, visibility: Visibility) -> VerdictCode | None:
    """Evidence of a leak, or a place where one could hide."""
    if account.leaked_s.estimate > 0:
        return "too_brief"
    if account.leaked_outside:
        return "outside_window"
    if account.elsewhere and not account.polled:
        return "elsewhere"
    if account.elsewhere or visibility.other_server:
        return "partly_elsewhere"
    if visibility.unobserved_share > MAX_HIDDEN:
        return "unobserved"
    if account.unwatched:
        return "unwatched"
    if visibility.anonymous and (account.hang_ups or account.leaked_s.high):
        return "anonymous"
    return "turnover" if visibility.most_leaked_share > MAX_HIDDEN and account.leaked_s.high else None


def _lack(account: ClientAccount, visibility: Visibility) -> VerdictCode | None:
    """Why a leak would not have shown."""
    if account.hang_ups and account.cancelled < MIN_CANCELLED:
        if account.hang_ups < MIN_CANCELLED:
            return "few_hang_ups"
        return "short_outputs" if visibility.length_known else "unknown_length"
    if account.hang_ups and not account.polled:
        return "never_in_slot"
    if account.hang_ups or (account.released and account.polled):
        return None
    return "never_released" if account.state_s.keys() - {"serving"} else "no_release"


def judge_cell(clients: Mapping[str, ClientAccount]) -> tuple[Verdict, VerdictReason | str]:
    for verdict in ("leak", "unknown"):
        if reasons := tuple((name, account.reason) for name, account in clients.items() if account.verdict == verdict):
            return verdict, VerdictReason("by_client", clients=reasons)
    return "clean", VerdictReason("all_released")
