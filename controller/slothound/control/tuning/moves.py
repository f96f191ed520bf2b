"""Which launch to measure next. It changes one setting of the best so far, and is pure.

First come the settings at which the diagnosis points, each by bisection, since a small step often changes nothing and
the far end may be the worst of all. Then every other setting is moved one step each way. Last, the nearest values
that lost beside an earlier leader get another try.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slothound.analysis.tuning.candidates import leader_of
from slothound.analysis.tuning.model import Bottleneck, Candidate
from slothound.scenario.model import Search
from slothound.servers.tuning.settings import HIGHER, LOWER, TunableSetting

_RETRIED_CAUSES = 2
_FAR_OFF_ROOM, _BOLD_ROOM, _AMPLE_ROOM = -3, -1, 0.7
_LOAD_STEP = 1.4


class Move(NamedTuple):
    choice: dict[str, Any]  # the leader's, with one value changed
    key: str
    cause: Bottleneck | None  # that points this way


def moves(settings: Sequence[TunableSetting], candidates: list[Candidate], *, waits_count: bool) -> Iterator[Move]:
    """The most promising first. Some may have been measured already.

    Unless `waits_count` in the aims, no move lengthens the queue: one slot cures any freeze, by serving nobody else.
    """
    leader = leader_of(candidates)
    own = ((each, leader.settings[each.key]) for each in settings if each.key in leader.settings)
    choice = {each.key: value for each, value in own if value in each.values}
    pointed = [(cause, each, each.hints[cause]) for cause in leader.causes for each in settings if cause in each.hints]

    def ahead(setting: TunableSetting, way: int) -> list[Any]:
        if setting.hints.get("queue") == -way and not (waits_count or setting.given):
            return []
        return _beyond(setting, leader.settings.get(setting.key, setting.default), way)

    def tried(setting: TunableSetting, among: list[Candidate]) -> list[Any]:
        return [each.settings.get(setting.key, setting.default) for each in among]

    at_this_load = [each for each in candidates if each.load == leader.load]
    for cause, setting, way in pointed:
        values = ahead(setting, way)
        untried = next(
            (index for index, value in enumerate(values) if value in tried(setting, candidates)), len(values)
        )
        bold = untried < len(values) or (leader.room or 0) < _BOLD_ROOM  # a limit is known, or there is far to go
        middle = untried // 2 if bold else (untried - 1) // 2
        for value in values[middle:untried]:
            yield Move(choice | {setting.key: value}, setting.key, cause)
    for setting in sorted(settings, key=lambda each: not each.given):
        nearest = [value for way in (LOWER, HIGHER) for value in ahead(setting, way)[:1]]
        for value in setting.values if setting.given else () if setting.needs_hint else nearest:
            if value not in tried(setting, candidates):
                yield Move(choice | {setting.key: value}, setting.key, None)
    failures = [each for each in at_this_load if each.outcome == "failed"]
    for cause, setting, way in pointed:
        for value in ahead(setting, way)[:1] if cause in leader.causes[:_RETRIED_CAUSES] else ():
            if value not in tried(setting, failures):
                yield Move(choice | {setting.key: value}, setting.key, cause)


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
