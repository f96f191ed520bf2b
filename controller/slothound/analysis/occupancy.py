"""Follows the slots of one model from poll to poll, and books who held each of them."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace

from slothound.analysis.between_polls import Gap, Interval, Unseen, fill
from slothound.analysis.blocked_polls import Block, find_block, may_prefill
from slothound.analysis.bookkeeping import Books
from slothound.analysis.pins import behind
from slothound.analysis.slot_time import ZERO, Bounded
from slothound.analysis.tenancy import NOTICED_S, Sighting, Tenancy, between
from slothound.analysis.visits import Glance, Seen, Speed, Visit
from slothound.results.records import Attempt

_REMEMBERED_S = 120  # hang-ups that seemed gone, in case one was only waiting to be accepted
_ON_ITS_WAY_S = 0.5  # from a request's write until it has a free slot, and from its last token until that is read


class Occupancy:
    def __init__(self, attempt: Attempt, books: Books) -> None:
        self.speed = Speed()
        self.tenants: dict[int, Tenancy] = {}
        self.last: Glance | None = None
        self.last_end = ZERO  # of any request that the teardown did not cut
        self.anonymous = False  # a busy slot showed no request id
        self._attempt, self._books = attempt, books
        self._visits: dict[int, Visit] = {}  # those that may yet show in a slot
        self._departed: OrderedDict[int, Visit] = OrderedDict()
        self._freed: set[int] = set()  # out of their slots, and still being read
        self._absent: set[int] = set()  # a poll that should have shown them did not
        self._missed_at = -math.inf  # the end of the last interval in which a poll was missed
        self._quickest_s = math.inf
        self._cut_at = math.inf

    def add_visit(self, visit: Visit) -> None:
        if visit.closed_at is not None:
            self.speed.learn(visit)
            by_teardown = visit.outcome == "cut" and visit.closed_at + 1 > (self._attempt.stopped_at or math.inf)
            if by_teardown:
                self._cut_at = min(self._cut_at, visit.closed_at)
        if visit.seed not in self._freed:
            self._visits[visit.seed] = visit
        elif visit.closed_at is not None:
            self._freed.remove(visit.seed)

    def waiting(self) -> list[Visit]:
        """The requests that are in no slot, and not known to be over."""
        held = {tenant.seed for tenant in self.tenants.values()}
        return [visit for visit in self._visits.values() if visit.seed not in held]

    def add_glance(self, now: Glance) -> None:
        start_at = min(self._attempt.started_at, now.sent_at)
        before = self.last or Glance(start_at, start_at, [])
        self._quickest_s = min(self._quickest_s, now.at - now.sent_at)
        interval = Interval.of(
            before, now, find_block(before, now, self._quickest_s, self._visits.values(), self._visit_in)
        )
        if interval.block:
            now = replace(now, sent_at=interval.block.until_at)
        if interval.missed:
            self._missed_at = now.at
        self.last = now
        earlier = {seen.slot: seen for seen in before.slots}
        gains, prefilling = self._compare(earlier, now, None if interval.block else now.at - before.at)
        lead = sorted(gains.items(), key=lambda item: -item[1])[:2]
        self._note_absences(before, now)
        gaps = []
        for seen in now.slots:
            self.anonymous |= seen.busy and seen.seed is None
            neighbours_gain = next((gain for slot, gain in lead if slot != seen.slot), 0)
            others_prefill = len(prefilling) > (seen.slot in prefilling)
            sighting = Sighting(now.sent_at, now.at, seen.decoded or 0, neighbours_gain, others_prefill)
            gaps += self._follow(seen, earlier.get(seen.slot), sighting, before, now, interval)
        for span in fill(gaps, self._unseen(before, now, gaps, interval), interval):
            self._books.add_span(span)

    def _visit_in(self, seen: Seen) -> Visit | None:
        return None if seen.seed is None else self._visits.get(seen.seed) or self._departed.get(seen.seed)

    def _compare(self, earlier: dict[int, Seen], now: Glance, seconds: float | None) -> tuple[dict[int, int], set[int]]:
        """What each slot decoded since the last poll, and which slots may have been in prefill."""
        gains, prefilling = {}, set()
        for seen in now.slots:
            tenant, was = self.tenants.get(seen.slot), earlier.get(seen.slot)
            if was is None or (was.task, was.seed) != (seen.task, seen.seed) or (tenant and not tenant.counts()):
                prefilling.add(seen.slot)
            elif tenant and seen.busy and (gain := (seen.decoded or 0) - (was.decoded or 0)) > 0:
                gains[seen.slot] = gain
                if seconds and (tenant.visit is None or (seen.decoded or 0) < tenant.visit.asked_tokens):
                    self.speed.measured(gain, seconds)
        return gains, prefilling

    def _follow(
        self, seen: Seen, was: Seen | None, sighting: Sighting, before: Glance, now: Glance, interval: Interval
    ) -> list[Gap]:
        """Ends and begins the tenancies of one slot."""
        tenant, visit, block = self.tenants.pop(seen.slot, None), self._visit_in(seen), interval.block
        same = was is not None and (was.task, was.seed) == (seen.task, seen.seed)
        if visit and seen.decoded and seen.decoded < visit.asked_tokens:
            self.speed.at_least(seen.decoded, now.at - visit.sent_at)
        if tenant and tenant.visit:
            tenant.visit = self._visits.get(tenant.visit.seed, tenant.visit)
        if tenant and same and seen.busy:
            tenant.sightings.append(sighting)
            self._stay(tenant, seen, block)
            return []

        successor = None
        if seen.busy or (visit and not same and (seen.seed in self._visits or visit.hung_up)):
            # An idle slot shows its last task.
            successor = Tenancy(seen.slot, seen.task, seen.seed, visit, sightings=[sighting] if seen.busy else [])
        kept = self._kept_slot(tenant.visit, seen if same else None, block) if tenant and block else None
        if successor and not (kept and seen.busy):  # it is the likelier to have had the slot during the block
            kept = None
        if block and successor and not kept and self._came_before(successor, seen, now, block):
            successor.started_by = block.from_at
        free_at, room_from_at = before.at, before.sent_at
        if tenant:
            tenant.final = seen.decoded or None if same else None
            self._end(tenant, seen, now, block, kept, successor, queue=not before.no_queue)
            free_at, room_from_at = tenant.end.estimate, tenant.end.low
        if successor is None:
            unsure = tenant is not None and not tenant.end_is_known()
            return [Gap(seen.slot, free_at, now.at, None if same else (room_from_at, now.at), unsure)]

        gaps = []
        if block and kept is None and (hidden := self._hidden_tenant(successor, free_at, now, block)):
            gaps.append(Gap(seen.slot, free_at, hidden.start.estimate, (room_from_at, block.from_at)))
            free_at = block.at
        successor.begin(before, now, free_at, self.speed)
        wanted_at = visit.sent_at if visit else math.inf
        wanted_at = wanted_at if before.no_queue or now.no_queue else free_at
        room = room_from_at, successor.start.high
        gaps.append(Gap(seen.slot, free_at, successor.start.estimate, room, wanted_at=wanted_at))
        if seen.busy:
            self._stay(successor, seen, block)
            return gaps
        successor.final = seen.decoded or None
        self._end(successor, seen, now, block, self._kept_slot(visit, seen, block) if block else None)
        return [*gaps, Gap(seen.slot, successor.end.estimate, now.at, None, not successor.end_is_known())]

    def _kept_slot(self, visit: Visit | None, shown: Seen | None, block: Block) -> bool | None:
        """Whether a request that is gone held its slot through a block: True if proven, False if only likely.

        `shown` is its slot, if that is idle and still names it.
        """
        if visit is None or visit.closed_at is None or visit.paced or visit.sent_at > block.from_at:
            return None
        if not (visit.hung_up or visit.outcome == "cut"):
            return None
        if visit.open_at(block.from_at):
            return True
        if shown not in block.prefilling:
            return False if visit.closed_at > block.likely_from_at else None
        # One of these caused the block. If all were given up by this client, the last to go leaked the least.
        if all(_gone_no_later(self._visit_in(seen), visit) for seen in block.prefilling):
            return True
        return False if visit.closed_at + NOTICED_S > block.likely_from_at else None

    def _came_before(self, successor: Tenancy, seen: Seen, now: Glance, block: Block) -> bool:
        """Whether the slot's new request had it when the block began, and did not take it over at the block's end."""
        visit = successor.visit
        if visit is None or visit.sent_at > block.from_at:
            return False
        if not (seen.busy and block.full):
            return True
        # If it was an older request of the same client that held the slot, that one leaked at least as much.
        return all(visit.hung_up and _gone_no_later(older, visit) for older in self._ahead_of(visit, now, block))

    def _ahead_of(self, visit: Visit, now: Glance, block: Block) -> list[Visit]:
        """Older requests that no slot shows, and that may have held one during the block."""
        shown = {seen.seed for seen in now.slots}
        return [
            other
            for other in self._visits.values()
            if other.sent_at < visit.sent_at and other.seed not in shown
            if other.open_at(block.from_at) or (other.hung_up and not other.first_token_at)
        ]

    def _hidden_tenant(self, successor: Tenancy, free_at: float, now: Glance, block: Block) -> Tenancy | None:
        """Books the request that most likely had the slot through a block, and lost it just before the answer."""
        if (
            successor.visit is None
            or successor.visit.began_by(block.until_at)
            or not (successor.sightings and block.full)
        ):
            return None
        held = {tenant.seed for tenant in self.tenants.values()}
        older = [
            other
            for other in self._ahead_of(successor.visit, now, block)
            if other.hung_up and other.seed not in held and other.open_at(free_at) and not other.open_at(block.at)
        ]
        if not older or (successor.started_by and not successor.visit.open_at(block.until_at)):
            return None
        visit, successor.started_by = min(older, key=lambda other: other.sent_at), None
        start = between(visit.sent_at, free_at, block.from_at)
        hidden = Tenancy(successor.slot, None, visit.seed, visit, start, Bounded(start.low, block.at, block.at))
        hidden.gone, hidden.inferred = now, True
        hidden.sit_out(block, proven=False)
        hidden.prefill_until = 0 if visit.first_token_at else block.at
        self._close(hidden)
        return hidden

    def _stay(self, tenant: Tenancy, seen: Seen, block: Block | None) -> None:
        last, visit = tenant.sightings[-1], tenant.visit
        if visit and last.decoded >= visit.asked_tokens and behind(visit, last) and tenant.counts():
            self.speed.waits_for_readers = True
        if block and tenant.start.estimate <= block.from_at:
            tenant.blocks.append((block.likely_from_at, block.at))
            if seen in block.prefilling:
                tenant.prefill_until = block.at
        tenant.end = Bounded(last.sent_at, last.at, last.at)
        self._learn(tenant)
        self.tenants[seen.slot] = tenant

    def _end(
        self,
        tenant: Tenancy,
        seen: Seen,
        now: Glance,
        block: Block | None,
        kept: bool | None,
        successor: Tenancy | None = None,
        *,
        queue: bool = False,
    ) -> None:
        tenant.finish(now, self.speed, successor, queue=queue)
        if block and kept is not None:
            tenant.sit_out(block, proven=kept)
            if seen in block.prefilling and not tenant.counts():
                tenant.prefill_until = block.at
        elif block and tenant.end.high > block.until_at:
            tenant.unwatched = not tenant.end_is_known()
        self._close(tenant)

    def _learn(self, tenant: Tenancy) -> None:
        visit = tenant.visit
        if visit and visit.left_at and visit.client not in self.speed.runs_on and tenant.proves_running_on():
            self.speed.runs_on.add(visit.client)

    def _close(self, tenant: Tenancy) -> None:
        assert tenant.gone
        self.book(self._books, tenant)
        if (visit := tenant.visit) is None:
            return
        self._learn(tenant)
        if visit.hung_up and not (tenant.blocks or tenant.ran_on(self.speed)):
            outlasted = bool(tenant.sightings) and not visit.open_at(tenant.sightings[-1].sent_at)
            self.speed.add_release(visit.client, outlasted=outlasted)
        self._forget(visit)
        if visit.left_at is not None and tenant.slot is None:
            self._departed[visit.seed] = visit
            while (oldest := next(iter(self._departed.values()))).sent_at < visit.sent_at - _REMEMBERED_S:
                del self._departed[oldest.seed]
        if visit.outcome != "cut" and tenant.sightings:
            self.last_end = Bounded(*map(max, self.last_end, tenant.end))

    def _forget(self, visit: Visit) -> None:
        self._visits.pop(visit.seed, None)
        self._departed.pop(visit.seed, None)
        self._absent.discard(visit.seed)
        if visit.closed_at is None:
            self._freed.add(visit.seed)

    def book(self, books: Books, tenant: Tenancy) -> None:
        tenant.unwatched |= self._missed_at > tenant.start.low
        books.add_tenancy(tenant, self.speed, witnessed=bool(tenant.gone and tenant.gone.at < self._cut_at))

    def _unseen(self, before: Glance, now: Glance, gaps: list[Gap], interval: Interval) -> list[Unseen]:
        """Settles the requests that are over though no poll showed them, and says how long each held a slot."""
        rooms, found = [gap.room for gap in gaps if gap.room], []
        blind = any(until_at > interval.blind_from_at for _, until_at in rooms)
        self._books.add_hidden([visit for visit in self.waiting() if visit.left_at], rooms, missed=blind)
        for visit in self._over(before, now, had_room=bool(rooms)):
            if held_s := self._held_s(visit, before, now):
                found.append(Unseen(visit.client, "serving", visit.sent_at, held_s))
            if visit.hung_up and not visit.paced:
                found.append(Unseen(visit.client, "orphaned", visit.sent_at, self.speed.release_lag_s(visit.client)))
            if visit.paced or visit.left_at is not None:
                start = between(max(before.sent_at, visit.sent_at), 0, visit.first_token_at or now.at)
                tenant = Tenancy(None, None, visit.seed, visit, start)
                tenant.finish(now, self.speed)
                self._close(tenant)
            else:
                del self._visits[visit.seed]
        return found

    def _over(self, before: Glance, now: Glance, *, had_room: bool) -> Iterator[Visit]:
        """The waiting requests that have had their turn here. Those that another server had are only counted."""
        waiting = self.waiting()
        started = [*filter(None, map(self._visit_in, now.slots)), *(each for each in waiting if each.began_by(now.at))]
        passed_at = max((visit.sent_at for visit in started), default=0) - _ON_ITS_WAY_S  # the queue is taken in order
        for visit in waiting:
            began = visit.began_by(now.sent_at)
            if visit.open_at(now.sent_at - 2 * visit.clock_error_s) and not (began and visit.paced):
                continue
            if _may_be_queued(visit, now) and not now.no_queue and visit.sent_at > passed_at:
                continue
            if visit.seed in self._absent or (began and not had_room and visit.sent_at > before.at):
                self._books.client(visit.client).elsewhere += 1
                self._forget(visit)
            else:
                yield visit

    def _note_absences(self, before: Glance, now: Glance) -> None:
        """A request that is under way, and that the poll does not show though it need not wait, is somewhere else."""
        shown, from_at = {seen.seed for seen in now.slots}, now.sent_at - _ON_ITS_WAY_S
        missing = [
            visit
            for visit in self._visits.values()
            if visit.sent_at < from_at and visit.seed not in shown and visit.open_at(now.at + _ON_ITS_WAY_S)
            if not (visit.paced and visit.first_token_at)
        ]
        if missing:
            free = not (all(seen.busy for seen in now.slots) or may_prefill(before, now, from_at, (), self._visit_in))
            self._absent.update(visit.seed for visit in missing if free or visit.began_by(now.sent_at))

    def _held_s(self, visit: Visit, before: Glance, now: Glance) -> float:
        """For how long it was served, by its own times."""
        if visit.server_decode_s is not None:
            return visit.server_decode_s + (visit.server_prefill_s or 0)
        began = visit.began_by(now.sent_at)
        if visit.paced:
            return visit.asked_tokens / rate if began and (rate := self.speed.typical()) else 0
        if visit.closed_at is None or not (began or (_may_be_queued(visit, now) and before.no_queue)):
            return 0
        from_at = visit.first_token_at - (self.speed.prefill_s(visit) or 0) if visit.first_token_at else 0
        return visit.closed_at - max(from_at, visit.sent_at)


def _may_be_queued(visit: Visit, now: Glance) -> bool:
    return not visit.began_by(now.sent_at) and (visit.hung_up or visit.outcome in ("cut", "truncated"))


def _gone_no_later(other: Visit | None, visit: Visit) -> bool:
    if other is None or other.closed_at is None or visit.closed_at is None:
        return False
    return other.client == visit.client and other.hung_up and other.closed_at <= visit.closed_at
