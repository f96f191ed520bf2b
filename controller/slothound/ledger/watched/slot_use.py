"""Folds observations into a period's slot time, and into episodes of leaks."""

import math
from collections import OrderedDict

from slothound.ledger.slot_time import Bounded
from slothound.ledger.watched import owners
from slothound.ledger.watched.blame import LeakBlame
from slothound.ledger.watched.connections import ConnectionTable
from slothound.ledger.watched.episodes import EpisodeList
from slothound.ledger.watched.intervals import ObservedInterval, StayTime
from slothound.ledger.watched.model import Episode, Source
from slothound.ledger.watched.stays import ServerObservation, Stay, StayTracker
from slothound.ledger.watched.totals import PeriodTotals
from slothound.ledger.watched.without_slots import SeenTurns, rested, running_requests

SAME_LEAK_S = 30  # a client's leaks that lie closer together are one episode
_LONGEST_BUSY_S = 60  # where only the CPU tells that no request is left: a leak could hide in a longer stretch of work
_ROUGHLY_KNOWN_S = 8  # between two polls; a change of hands in a longer time is not placed
_RECENT_TASKS = 256


class SlotUse:
    def __init__(self, slots: int | None, grace_s: float, episodes: EpisodeList) -> None:
        self.table, self.tracker = ConnectionTable(), StayTracker()
        self._slots, self._grace_s, self._episodes = slots, grace_s, episodes
        self._turns, self._blame = SeenTurns(grace_s), LeakBlame(episodes)
        self._doubted_since: list[float] = []
        self._clients: OrderedDict[int, str] = OrderedDict()  # by task
        self._keeps_sockets = False
        self._idle_at: float | None = None

    @property
    def _leaking(self) -> bool:
        return any(kind == "leak" and each.ongoing for (kind, _), each in self._episodes.open.items())

    def client_of(self, task: int | None) -> str | None:
        return None if task is None else self._clients.get(task)

    def add(
        self, before: ServerObservation | None, now: ServerObservation, totals: PeriodTotals, *, missed: bool
    ) -> None:
        stays = self._follow(before, now)
        self._blame.add(self.table, stays, now)
        if before and totals.until_at < now.at:
            # Whoever was there at both ends of a long silence was there all through it.
            long = missed and now.at - before.at > _ROUGHLY_KNOWN_S
            known = [each for each in stays if not (long and (each.end or each.polled_at == now.sent_at))]
            known = known if now.slots or not long else []
            self._account(ObservedInterval(before, now, totals.until_at, self._grace_s, known), totals, missed=missed)
        self._count_requests(stays, now, totals)
        if before:  # an idle slot shows its last task
            shown = {None, *(stay.task for stay in stays)}
            pairs = zip(before.slots, now.slots, strict=False)
            totals.requests += sum(slot.task != was.task and slot.task not in shown for was, slot in pairs)
        self._doubted_since = [self._earliest_hang_up(each, now) for each in stays if each.doubt and not each.end]
        self.table.forget(now.sent_at - self._grace_s)
        self.close_leaks(now.at - SAME_LEAK_S)

    def waiting(self, now: ServerObservation) -> int | None:
        """Without a gauge of the queue: on a full server, the connections that wait and have no slot."""
        if now.queued is not None or now.running is None or now.full is None:
            return now.queued
        if not now.full or not now.slots or now.read_at is None:
            return None if now.full else 0
        taken = {stay.owner for stay in self.tracker.running.values()}
        spare = [each.progress for each in self.table.listed if each not in taken and not each.over]
        return None if "untimed" in spare else spare.count("waiting")

    def close_leaks(self, before_at: float) -> None:
        for (kind, client), episode in list(self._episodes.open.items()):
            if kind == "leak" and episode.end_at < before_at:
                self._episodes.close(kind, client)

    def _follow(self, before: ServerObservation | None, now: ServerObservation) -> list[Stay]:
        since_at = before.sent_at if before else now.sent_at - 1
        self._note_finished(now, since_at)
        logged = [] if now.slots else self.tracker.logged_slots(now)
        if now.slots or (logged and now.running in (None, len(logged))):
            stays = self.tracker.follow_slots(before, now, now.slots or logged)
            running = list(self.tracker.running.values())
            owners.pair(running, self.table, before, now, leaking=self._leaking)
            if len(stays) > len(running):
                owners.name_unpolled(stays, self.table)
        else:
            stays = self.tracker.follow_count(before, now, running_requests(self.table, now, since_at))
            running = list(self.tracker.running.values())
        self._note_running(now, since_at, now.at - before.at if before else 0)
        owners.settle(running, now, leaking=self._leaking)
        return stays

    def _note_finished(self, now: ServerObservation, since_at: float) -> None:
        """A closed socket that outlasts all work stands for none. While one is left, no other proves anything."""
        idle = now.running == 0 and not now.queued if now.running is not None else rested(now)
        for request in self.table.listed if idle else ():
            request.over |= bool(request.held and request.left and request.left.high < since_at)
        self._keeps_sockets = any(each.over for each in self.table.listed)

    def _note_running(self, now: ServerObservation, since_at: float, seconds: float) -> None:
        """Which of the closed sockets stand for a request that is out of the queue."""
        if now.running is None and now.read_at:
            self._turns.add(self.table, now, seconds)
        # There must be work that the clients who wait do not explain.
        waiting = sum(each.active(since_at) and each.progress != "untimed" for each in self.table.listed)
        stays = list(self.tracker.running.values())
        unqueued = {stay.owner for stay in stays if not (stay.queued or owners.may_be_shared(stay, stays))}
        for request, place in owners.queue_places(self.table, since_at, now.at).items():
            if now.running is None:
                runs = self._turns.is_running(request, place.ahead, now.at) and bool(now.cores) and not rested(now)
            elif now.queued is None and now.may_queue:
                runs = place.ahead < now.running and request in unqueued
            else:
                behind = place.maybe_behind if place.ahead < now.running else place.behind
                runs = behind >= (now.queued or 0) and now.running + (now.queued or 0) > waiting
            request.running_since = (request.running_since or now.at) if runs and not self._keeps_sockets else None

    def _earliest_hang_up(self, stay: Stay, now: ServerObservation) -> float:
        owner = stay.owner
        return owner.left.low if owner and owner.held and owner.left and not now.may_queue else -math.inf

    def _account(self, interval: ObservedInterval, totals: PeriodTotals, *, missed: bool) -> None:
        now, seconds = interval.now, max(0, interval.now.at - interval.from_at)
        times = interval.stay_times(self.table, leaking=self._leaking, wedged=("wedged", None) in self._episodes.open)
        busy_s, room_s = sum(each.busy_s for each in times), seconds * totals.slots
        share = 1.0
        if busy_s > room_s > 0 or (busy_s and self._slots is None):
            longest_s = max(each.busy_s for each in times)
            share = min(room_s, busy_s if self._slots else longest_s) / busy_s
        most_s = share * interval.most_leaked_s(self._doubted_since, self._unsure_slots(interval))
        if now.running is None:  # nothing would show one more request
            most_s = self._hidden_s(now, totals, most_s, room_s if times else 0)
        elif self._slots is None and most_s:
            most_s = room_s
        else:
            presumed_s = share * sum(each.busy_s for each in times if each.stay.connected and each.stay.presumed)
            totals.hidden_s += max(0, min(presumed_s, room_s - most_s))
            totals.uncleared_s += presumed_s * (now.may_queue and now.queued is None)
            most_s += presumed_s
        for time in times:
            time.scale(share if room_s else 0)
            self._add_stay(time, interval, totals)
        totals.state_s["unobserved" if missed else "idle"] += max(0, room_s - busy_s * share)
        if interval.hid_hang_up(self.table):
            totals.doubts_s["too_brief"] += seconds
        totals.add_most_leaked(most_s := min(most_s, room_s))
        for kind, client in list(self._episodes.open) if most_s else ():
            if kind == "leak":
                self._episodes.extend(Episode("leak", 0, 0, Bounded(0, 0, most_s), client))
        totals.until_at = max(totals.until_at, now.at)

    def _unsure_slots(self, interval: ObservedInterval) -> int:
        """Those that had any request, and have none with a known client now."""
        connected = sum(stay.connected and not stay.end for stay in interval.stays)
        if not (interval.before.slots and interval.now.slots):
            return len(interval.stays) - connected
        pairs = zip(interval.before.slots, interval.now.slots, strict=False)
        return sum(was.busy or slot.busy or was.task != slot.task for was, slot in pairs) - connected

    def _hidden_s(self, now: ServerObservation, totals: PeriodTotals, most_s: float, busy_s: float) -> float:
        """Only a CPU that rests shows that no request with a reset connection is left."""
        if self._idle_at is None or rested(now):
            self._idle_at = now.at
        if now.cores is None and busy_s:
            totals.doubts_s["no_occupancy"] += busy_s
        elif now.at - self._idle_at > _LONGEST_BUSY_S:
            totals.doubts_s["hidden"] += busy_s
        totals.uncleared_s = 0 if rested(now) else totals.uncleared_s + busy_s
        totals.hidden_s += max(0, busy_s - most_s)
        return busy_s

    def _add_stay(self, time: StayTime, interval: ObservedInterval, totals: PeriodTotals) -> None:
        stay, now = time.stay, interval.now
        leaks = bool(time.leaked_s or time.proven_s)
        client = self._blame.client_of(stay) if leaks else stay.client
        totals.add_stay(time, client)
        # No estimate covers a request with no slot, so the time before its first poll and after its last counts too.
        edges_s = now.at - interval.before.at if stay.slot is None else 0
        if stay.doubt and stay.doubted_s > max(0, self._grace_s - edges_s):
            totals.doubts_s[stay.doubt] += time.busy_s
        stay.uncounted_tokens += (stay.tokens_per_s or 0) * time.state_s.get("orphaned", 0)
        tokens = round(stay.uncounted_tokens) * leaks
        stay.uncounted_tokens -= tokens
        if now.slots:
            totals.tokens_for_nobody = (totals.tokens_for_nobody or 0) + tokens
        if not leaks:
            return
        first = bool(time.proven_s) and not stay.proof
        stay.proof = time.proof or stay.proof
        totals.leaked_requests += first
        totals.client(client).leaked_requests += first
        evidence: list[Source] = ["slots" if now.slots else "cpu" if now.running is None else "gauge"]
        evidence += ["log"] if stay.cancelled or (stay.slot is not None and not now.slots) else []
        evidence += ["sockets"] if now.read_at else []
        end_at, cost_s = stay.end.estimate if stay.end else now.at, Bounded(time.proven_s, time.leaked_s, 0)
        start_at, made = end_at - max(time.leaked_s, time.proven_s), tokens if now.slots else None
        proven = stay.proof is not None
        self._episodes.extend(Episode("leak", start_at, end_at, cost_s, client, (*evidence,), int(first), made, proven))

    def _count_requests(self, stays: list[Stay], now: ServerObservation, totals: PeriodTotals) -> None:
        for stay in stays:
            if stay.polled_at == now.sent_at:
                totals.requests += 1
                totals.connected_requests += stay.connected
                totals.client(stay.client).requests += 1
            if stay.owner and stay.owner.row.proxy:
                totals.proxy = stay.client
            if now.read_at and not now.direct:
                totals.doubts_s["forwarded"] += now.at - now.sent_at
            if stay.task is not None and stay.client:
                self._clients[stay.task] = stay.client
                self._clients.move_to_end(stay.task)
        while len(self._clients) > _RECENT_TASKS:
            self._clients.popitem(last=False)
