"""When a step may end before its cell's own length."""

from slothound.analysis.requests.limits import request_limits
from slothound.analysis.requests.misses import ROUND_S, Tested, load_kind, passes_shown
from slothound.analysis.statistics.sequential import OPEN_LOOP
from slothound.scenario.model import DEFAULT_DURATION_S, Scenario

# One bad moment hits every request in flight and those that queue behind them, and is no breach of a percentile.
_FAIL_LIFETIMES, _MANY_REQUESTS = 4, 72  # with so many, half as long will do
_GROWTH_LIMITS = 10  # arrivals 10% above what the server takes need so many times a limit to queue up to it


def is_over(found: Tested, scenario: Scenario, most_rounds: float, own_window_s: float) -> bool:
    """`found` covers the step's earlier attempts too, and `own_window_s` only this one."""
    breaches = [limit for limit, test in found.tests.items() if test.side == "fail" and test.settled]
    if any(_lasting(found) or not limit.allowed for limit in breaches):
        return True
    if all(limit and limit.allowed for limit in request_limits(scenario).values()):
        done = passes_shown(found, scenario, to_stop=True) or found.rounds >= most_rounds
        return done and found.rounds >= 1 and not _queue_may_grow(found, scenario)
    # Some gate has no test, so only the cell's whole length can pass it.
    if scenario.duration or scenario.requests or own_window_s < DEFAULT_DURATION_S or found.rounds < 1:
        return False
    doubted = any(limit.allowed and test.misses and not test.settled for limit, test in found.tests.items())
    return not doubted or found.rounds >= most_rounds


def has_verdict(found: Tested, scenario: Scenario) -> bool:
    """Whether the step would count for something, if it had to end now."""
    breach = any(test.side == "fail" and test.shown for test in found.tests.values())
    enough = all(test.requests >= limit.samples for limit, test in found.tests.items() if limit.times)
    passes = enough and passes_shown(found, scenario) and not _queue_may_grow(found, scenario)
    return _lasting(found) and (breach or passes)


def _lasting(found: Tested) -> bool:
    many = any(test.requests >= _MANY_REQUESTS for test in found.tests.values())
    return found.window_s >= max(ROUND_S, _FAIL_LIFETIMES * found.lifetime_s / (1 + many))


def _queue_may_grow(found: Tested, scenario: Scenario) -> bool:
    limits_s = [limit_s for limit in found.tests for limit_s in limit.times.values()]
    return load_kind(scenario) == OPEN_LOOP and found.window_s < _GROWTH_LIMITS * max(limits_s, default=0)
