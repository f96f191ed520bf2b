"""The capacity search: bisection on a grid, and then one confirming repeat on each side of the boundary.

Only a breach lowers the ceiling. If the values just under it are not proven, because a bound still crosses a limit, a
second bisection finds the highest one that is. A gate that cannot be judged at all never sends the search down: less
load would give it even fewer samples. A value's latest result counts, so a repeat that disagrees moves the search on.
"""

import math
from typing import NamedTuple

from slothound.analysis.gates import Result
from slothound.scenario.model import Search

History = list[tuple[float, Result]]  # each probe's value, and the result of all its repeats up to then
ROUNDS = 3  # the search stops after this many bisections' worth of probes, however noisy the server


class Boundary(NamedTuple):
    passes: float | None
    fails: float | None
    confirmed: bool
    unproven: float | None = None  # the highest value between the two


def next_probe(search: Search, history: History) -> float | None:
    """The value to measure next, or None when the search is over."""
    if len(history) >= max_probes(search):
        return None
    results = _results(search, history)
    passes, fails = _sides(search, results)
    doubted = (index for index, each in results.items() if passes < index < fails and each[-1] != "unknown")
    for high in (fails, min(doubted, default=fails)):
        low = max((index for index in results if index < high), default=-1)
        if high - low > 1:
            return _value(search, (low + high) // 2)
        if unconfirmed := [index for index in (low, high) if len(results.get(index, ())) == 1]:
            return _value(search, unconfirmed[0])
    return _value(search, passes) if len(results.get(passes, ())) == 1 else None


def max_probes(search: Search) -> int:
    return ROUNDS * (math.ceil(math.log2(max(0, search.max - search.min) / search.step + 2)) + 2)


def boundary(search: Search, history: History) -> Boundary:
    results = _results(search, history)
    passes, fails = _sides(search, results)
    unproven = max((index for index in results if passes < index < fails), default=None)
    sides = [results[index] for index in (passes, fails) if index in results]
    agreed = all(len(each) > 1 and not {"pass", "fail"} <= set(each) for each in sides)
    agreed &= all("fail" not in each for index, each in results.items() if index < passes)
    return Boundary(
        _value(search, passes) if passes in results else None,
        _value(search, fails) if fails in results else None,
        agreed and fails - passes == 1,
        None if unproven is None else _value(search, unproven),
    )


def _sides(search: Search, results: dict[int, list[Result]]) -> tuple[int, int]:
    """The highest proven point under the lowest breach, and that breach. Either is off the grid if there is none."""
    points = math.floor((search.max - search.min) / search.step + 1e-9) + 1
    fails = min((index for index, each in results.items() if each[-1] == "fail"), default=points)
    proven = (index for index, each in results.items() if index < fails and each[-1] == "pass" and "fail" not in each)
    return max(proven, default=-1), fails


def _results(search: Search, history: History) -> dict[int, list[Result]]:
    results: dict[int, list[Result]] = {}
    for value, result in history:
        results.setdefault(round((value - search.min) / search.step), []).append(result)
    return results


def _value(search: Search, index: int) -> float:
    return round(search.min + index * search.step, 9)
