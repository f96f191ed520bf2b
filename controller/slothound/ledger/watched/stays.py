"""Who is in the server, and since when: from /slots, from the log, or from no more than a count."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from slothound.ledger.inputs import SlotPoll
from slothound.ledger.occupancy import between
from slothound.ledger.slot_time import Bounded, State
from slothound.ledger.watched.connections import SocketRequest
from slothound.ledger.watched.model import WatchCode
from slothound.records.types import SlotSample
from slothound.records.watched import LoggedEvent

_MOST_LOGGED = 1000
_SLOW_POLL_S = 0.5


@dataclass(frozen=True)
class ServerObservation(SlotPoll):
    """An answered poll, with the reading of the sockets that followed it; or that reading alone."""

    running: int | None = None  # None without slots or a gauge
    full: bool | None = None
    read_at: float | None = None  # None if the sockets could not be seen
    direct: bool = False
    cores: float | None = None  # that the server used since the last reading
    waiting: int | None = None  # `queued` or, without that gauge, what the sockets show

    @cached_property
    def may_queue(self) -> bool:
        return self.full is not False if self.queued is None else self.queued > 0


@dataclass(eq=False)
class Stay:
    """One request's time in a slot."""

    start: Bounded
    polled_at: float  # when the first poll that showed it was sent
    asked_after_at: float  # its request came later, unless that was `queued`
    asked_by: float  # and no later than this, whatever the log's clock says
    queued: bool
    slot: int | None = None
    task: int | None = None
    stream: bool | None = None
    end: Bounded | None = None
    seen_at: float = 0  # it was still there then
    decoded: int | None = None
    tokens_per_s: float | None = None  # since the poll before; None until its count has moved
    cancelled: Bounded | None = None  # by the log
    # The rest is for owners.py to fill.
    owner: SocketRequest | None = None  # the likeliest
    client: str | None = None
    read_at: float = math.inf  # the sockets have been read ever since
    connected: bool = False  # its client is known to be there
    presumed: bool = True  # that rests only on its connection having come at the right time
    left_at: float | None = None  # an estimate of when its client went away
    uncounted_tokens: float = 0  # made after the hang-up; they count once it leaks
    doubt: WatchCode | None = None
    doubted_at: float = math.inf
    doubted_s: float = 0  # from the first poll that left its client in doubt to the latest
    proof: WatchCode | None = None  # that it has leaked

    @property
    def has_left(self) -> bool:
        """A request can end between a poll and the reading of the sockets, so one reading without it says little."""
        return self.left_at is not None and bool(
            self.doubted_s or (self.owner and self.owner.held and self.owner.hung_up)
        )

    @property
    def state(self) -> State:
        """Until its client leaves."""
        return "serving" if self.doubt in (None, "hidden") or self.left_at else "foreign"


@dataclass
class _LoggedTask:
    slot: int | None
    launched: Bounded | None = None
    cancelled: Bounded | None = None
    released: Bounded | None = None
    counted: bool = False


