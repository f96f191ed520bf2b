"""Tells when a slot waited for its reader, and when it stood still for no client's fault.

A slot is pinned while its client is connected and behind, and its tokens are all generated, have stopped, or come at
under a quarter of a neighbour's pace. A stop counts only once the reader's window has closed, and only if no
neighbour's prefill could explain it.
"""

import math
from itertools import pairwise, takewhile
from typing import NamedTuple

from slothound.analysis.slot_time import Bounded
from slothound.analysis.tenancy import Sighting, Tenancy, between
from slothound.analysis.visits import Speed, Visit

STUCK_S = 2.5  # more than one interval between polls
SLOWEST_PREFILL = 20  # tokens a second
_THROTTLED = 0.25
_ENOUGH_GAIN = 12  # tokens; below this a neighbour's lead may be chance


class Pin(NamedTuple):
    start: Bounded
    end: Bounded


def behind(visit: Visit, seen: Sighting) -> bool:
    connected = visit.closed_at is None or seen.at < visit.closed_at
    return visit.paced and connected and visit.frames_read(seen.at) + 1 < seen.decoded


def _waited(visit: Visit, earlier: Sighting, later: Sighting) -> bool:
    if not (behind(visit, earlier) and behind(visit, later)):
        return False
    if earlier.decoded >= visit.asked_tokens:
        return True
    gain = later.decoded - earlier.decoded
    stopped = gain == 0 and not later.neighbours_prefill
    throttled = later.neighbours_gain >= _ENOUGH_GAIN and gain < _THROTTLED * later.neighbours_gain
    return bool(visit.backpressure) and (stopped or throttled)


def pins(tenancy: Tenancy, speed: Speed) -> list[Pin]:
    visit = tenancy.visit
    if not (visit and visit.paced):
        return []
    counts = tenancy.counts()
    runs: list[list[int]] = []  # the first and last sighting of each
    for index, seen in enumerate(counts):
        if index and _waited(visit, counts[index - 1], seen):
            if not runs or runs[-1][1] != index - 1:
                runs.append([index - 1, index])
            runs[-1][1] = index
        elif seen.decoded >= visit.asked_tokens and behind(visit, seen):
            runs.append([index, index])

    rate = speed.typical()
    found = []
    for first, last in runs:
        seen = counts[first]
        low, from_at, from_count = counts[first - 1][:3] if first else (tenancy.start.low, tenancy.start.estimate, 0)
        if not first and visit.first_token_at:
            from_at = visit.first_token_at
        onset_at = from_at + (seen.decoded - from_count) / rate if rate else (from_at + seen.at) / 2
        end = tenancy.end
        if last + 1 < len(counts):
            stop, moved = counts[last], counts[last + 1]
            moved_at = moved.at - (moved.decoded - stop.decoded) / rate if rate else (stop.at + moved.at) / 2
            end = between(stop.sent_at, moved_at, moved.at)
        found.append(Pin(between(low, onset_at, seen.at), end))
    return found


def standstills(tenancy: Tenancy) -> list[tuple[float, float]]:
    """Where decoding made no progress from one poll to the next, with no prefill to explain it."""
    if len(tenancy.sightings) < 2:
        return []
    return [
        (earlier.at, later.at)
        for earlier, later in pairwise(tenancy.counts())
        if later.decoded == earlier.decoded and not later.neighbours_prefill
    ]


def stuck_since(tenancy: Tenancy) -> float | None:
    """When a request whose client has left made its last token, if its slot has stood still ever since."""
    visit, sightings = tenancy.visit, tenancy.sightings
    if tenancy.gone or visit is None or visit.left_at is None or not sightings:
        return None
    still = [*takewhile(lambda seen: seen.decoded == sightings[-1].decoded, reversed(sightings))][::-1]
    free_s = sum(
        later.sent_at - seen.at
        for seen, later in pairwise(still)
        if seen.at > visit.left_at and (later.neighbours_gain or not later.neighbours_prefill)
        if not any(seen.at < until_at <= later.at for _, until_at in tenancy.blocks)
    )
    # A count that is not known to be its own also stands still for as long as its prefill lasts.
    prefill_s = 0 if tenancy.counts() else (visit.asked_prompt_tokens or math.inf) / SLOWEST_PREFILL
    if free_s <= STUCK_S + prefill_s:
        return None
    moved_at = sightings[-len(still) - 1].at if len(still) < len(sightings) else tenancy.start.estimate
    return max(visit.left_at, moved_at)


def released_on_time(tenancy: Tenancy) -> bool:
    """Whether the slot came free without waiting for this reader."""
    visit = tenancy.visit
    assert visit
    assert tenancy.gone
    if not visit.paced:
        return bool(tenancy.sightings) and visit.outcome == "completed"
    if visit.closed_at is None or tenancy.gone.at < visit.closed_at:
        if visit.frames_read(tenancy.gone.at) < (tenancy.final or visit.asked_tokens) / 2:
            return True
    elif visit.outcome != "completed" or not tenancy.sightings:
        return False
    counts = tenancy.counts()
    return not visit.backpressure or bool(counts and not behind(visit, counts[-1]))
