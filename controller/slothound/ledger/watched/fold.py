"""The ledger of a watched server: `add` rows, `advance` to a time up to which all have come, and take a `snapshot`."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import get_args

from slothound.ledger.between_polls import PollInterval
from slothound.ledger.long_batches import find_long_batch
from slothound.ledger.restarts import RestartDetector
from slothound.ledger.slot_time import ZERO, Bounded, State
from slothound.ledger.watched.connections import ConnectionTable
from slothound.ledger.watched.crowding import add_crowding
from slothound.ledger.watched.episodes import EpisodeList, in_order
from slothound.ledger.watched.model import Episode, ServerMoment, Source, WatchedSlot, WatchSnapshot
from slothound.ledger.watched.prefills.fold import PrefillFold
from slothound.ledger.watched.slot_use import SAME_LEAK_S, SlotUse
from slothound.ledger.watched.stays import ServerObservation, Stay
from slothound.ledger.watched.totals import PeriodTotals
from slothound.ledger.watched.wedges import WedgeDetector
from slothound.records.trace_file import TracedRequest
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watched import (
    ClientSocket,
    LoggedEvent,
    ServerStatus,
    SocketSample,
    WatchedRow,
    WatchGap,
    time_of,
)
from slothound.scenario.model import GRACE_S

_TOGETHER_S = 1.0  # sockets that are read later than this after a poll are of another moment
_RESTING_S = 12  # from one word that it rests to the next
_UNANSWERED_S = 5  # a poll that fails sooner was not kept waiting
_HEALTH_LASTS_S = 30
_ORDER: dict[type, int] = {
    kind: place for place, kind in enumerate([WatchGap, SlotSample, Poll, ClientSocket, SocketSample])
}
_WORK = ("prompt", "cached", "progress", "prefilled", "generated")


class WatchLedger:
    def __init__(self, server: ServerFacts, start_at: float, grace_s: float = GRACE_S) -> None:
        self._server, self._grace_s = server, grace_s
        self._polled = server.slots_off is None or server.has_metrics
        self._totals = PeriodTotals(start_at, server.slots or 1, start_at)
        self._episodes = EpisodeList()
        self._pending: list[WatchedRow] = []
        self._samples: list[SlotSample] = []
        self._sockets: list[ClientSocket] = []
        self._poll: Poll | None = None  # it waits for its reading of the sockets
        self._quickest_s = math.inf
        self._process: tuple[int, float | None] | None = None
        self._down_at: float | None = None  # when it was last seen up, while it is not
        self._up_at, self._healthy_at = start_at, -math.inf
        self._prefills = PrefillFold(server, lambda _, task: self._use.client_of(task))
        self._meet_server()

    def _meet_server(self) -> None:
        """Forgets all that was known of its requests."""
        self._use = SlotUse(self._server.slots, self._grace_s, self._episodes)
        self._restarts, self._wedges = RestartDetector(self._server), WedgeDetector(self._server)
        self._last: ServerObservation | None = None
        self._reading: SocketSample | None = None
        self._cores: float | None = None
        self._interrupted = False

    def add(self, row: WatchedRow) -> None:
        self._pending.append(row)

    def advance(self, until_at: float) -> None:
        rows = sorted(self._pending, key=lambda row: (time_of(row), _ORDER.get(type(row), len(_ORDER))))
        self._pending = [row for row in rows if time_of(row) > until_at]
        for row in rows[: len(rows) - len(self._pending)]:
            if self._poll and (isinstance(row, Poll | WatchGap) or time_of(row) > self._poll.answered_at + _TOGETHER_S):
                self._fold_poll(None)
            self._fold(row)
        if not any(isinstance(row, SocketSample) for row in self._pending):
            self._fold_poll(None)
        if math.isfinite(until_at):
            self._take_prefills(until_at)

    def _take_prefills(self, at: float, *, period_ends: bool = False) -> None:
        self._prefills.advance(at)
        for episode in self._prefills.take(period_ends=period_ends):
            self._episodes.add_ended(episode)
            if episode.kind == "freeze":
                self._totals.block(episode.cost_s.estimate)

    def _fold(self, row: WatchedRow) -> None:
        match row:
            case SlotSample():
                self._samples.append(row)
            case ClientSocket():
                self._sockets.append(row)
            case Poll(error=None):
                self._poll = row
            case Poll():
                self._samples, self._interrupted, self._restarts.refused_at = [], True, row.answered_at
                if row.answered_at - row.sent_at < _UNANSWERED_S:
                    self._progress(row.answered_at)
            case SocketSample():
                self._fold_sockets(row)
            case ServerStatus():
                self._fold_status(row)
            case LoggedEvent():
                self._fold_event(row)
            case WatchGap():
                self._totals.skip(row.at)
                self._totals.gap_s += self._totals.skip(row.end_at)
                self._interrupt(row.end_at)
                self._use.table, self._reading, self._up_at = ConnectionTable(), None, row.end_at
                self._use.tracker.forget()
                self._last = None

    def _fold_sockets(self, sample: SocketSample) -> None:
        rows, earlier = [row for row in self._sockets if row.at == sample.at], self._reading
        self._sockets = []
        if earlier is None or sample.at - earlier.at > _TOGETHER_S:  # CPU time comes in ticks
            known = earlier and earlier.cpu_s is not None and sample.cpu_s is not None and sample.cpu_s >= earlier.cpu_s
            used_s = (sample.cpu_s or 0) - (earlier.cpu_s or 0) if earlier else 0
            self._reading, self._cores = sample, used_s / (sample.at - earlier.at) if earlier and known else None
        elif not self._polled:
            return
        whole = len(rows) == sample.connections
        if whole:
            self._use.table.add(sample.at, rows)
            self._wedges.add_sockets(self._use.table, self._cores, direct=sample.direct)
        if self._poll:
            self._fold_poll(sample if whole else None)
        elif whole and not self._polled and (self._cores is not None or earlier):
            self._observe(
                ServerObservation(sample.at, sample.at, [], None, None, None, sample.at, sample.direct, self._cores)
            )
        elif self._last:
            self._use.table.forget(self._last.sent_at - self._grace_s)

    def _fold_poll(self, sockets: SocketSample | None) -> None:
        if (poll := self._poll) is None:
            return
        samples = sorted((each for each in self._samples if each.sent_at == poll.sent_at), key=lambda each: each.slot)
        self._poll, self._samples = None, [each for each in self._samples if each.sent_at > poll.sent_at]
        running = sum(each.busy for each in samples) if samples else poll.running
        if running is None:
            return
        if sockets is None:
            self._use.table = ConnectionTable()
        if samples:
            self._restarts.add_slots(samples)
            if self._restarts.evidence(poll.answered_at):
                self._restart(poll.answered_at, "slots")
        full = running >= self._server.slots if self._server.slots else None
        seen = (sockets.at, sockets.direct, self._cores) if sockets else (None, False, None)
        self._totals.evidence |= dict.fromkeys(_given(slots=samples, gauge=poll.running is not None))
        self._observe(ServerObservation(poll.sent_at, poll.answered_at, samples, poll.queued, running, full, *seen))
        self._prefills.poll(poll, samples)
        self._take_prefills(poll.answered_at)

    def _observe(self, now: ServerObservation, *, resting: bool = False) -> None:
        before, totals = self._last, self._totals
        self._end_restart(now.at)
        totals.evidence |= dict.fromkeys(_given(sockets=now.read_at, cpu=now.cores is not None))
        if now.slots:
            self._quickest_s = min(self._quickest_s, now.at - now.sent_at)
        missed = before is None or self._missed(before, now, resting=resting)
        if before is None or self._interrupted:
            self._skip(now.at)
        seconds = max(0, now.at - totals.until_at)
        self._use.add(before, now, totals, missed=missed)
        now = replace(now, waiting=self._use.waiting(now))
        if before and not (missed and now.at - before.at > SAME_LEAK_S):
            add_crowding((before, now), seconds, self._use.tracker.running.values(), totals, self._episodes)
        else:
            self._episodes.close("queueing")
            self._episodes.close("saturation")
        self._wedges.add(before, now, list(self._use.tracker.running.values()), self._use.table)
        self._last, self._interrupted, self._down_at, self._up_at = now, False, None, now.at
        self._check_wedge(now.at, answered=now.running is not None)

    def _missed(self, before: ServerObservation, now: ServerObservation, *, resting: bool) -> bool:
        if resting and not before.running:
            return now.at - before.at > _RESTING_S
        batch = find_long_batch(before, now, self._quickest_s, (), lambda sample: None)
        return PollInterval.of(before, now, batch).missed

    def _skip(self, until_at: float) -> None:
        seconds = self._totals.skip(until_at)
        self._totals.down_s += seconds if self._down_at is not None else 0

    def _fold_status(self, status: ServerStatus) -> None:
        if status.pid is not None:
            process, self._process = self._process, (status.pid, status.started_at)
            if process and process != self._process:
                self._restart(status.at, "sockets")
        if status.healthy is not None:
            self._totals.evidence["health"] = None
            self._healthy_at = status.at if status.healthy else -math.inf
        if status.healthy:
            self._prefills.healthy(status.at)
        elif status.healthy is False:
            self._prefills.interrupt(status.at)
        # A server that answers neither its poll nor /health is as good as down. A long prefill stops only the poll.
        silent = status.healthy is False and self._polled and status.at - self._up_at > _UNANSWERED_S
        if silent or status.state in ("down", "loading"):
            self._down_at = self._up_at if self._down_at is None else self._down_at
            self._restarts.refused_at = self._restarts.refused_at if status.state == "up" else status.at
            self._skip(status.at)
            self._interrupt(status.at)
        elif status.state == "up":
            if status.healthy is not None:  # it is asked only while a poll waits, or where there is none
                self._check_wedge(status.at, answered=False)
            elif self._polled and status.at - self._up_at > _UNANSWERED_S:
                self._progress(status.at)
        else:
            if status.state == "sleeping":  # it makes its slots anew when it wakes
                self._restarts = RestartDetector(self._server)
            self._observe(ServerObservation(status.at, status.at, [], None, 0, False), resting=True)
            self._prefills.idle(status.at)

    def _fold_event(self, event: LoggedEvent) -> None:
        self._totals.evidence["log"] = None
        if event.kind in _WORK:
            self._progress(event.at)
        if not event.process:  # a router's children each number their own slots and tasks
            if event.kind == "started" and self._last and event.at > self._last.at:
                self._restart(event.at, "log")
            self._use.tracker.add_event(event)
        self._prefills.event(event)

    def _interrupt(self, at: float) -> None:
        self._interrupted = True
        self._prefills.interrupt(at)
        self._progress(at)
        self._episodes.close("queueing")
        self._episodes.close("saturation")
        self._use.close_leaks(at - SAME_LEAK_S)

    def _restart(self, at: float, evidence: Source) -> None:
        """Each source may tell of the same one. It lasts until the server is next observed."""
        start_at, cut = min(at, self._up_at), (self._last.running or 0) if self._last else 0
        self._episodes.extend(Episode("restart", start_at, at, ZERO, None, (evidence,), cut, None, True))
        self._interrupt(at)
        self._prefills.restart()
        table = self._use.table
        self._meet_server()
        self._use.table = table

    def _end_restart(self, at: float) -> None:
        if restart := self._episodes.open.get(("restart", None)):
            most_s = (at - max(restart.start_at, self._totals.start_at)) * self._totals.slots
            cost_s = Bounded(0, most_s / 2 if self._down_at is None else most_s, most_s)
            self._episodes.extend(Episode("restart", at, at, cost_s))
            self._episodes.close("restart")

    def _progress(self, at: float) -> None:
        self._wedges.progress(at)
        self._episodes.close("wedged")

    def _check_wedge(self, at: float, *, answered: bool) -> None:
        """A server that answers its polls is taken to answer /health too."""
        wedges, blocked = self._wedges, self._polled and not answered
        wedges.since_at = min(wedges.since_at, at)
        if blocked and at - self._up_at < _UNANSWERED_S:
            return
        green = answered or at - self._healthy_at < _HEALTH_LASTS_S
        known = self._episodes.open.get(("wedged", None))
        if not (green and ((known and known.start_at == wedges.since_at) or wedges.wedged(at, blocked=blocked))):
            self._episodes.close("wedged")
            return
        seconds = (at - (known.end_at if known else wedges.since_at)) * self._totals.slots
        slots, cpu = self._server.slots_off is None, self._cores is not None
        evidence = _given(slots=slots, gauge=self._server.has_metrics, cpu=cpu, health=not answered)
        cost_s, requests = Bounded(seconds, seconds, seconds), len(self._use.tracker.running)
        self._episodes.extend(Episode("wedged", wedges.since_at, at, cost_s, None, evidence, requests, None, True))

    def snapshot(self, until_at: float | None = None) -> WatchSnapshot:
        """As of the last observation. With `until_at`, the time since then is unobserved."""
        totals = self._totals
        if until_at is not None and until_at > totals.until_at:
            totals = deepcopy(totals)
            totals.skip(until_at)
        unobserved_s, slots = totals.state_s["unobserved"], self._server.slots
        return WatchSnapshot(
            totals.start_at,
            totals.until_at,
            slots,
            (totals.until_at - totals.start_at) * totals.slots,
            dict(totals.state_s),
            in_order(totals.leaked_s.plus(Bounded(0, 0, unobserved_s))),
            *totals.judge(),
            evidence=tuple(totals.evidence),
            clients=totals.watched_clients(),
            episodes=self._episodes.shown(self._prefills.ongoing),
            episode_counts=self._episodes.counts(),
            requests=totals.requests,
            leaked_requests=totals.leaked_requests,
            tokens_for_nobody=None if totals.tokens_for_nobody is None else round(totals.tokens_for_nobody),
            waited_s=totals.waited_s,
            most_queued=totals.most_queued,
            full_s=totals.full_s if slots else None,
            unobserved_s=unobserved_s / totals.slots,
            gap_s=totals.gap_s,
            down_s=totals.down_s,
            last=None if self._interrupted or self._last is None else self._moment(self._last),
            sees_freezes=self._prefills.sees_freezes,
            sees_lost_caches=self._prefills.sees_lost_caches,
        )

    def _moment(self, last: ServerObservation) -> ServerMoment:
        stays, wedged = self._use.tracker.running.values(), ("wedged", None) in self._episodes.open
        in_slot = {stay.slot: _slot(stay, wedged=wedged) for stay in stays}
        slots = tuple(in_slot.get(each.slot, WatchedSlot("idle")) for each in last.slots)
        orphans = sum(_slot(stay).state == "orphaned" for stay in stays) if last.read_at or not stays else None
        connections = len(self._use.table.listed) if last.read_at else None
        return ServerMoment(last.at, len(stays), last.waiting, orphans, connections, slots)

    def server_replaced(self, at: float) -> None:
        """Another ledger takes over, since the server has come back with other slots or another model."""
        self.advance(at)
        if self._down_at is not None and self._last is not None:
            self._restart(at, "health")
        self._end_restart(at)

    def end_period(self, at: float) -> WatchSnapshot:
        """Hands over the period, and begins the next. It never ends before its last observation."""
        self.advance(at)
        self._take_prefills(at, period_ends=True)
        self._skip(at)
        snapshot = self.snapshot()
        self._totals = PeriodTotals(snapshot.end_at, self._totals.slots, snapshot.end_at)
        self._episodes.next_period()
        return snapshot

    def take_traced(self, *, ending: bool = False) -> list[TracedRequest]:
        """The requests that have ended since the last call. With `ending`, the rest too, as far as they were seen."""
        if ending:
            self.advance(math.inf)
            self._prefills.restart()
        return self._prefills.take_traced()

    def take_ended(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        taken = list(self._episodes.untaken)
        self._episodes.untaken.clear()
        return taken


def _slot(stay: Stay, *, wedged: bool = False) -> WatchedSlot:
    state: State = "stuck" if wedged else "orphaned" if stay.has_left or stay.cancelled else stay.state
    return WatchedSlot(state, stay.client, stay.start.estimate, stay.decoded)


def _given(**sources: object) -> tuple[Source, ...]:
    return tuple(source for source in get_args(Source) if sources.get(source))
