"""When requests start, in seconds from their client's start. Pure functions of their random numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from random import Random

from slothound.scenario.clients import Arrivals
from slothound.scenario.distributions import draw_remainder, typical
from slothound.scenario.model import Scenario

_FEW_CLIENTS = 4  # so many may each send one request at the same moment
_INTO_THE_WINDOW_S = 1e-3


def arrival_times(arrivals: Arrivals, recorded_s: Sequence[float], rng: Random) -> Iterator[float]:
    """When open-loop requests fall due."""
    if arrivals.pattern == "trace":
        yield from (at_s / arrivals.speed for at_s in recorded_s)
        return
    stages = [(stage.rate, stage.duration) for stage in arrivals.stages] or [(arrivals.rate or 0, math.inf)]
    together = arrivals.burst if arrivals.pattern == "bursty" else 1
    poisson = arrivals.pattern == "poisson"
    # `owed` counts expected requests, so that a wait carries over from one stage's rate to the next.
    start_s, owed = 0.0, rng.expovariate(1) if poisson else 0.0
    for rate, duration_s in stages:
        expected = rate * duration_s if rate else 0
        while owed < expected - 1e-9:
            yield from repeat(start_s + owed / rate, together)
            owed += rng.expovariate(1) if poisson else together
        start_s, owed = start_s + duration_s, max(0.0, owed - expected)


def first_wait_s(scenario: Scenario, name: str, rng: Random, *, leads: bool) -> float:
    """When a closed-loop user first asks. Users who think are met in the middle of it, and do not all ask at once.

    The user that `leads` asks by the time the window opens, so no client is left out.
    """
    client = scenario.clients[name]
    if not client.think_time or (client.max_requests and client.max_requests <= client.workload.turns):
        return 0
    wait_s = draw_remainder(client.think_time, rng)
    if not leads:
        return wait_s
    warmup_s = scenario.warmup - client.start_after
    return min(wait_s, (warmup_s + _INTO_THE_WINDOW_S if warmup_s > 0 else 0) + _stagger_s(scenario, name))


def _stagger_s(scenario: Scenario, name: str) -> float:
    """The leading users of many clients would be a burst themselves, so they spread over the window."""
    client = scenario.clients[name]
    together = [
        other_name
        for other_name, other in scenario.clients.items()
        if other.closed_loop and other.think_time and other.start_after == client.start_after
    ]
    if len(together) <= _FEW_CLIENTS:
        return 0
    window_s = scenario.window_s()
    left_s = typical(client.think_time) if window_s is None else window_s - max(0, client.start_after - scenario.warmup)
    return max(0, left_s) * together.index(name) / len(together)
