"""Turns tenancies into slot time by state and client, inside the measured window."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from slothound.analysis.pins import Pin, pins, released_on_time, standstills
from slothound.analysis.slot_time import ZERO, Bounded, ClientAccount, HangUp, Span, State
from slothound.analysis.tenancy import Tenancy
from slothound.analysis.visits import Speed

Stretch = tuple[float, float]
_LOW, _ESTIMATE, _HIGH = range(3)


@dataclass
class Books:
    grace_s: float
    window_start_at: float
    window_end_at: float = math.inf
    state_s: dict[State, float] = field(default_factory=dict)
    clients: dict[str, ClientAccount] = field(default_factory=dict)
    leaked_outside: set[str] = field(default_factory=set)  # clients with a proven leak outside the window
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

    def add_tenancy(self, tenancy: Tenancy, speed: Speed, *, witnessed: bool) -> None:
        """`witnessed` is false where our own teardown may have been what freed the slot."""
        visit = tenancy.visit
        if visit is None:
            assert tenancy.slot is not None
            self.add_span(Span(tenancy.slot, tenancy.start.estimate, tenancy.end.estimate, "foreign"))
            return
        if tenancy.slot is not None and visit.left_at is None and not visit.paced:  # most requests: nothing can leak
            self._add_spans(tenancy, [], [], speed)
            self.client(visit.client).released += bool(tenancy.gone and released_on_time(tenancy))
            return
        pinned = pins(tenancy, speed)
        leaks = [self._leaks(tenancy, pinned, view) for view in (_LOW, _ESTIMATE, _HIGH)]
        low_s, estimate_s, high_s = (sum(self.inside(*stretch) for stretch in leak) for leak in leaks)
        account = self.client(visit.client)
        account.leaked_s = account.leaked_s.plus(Bounded(min(low_s, estimate_s), estimate_s, max(high_s, estimate_s)))
        if leaks[_LOW] and not low_s:
            self.leaked_outside.add(visit.client)
        if tenancy.slot is not None:
            self._add_spans(tenancy, pinned, leaks[_ESTIMATE], speed)
        if low_s:
            account.leaked_pins += bool(pinned)
            account.leaked_orphans += not pinned
            account.context_for_nobody += (visit.asked_prompt_tokens or 0) + round(tenancy.generated(speed).estimate)

        left_at = visit.left_at
        if left_at is None or (tenancy.gone and tenancy.gone.at < left_at):
            account.released += bool(tenancy.gone and not leaks[_LOW] and released_on_time(tenancy))
            if visit.paced and visit.outcome != "completed" and self.inside(visit.sent_at, visit.sent_at + 1e-6):
                account.tokens_unread += round(tenancy.generated(speed).estimate) - visit.frames
            return
        outlasted = tenancy.end.low > left_at
        cancelled = witnessed and not leaks[_LOW] and tenancy.cancelled(speed)
        if visit.hung_up or outlasted or (cancelled and visit.outcome == "truncated"):
            hang_up = tenancy.hang_up(left_at, bool(leaks[_LOW]), cancelled, speed)
            self.hang_ups.append(hang_up)
            account.hang_ups += 1
            account.cancelled += cancelled
            if self.window_start_at <= left_at <= self.window_end_at or estimate_s:
                account.tokens_for_nobody = account.tokens_for_nobody.plus(hang_up.tokens_for_nobody)
                account.tokens_unread += round(tenancy.generated(speed).estimate) - visit.frames

    def _leaks(self, tenancy: Tenancy, pinned: list[Pin], view: int) -> list[Stretch]:
        """The low view starts everything late and ends it early; the high view does the opposite."""
        assert tenancy.visit
        early = _HIGH - view
        stretches = [(pin.start[early], pin.end[view]) for pin in pinned]
        if (left_at := tenancy.visit.left_at) is not None:
            left_at += (_ESTIMATE - view) * tenancy.visit.clock_error_s
            stretches.append((max(left_at, tenancy.start[early]), tenancy.end[view]))
        merged: list[Stretch] = []
        for start_at, end_at in sorted(stretches):
            if merged and start_at <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end_at, merged[-1][1]))
            else:
                merged.append((start_at, end_at))
        return [(start_at + self.grace_s, end_at) for start_at, end_at in merged if end_at > start_at + self.grace_s]

    def _add_spans(self, tenancy: Tenancy, pinned: list[Pin], leaks: list[Stretch], speed: Speed) -> None:
        visit, slot = tenancy.visit, tenancy.slot
        assert visit
        assert slot is not None
        start_at, end_at = tenancy.start.estimate, tenancy.end.estimate
        left_at = visit.left_at or math.inf
        decode_at = tenancy.decode_start_at(speed)
        if decode_at is None:
            decode_at = end_at if len(tenancy.sightings) > 1 else start_at
        waits, stops = [(pin.start.estimate, pin.end.estimate) for pin in pinned], standstills(tenancy)
        edges = {left_at, decode_at}.union(*waits, *stops, *leaks)
        cuts = [start_at, *sorted([at for at in edges if start_at < at < end_at]), end_at]
        spans: list[Span] = []
        for from_at, to_at in pairwise(cuts):
            at = (from_at + to_at) / 2
            state: State = "serving"
            if at >= left_at:
                state = "orphaned"
            elif _within(at, waits):
                state = "pinned"
            elif _within(at, stops):
                state = "stuck"
            span = Span(slot, from_at, to_at, state, visit.client, visit.seed, _within(at, leaks), at < decode_at)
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


def _within(at: float, stretches: list[Stretch]) -> bool:
    return bool(stretches) and any(start_at <= at < end_at for start_at, end_at in stretches)
