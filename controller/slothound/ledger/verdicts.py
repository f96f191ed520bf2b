"""`leak` needs a lower bound above zero. `clean` needs evidence that a leak would have shown. The rest is `unknown`.

The reason for an `unknown` holds no figure, so that one sentence is true of every cell that shares it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from slothound.formatting import plural
from slothound.ledger.slot_time import ClientAccount, LeakCause, Verdict

MIN_CANCELLED = 3
MAX_HIDDEN = 0.2  # of slot time; where the polls leave room for a larger leak, finding none says little

NO_POLL = "/slots never answered"
NO_ECHO = (
    "no slot ever showed one of our seeds, so slot time cannot be tied to a client; "
    "let `seed` reach the server unchanged, and make the outputs long enough to last 2 s"
)
FIXED_SEED = "its requests carry a fixed seed or none, so no slot can be tied to them; remove `seed` from its body"
SEED_REFUSED = "the server refuses `seed`, so no slot can be tied to a request; send the load to llama-server itself"
_STALLS = "/slots stalls during a long batch (--batch-size), and when all HTTP threads are taken (--threads-http)"
_WATCH_IT = "send the load straight to one server, or name the one that serves it with --monitor-url"
CAUSES: dict[LeakCause, str] = {
    "generation": "kept running after it hung up",
    "prefill": "stayed in prefill, for nobody, after it hung up",
    "neighbour": "kept a slot after it hung up, until another request's prefill was over",
    "reader": "held a slot while it was behind on reading",
    "stuck": "left a slot stuck after it hung up",
}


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


def leaked_requests(proven: int, unproven: int) -> str:
    return f"{'at least ' * bool(unproven)}{plural(proven, 'request')}"


def judge_client(account: ClientAccount, visibility: Visibility) -> tuple[Verdict, str, bool]:
    """The verdict, its reason, and whether that is a doubt, which another repeat's clean result would not outweigh."""
    if account.leaked_s.low > 0:
        requests = leaked_requests(account.leaked_requests, account.unproven_requests)
        return "leak", f"{requests} {CAUSES[main_cause(account.leaked_s_by_cause)]}", False
    if doubt := _doubt(account, visibility):
        return "unknown", doubt, True
    if lack := _lack(account, visibility):
        return "unknown", lack, False
    if account.hang_ups:
        hang_ups = plural(account.cancelled, "hang-up")
        return "clean", f"after {hang_ups} the slot was seen free before generation was due to end", False
    return "clean", f"{plural(account.released, 'request')} seen to give the slot back on time", False


def _doubt(account: ClientAccount, visibility: Visibility) -> str | None:
    """Evidence of a leak, or a place where one could hide."""
    if account.leaked_s.estimate > 0:
        return (
            "its requests seem to have kept their slots beyond the grace period, but too briefly for a poll to prove; "
            "use longer outputs or prompts, and a longer `duration`"
        )
    if account.leaked_outside:
        return "a slot was held for it beyond the grace period, but not in the measured window; use a longer `duration`"
    if account.elsewhere and not account.polled:
        return f"its requests went to a server or a model whose slots were not watched; {_WATCH_IT}"
    if account.elsewhere or visibility.other_server:
        return f"some requests were served by a server whose slots were not watched; {_WATCH_IT}"
    if visibility.unobserved_share > MAX_HIDDEN:
        return f"over a fifth of the slot time went unobserved; {_STALLS}"
    if account.unwatched:
        return f"no poll was answered while one of its requests could have leaked; {_STALLS}"
    if visibility.anonymous and (account.hang_ups or account.leaked_s.high):
        return "a busy slot showed no seed, so it may have been working for this client; let `seed` reach the server"
    if visibility.most_leaked_share > MAX_HIDDEN and account.leaked_s.high:
        return (
            "no leak was seen, but the slots changed hands so often that over a fifth of their time could have leaked "
            "between two polls; use fewer users, so that hang-ups do not queue"
        )
    return None


def _lack(account: ClientAccount, visibility: Visibility) -> str | None:
    """Why a leak would not have shown."""
    if account.hang_ups and account.cancelled < MIN_CANCELLED:
        if account.hang_ups < MIN_CANCELLED:
            return f"fewer than {MIN_CANCELLED} of its requests ended early, too few to judge; use a longer `duration`"
        way_out = (
            "use longer outputs" if visibility.length_known else "use a server that takes `ignore_eos`, with no `stop`"
        )
        return (
            f"fewer than {MIN_CANCELLED} of its hang-ups showed the slot free while generation would still have been "
            f"running; {way_out}"
        )
    if account.hang_ups and not account.polled:
        return "no poll ever showed one of its requests in a slot; let it wait 2 s or more, with a slot free for it"
    if account.hang_ups or (account.released and account.polled):
        return None
    if account.state_s.keys() - {"serving"}:
        return "none of its requests was seen to give its slot back on time; use a longer `duration`"
    return (
        "none of its requests was seen both in a slot and out of it; "
        "use longer outputs (2 s or more), and a `duration` of several of them"
    )


def judge_cell(clients: Mapping[str, ClientAccount]) -> tuple[Verdict, str]:
    for verdict in ("leak", "unknown"):
        if reasons := [f"{name}: {account.reason}" for name, account in clients.items() if account.verdict == verdict]:
            return verdict, "; ".join(reasons)
    return "clean", "every client gave its slots back on time"
