"""The slot state `blocked`: serving a connected client, and making no tokens while a neighbour is in prefill.

A freeze is known only once the requests in it have ended, which may be long after the polls. So it is laid over the
ledger's spans afterwards, and no leak verdict depends on it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from slothound.ledger.freezes.blame import Freezes
from slothound.ledger.ledger import LedgerSnapshot
from slothound.ledger.slot_time import Span, State


def blocked_spans(spans: Iterable[Span], freezes: Freezes) -> Iterator[Span]:
    """The same spans, each cut where it was blocked."""
    own = {prefill.seed: prefill for prefill in freezes.prefills}
    blocked = {client: times for client, times in freezes.blocked.items() if times.starts.size}
    for span in spans:
        if span.state != "serving" or span.seed is None or span.client not in blocked:
            yield span
            continue
        parts = blocked[span.client].between(span.start_at, span.end_at)
        if prefill := own.get(span.seed):
            around = [((at, min(to_at, prefill.start_at)), (max(at, prefill.end_at), to_at)) for at, to_at in parts]
            parts = [part for pair in around for part in pair if part[1] > part[0]]
        edges = [span.start_at, *(at for part in parts for at in part), span.end_at]
        for index, (start_at, end_at) in enumerate(pairwise(edges)):
            if end_at > start_at:
                piece = span._replace(start_at=start_at, end_at=end_at)
                yield piece._replace(state="blocked", prefill=False) if index % 2 else piece


def with_blocked(snapshot: LedgerSnapshot, freezes: Freezes) -> LedgerSnapshot:
    """Its totals gain the blocked time of the spans that it has. A folder too old to tell loses the state."""
    if not freezes.recorded:
        known: dict[State, float] = {state: s for state, s in snapshot.account.state_s.items() if state != "blocked"}
        return replace(snapshot, account=replace(snapshot.account, state_s=known))
    if not freezes.prefills:
        return snapshot
    spans, account = list(blocked_spans(snapshot.spans, freezes)), snapshot.account
    blocked_s = dict.fromkeys(account.clients, 0.0)
    for span in spans:
        if span.state == "blocked" and span.client:
            blocked_s[span.client] += span.end_at - span.start_at
    clients = {
        name: replace(each, state_s=_moved(each.state_s, blocked_s[name])) for name, each in account.clients.items()
    }
    account = replace(account, state_s=_moved(account.state_s, sum(blocked_s.values())), clients=clients)
    return replace(snapshot, account=account, spans=spans)


def _moved(state_s: dict[State, float], blocked_s: float) -> dict[State, float]:
    return (
        {**state_s, "serving": max(0, state_s["serving"] - blocked_s), "blocked": blocked_s} if blocked_s else state_s
    )
