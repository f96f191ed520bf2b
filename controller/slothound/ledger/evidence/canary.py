"""A canary is a short request. With every slot filled, it has to wait for as long as they are all held."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from slothound.ledger.evidence.reading import SPEED_MARGIN, AnyRequest, Reading, closed_at

_LEAST_WAIT_S = 2  # a batching server takes up new requests only now and then, and a dropped SYN costs a second


class Wait(NamedTuple):
    """Of a crowd's requests, while the most were being answered. It shows a limit only if it is the longer."""

    longest_s: float
    without_limit_s: float


def answered_at(canary: AnyRequest) -> float:
    return canary.first_token_at or (closed_at(canary) if canary.outcome == "completed" else math.inf)


def read(canaries: Sequence[AnyRequest], freed_by_at: float, held_past_at: float) -> Reading | None:
    """An answer between those two times may have been late for either reason."""
    first_at = min(map(answered_at, canaries))
    if math.isfinite(first_at) and first_at <= freed_by_at:
        return Reading("canary", False, first_at)
    waited_until = min(first_at, max(map(closed_at, canaries)))
    return Reading("canary", True, waited_until) if waited_until > held_past_at else None


def running_counts(spans: Sequence[tuple[float, float]]) -> list[tuple[float, int]]:
    """At the start of each answer, how many were being made.

    One stream's last frame and the next one's first may cross on the way, so the last tenth does not count.
    """
    starts, ends = sorted(start for start, _ in spans), sorted(end - (end - start) / 10 for start, end in spans)
    return [(at, max(1, bisect_right(starts, at) - bisect_right(ends, at))) for at in starts]


def at_once(spans: Sequence[tuple[float, float]]) -> int:
    return max((count for _, count in running_counts(spans)), default=0)


def wait_when_fullest(sent_ats: Sequence[float], spans: Sequence[tuple[float, float]]) -> Wait:
    """One answer may end before another begins only because that one connected late, or was slow to be taken up."""
    most, ends = at_once(spans), [end for _, end in spans]
    begins = sorted({at for at, count in running_counts(spans) if count == most})
    fullest = [(at, min([later, *(end for end in ends if end > at)])) for at, later in pairwise([*begins, math.inf])]
    waits = list(zip(sent_ats, (start for start, _ in spans), strict=True))
    waited = (sum(max(0, min(start, end) - max(sent, at)) for at, end in fullest) for sent, start in waits)
    taken_up_s = max(start - sent for sent, start in waits if start <= begins[0])
    return Wait(max(waited), max(_LEAST_WAIT_S, SPEED_MARGIN * taken_up_s))


def token_spans(requests: Sequence[AnyRequest]) -> list[tuple[float, float]]:
    """From the first token to the last, of the streams whose readers kept up."""
    spans = ((each.first_token_at, each.last_token_at) for each in requests if not each.paced)
    return [(first_at, last_at) for first_at, last_at in spans if first_at and last_at]
