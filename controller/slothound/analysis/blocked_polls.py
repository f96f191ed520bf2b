"""Reads a slow answer to /slots as evidence.

llama-server takes up requests, hang-ups and polls between two batches, and the batch of a long prefill can last many
seconds. No slot changes hands meanwhile. So if a poll was slow, no client got a token, and some slot may have been in
prefill, the server was blocked in one batch: the answer shows the slots as they were at its end, and whoever held one
when the poll went out still held it then.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from slothound.analysis.visits import Glance, Seen, Visit

_SLACK_S = 0.1  # beyond the quickest poll: for its way to the server's queue, and its answer's way back
_SHORTEST_S = 0.25
_FIRST_TOKENS = 2  # the count of a request that is cancelled as its prefill ends


class Block(NamedTuple):
    """One long batch, which held up a poll."""

    likely_from_at: float
    from_at: float  # it had begun by then
    until_at: float  # and had not ended before then
    at: float  # the poll's answer
    prefilling: list[Seen]  # the slots that may have caused it
    full: bool  # no slot is known to have been free, so a request may have been waiting for one


def find_block(
    before: Glance, now: Glance, quickest_s: float, visits: Collection[Visit], visit_in: Callable[[Seen], Visit | None]
) -> Block | None:
    """`visits` are all the requests that may have been in these slots since the poll before."""
    from_at, until_at = now.sent_at + quickest_s + _SLACK_S, now.at - quickest_s - _SLACK_S
    if until_at - from_at < _SHORTEST_S:
        return None
    arrivals = [at for visit in visits for at in _arrivals(visit)]
    until_at = min([until_at, *(at - _SLACK_S for at in arrivals if at > from_at)])
    gaps_s = [visit.gap_max_s for visit in visits if _streamed_through(visit, from_at, until_at) and visit.gap_max_s]
    if until_at - from_at < _SHORTEST_S or any(gap_s < until_at - from_at for gap_s in gaps_s):
        return None
    # Readers that block the server's writes can take all its HTTP threads, which holds a poll up too.
    if not gaps_s and any(visit.backpressure and visit.open_at(from_at) for visit in visits):
        return None
    if not (prefilling := may_prefill(before, now, from_at, visits, visit_in)):
        return None
    causes_at = [visit.sent_at if (visit := visit_in(seen)) else before.at for seen in prefilling]
    signs_at = [before.at, min(causes_at), *(at for at in arrivals if at <= from_at), *(now.at - s for s in gaps_s)]
    earlier = {seen.slot: seen for seen in before.slots}
    full = not any(_free_by(from_at, seen, earlier.get(seen.slot), visit_in(seen)) for seen in now.slots)
    return Block(min(max(signs_at), from_at), from_at, until_at, now.at, prefilling, full)


def may_prefill(
    before: Glance, now: Glance, at: float, visits: Collection[Visit], visit_in: Callable[[Seen], Visit | None]
) -> list[Seen]:
    """The slots of which nothing shows that they were idle or decoding at `at`."""
    earlier = {seen.slot: seen for seen in before.slots}
    left_over = {visit.output_tokens for visit in visits}

    def may(seen: Seen, was: Seen | None) -> bool:
        visit = visit_in(seen)
        if _free_by(at, seen, was, visit) or (visit and visit.began_by(at)):
            return False
        if visit and (visit.stream or (visit.server_prefill_s or 0) > _SHORTEST_S):
            return True
        stale = seen.decoded in left_over or (was is not None and seen.decoded == was.decoded)
        return stale or (seen.decoded or 0) <= _FIRST_TOKENS

    return [seen for seen in now.slots if may(seen, earlier.get(seen.slot))]


def _free_by(at: float, seen: Seen, was: Seen | None, visit: Visit | None) -> bool:
    untouched = not was.busy and was.task == seen.task if was else seen.task is None
    return not seen.busy and (untouched or bool(visit and visit.outcome == "completed" and not visit.open_at(at)))


def _arrivals(visit: Visit) -> Iterator[float]:
    """Times at which the server had just made something for it. A paced reader's later tokens lay in a buffer."""
    if visit.first_token_at:
        yield visit.first_token_at
    if not visit.paced and (at := visit.closed_at if visit.outcome == "completed" else visit.last_token_at):
        yield at


def _streamed_through(visit: Visit, from_at: float, until_at: float) -> bool:
    return not visit.paced and visit.began_by(from_at) and (visit.last_token_at or 0) > until_at
