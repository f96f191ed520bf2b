"""Where a search's steps put the limit, and which values are left to measure. The values lie on a grid.

Only a breach lowers the ceiling. If the values just under it are not proven, a second search finds the highest one that
is. A gate that cannot be judged at all never sends the search down: less load would give it even fewer samples. A
value's latest result counts, so a repeat that disagrees moves the search on.

Where the gates break suddenly, the search goes on to neighbours on the grid. Where misses grow little by little, the
values next to the limit would take the most requests and tell the least, so it ends within its tolerance. Close calls
draw on one allowance of requests, and once that is spent, twice the tolerance will do.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from slothound.analysis.gates import Result
from slothound.analysis.statistics.sequential import TOLERANCE
from slothound.scenario.model import Search

BISECTIONS = 3  # the search stops after this many bisections' worth of steps, however noisy the server
ALLOWANCE = 4  # in rounds, beyond the first of each step
_STEP_ROUNDS = 0.5  # what even the shortest step costs of that
_EASY_ROUNDS = 1.5  # a pass that took no longer was no close call
_LEAST_ROUNDS = 2  # that are worth spending on a close call
_LED_STEPS = 4  # after these, a prediction has had its chance


class Step(NamedTuple):
    """One attempt, judged together with the earlier ones of its value."""

    value: float
    result: Result
    settled: bool = False  # by the sequential test
    rounds: float = 0  # none without that test
    misses: bool = False  # some request missed a limit


class Boundary(NamedTuple):
    passes: float | None
    fails: float | None
    confirmed: bool
    unproven: float | None = None  # the highest value between the two


class Aim(NamedTuple):
    """The predicted knee, and a value on each side that is far enough from it to be settled soon."""

    passes: float
    knee: float
    fails: float


def points(search: Search) -> int:
    return math.floor((search.max - search.min) / search.step + 1e-9) + 1


def value_at(search: Search, index: int) -> float:
    return round(search.min + index * search.step, 9)


def max_steps(search: Search) -> int:
    return BISECTIONS * (math.ceil(math.log2(max(0, search.max - search.min) / search.step + 2)) + 2)


def allowance(search: Search) -> float:
    return ALLOWANCE * (TOLERANCE / search.tolerance) ** 2


class SearchState:
    def __init__(self, search: Search, steps: Sequence[Step]) -> None:
        self._search, self._count, self._points = search, len(steps), points(search)
        self._steps: dict[int, list[Step]] = {}
        for step in steps:
            self._steps.setdefault(self._index(step.value), []).append(step)
        self._last = {index: each[-1] for index, each in self._steps.items()}
        # The highest proven point under the lowest breach, and that breach. Either is off the grid if there is none.
        self._fails = min((index for index, step in self._last.items() if step.result == "fail"), default=self._points)
        proven = (index for index, step in self._last.items() if step.result == "pass" and not self._failed(index))
        self._passes = max((index for index in proven if index < self._fails), default=-1)
        self._rounds_left = allowance(search) - sum(max(_STEP_ROUNDS, step.rounds - 1) for step in self._last.values())

    def next_value(self, aim: Aim | None = None) -> float | None:
        """None when the search is over. That never depends on `aim`."""
        if self._count >= max_steps(self._search):
            return None
        doubted = (index for index in self._between() if self._last[index].result != "unknown")
        for high in (self._fails, min(doubted, default=self._fails)):
            low = max((index for index in self._last if index < high), default=-1)
            if not self._closed(low, high):
                return value_at(self._search, self._inside(low, high, aim))
            if again := [index for index in (low, high) if self._needs_repeat(index)]:
                return value_at(self._search, again[0])
        return value_at(self._search, self._passes) if self._needs_repeat(self._passes) else None

    def most_rounds(self, value: float) -> float:
        """For the step at that value."""
        search = self._search
        if self._within(self._passes, self._fails, search.tolerance):
            return 1
        if self._within(self._passes, self._index(value), 2 * search.tolerance):
            return max(_LEAST_ROUNDS, self._rounds_left)
        return 1 + allowance(search)

    def steps_left(self) -> int:
        """An estimate."""
        low, high = max(0, self._passes), min(self._fails, self._points - 1)
        finest = max(1, self._search.tolerance * value_at(self._search, high) / self._search.step)
        both_sides = self._passes >= 0 and self._fails < self._points
        return max(1, math.ceil(math.log2(max(1, (high - low) / finest)))) if both_sides else 2 + (not self._count)

    def boundary(self) -> Boundary:
        passes, fails = self._passes, self._fails
        sides = [self._steps[index] for index in (passes, fails) if index in self._steps]
        agreed = all(len(each) > 1 or each[-1].settled for each in sides)
        agreed &= not any({"pass", "fail"} <= {step.result for step in each} for each in sides)
        agreed &= not any(self._failed(index) for index in self._steps if index < passes)
        values = {index: value_at(self._search, index) for index in self._steps}
        unproven = values.get(max(self._between(), default=-1))
        return Boundary(values.get(passes), values.get(fails), agreed and fails - passes == 1, unproven)

    def _index(self, value: float) -> int:
        return round((value - self._search.min) / self._search.step)

    def _failed(self, index: int) -> bool:
        return any(step.result == "fail" for step in self._steps[index])

    def _between(self) -> list[int]:
        return [index for index in self._steps if self._passes < index < self._fails]

    def _within(self, low: int, high: int, share: float) -> bool:
        """Whether all that lies under `high` is within that share of `low`."""
        return low >= 0 and value_at(self._search, high - 1) <= (1 + share) * value_at(self._search, low) + 1e-9

    def _closed(self, low: int, high: int) -> bool:
        if high - low <= 1 or not {low, high} <= self._last.keys() or not self._last[low].rounds:
            return high - low <= 1
        below, tolerance = self._last[low], self._search.tolerance
        if high != self._fails:  # it is only not proven, so it lies inside the range
            return self._within(low, high + 1, tolerance)
        close_call = any(step.rounds > _EASY_ROUNDS for step in self._last.values())
        if close_call:
            return self._within(low, high, tolerance if self._rounds_left >= _LEAST_ROUNDS else 2 * tolerance)
        sudden = below.settled and not below.misses and self._last[high].settled
        return not sudden and self._within(low, high, tolerance)

    def _needs_repeat(self, index: int) -> bool:
        """A step that the sequential test did not settle, and that was shorter than a round, is measured twice."""
        steps = self._steps.get(index, [])
        return len(steps) == 1 and not steps[0].settled and steps[0].rounds < 1

    def _inside(self, low: int, high: int, aim: Aim | None) -> int:
        middle = (low + high) // 2
        if aim is None:
            return middle
        passes, knee, fails = map(self._index, aim)
        # While only one side is known, each step reaches further than the last, whatever was predicted.
        known = sum(step.result == "fail" for step in self._last.values()) if low < 0 else self._count
        reach = 1 + TOLERANCE * 3 ** max(0, known - 1)
        if low < 0 and high not in self._last:
            wanted = passes
        elif low < 0:  # a prediction that found no knee knows nothing of this breach
            wanted = (
                min(passes, self._index(value_at(self._search, high) / reach)) if knee < self._points - 1 else middle
            )
        elif high not in self._last:
            wanted = max(fails, self._index(value_at(self._search, low) * reach))
        else:
            led = [index for index in (passes, knee, fails) if low < index < high and self._count < _LED_STEPS]
            wanted = led[0] if led else middle
        return min(max(wanted, low + 1), high - 1)
