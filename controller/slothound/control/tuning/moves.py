"""Which launch to measure next. It changes one setting of the best so far, and is pure.

First come the settings at which the diagnosis points, each by bisection, since a small step often changes nothing and
the far end may be the worst of all. Then every other setting is moved one step each way. Last, the nearest values
that lost beside an earlier leader get another try, and so does the runner-up.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from slothound.analysis.tuning.candidates import leader_of
from slothound.analysis.tuning.model import Bottleneck, Candidate
from slothound.scenario.model import Search
from slothound.servers.tuning.settings import HIGHER, LOWER, TunableSetting

_RETRIED_CAUSES = 2
_FAR_OFF_ROOM, _BOLD_ROOM, _AMPLE_ROOM = -3, -1, 0.7
_LOAD_STEP = 1.4
_NEAR_COST = 0.2


class Move(NamedTuple):
    choice: dict[str, Any]  # a measured candidate's, with one value changed
    key: str
    cause: Bottleneck | None  # that points this way


def moves(settings: Sequence[TunableSetting], candidates: list[Candidate], *, waits_count: bool) -> Iterator[Move]:
    """The most promising first. Some may have been measured already.

    Unless `waits_count` in the aims, no move lengthens the queue: one slot cures any freeze, by serving nobody else.
    """
    leader = leader_of(candidates)

    def ahead(start: Candidate, setting: TunableSetting, way: int) -> list[Any]:
        if setting.hints.get("queue") == -way and not (waits_count or setting.given):
            return []
        return _beyond(setting, _value(start, setting), way)

    def move(start: Candidate, setting: TunableSetting, value: Any, cause: Bottleneck | None = None) -> Move:
        own = {each.key: _value(start, each) for each in settings if _value(start, each) in each.values}
        return Move(own | {setting.key: value}, setting.key, cause)

    for cause, setting in _pointed_at(settings, leader.causes):
        values, tried = ahead(leader, setting, setting.hints[cause]), [_value(each, setting) for each in candidates]
        untried = [*takewhile(lambda value: value not in tried, values)]  # noqa: B023
        first = len(untried) // 2 if untried != values else _stride(len(values), leader.room or 0)
        yield from (move(leader, setting, value, cause) for value in untried[first:])
    for setting in sorted(settings, key=lambda each: not each.given):
        nearest = [value for way in (LOWER, HIGHER) for value in ahead(leader, setting, way)[:1]]
        for value in setting.values if setting.given else () if setting.needs_hint else nearest:
            if all(value != _value(each, setting) for each in candidates):
                yield move(leader, setting, value)
    failures = [each for each in candidates if each.outcome == "failed"]
    for start in (leader, *_runner_up(leader, candidates)):
        for cause, setting in _pointed_at(settings, start.causes[:_RETRIED_CAUSES]):
            for value in ahead(start, setting, setting.hints[cause])[:1]:
                if all(value != _value(each, setting) for each in failures):
                    yield move(start, setting, value, cause)


def _stride(values: int, room: float) -> int:
    """Into values of which none is known: further where there is far to go, but not at once to the very end."""
    return max(0, min((values + 1) // 2, values - 2) if room < _BOLD_ROOM else (values - 1) // 2)


def _value(candidate: Candidate, setting: TunableSetting) -> Any:
    return candidate.settings.get(setting.key, setting.default)


def _pointed_at(
    settings: Sequence[TunableSetting], causes: list[Bottleneck]
) -> list[tuple[Bottleneck, TunableSetting]]:
    return [(cause, setting) for cause in causes for setting in settings if cause in setting.hints]


def _runner_up(leader: Candidate, candidates: list[Candidate]) -> list[Candidate]:
    """One that comes near and is held back by something else, so that two changes together may beat the leader."""
    others = [each for each in candidates if each.load == leader.load and each.causes[:1] != leader.causes[:1]]
    near = [each for each in others if each.cost is not None and each.cost < (leader.cost or 0) + _NEAR_COST]
    return sorted(near, key=lambda each: each.cost or 0)[:1]


def movable_keys(settings: Sequence[TunableSetting], *, waits_count: bool) -> list[str]:
    """Those that are tried whatever the diagnosis."""
    baseline = Candidate(cell=0, settings={}, outcome="measured", led=True)
    return list(dict.fromkeys(move.key for move in moves(settings, [baseline], waits_count=waits_count)))


def _beyond(setting: TunableSetting, now: Any, way: int) -> list[Any]:
    """The values on one side of `now`, the nearest first. `now` need not be one of them."""
    values: list[Any] = list(setting.values)
    if now in values:
        below, above = values.index(now), values.index(now) + 1
    else:
        ordered = all(isinstance(each, int | float) for each in (now, *values))
        below = above = bisect_left(values, now) if ordered else 0
    return values[above:] if way == HIGHER else values[:below][::-1]


def first_load(search: Search) -> float:
    return _on_grid(search, math.sqrt(search.min * search.max))


def next_load(search: Search, candidates: list[Candidate]) -> float | None:
    """Candidates are compared at a load that the leader just fails to hold. None if it is at such a load."""
    leader = leader_of(candidates)
    load, room = leader.load or search.min, -math.inf if leader.room is None else leader.room
    own = {each.load: each.room for each in candidates if each.settings == leader.settings}
    if room > 0:
        higher = max(_on_grid(search, load * (2 if room > _AMPLE_ROOM else _LOAD_STEP)), load + search.step)
        while higher in own:
            higher += search.step
        return _on_grid(search, higher) if _on_grid(search, higher) not in own else None
    lower = _on_grid(search, load / 2)
    never_held = not any(each.settings or (each.room or 0) > 0 for each in candidates)
    return lower if room < _FAR_OFF_ROOM and never_held and lower not in own else None


def _on_grid(search: Search, value: float) -> float:
    steps = min(max(0, round((value - search.min) / search.step)), math.floor((search.max - search.min) / search.step))
    return round(search.min + steps * search.step, 9)
