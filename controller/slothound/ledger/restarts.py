"""Evidence that a server restarted too quickly for anyone to find it down. It has no I/O and no clock.

Each piece of evidence has an innocent cause too: a full listen queue refuses connections on macOS, a proxy may cut one
stream, and a balancer may show the slots of one server and then another's. So it takes two. That a slot takes a task
older than its last one is no evidence at all.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from slothound.records.types import Request, ServerFacts, SlotSample

RENUMBERED = "its task numbers began again"
CUT_AND_REFUSED = "it cut its streams and refused connections"
_TOGETHER_S = 5  # two pieces of evidence within this time have one cause
_SETTLE_S = 1  # by then every stream that a restart cut has been reported
_CLOSE_S = 0.25  # how far apart the streams of one dying server may end
_BAD_GATEWAY = 502
_MAX_IDS = 10_000


@dataclass
class _Numbering:
    """The task numbers of one model. They rise in the order in which requests arrive, and are never used twice."""

    floor: int | None = None  # no later task can be below this
    slots: Sequence[SlotSample] = ()
    newest: int = -1
    floors: dict[int, int] = field(default_factory=dict)  # by request id: the newest task seen before it was sent

    def began_again(self, slots: Sequence[SlotSample]) -> bool:
        before = {each.slot: each for each in self.slots}
        ids = {each.task: each.seed for each in self.slots if _has_task(each)}
        for slot in slots:
            last = before.get(slot.slot)
            if last is None or (slot.task, slot.seed) == (last.task, last.seed) or not _has_task(slot):
                continue
            assert slot.task is not None
            too_low = slot.task <= max(self.floor or -1, self.floors.get(slot.seed or -1, -1))
            if too_low or ids.get(slot.task, slot.seed) != slot.seed:
                return True
        return False

    def forgotten(self, slots: Sequence[SlotSample]) -> bool:
        """An idle slot goes on showing its last task, on a server where one was seen to."""
        remembers = any(_has_task(each) and not each.busy for each in self.slots) or self.floor not in (None, -1)
        had = {each.slot for each in self.slots if _has_task(each)}
        return remembers and any(each.slot in had and not _has_task(each) for each in slots)


def _has_task(slot: SlotSample) -> bool:
    return slot.task is not None and slot.task >= 0


class RestartDetector:
    def __init__(self, facts: ServerFacts) -> None:
        self.refused_at = -math.inf  # when a connection last was
        self._router = facts.router
        self._last_slots = list(accumulate(facts.model_slots.values()))
        self._models: dict[int, _Numbering] = {}
        self._running: dict[int, float] = {}  # by request id: when it was sent
        self._polled_at = self._cut_at = self._failed_at = self._renumbered_at = -math.inf
        self._survived = False  # a request that was sent before the last cut lived on after it
        self._emptied = False

    def add_requests(self, started: Iterable[Request], ended: Sequence[Request]) -> None:
        for request in started:
            if not request.paced:  # a slow reader learns late that its server has gone
                self._running[request.seed] = request.sent_at or 0
            for model in self._models.values() if (request.sent_at or 0) > self._polled_at else ():
                model.floors[request.seed] = model.newest
                if len(model.floors) > _MAX_IDS:
                    del model.floors[next(iter(model.floors))]
        for request in ended:
            self._running.pop(request.seed, None)
            if request.outcome == "truncated" and request.closed_at:
                self._cut_at, self._survived = request.closed_at, False
            if request.outcome == "truncated" or request.status == _BAD_GATEWAY:
                self._failed_at = request.closed_at or self._failed_at
        self._survived |= any(
            each.outcome not in ("truncated", "server_error", "connect_error")
            and not each.paced
            and (each.sent_at or math.inf) + _CLOSE_S < self._cut_at < (each.closed_at or 0) - _CLOSE_S
            for each in ended
        )

    def add_slots(self, slots: Sequence[SlotSample]) -> None:
        groups: dict[int, list[SlotSample]] = {}
        for slot in slots:
            groups.setdefault(sum(slot.slot >= end for end in self._last_slots), []).append(slot)
        for number, group in groups.items():
            model, at = self._models.setdefault(number, _Numbering()), group[0].answered_at
            newest = max(-1 if each.task is None else each.task for each in group)
            if (forgotten := model.forgotten(group)) or model.began_again(group):
                self._renumbered_at = at
                # A router unloads a model that is not in use, and loads it afresh.
                self._emptied |= forgotten and newest < 0 and not self._router
                model = self._models[number] = _Numbering()
            if not model.slots and not any(each.busy for each in group):
                model.floor = newest
            model.slots, model.newest, self._polled_at = group, max(model.newest, newest), max(self._polled_at, at)

    def evidence(self, now: float) -> str | None:
        if self._emptied or any(_together(self._renumbered_at, at) for at in (self.refused_at, self._failed_at)):
            return RENUMBERED
        outlived = self._survived or any(sent_at + _CLOSE_S < self._cut_at for sent_at in self._running.values())
        if outlived or now < self._cut_at + _SETTLE_S:
            return None
        return CUT_AND_REFUSED if _together(self.refused_at, self._cut_at) else None


def _together(one_at: float, other_at: float) -> bool:
    return math.isfinite(one_at) and abs(one_at - other_at) < _TOGETHER_S
