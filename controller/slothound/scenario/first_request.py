"""When a closed-loop user first asks. Users who think are met in the middle of it, and do not all ask at once."""

from random import Random

from slothound.scenario.distributions import draw_remainder, typical
from slothound.scenario.model import Scenario

_FEW_CLIENTS = 4  # so many may each send one request at the same moment
_INTO_THE_WINDOW_S = 1e-3


def first_wait_s(scenario: Scenario, name: str, rng: Random, *, leads: bool) -> float:
    """From the client's start. The user that `leads` asks by the time the window opens, so no client is left out."""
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
