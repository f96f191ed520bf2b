"""The capacity search: bisection on a grid, and then one confirming repeat on each side of the boundary.

A value's latest result steers the search, so a confirmation that disagrees moves it on. The answer is the highest
value below the boundary that never failed.
"""

import math
from typing import NamedTuple

from slothound.scenario.model import Search

History = list[tuple[float, bool]]
ROUNDS = 3  # the search stops after this many bisections' worth of probes, however noisy the server


class Boundary(NamedTuple):
    passes: float | None
    fails: float | None
    confirmed: bool


def next_probe(search: Search, history: History) -> float | None:
    """The value to measure next, or None when the search is over. `history` is every (value, gates passed) so far."""
    points = math.floor((search.max - search.min) / search.step + 1e-9) + 1
    if len(history) >= max_probes(search):
        return None
    results = _results(search, history)
    high = min((index for index, passed in results.items() if not passed[-1]), default=points)
    low = max((index for index in results if index < high), default=-1)
    if high - low > 1:
        return _value(search, (low + high) // 2)
    return next((_value(search, index) for index in (low, high) if len(results.get(index, ())) == 1), None)


def max_probes(search: Search) -> int:
    return ROUNDS * (math.ceil(math.log2(max(0, search.max - search.min) / search.step + 2)) + 2)


def boundary(search: Search, history: History) -> Boundary:
    results = _results(search, history)
    ceiling = min((index for index, passed in results.items() if not passed[-1]), default=math.inf)
    low = max((index for index, passed in results.items() if index < ceiling and all(passed)), default=None)
    failed = (index for index, passed in results.items() if not all(passed) and (low is None or index > low))
    high = min(failed, default=None)
    sides = [index for index in (low, high) if index is not None]
    adjacent = low is None or high is None or high - low == 1
    return Boundary(
        None if low is None else _value(search, low),
        None if high is None else _value(search, high),
        adjacent and bool(sides) and all(len(results[index]) > 1 and len(set(results[index])) == 1 for index in sides),
    )


def _results(search: Search, history: History) -> dict[int, list[bool]]:
    results: dict[int, list[bool]] = {}
    for value, passed in history:
        results.setdefault(round((value - search.min) / search.step), []).append(passed)
    return results


def _value(search: Search, index: int) -> float:
    return round(search.min + index * search.step, 9)
