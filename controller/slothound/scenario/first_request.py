"""When a closed-loop user first asks. Users who think are met in the middle of it, and do not all ask at once."""

from functools import lru_cache
from itertools import accumulate
from random import Random
from typing import Any

from slothound.scenario.distributions import Distribution, Time, typical
from slothound.scenario.model import Scenario

_STEPS = 2000
_FEW_CLIENTS = 4  # so many may each send one request at the same moment
_INTO_THE_WINDOW_S = 1e-3


def first_wait_s(scenario: Scenario, name: str, rng: Random, *, leads: bool) -> float:
    """From the client's start. The user that `leads` asks by the time the window opens, so no client is left out."""
    client = scenario.clients[name]
    if not client.think_time or (client.max_requests and client.max_requests <= client.workload.turns):
        return 0
    wait_s = residual_s(client.think_time, rng)
    if not leads:
        return wait_s
    warmup_s = scenario.warmup - client.start_after
    return min(wait_s, (warmup_s + _INTO_THE_WINDOW_S if warmup_s > 0 else 0) + _turn_s(scenario, name))


def residual_s(think_time: Time, rng: Random) -> float:
    """What is left of a think time at a random moment. A long one is the more likely to hold that moment."""
    if not isinstance(think_time, Distribution):
        return rng.random() * think_time
    if think_time.dist == "choice":
        values, weights = think_time.choices()
        lengths = list(accumulate(value * weight for value, weight in zip(values, weights, strict=True)))
    else:
        values, lengths = _spread(think_time)
    return rng.random() * rng.choices(values, cum_weights=lengths)[0] if lengths[-1] else 0


@lru_cache
def _spread(think_time: Distribution[Any]) -> tuple[list[float], list[float]]:
    values = [think_time.quantile((step + 0.5) / _STEPS) for step in range(_STEPS)]
    return values, list(accumulate(values))


def _turn_s(scenario: Scenario, name: str) -> float:
    """The leading users of many clients would be a crowd themselves, so they spread over the window."""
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
