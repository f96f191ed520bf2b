"""Follows the slots of one model from poll to poll, and accounts for who held each of them."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace

from slothound.ledger.between_polls import InferredTime, PollInterval, UnclaimedTime, fill
from slothound.ledger.inputs import RequestTimes, ServerSpeed, SlotPoll
from slothound.ledger.long_batches import LongBatch, find_long_batch, may_prefill
from slothound.ledger.occupancy import NOTICED_S, BusySample, Occupancy, between
from slothound.ledger.pinned_slots import behind
from slothound.ledger.slot_time import ZERO, Bounded
from slothound.ledger.slot_totals import SlotTotals
from slothound.records.types import Attempt, SlotSample

_REMEMBERED_S = 120  # hang-ups that seemed gone, in case one was only waiting to be accepted
_ON_ITS_WAY_S = 0.5  # from a request's write until it has a free slot, and from its last token until that is read


class SlotTracker:
    def __init__(self, attempt: Attempt, totals: SlotTotals) -> None:
        self.speed = ServerSpeed()
        self.occupants: dict[int, Occupancy] = {}
        self.last: SlotPoll | None = None
        self.last_end = ZERO  # of any request that the teardown did not cut
        self.anonymous = False  # a busy slot showed no request id
        self._attempt, self._totals = attempt, totals
        self._requests: dict[int, RequestTimes] = {}  # those that may yet show in a slot
        self._seemed_gone: OrderedDict[int, RequestTimes] = OrderedDict()
        self._freed: set[int] = set()  # out of their slots, and still being read
        self._absent: set[int] = set()  # a poll that should have shown them did not
        self._missed_at = -math.inf  # the end of the last interval in which a poll was missed
        self._quickest_s = math.inf
        self._cut_at = math.inf

    def add_request(self, request: RequestTimes) -> None:
        if request.closed_at is not None:
            self.speed.learn(request)
            by_teardown = request.outcome == "cut" and request.closed_at + 1 > (self._attempt.stopped_at or math.inf)
            if by_teardown:
                self._cut_at = min(self._cut_at, request.closed_at)
        if request.seed not in self._freed:
            self._requests[request.seed] = request
        elif request.closed_at is not None:
            self._freed.remove(request.seed)

    def waiting(self) -> list[RequestTimes]:
        """The requests that are in no slot, and not known to be over."""
        held = {occupant.seed for occupant in self.occupants.values()}
        return [request for request in self._requests.values() if request.seed not in held]

    def add_poll(self, now: SlotPoll) -> None:
        start_at = min(self._attempt.started_at, now.sent_at)
        before = self.last or SlotPoll(start_at, start_at, [])
        self._quickest_s = min(self._quickest_s, now.at - now.sent_at)
        interval = PollInterval.of(
            before, now, find_long_batch(before, now, self._quickest_s, self._requests.values(), self._request_in)
        )
        if interval.batch:
            now = replace(now, sent_at=interval.batch.until_at)
        if interval.missed:
            self._missed_at = now.at
        self.last = now
        earlier = {sample.slot: sample for sample in before.slots}
        gains, prefilling = self._compare(earlier, now, None if interval.batch else now.at - before.at)
        lead = sorted(gains.items(), key=lambda item: -item[1])[:2]
        self._note_absences(before, now)
        gaps, were_in = [], list(self.occupants.values())
        for sample in now.slots:
            self.anonymous |= sample.busy and sample.seed is None
            neighbours_gain = next((gain for slot, gain in lead if slot != sample.slot), 0)
            others_prefill = len(prefilling) > (sample.slot in prefilling)
            busy_sample = BusySample(now.sent_at, now.at, sample.decoded or 0, neighbours_gain, others_prefill)
            gaps += self._follow(sample, earlier.get(sample.slot), busy_sample, before, now, interval)
        for span in fill(
            gaps, [*self._between_polls(before, now, gaps, interval), *_may_have_stayed(were_in)], interval
        ):
            self._totals.add_span(span)

    def _request_in(self, sample: SlotSample) -> RequestTimes | None:
        return None if sample.seed is None else self._requests.get(sample.seed) or self._seemed_gone.get(sample.seed)

    def _compare(
        self, earlier: dict[int, SlotSample], now: SlotPoll, seconds: float | None
    ) -> tuple[dict[int, int], set[int]]:
        """What each slot decoded since the last poll, and which slots may have been in prefill."""
        gains, prefilling = {}, set()
        for sample in now.slots:
            occupant, was = self.occupants.get(sample.slot), earlier.get(sample.slot)
            if (
                was is None
                or (was.task, was.seed) != (sample.task, sample.seed)
                or (occupant and not occupant.counts())
            ):
                prefilling.add(sample.slot)
            elif occupant and sample.busy and (gain := (sample.decoded or 0) - (was.decoded or 0)) > 0:
                gains[sample.slot] = gain
                if seconds and (occupant.request is None or (sample.decoded or 0) < occupant.request.asked_tokens):
                    self.speed.measured(gain, seconds)
        return gains, prefilling

    def _follow(
        self,
        sample: SlotSample,
        was: SlotSample | None,
        busy_sample: BusySample,
        before: SlotPoll,
        now: SlotPoll,
        interval: PollInterval,
    ) -> list[UnclaimedTime]:
        """Ends and begins the occupancies of one slot."""
        occupant, request, batch = self.occupants.pop(sample.slot, None), self._request_in(sample), interval.batch
        same = was is not None and (was.task, was.seed) == (sample.task, sample.seed)
        if request and sample.decoded and sample.decoded < request.asked_tokens:
            self.speed.at_least(sample.decoded, now.at - request.sent_at)
        if occupant and occupant.request:
            occupant.request = self._requests.get(occupant.request.seed, occupant.request)
        if occupant and same and sample.busy:
            occupant.samples.append(busy_sample)
            self._keep(occupant, sample, batch)
            return []

        successor = None
        if sample.busy or (request and not same and (sample.seed in self._requests or request.hung_up)):
            # An idle slot shows its last task.
            successor = Occupancy(
                sample.slot, sample.task, sample.seed, request, samples=[busy_sample] if sample.busy else []
            )
        kept = self._kept_slot(occupant.request, sample if same else None, batch) if occupant and batch else None
        if successor and not (kept and sample.busy):  # it is the likelier to have had the slot during the batch
            kept = None
        if batch and successor and not kept and self._held_before_batch(successor, sample, now, batch):
            successor.started_by = batch.from_at
        free_at, room_from_at = before.at, before.sent_at
        if occupant:
            occupant.final = sample.decoded or None if same else None
            self._end(occupant, sample, now, batch, kept, successor, queue=not before.no_queue)
            free_at, room_from_at = occupant.end.estimate, occupant.end.low
        if successor is None:
            unsure = occupant is not None and not occupant.end_is_known()
            return [UnclaimedTime(sample.slot, free_at, now.at, None if same else (room_from_at, now.at), unsure)]

        gaps = []
        if batch and kept is None and (unpolled := self._unpolled_occupant(successor, free_at, now, batch)):
            gaps.append(UnclaimedTime(sample.slot, free_at, unpolled.start.estimate, (room_from_at, batch.from_at)))
            free_at = batch.at
        successor.begin(before, now, free_at, self.speed)
        wanted_at = request.sent_at if request else math.inf
        wanted_at = wanted_at if before.no_queue or now.no_queue else free_at
        room = room_from_at, successor.start.high
        gaps.append(UnclaimedTime(sample.slot, free_at, successor.start.estimate, room, wanted_at=wanted_at))
        if sample.busy:
            self._keep(successor, sample, batch)
            return gaps
        successor.final = sample.decoded or None
        self._end(successor, sample, now, batch, self._kept_slot(request, sample, batch) if batch else None)
        return [*gaps, UnclaimedTime(sample.slot, successor.end.estimate, now.at, None, not successor.end_is_known())]

    def _kept_slot(self, request: RequestTimes | None, shown: SlotSample | None, batch: LongBatch) -> bool | None:
        """Whether a request that is gone held its slot through a long batch: True if proven, False if only likely.

        `shown` is its slot, if that is idle and still names it.
        """
        if request is None or request.closed_at is None or request.paced or request.sent_at > batch.from_at:
            return None
        if not (request.hung_up or request.outcome == "cut"):
            return None
        if request.open_at(batch.from_at):
            return True
        if shown not in batch.prefilling:
            return False if request.closed_at > batch.likely_from_at else None
        # One of these caused the batch. If all were given up by this client, the last to hang up leaked the least.
        if all(_gone_no_later(self._request_in(sample), request) for sample in batch.prefilling):
            return True
        return False if request.closed_at + NOTICED_S > batch.likely_from_at else None

    def _held_before_batch(self, successor: Occupancy, sample: SlotSample, now: SlotPoll, batch: LongBatch) -> bool:
        """Whether the slot's new request had it when the batch began, and did not take it over at the batch's end."""
        request = successor.request
        if request is None or request.sent_at > batch.from_at:
            return False
        if not (sample.busy and batch.full):
            return True
        # If it was an older request of the same client that held the slot, that one leaked at least as much.
        return all(request.hung_up and _gone_no_later(older, request) for older in self._ahead_of(request, now, batch))

    def _ahead_of(self, request: RequestTimes, now: SlotPoll, batch: LongBatch) -> list[RequestTimes]:
        """Older requests that no slot shows, and that may have held one during the batch."""
        shown = {sample.seed for sample in now.slots}
        return [
            other
            for other in self._requests.values()
            if other.sent_at < request.sent_at and other.seed not in shown
            if other.open_at(batch.from_at) or (other.hung_up and not other.first_token_at)
        ]

    def _unpolled_occupant(
        self, successor: Occupancy, free_at: float, now: SlotPoll, batch: LongBatch
    ) -> Occupancy | None:
        """Accounts for the request that most likely held the slot through a long batch, and lost it at the end."""
        if (
            successor.request is None
            or successor.request.began_by(batch.until_at)
            or not (successor.samples and batch.full)
        ):
            return None
        held = {occupant.seed for occupant in self.occupants.values()}
        older = [
            other
            for other in self._ahead_of(successor.request, now, batch)
            if other.hung_up and other.seed not in held and other.open_at(free_at) and not other.open_at(batch.at)
        ]
        if not older or (successor.started_by and not successor.request.open_at(batch.until_at)):
            return None
        request, successor.started_by = min(older, key=lambda other: other.sent_at), None
        start = between(request.sent_at, free_at, batch.from_at)
        unpolled = Occupancy(successor.slot, None, request.seed, request, start, Bounded(start.low, batch.at, batch.at))
        unpolled.gone, unpolled.inferred = now, True
        unpolled.hold_through(batch, proven=False)
        unpolled.prefill_until = 0 if request.first_token_at else batch.at
        self._close(unpolled)
        return unpolled

    def _keep(self, occupant: Occupancy, sample: SlotSample, batch: LongBatch | None) -> None:
        last, request = occupant.samples[-1], occupant.request
        if request and last.decoded >= request.asked_tokens and behind(request, last) and occupant.counts():
            self.speed.waits_for_readers = True
        if batch and occupant.start.estimate <= batch.from_at:
            occupant.batches.append((batch.likely_from_at, batch.at))
            if sample in batch.prefilling:
                occupant.prefill_until = batch.at
        occupant.end = Bounded(last.sent_at, last.at, last.at)
        self._learn(occupant)
        self.occupants[sample.slot] = occupant

    def _end(
        self,
        occupant: Occupancy,
        sample: SlotSample,
        now: SlotPoll,
        batch: LongBatch | None,
        kept: bool | None,
        successor: Occupancy | None = None,
        *,
        queue: bool = False,
    ) -> None:
        occupant.finish(now, self.speed, successor, queue=queue)
        if batch and kept is not None:
            occupant.hold_through(batch, proven=kept)
            if sample in batch.prefilling and not occupant.counts():
                occupant.prefill_until = batch.at
        elif batch and occupant.end.high > batch.until_at:
            occupant.unwatched = not occupant.end_is_known()
        self._close(occupant)

    def _learn(self, occupant: Occupancy) -> None:
        request = occupant.request
        if (
            request
            and request.ended_early_at
            and request.client not in self.speed.runs_on
            and occupant.proves_running_on()
        ):
            self.speed.runs_on.add(request.client)

    def _close(self, occupant: Occupancy) -> None:
        assert occupant.gone
        self.add_to(self._totals, occupant)
        if (request := occupant.request) is None:
            return
        self._learn(occupant)
        if request.hung_up and not (occupant.batches or occupant.ran_on(self.speed)):
            outlasted = bool(occupant.samples) and not request.open_at(occupant.samples[-1].sent_at)
            self.speed.add_release(request.client, outlasted=outlasted)
        self._forget(request)
        if request.ended_early_at is not None and occupant.slot is None:
            self._seemed_gone[request.seed] = request
            while (oldest := next(iter(self._seemed_gone.values()))).sent_at < request.sent_at - _REMEMBERED_S:
                del self._seemed_gone[oldest.seed]
        if request.outcome != "cut" and occupant.samples:
            self.last_end = Bounded(*map(max, self.last_end, occupant.end))

    def _forget(self, request: RequestTimes) -> None:
        self._requests.pop(request.seed, None)
        self._seemed_gone.pop(request.seed, None)
        self._absent.discard(request.seed)
        if request.closed_at is None:
            self._freed.add(request.seed)

    def add_to(self, totals: SlotTotals, occupant: Occupancy) -> None:
        occupant.unwatched |= self._missed_at > occupant.start.low
        totals.add_occupancy(occupant, self.speed, observed=bool(occupant.gone and occupant.gone.at < self._cut_at))

    def _between_polls(
        self, before: SlotPoll, now: SlotPoll, gaps: list[UnclaimedTime], interval: PollInterval
    ) -> list[InferredTime]:
        """Settles the requests that are over though no poll showed them, and says how long each held a slot."""
        rooms, found = [gap.room for gap in gaps if gap.room], []
        blind = any(until_at > interval.blind_from_at for _, until_at in rooms)
        self._totals.add_unpolled(
            [request for request in self.waiting() if request.ended_early_at], rooms, missed=blind
        )
        # A queue that still counts closed requests gives each of them a slot, for its prefill at least.
        keeps_closed = (before.queued or 0) > sum(
            each.sent_at < before.at and each.open_at(before.sent_at - each.clock_error_s) for each in self.waiting()
        )
        for request in self._finished_unpolled(before, now, had_room=bool(rooms)):
            if held_s := self._held_s(request, before, now):
                found.append(InferredTime(request.client, "serving", request.sent_at, held_s))
            if request.hung_up and not request.paced:
                prefill_s = self.speed.prefill_s(request) if keeps_closed and not request.first_token_at else None
                lag_s = max(self.speed.release_lag_s(request.client), prefill_s or 0)
                found.append(InferredTime(request.client, "orphaned", request.sent_at, lag_s))
            if request.paced or request.ended_early_at is not None:
                start = between(max(before.sent_at, request.sent_at), 0, request.first_token_at or now.at)
                occupant = Occupancy(None, None, request.seed, request, start)
                occupant.finish(now, self.speed)
                self._close(occupant)
            else:
                del self._requests[request.seed]
        return found

    def _finished_unpolled(self, before: SlotPoll, now: SlotPoll, *, had_room: bool) -> Iterator[RequestTimes]:
        """The waiting requests that have had their turn here. Those that another server had are only counted."""
        waiting = self.waiting()
        started = [
            *filter(None, map(self._request_in, now.slots)),
            *(each for each in waiting if each.began_by(now.at)),
        ]
        passed_at = (
            max((request.sent_at for request in started), default=0) - _ON_ITS_WAY_S
        )  # the queue is taken in order
        for request in waiting:
            began = request.began_by(now.sent_at)
            if request.open_at(now.sent_at - 2 * request.clock_error_s) and not (began and request.paced):
                continue
            if _may_be_queued(request, now) and not now.no_queue and request.sent_at > passed_at:
                continue
            if request.seed in self._absent or (began and not had_room and request.sent_at > before.at):
                self._totals.client(request.client).elsewhere += 1
                self._forget(request)
            else:
                yield request

    def _note_absences(self, before: SlotPoll, now: SlotPoll) -> None:
        """A request that is under way, and that the poll does not show though it need not wait, is somewhere else."""
        shown, from_at = {sample.seed for sample in now.slots}, now.sent_at - _ON_ITS_WAY_S
        missing = [
            request
            for request in self._requests.values()
            if request.sent_at < from_at and request.seed not in shown and request.open_at(now.at + _ON_ITS_WAY_S)
            if not (request.paced and request.first_token_at)
        ]
        if missing:
            free = not (
                all(sample.busy for sample in now.slots) or may_prefill(before, now, from_at, (), self._request_in)
            )
            self._absent.update(request.seed for request in missing if free or request.began_by(now.sent_at))

    def _held_s(self, request: RequestTimes, before: SlotPoll, now: SlotPoll) -> float:
        """For how long it was served, by its own times."""
        if request.server_decode_s is not None:
            return request.server_decode_s + (request.server_prefill_s or 0)
        began = request.began_by(now.sent_at)
        if request.paced:
            return request.asked_tokens / rate if began and (rate := self.speed.typical()) else 0
        if request.closed_at is None or not (began or (_may_be_queued(request, now) and before.no_queue)):
            return 0
        from_at = request.first_token_at - (self.speed.prefill_s(request) or 0) if request.first_token_at else 0
        return request.closed_at - max(from_at, request.sent_at)


def _may_have_stayed(occupants: list[Occupancy]) -> Iterator[InferredTime]:
    """Hang-ups whose end is a guess. If their slot proves to have been busy for longer, they are who had it."""
    for occupant in occupants:
        if occupant.gone and occupant.request and occupant.request.hung_up and not occupant.end_is_known():
            yield InferredTime(occupant.request.client, "orphaned", occupant.request.sent_at, 0)


def _may_be_queued(request: RequestTimes, now: SlotPoll) -> bool:
    return not request.began_by(now.sent_at) and (request.hung_up or request.outcome in ("cut", "truncated"))


def _gone_no_later(other: RequestTimes | None, request: RequestTimes) -> bool:
    if other is None or other.closed_at is None or request.closed_at is None:
        return False
    return other.client == request.client and other.hung_up and other.closed_at <= request.closed_at
