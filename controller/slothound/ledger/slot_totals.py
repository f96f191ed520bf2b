"""Turns occupancies into slot time by state and client, inside the measured window."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from slothound.ledger.inputs import RequestTimes, ServerSpeed
from slothound.ledger.occupancy import Occupancy
from slothound.ledger.pinned_slots import Pin, pins, released_on_time, standstills, stuck_since
from slothound.ledger.slot_time import ZERO, Bounded, ClientAccount, HangUp, Span, State

Stretch = tuple[float, float]
_ESTIMATE, _HIGH = 1, 2  # the views of a `Bounded`


@dataclass
class SlotTotals:
    grace_s: float
    window_start_at: float
    window_end_at: float = math.inf
    state_s: dict[State, float] = field(default_factory=dict)
    clients: dict[str, ClientAccount] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    hang_ups: list[HangUp] = field(default_factory=list)

    def client(self, name: str) -> ClientAccount:
        return self.clients.get(name) or self.clients.setdefault(name, ClientAccount())

    def inside(self, start_at: float, end_at: float) -> float:
        return max(0.0, min(end_at, self.window_end_at) - max(start_at, self.window_start_at))

    def add_span(self, span: Span) -> None:
        if span.start_at < self.window_start_at or span.end_at > self.window_end_at:
            start_at = max(span.start_at, self.window_start_at)
            span = span._replace(start_at=start_at, end_at=min(span.end_at, self.window_end_at))
        if (seconds := span.end_at - span.start_at) <= 0:
            return
        self.spans.append(span)
        self.state_s[span.state] = self.state_s.get(span.state, 0) + seconds
        if span.client is not None:
            account = self.client(span.client)
            account.state_s[span.state] = account.state_s.get(span.state, 0) + seconds
            if span.prefill and span.state == "orphaned":
                account.orphaned_prefill_s += seconds
            if span.leaked:
                account.leaked_s_by_cause[span.cause] = account.leaked_s_by_cause.get(span.cause, 0) + seconds

    def add_occupancy(self, occupancy: Occupancy, speed: ServerSpeed, *, observed: bool) -> None:
        """`observed` is false where our own teardown may have been what freed the slot."""
        request = occupancy.request
        if request is None:
            assert occupancy.slot is not None
            self.add_span(Span(occupancy.slot, occupancy.start.estimate, occupancy.end.estimate, "foreign"))
            return
        account = self.client(request.client)
        account.polled += occupancy.slot is not None and not occupancy.inferred
        if (
            occupancy.slot is not None and request.ended_early_at is None and not request.paced
        ):  # most requests: nothing can leak
            self._add_spans(occupancy, [], [], speed)
            account.released += bool(occupancy.gone and released_on_time(occupancy))
            return
        pinned, stuck_at = pins(occupancy, speed), stuck_since(occupancy)
        proven, estimated, possible = (_held(occupancy, pinned, view, self.grace_s) for view in range(3))
        # Where a stay's edges are mere guesses, its length is no evidence of a leak.
        if not (proven or pinned or occupancy.batches or occupancy.ran_on(speed)):
            estimated = []
        leaked_s = self._bounded(proven, estimated, possible)
        account.leaked_s = account.leaked_s.plus(leaked_s)
        account.orphaned_s = account.orphaned_s.plus(self._bounded(*(_held(occupancy, [], v, 0) for v in range(3))))
        account.leaked_outside |= bool(proven or estimated) and not leaked_s.estimate
        account.unwatched += occupancy.unwatched and (request.paced or bool(possible))
        if occupancy.slot is not None:
            self._add_spans(occupancy, pinned, estimated, speed, stuck_at, proven=leaked_s.low > 0)
        if leaked_s.low:
            account.leaked_requests += 1
            account.leaked_pins += bool(pinned)
            account.stuck_requests += stuck_at is not None
            account.context_for_nobody += (request.asked_prompt_tokens or 0) + round(
                occupancy.generated(speed).estimate
            )
        else:
            account.unproven_requests += leaked_s.estimate > 0

        ended_early_at, on_time = request.ended_early_at, not (proven or estimated)
        if ended_early_at is None or (occupancy.gone and occupancy.gone.at < ended_early_at):
            account.released += bool(occupancy.gone and on_time and released_on_time(occupancy))
            if (
                request.paced
                and request.outcome != "completed"
                and self.inside(request.sent_at, request.sent_at + 1e-6)
            ):
                account.tokens_unread += round(occupancy.generated(speed).estimate) - request.frames
            return
        outlasted = occupancy.end.low > ended_early_at
        cancelled = observed and on_time and occupancy.cancelled(speed)
        if request.hung_up or outlasted or (cancelled and request.outcome == "truncated"):
            hang_up = occupancy.hang_up(
                ended_early_at, speed, leaked=bool(proven), cancelled=cancelled, stuck=stuck_at is not None
            )
            self.hang_ups.append(hang_up)
            account.hang_ups += 1
            account.cancelled += cancelled
            if self.window_start_at <= ended_early_at <= self.window_end_at or leaked_s.estimate:
                account.tokens_for_nobody = account.tokens_for_nobody.plus(hang_up.tokens_for_nobody)
                account.tokens_unread += round(occupancy.generated(speed).estimate) - request.frames

    def add_unpolled(self, ended_early: list[RequestTimes], rooms: list[Stretch], *, missed: bool) -> None:
        """Raises the upper bounds by what requests that no slot shows may have held, where slots changed hands.

        All that came and went in one slot cannot have held it longer than one request that had its whole room.
        """
        times: dict[str, list[float]] = {}
        for request in ended_early:
            times.setdefault(request.client, []).append((request.ended_early_at or 0) - request.clock_error_s)
        for client, ended_early_at in times.items():
            account = self.client(client)
            held = [(max(from_at, min(ended_early_at)), until_at) for from_at, until_at in rooms]
            held = sorted(held, key=lambda stretch: stretch[0] - stretch[1])[: len(ended_early_at)]
            leaks = [
                (from_at + self.grace_s, until_at) for from_at, until_at in held if until_at > from_at + self.grace_s
            ]
            account.orphaned_s = account.orphaned_s.plus(self._bounded([], [], held))
            account.leaked_s = account.leaked_s.plus(self._bounded([], [], leaks))
            account.unwatched += missed and bool(leaks)

    def add_unsettled(self, request: RequestTimes) -> None:
        """A request that no poll has settled. If it hung up, it may still be in the queue."""
        if request.hung_up and request.closed_at:
            self.client(request.client).hang_ups += 1
            wasted = Bounded(0, 0, request.asked_tokens - request.frames)
            self.hang_ups.append(
                HangUp(request.client, request.seed, request.closed_at, None, None, wasted, False, False)
            )

    def _bounded(self, *views: list[Stretch]) -> Bounded:
        low_s, estimate_s, high_s = (sum(self.inside(*stretch) for stretch in view) for view in views)
        return Bounded(min(low_s, estimate_s), estimate_s, max(high_s, estimate_s))

    def _add_spans(
        self,
        occupancy: Occupancy,
        pinned: list[Pin],
        leaks: list[Stretch],
        speed: ServerSpeed,
        stuck_at: float | None = None,
        *,
        proven: bool = True,
    ) -> None:
        request, slot, batches = occupancy.request, occupancy.slot, occupancy.batches
        assert request
        assert slot is not None
        start_at, end_at = occupancy.start.estimate, occupancy.end.estimate
        ended_early_at, stuck_at = request.ended_early_at or math.inf, stuck_at or math.inf
        decode_at = occupancy.decode_start_at(speed)
        if decode_at is None:
            decode_at = end_at if len(occupancy.samples) > 1 or (request.stream and request.hung_up) else start_at
        if not request.first_token_at:
            decode_at = max(decode_at, occupancy.prefill_until)
        waits, stops = [(pin.start.estimate, pin.end.estimate) for pin in pinned], standstills(occupancy)
        edges = {ended_early_at, decode_at, stuck_at}.union(*waits, *stops, *leaks, *(batches if leaks else ()))
        cuts = [start_at, *sorted([at for at in edges if start_at < at < end_at]), end_at]
        spans: list[Span] = []
        for from_at, to_at in pairwise(cuts):
            at = (from_at + to_at) / 2
            state: State = "serving"
            if at >= ended_early_at:
                state = "stuck" if at >= stuck_at else "orphaned"
            elif _within(at, waits):
                state = "pinned"
            elif _within(at, stops):
                state = "stuck"
            leaked = _within(at, leaks)
            marks = leaked, at < min(decode_at, stuck_at), leaked and _within(at, batches), proven or not leaked
            span = Span(slot, from_at, to_at, state, request.client, request.seed, *marks)
            if spans and spans[-1][3:] == span[3:]:
                span = span._replace(start_at=spans.pop().start_at)
            spans.append(span)
        for span in spans:
            self.add_span(span)

    def leaked_s(self) -> Bounded:
        total = ZERO
        for account in self.clients.values():
            total = total.plus(account.leaked_s)
        most_s = total.high + self.state_s.get("unobserved", 0)
        return total._replace(high=min(most_s, max(sum(self.state_s.values()), total.estimate)))


def _held(occupancy: Occupancy, pinned: list[Pin], view: int, grace_s: float) -> list[Stretch]:
    """Where it held its slot for a client that had hung up or was behind, beyond the grace period.

    The low view starts everything late and ends it early; the high view does the opposite.
    """
    assert occupancy.request
    early = _HIGH - view
    if occupancy.slot is None:  # `add_unpolled` has what it may have held
        return []
    stretches = [(pin.start[early], pin.end[view]) for pin in pinned]
    if (ended_early_at := occupancy.request.ended_early_at) is not None:
        ended_early_at += (_ESTIMATE - view) * occupancy.request.clock_error_s
        stretches.append((max(ended_early_at, occupancy.start[early]), occupancy.end[view]))
    merged: list[Stretch] = []
    for start_at, end_at in sorted(stretches):
        if merged and start_at <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end_at, merged[-1][1]))
        else:
            merged.append((start_at, end_at))
    return [(start_at + grace_s, end_at) for start_at, end_at in merged if end_at > start_at + grace_s]


def _within(at: float, stretches: list[Stretch]) -> bool:
    return bool(stretches) and any(start_at <= at < end_at for start_at, end_at in stretches)
