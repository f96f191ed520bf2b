"""Reads a slow answer to /slots as evidence.

llama-server takes up requests, hang-ups and polls between two batches, and the batch of a long prefill can last many
seconds. No slot changes hands meanwhile. So if a poll was slow, no client got a token, and some slot may have been in
prefill, the server was blocked in one batch: the answer shows the slots as they were at its end, and whoever held one
when the poll went out still held it then.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from slothound.ledger.inputs import RequestTimes, SlotPoll
from slothound.records.types import SlotSample

SLACK_S = 0.1  # beyond the quickest poll: for its way to the server's queue, and its answer's way back
SHORTEST_BATCH_S = 0.25
FIRST_TOKENS = 2  # the count of a request that is cancelled as its prefill ends


class LongBatch(NamedTuple):
    """One long batch, which held up a poll."""

    likely_from_at: float
    from_at: float  # it had begun by then
    until_at: float  # and had not ended before then
    at: float  # the poll's answer
    prefilling: list[SlotSample]  # the slots that may have caused it
    full: bool  # no slot is known to have been free, so a request may have been waiting for one


def find_long_batch(
    before: SlotPoll,
    now: SlotPoll,
    quickest_s: float,
    requests: Collection[RequestTimes],
    request_in: Callable[[SlotSample], RequestTimes | None],
) -> LongBatch | None:
    """`requests` are all the requests that may have been in these slots since the poll before."""
    from_at, until_at = now.sent_at + quickest_s + SLACK_S, now.at - quickest_s - SLACK_S
    if until_at - from_at < SHORTEST_BATCH_S:
        return None
    arrivals = [at for request in requests for at in _arrivals(request)]
    until_at = min([until_at, *(at - SLACK_S for at in arrivals if at > from_at)])
    gaps_s = [
        request.gap_max_s for request in requests if _streamed_through(request, from_at, until_at) and request.gap_max_s
    ]
    if until_at - from_at < SHORTEST_BATCH_S or any(gap_s < until_at - from_at for gap_s in gaps_s):
        return None
    # Readers that block the server's writes can take all its HTTP threads, which holds a poll up too.
    if not gaps_s and any(request.backpressure and request.open_at(from_at) for request in requests):
        return None
    if not (prefilling := may_prefill(before, now, from_at, requests, request_in)):
        return None
    causes_at = [request.sent_at if (request := request_in(sample)) else before.at for sample in prefilling]
    evidence_at = [before.at, min(causes_at), *(at for at in arrivals if at <= from_at), *(now.at - s for s in gaps_s)]
    earlier = {sample.slot: sample for sample in before.slots}
    full = not any(_free_by(from_at, sample, earlier.get(sample.slot), request_in(sample)) for sample in now.slots)
    return LongBatch(min(max(evidence_at), from_at), from_at, until_at, now.at, prefilling, full)


def may_prefill(
    before: SlotPoll,
    now: SlotPoll,
    at: float,
    requests: Collection[RequestTimes],
    request_in: Callable[[SlotSample], RequestTimes | None],
) -> list[SlotSample]:
    """The slots of which nothing shows that they were idle or decoding at `at`."""
    earlier = {sample.slot: sample for sample in before.slots}
    left_over = {request.output_tokens for request in requests}

    def may(sample: SlotSample, was: SlotSample | None) -> bool:
        request = request_in(sample)
        if _free_by(at, sample, was, request) or (request and request.began_by(at)):
            return False
        if request and (request.stream or (request.server_prefill_s or 0) > SHORTEST_BATCH_S):
            return True
        stale = sample.decoded in left_over or (was is not None and sample.decoded == was.decoded)
        return stale or (sample.decoded or 0) <= FIRST_TOKENS

    return [sample for sample in now.slots if may(sample, earlier.get(sample.slot))]


def _free_by(at: float, sample: SlotSample, was: SlotSample | None, request: RequestTimes | None) -> bool:
    untouched = not was.busy and was.task == sample.task if was else sample.task is None
    return not sample.busy and (
        untouched or bool(request and request.outcome == "completed" and not request.open_at(at))
    )


def _arrivals(request: RequestTimes) -> Iterator[float]:
    """Times at which the server had just made something for it. A paced reader's later tokens lay in a buffer."""
    if request.first_token_at:
        yield request.first_token_at
    if not request.paced and (at := request.closed_at if request.outcome == "completed" else request.last_token_at):
        yield at


def _streamed_through(request: RequestTimes, from_at: float, until_at: float) -> bool:
    return not request.paced and request.began_by(from_at) and (request.last_token_at or 0) > until_at
