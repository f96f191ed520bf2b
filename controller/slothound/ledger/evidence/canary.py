"""A canary is a short request. With every slot filled, it has to wait for as long as they are all held."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from slothound.ledger.evidence.reading import AnyRequest, Reading, closed_at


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


def token_spans(requests: Sequence[AnyRequest]) -> list[tuple[float, float]]:
    """From the first token to the last, of the streams whose readers kept up."""
    spans = ((each.first_token_at, each.last_token_at) for each in requests if not each.paced)
    return [(first_at, last_at) for first_at, last_at in spans if first_at and last_at]
