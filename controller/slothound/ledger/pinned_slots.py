"""Tells when a slot waited for its reader, and when it stood still for no client's fault.

A slot is pinned while its client is connected and behind, and its tokens are all generated, have stopped, or come at
under a quarter of a neighbour's pace. A stop counts only once the reader's window has closed, and only if no
neighbour's prefill could explain it.
"""

import math
from itertools import pairwise, takewhile
from typing import NamedTuple

from slothound.ledger.inputs import RequestTimes, ServerSpeed
from slothound.ledger.occupancy import BusySample, Occupancy, between
from slothound.ledger.slot_time import Bounded

STUCK_S = 2.5  # more than one interval between polls
SLOWEST_PREFILL = 20  # tokens a second
_THROTTLED = 0.25
_ENOUGH_GAIN = 12  # tokens; below this a neighbour's lead may be chance


class Pin(NamedTuple):
    start: Bounded
    end: Bounded


def behind(request: RequestTimes, sample: BusySample) -> bool:
    connected = request.closed_at is None or sample.at < request.closed_at
    return request.paced and connected and request.frames_read(sample.at) + 1 < sample.decoded


def _waited(request: RequestTimes, earlier: BusySample, later: BusySample) -> bool:
    if not (behind(request, earlier) and behind(request, later)):
        return False
    if earlier.decoded >= request.asked_tokens:
        return True
    gain = later.decoded - earlier.decoded
    stopped = gain == 0 and not later.neighbours_prefill
    throttled = later.neighbours_gain >= _ENOUGH_GAIN and gain < _THROTTLED * later.neighbours_gain
    return bool(request.backpressure) and (stopped or throttled)


def pins(occupancy: Occupancy, speed: ServerSpeed) -> list[Pin]:
    request = occupancy.request
    if not (request and request.paced):
        return []
    counts = occupancy.counts()
    runs: list[list[int]] = []  # the first and last sample of each
    for index, sample in enumerate(counts):
        if index and _waited(request, counts[index - 1], sample):
            if not runs or runs[-1][1] != index - 1:
                runs.append([index - 1, index])
            runs[-1][1] = index
        elif sample.decoded >= request.asked_tokens and behind(request, sample):
            runs.append([index, index])

    rate = speed.typical()
    found = []
    for first, last in runs:
        sample = counts[first]
        low, from_at, from_count = (
            counts[first - 1][:3] if first else (occupancy.start.low, occupancy.start.estimate, 0)
        )
        if not first and request.first_token_at:
            from_at = request.first_token_at
        onset_at = from_at + (sample.decoded - from_count) / rate if rate else (from_at + sample.at) / 2
        end = occupancy.end
        if last + 1 < len(counts):
            stop, moved = counts[last], counts[last + 1]
            moved_at = moved.at - (moved.decoded - stop.decoded) / rate if rate else (stop.at + moved.at) / 2
            end = between(stop.sent_at, moved_at, moved.at)
        found.append(Pin(between(low, onset_at, sample.at), end))
    return found


def standstills(occupancy: Occupancy) -> list[tuple[float, float]]:
    """Where decoding made no progress from one poll to the next, with no prefill to explain it."""
    if len(occupancy.samples) < 2:
        return []
    return [
        (earlier.at, later.at)
        for earlier, later in pairwise(occupancy.counts())
        if later.decoded == earlier.decoded and not later.neighbours_prefill
    ]


def stuck_since(occupancy: Occupancy) -> float | None:
    """When a request whose client has hung up made its last token, if its slot has stood still ever since."""
    request, samples = occupancy.request, occupancy.samples
    if occupancy.gone or request is None or request.ended_early_at is None or not samples:
        return None
    still = [*takewhile(lambda sample: sample.decoded == samples[-1].decoded, reversed(samples))][::-1]
    free_s = sum(
        later.sent_at - sample.at
        for sample, later in pairwise(still)
        if sample.at > request.ended_early_at and (later.neighbours_gain or not later.neighbours_prefill)
        if not any(sample.at < until_at <= later.at for _, until_at in occupancy.batches)
    )
    # A count that is not known to be its own also stands still for as long as its prefill lasts.
    prefill_s = 0 if occupancy.counts() else (request.asked_prompt_tokens or math.inf) / SLOWEST_PREFILL
    if free_s <= STUCK_S + prefill_s:
        return None
    moved_at = samples[-len(still) - 1].at if len(still) < len(samples) else occupancy.start.estimate
    return max(request.ended_early_at, moved_at)


def released_on_time(occupancy: Occupancy) -> bool:
    """Whether the slot came free without waiting for this reader."""
    request = occupancy.request
    assert request
    assert occupancy.gone
    if not request.paced:
        return bool(occupancy.samples) and request.outcome == "completed"
    if request.closed_at is None or occupancy.gone.at < request.closed_at:
        if request.frames_read(occupancy.gone.at) < (occupancy.final or request.asked_tokens) / 2:
            return True
    elif request.outcome != "completed" or not occupancy.samples:
        return False
    counts = occupancy.counts()
    return not request.backpressure or bool(counts and not behind(request, counts[-1]))
