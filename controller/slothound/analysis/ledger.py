"""The slot ledger: joins polls of /slots to requests by seed, and accounts for every second of every slot.

It is one incremental fold. Give it each request that was sent before a poll, finished or in flight, and then the
poll. The live display folds records as they come; a report folds the run folder, with hindsight.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from slothound.analysis import verdicts
from slothound.analysis.bookkeeping import Books
from slothound.analysis.pins import behind
from slothound.analysis.slot_time import STATES, ZERO, Account, Bounded, HangUp, Span
from slothound.analysis.tenancy import Sighting, Tenancy, between
from slothound.analysis.visits import Glance, Seen, Speed, Visit, glances_in, visits_in
from slothound.results.records import Attempt

if TYPE_CHECKING:
    from slothound.results.folder import Records

BEHIND_S = 0.7  # in a live fold, a poll waits this long for the workers' news of the requests in it
BLIND_AFTER_S = 3.5  # polls come every 1.5 to 2 s; what lies between two that are further apart is unobserved
_REMEMBERED_S = 120  # hang-ups that seemed gone, in case one was only waiting to be accepted


class _Gap(NamedTuple):
    """Where, between two polls, a slot held none of the requests that they showed."""

    slot: int
    start_at: float
    end_at: float
    used: bool  # its task changed, so others may have come and gone


class Ledger:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.books = Books(attempt.scenario["grace"], attempt.window_start_at, attempt.window_end_at or math.inf)
        self._speed = Speed()
        self._visits: dict[int, Visit] = {}  # those that may yet show in a slot
        self._departed: OrderedDict[int, Visit] = OrderedDict()
        self._freed: set[int] = set()  # out of their slots, and still being read
        self._tenants: dict[int, Tenancy] = {}
        self._last: Glance | None = None
        self._echoed = False
        self._fixed_seed: set[str] = set()
        self._loose_length: set[str] = set()
        self._cut_at = math.inf
        self._last_end = ZERO

    def add_visit(self, visit: Visit) -> None:
        """A later record of the same request replaces an earlier one."""
        if not visit.attributable:
            self._fixed_seed.add(visit.client)
            return
        if not visit.fixed_length:
            self._loose_length.add(visit.client)
        if visit.closed_at is not None:
            self._speed.learn(visit)
            if visit.outcome == "cut" and visit.closed_at + 1 > (
                self._attempt.stopped_at or math.inf
            ):  # by the teardown
                self._cut_at = min(self._cut_at, visit.closed_at)
        if visit.seed not in self._freed:
            self._visits[visit.seed] = visit
        elif visit.closed_at is not None:
            self._freed.remove(visit.seed)

    def add_glance(self, now: Glance) -> None:
        start_at = self._attempt.started_at
        before = self._last or Glance(min(start_at, now.sent_at), min(start_at, now.sent_at), [])
        self._last = now
        earlier = {seen.slot: seen for seen in before.slots}
        gains, prefilling = self._compare(earlier, now, now.at - before.at)
        lead = sorted(gains.items(), key=lambda item: -item[1])[:2]
        gaps = []
        for seen in now.slots:
            neighbours_gain = next((gain for slot, gain in lead if slot != seen.slot), 0)
            others_prefill = len(prefilling) > (seen.slot in prefilling)
            sighting = Sighting(now.sent_at, now.at, seen.decoded or 0, neighbours_gain, others_prefill)
            gaps += self._follow(seen, earlier.get(seen.slot), sighting, before, now)
        self._fill(gaps, self._unseen(before, now), before, now)

    def _compare(self, earlier: dict[int, Seen], now: Glance, seconds: float) -> tuple[dict[int, int], set[int]]:
        """What each slot decoded since the last poll, and which slots may have been in prefill."""
        gains, prefilling = {}, set()
        for seen in now.slots:
            tenant, was = self._tenants.get(seen.slot), earlier.get(seen.slot)
            if was is None or (was.task, was.seed) != (seen.task, seen.seed) or (tenant and not tenant.counts()):
                prefilling.add(seen.slot)
            elif tenant and seen.busy and (gain := (seen.decoded or 0) - (was.decoded or 0)) > 0:
                gains[seen.slot] = gain
                if tenant.visit is None or (seen.decoded or 0) < tenant.visit.asked_tokens:
                    self._speed.measured(gain, seconds)
        return gains, prefilling

    def _follow(self, seen: Seen, was: Seen | None, sighting: Sighting, before: Glance, now: Glance) -> list[_Gap]:
        """Ends and begins the tenancies of one slot."""
        tenant = self._tenants.pop(seen.slot, None)
        same = was is not None and (was.task, was.seed) == (seen.task, seen.seed)
        visit = None if seen.seed is None else self._visits.get(seen.seed) or self._departed.get(seen.seed)
        if visit:
            self._echoed = True
            if seen.decoded and seen.decoded < visit.asked_tokens:
                self._speed.at_least(seen.decoded, now.at - visit.sent_at)
        if tenant and tenant.visit:
            tenant.visit = self._visits.get(tenant.visit.seed, tenant.visit)
        if tenant and same and seen.busy:
            self._stay(tenant, sighting)
            return []

        successor = None
        if seen.busy or (visit and not same and seen.seed in self._visits):  # an idle slot shows its last task
            successor = Tenancy(seen.slot, seen.task, seen.seed, visit, sightings=[sighting] if seen.busy else [])
        free_at = before.at
        if tenant:
            tenant.final = seen.decoded or None if same else None
            tenant.finish(now, self._speed, successor, queue=not before.no_queue)
            self._close(tenant)
            free_at = tenant.end.estimate
        if successor is None:
            return [_Gap(seen.slot, free_at, now.at, not same)]

        successor.begin(before, now, free_at, self._speed)
        gaps = [_Gap(seen.slot, free_at, successor.start.estimate, True)]
        if seen.busy:
            self._stay(successor, None)
            return gaps
        successor.final = seen.decoded or None
        successor.finish(now, self._speed)
        self._close(successor)
        return [*gaps, _Gap(seen.slot, successor.end.estimate, now.at, False)]

    def _stay(self, tenant: Tenancy, sighting: Sighting | None) -> None:
        assert tenant.slot is not None
        if sighting:
            tenant.sightings.append(sighting)
        last, visit = tenant.sightings[-1], tenant.visit
        if visit and last.decoded >= visit.asked_tokens and behind(visit, last) and tenant.counts():
            self._speed.waits_for_readers = True
        tenant.end = Bounded(last.sent_at, last.at, last.at)
        self._tenants[tenant.slot] = tenant

    def _close(self, tenant: Tenancy) -> None:
        assert tenant.gone
        self.books.add_tenancy(tenant, self._speed, witnessed=tenant.gone.at < self._cut_at)
        if (visit := tenant.visit) is None:
            return
        self._visits.pop(visit.seed, None)
        if visit.closed_at is None:
            self._freed.add(visit.seed)
        elif visit.left_at is not None and tenant.slot is None:
            self._departed[visit.seed] = visit
            while (oldest := next(iter(self._departed.values()))).sent_at < visit.sent_at - _REMEMBERED_S:
                del self._departed[oldest.seed]
        if visit.outcome != "cut" and tenant.sightings:
            self._last_end = Bounded(*map(max, self._last_end, tenant.end))

    def _unseen(self, before: Glance, now: Glance) -> list[tuple[Visit, float]]:
        """Settles the requests that are over though no poll showed them, and says how long each held a slot."""
        held = {tenant.seed for tenant in self._tenants.values()}
        no_queue, rate, found = now.no_queue, self._speed.typical(), []
        for visit in list(self._visits.values()):
            over = visit.closed_at is not None and visit.closed_at + visit.clock_error_s < now.sent_at
            began = visit.first_token_at is not None and visit.first_token_at + visit.clock_error_s < now.sent_at
            if visit.seed in held or not (over or (began and visit.paced)):
                continue
            may_be_queued = not began and (visit.hung_up or visit.outcome in ("cut", "truncated"))
            if may_be_queued and not no_queue:
                continue
            if visit.server_decode_s is not None:
                found.append((visit, visit.server_decode_s + (visit.server_prefill_s or 0)))
            elif visit.paced:
                found.append((visit, visit.asked_tokens / rate if began and rate else 0))
            elif visit.closed_at and (began or visit.outcome == "completed" or (may_be_queued and before.no_queue)):
                found.append((visit, visit.closed_at - (visit.first_token_at or visit.sent_at)))
            if visit.paced or visit.left_at is not None:
                start = between(max(before.sent_at, visit.sent_at), 0, visit.first_token_at or now.at)
                tenant = Tenancy(None, None, visit.seed, visit, start)
                tenant.finish(now, self._speed)
                self._close(tenant)
            else:
                del self._visits[visit.seed]
        return found

    def _fill(self, gaps: list[_Gap], unseen: list[tuple[Visit, float]], before: Glance, now: Glance) -> None:
        """Pours the unseen requests' time into the slots whose task changed, the roomiest first. The rest is idle."""
        demand: dict[str, float] = {}
        for visit, seconds in unseen:
            demand[visit.client] = demand.get(visit.client, 0) + seconds
        first_at = min((visit.sent_at for visit, _ in unseen), default=now.at)
        room_s = sum(max(0, gap.end_at - max(gap.start_at, first_at)) for gap in gaps if gap.used)
        scale = min(1, room_s / max(sum(demand.values()), 1e-9))
        owed = [(client, seconds * scale) for client, seconds in sorted(demand.items(), key=lambda item: item[1])]
        blind = now.at - before.at > BLIND_AFTER_S
        for gap in sorted(gaps, key=lambda gap: max(gap.start_at, first_at) - gap.end_at):
            at = gap.start_at
            if gap.used and not blind and owed and gap.end_at > max(at, first_at):
                at = max(at, first_at)
                self.books.add_span(Span(gap.slot, gap.start_at, at, "idle"))
                while owed and at < gap.end_at:
                    client, seconds = owed.pop()
                    end_at = min(at + seconds, gap.end_at)
                    self.books.add_span(Span(gap.slot, at, end_at, "serving", client))
                    if end_at < at + seconds:
                        owed.append((client, at + seconds - end_at))
                    at = end_at
            self.books.add_span(Span(gap.slot, at, gap.end_at, "unobserved" if blind and gap.used else "idle"))

    def take(self) -> tuple[list[Span], list[HangUp]]:
        """Hands over what has been settled since the last call, so that a long cell's memory stays flat."""
        taken = self.books.spans, self.books.hang_ups
        self.books.spans, self.books.hang_ups = [], []
        return taken

    def settlement(self, until_at: float | None = None) -> "Settlement":
        """The books as if they closed now: running tenancies end at the last poll, and the rest is unobserved."""
        books = deepcopy(replace(self.books, spans=[], hang_ups=[]))
        last = self._last
        for tenant in self._tenants.values():
            books.add_tenancy(tenant, self._speed, witnessed=False)
        slots = len(last.slots) if last else self._attempt.server.slots or 0
        for slot in [seen.slot for seen in last.slots] if last else range(slots):
            books.add_span(Span(slot, last.at if last else 0, until_at or 0, "unobserved"))
        held = {tenant.seed for tenant in self._tenants.values()}
        for visit in self._visits.values():
            if visit.hung_up and visit.closed_at and visit.seed not in held:  # never seen again: still queued, perhaps
                books.client(visit.client).hang_ups += 1
                wasted = Bounded(0, 0, visit.asked_tokens - visit.frames)
                books.hang_ups.append(
                    HangUp(visit.client, visit.seed, visit.closed_at, None, None, wasted, False, False)
                )
        hang_ups = {hang_up.seed: hang_up for hang_up in self.books.hang_ups + books.hang_ups}
        return Settlement(self._account(books, slots), self.books.spans + books.spans, list(hang_ups.values()))

    def _account(self, books: Books, slots: int) -> Account:
        blind = self._attempt.server.slots_off or (
            None if self._echoed else verdicts.NO_ECHO if self._last else "/slots never answered"
        )
        slot_s = sum(books.state_s.values())
        unobserved = books.state_s.get("unobserved", 0) / slot_s if slot_s else 0
        clients = {name: books.client(name) for name in self._attempt.scenario["clients"]}
        for name, account in clients.items():
            if name in self._fixed_seed or blind:
                account.reason = verdicts.FIXED_SEED if name in self._fixed_seed else str(blind)
            else:
                account.verdict, account.reason = verdicts.judge_client(
                    account,
                    leaked_outside=name in books.leaked_outside,
                    length_known=self._speed.full_length and name not in self._loose_length,
                )
                if account.verdict == "clean" and unobserved > verdicts.MAX_UNOBSERVED:
                    account.verdict, account.reason = "unknown", verdicts.too_blind(unobserved)
        verdict, reason = verdicts.judge_cell(clients)
        if blind and not self._fixed_seed:
            reason = blind
        leaked_s = books.leaked_s()
        if self._fixed_seed:  # some of what looks foreign is ours
            leaked_s = leaked_s._replace(high=min(slot_s, leaked_s.high + books.state_s.get("foreign", 0)))
        states = {state: books.state_s.get(state, 0.0) for state in STATES}
        return Account(
            slots, slot_s, not blind and slot_s > 0, states, leaked_s, clients, verdict, reason, self._time_to_idle()
        )

    def _time_to_idle(self) -> Bounded | None:
        stopped_at = self._attempt.stopped_at
        running = any(tenant.visit and tenant.visit.outcome != "cut" for tenant in self._tenants.values())
        if stopped_at is None or running or not self._echoed or not self._last or self._last.at < stopped_at:
            return None
        return Bounded(*(max(0.0, at - stopped_at) for at in self._last_end))


@dataclass(frozen=True)
class Settlement:
    account: Account
    spans: list[Span]
    hang_ups: list[HangUp]


def fold(attempt: Attempt, visits: Iterable[Visit], glances: Iterable[Glance]) -> Settlement:
    """Both must be in time order: the visits by `sent_at`."""
    ledger, visits = Ledger(attempt), iter(visits)
    waiting = next(visits, None)
    for glance in glances:
        while waiting and waiting.sent_at - waiting.clock_error_s <= glance.at:
            ledger.add_visit(waiting)
            waiting = next(visits, None)
        ledger.add_glance(glance)
    return ledger.settlement(attempt.window_end_at)


def settle(records: "Records") -> Settlement:
    queued = dict(records.polls.select("sent_at", "queued").iter_rows())
    return fold(records.attempt, visits_in(records.requests), glances_in(records.slots, queued))
