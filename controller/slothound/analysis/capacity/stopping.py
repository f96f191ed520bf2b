"""When a step may end before its cell's own length."""

from slothound.analysis.requests.limits import request_limits
from slothound.analysis.requests.misses import ROUND_S, Tested, passes_shown
from slothound.scenario.model import DEFAULT_DURATION_S, Scenario

_FAIL_LIFETIMES = 2  # one bad moment hits every request in flight, and is no breach of a percentile
_GROWTH_LIMITS = 10  # arrivals 10% above what the server takes need so many times a limit to queue up to it


def is_over(found: Tested, scenario: Scenario, most_rounds: float, own_window_s: float) -> bool:
    """`found` covers the step's earlier attempts too, and `own_window_s` only this one."""
    lasting = found.window_s >= max(ROUND_S, _FAIL_LIFETIMES * found.lifetime_s)
    breaches = [limit for limit, test in found.tests.items() if test.side == "fail" and test.settled]
    if any(lasting or not limit.allowed for limit in breaches):
        return True
    if all(limit and limit.allowed for limit in request_limits(scenario).values()):
        settled = passes_shown(found, scenario, to_stop=True)
        return _may_pass(found, scenario) and (settled or found.rounds >= most_rounds)
    # Some gate has no test, so only the cell's whole length can pass it.
    if scenario.duration or scenario.requests or own_window_s < DEFAULT_DURATION_S or found.rounds < 1:
        return False
    doubted = any(limit.allowed and test.misses and not test.settled for limit, test in found.tests.items())
    return not doubted or found.rounds >= most_rounds


def _may_pass(found: Tested, scenario: Scenario) -> bool:
    limits_s = [limit_s for limit in found.tests for limit_s in limit.times.values()]
    open_loop = any(client.arrivals for client in scenario.clients.values())
    return found.rounds >= 1 and not (open_loop and found.window_s < _GROWTH_LIMITS * max(limits_s, default=0))