class StayTracker:
    def __init__(self) -> None:
        self.running: dict[Hashable, Stay] = {}
        self._logged: dict[int, _LoggedTask] = {}

    def add_event(self, event: LoggedEvent) -> None:
        at = Bounded(event.at - event.clock_error_s, event.at, event.at + event.clock_error_s)
        if event.kind in ("launched", "idle"):  # in case a line was lost
            for other in self._logged.values():
                if other.launched and not other.released and event.slot in (None, other.slot):
                    other.released = at._replace(low=other.launched.low)
        if event.task is None or event.kind not in ("launched", "cancelled", "released"):
            return
        task = self._logged.setdefault(event.task, _LoggedTask(event.slot))
        if event.kind == "launched":
            task.slot, task.launched = event.slot, at
        elif event.kind == "released":
            task.released = at
        else:
            task.cancelled = task.cancelled or at
        if len(self._logged) > _MOST_LOGGED:
            del self._logged[next(iter(self._logged))]

    def logged_slots(self, now: ServerObservation) -> list[SlotSample]:
        """The busy slots, as /slots would show them."""
        return [
            SlotSample(0, 0, now.sent_at, now.at, task.slot, True, task=number)
            for number, task in self._logged.items()
            if task.launched and task.launched.estimate <= now.at and task.slot is not None
            if task.released is None or task.released.estimate > now.at
        ]

    def follow_slots(
        self, before: ServerObservation | None, now: ServerObservation, slots: list[SlotSample]
    ) -> list[Stay]:
        """Returns all that held a slot since `before`."""
        shown = {(each.slot, each.task): each for each in slots if each.busy}
        stays = self._follow(before, now, dict.fromkeys(shown))
        for key, sample in shown.items():
            stay = self.running[key]
            if before and sample.decoded is not None and stay.decoded is not None:
                gain = sample.decoded - stay.decoded if sample.decoded >= stay.decoded else sample.decoded
                if gain or stay.tokens_per_s is not None:
                    stay.tokens_per_s = gain / max(now.at - before.at, 1e-3)
            stay.slot, stay.task, stay.stream, stay.decoded = sample.slot, sample.task, sample.stream, sample.decoded
        for stay in stays:
            if stay.task is not None and (logged := self._logged.get(stay.task)):
                _date(stay, logged)
                if logged.launched and not now.slots:
                    stay.asked_by = max(stay.asked_by, logged.launched.high)
                    stay.queued |= logged.launched.high < stay.asked_after_at  # it is older than it seemed
        return stays + (self._between_polls(before, now) or self._in_long_batch(before, now))

    def _in_long_batch(self, before: ServerObservation | None, now: ServerObservation) -> list[Stay]:
        """One that kept the poll waiting and ended with its prefill shows only as an idle slot's last task."""
        in_prefill = any(stay.tokens_per_s is None for stay in self.running.values())
        if before is None or in_prefill or now.at - now.sent_at < _SLOW_POLL_S:
            return []
        pairs = zip(before.slots, now.slots, strict=False)
        ended = [slot for was, slot in pairs if not slot.busy and slot.task != was.task]
        if (last := min(ended, key=lambda slot: slot.decoded or 0, default=None)) is None:
            return []
        start = Bounded(before.sent_at, (before.at + now.sent_at) / 2, now.at)
        return [_ended_stay(start, start._replace(estimate=now.at), last.slot, last.task, before, now)]

    def follow_count(
        self, before: ServerObservation | None, now: ServerObservation, present: dict[Hashable, SocketRequest | None]
    ) -> list[Stay]:
        stays = self._follow(before, now, present)
        for stay in stays:
            if owner := stay.owner:
                # Without times, an idle connection can make up a gauge's count in place of a request that was reset.
                fresh = now.running is None and owner.asked.high >= stay.asked_after_at > -math.inf
                stay.connected = owner.progress != "untimed" or fresh
        self._between_polls(None, now)
        return stays

    def _follow(
        self, before: ServerObservation | None, now: ServerObservation, present: dict[Hashable, SocketRequest | None]
    ) -> list[Stay]:
        """A poll that was slow waited for a long batch, in which no slot changed hands."""
        after_at = before.sent_at if before else -math.inf
        at = Bounded(after_at, (before.at + now.sent_at) / 2 if before else now.at, now.at)
        stays = list(self.running.values())
        for key in self.running.keys() - present.keys():
            self.running.pop(key).end = at
        for key, owner in present.items():
            if key not in self.running:
                self.running[key] = Stay(at, now.sent_at, after_at, now.at, not before or before.may_queue, owner=owner)
                stays.append(self.running[key])
            self.running[key].seen_at = now.sent_at
        return stays

    def _between_polls(self, before: ServerObservation | None, now: ServerObservation) -> list[Stay]:
        """Those that only the log shows."""
        stays, running = [], {stay.task for stay in self.running.values()}
        for number, task in list(self._logged.items()):
            if task.released and task.released.estimate <= now.at and number not in running:
                del self._logged[number]
                if before and task.launched and not task.counted:
                    stays.append(_ended_stay(task.launched, task.released, task.slot, number, before, now))
                    stays[-1].cancelled = task.cancelled
        return stays

    def forget(self) -> None:
        self.running.clear()
        self._logged.clear()


def _ended_stay(
    start: Bounded, end: Bounded, slot: int | None, task: int | None, before: ServerObservation, now: ServerObservation
) -> Stay:
    stay = Stay(start, now.sent_at, before.sent_at, now.at, before.may_queue, slot, task, end=end, seen_at=end.low)
    stay.doubt = None if now.read_at else "no_sockets"
    return stay


def _date(stay: Stay, logged: _LoggedTask) -> None:
    """The log narrows what the polls allow, and never overrules them."""
    logged.counted, stay.cancelled = True, logged.cancelled
    if logged.launched:
        stay.start = _within(logged.launched, stay.start)
    if logged.released and stay.end:
        stay.end = _within(logged.released, stay.end)
        stay.seen_at = stay.end.low


def _within(logged: Bounded, polled: Bounded) -> Bounded:
    low, high = max(logged.low, polled.low), min(logged.high, polled.high)
    return between(low, logged.estimate, high) if low <= high else polled
