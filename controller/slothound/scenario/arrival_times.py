"""When open-loop requests fall due, in seconds from the client's start. A pure function of its random numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from random import Random

from slothound.scenario.clients import Arrivals


def arrival_times(arrivals: Arrivals, recorded_s: Sequence[float], rng: Random) -> Iterator[float]:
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
