"""Leak verdicts for a cell on a server that shows no slots, from its own polls and from its probes.

The cell's polls can clear a client, and bound a leak. Only a probe blames one, since only there did it hang up alone.
Where the two disagree, the verdict is `unknown`.
"""

import math
import statistics
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from slothound.ledger import verdicts
from slothound.ledger.evidence import canary
from slothound.ledger.evidence.gauge import Gauge
from slothound.ledger.evidence.probe import QUEUED, HangUpProbe
from slothound.ledger.evidence.reading import POLL_S, SPEED_MARGIN, answer_length, closed_at
from slothound.ledger.evidence.sockets import HALF_CLOSED, OPEN, Sockets
from slothound.ledger.inputs import GATEWAY_TIMEOUT, RequestTimes, request_times_in
from slothound.ledger.reasons import EvidenceKind, OutsideCode, VerdictReason
from slothound.ledger.slot_time import ZERO, Bounded, SlotAccount, Verdict
from slothound.protocol.long_answers import chance_of_end, proven
from slothound.records.types import HANG_UPS, Poll

if TYPE_CHECKING:
    from slothound.records.reader import AttemptRecords

_MOST_COMPARED = 200  # hang-ups, and answers as their controls
_WORST_FIRST: tuple[Verdict, ...] = ("leak", "unknown", "clean")
_DOUBTS = ("held_in_cell", "ended_by_server", "in_prefill", "in_queue")
Judged = tuple[Verdict, VerdictReason]


def probe_key(client: str, stream: bool) -> str:
    """In `Attempt.probes`."""
    return f"{client}.{'streamed' if stream else 'buffered'}"


class OutsideAccount(NamedTuple):
    """What can be said of one client from outside."""

    hang_ups: int
    unprobed: list[bool]  # the values of `stream` with which it hung up, and which nothing has judged
    queue_beyond: float  # with fewer slots than this, it may have hung up in the server's queue
    leaked_requests: int | None = None  # at least
    leaked_s: Bounded | None = None
    most_leaked_s: float = math.inf  # where there is no estimate


def _unknown(code: OutsideCode) -> Judged:
    return "unknown", VerdictReason(code)


@dataclass
class _Cell:
    records: "AttemptRecords"

    def __post_init__(self) -> None:
        attempt = self.attempt = self.records.attempt
        self.grace_s: float = attempt.scenario["grace"]
        self.window = attempt.window_start_at, attempt.window_end_at or attempt.window_start_at
        self.requests = list(request_times_in(self.records.requests))
        polls = self.polls = [Poll(**row) for row in self.records.polls.iter_rows(named=True) if not row["error"]]
        self.sockets, gauge = Sockets(polls), Gauge(polls, self.requests, self.grace_s)
        self.gauge = gauge if gauge.is_ours else None
        self.probes = {key: HangUpProbe.of(attempts) for key, attempts in self.records.probes.items()}
        filled = (each.slots for each in self.probes.values() if any(each.readings("canary")))
        self.slots = attempt.server.slots or next(filled, None)
        self.queued = self.sockets.most_at_once() > (self.slots or math.inf)  # then a socket need not have a slot
        self.ports_show = self.sockets.shows_any(self.requests)

    @cached_property
    def token_times_s(self) -> list[float]:
        """Of its streams, the shortest first."""
        streams = (each for each in self.requests if each.frames > 8 and not each.paced)
        return sorted(((one.last_token_at or 0) - (one.first_token_at or 0)) / (one.frames - 1) for one in streams)

    @cached_property
    def token_s(self) -> float:
        """The usual time per token."""
        alone = (each.alone_s or 0 for each in self.probes.values())
        return max([statistics.median(self.token_times_s or [0]), *alone])

    def chance_of_end(self, tokens: float, requests: Sequence[RequestTimes]) -> float:
        return chance_of_end(tokens, map(answer_length, requests[:_MOST_COMPARED]))

    @cached_property
    def runs_for_nobody(self) -> bool:
        gauge, stopped_at = self.gauge, self.attempt.stopped_at or math.inf
        return bool(gauge and any(gauge.for_nobody(poll) for poll in gauge.polls if poll.sent_at < stopped_at))

    def _released_in_time(self, hung_up: Sequence[RequestTimes]) -> list[tuple[RequestTimes, float]]:
        """Empty unless the gauge showed that of all for which the load went on long enough."""
        limit_s, last_at = self.grace_s + POLL_S, (self.attempt.stopped_at or 0) - self.grace_s - POLL_S
        found = [(each, self.gauge.released_by(closed_at(each))) for each in hung_up if self.gauge]
        found = [(each, at) for each, at in found if closed_at(each) < last_at]
        return found if all(at - closed_at(each) <= limit_s for each, at in found) else []

    def _cleared_by_gauge(self, hung_up: Sequence[RequestTimes]) -> Judged | None:
        times_s = self.token_times_s
        if self.runs_for_nobody or not times_s or not (fastest_s := times_s[len(times_s) // 10]):
            return None
        completed = [each for each in self.requests if each.outcome == "completed"]
        longest = max((answer_length(each).tokens for each in completed), default=0)
        stops = [
            (self.chance_of_end(reach, completed), at - closed_at(each))
            for each, at in self._released_in_time(hung_up)[:_MOST_COMPARED]
            if (reach := (at - each.sent_at) * SPEED_MARGIN / fastest_s) <= min(each.asked_tokens, longest)
        ]
        if len(stops) < verdicts.MIN_CANCELLED or not proven(math.prod(chance for chance, _ in stops)):
            return None
        return "clean", VerdictReason("stopped_in_cell", len(stops), evidence="gauge", after_s=max(s for _, s in stops))

    def kept_s(self, request: RequestTimes) -> Bounded:
        """For how much of the window its socket was kept beyond the grace period."""
        seen_at, gone_at = self.sockets.span(request, HALF_CLOSED, closed_at(request))
        low, high = (self.in_window(closed_at(request) + self.grace_s, at) for at in (seen_at or 0, gone_at))
        return Bounded(low, (low + high) / 2 if low else 0, high)

    def in_window(self, from_at: float, to_at: float) -> float:
        return max(0.0, min(to_at, self.window[1]) - max(from_at, self.window[0]))

    def _outlasts_grace(self, request: RequestTimes, own: Sequence[RequestTimes]) -> bool:
        tokens = (closed_at(request) - request.sent_at + self.grace_s) / (self.token_s or 1e-9)
        in_window = self.in_window(
            closed_at(request) + self.grace_s, request.sent_at + request.asked_tokens * self.token_s
        )
        return in_window > 0 and self.chance_of_end(tokens, own) <= 0.5

    @cached_property
    def _most_at_once(self) -> float:
        """Infinite if the server showed a queue."""
        if any(poll.queued for poll in self.polls):
            return math.inf
        spans = [(each.sent_at, closed_at(each)) for each in self.requests if each.closed_at]
        return max(canary.at_once(spans), self.sockets.most_at_once())

    def _queue_beyond(self, hung_up: Sequence[RequestTimes]) -> float:
        return 0 if all(each.frames for each in hung_up) else self._most_at_once

    def judge_hang_ups(self, hung_up: list[RequestTimes], own: list[RequestTimes]) -> Judged:
        """Of one client, all streamed or all buffered."""
        if cleared := self._cleared_by_gauge(hung_up):
            return cleared
        probe = self.probes.get(probe_key(hung_up[0].client, hung_up[0].stream))
        if probe is None:
            return _unknown("no_probe" if self.attempt.scenario["probe_hang_ups"] else "probe_off")
        if probe.verdict and not probe.verdict.held and self._queue_beyond(hung_up) > probe.room:
            probe = probe.in_queue
        if not (found := probe.verdict):
            return _unknown("in_queue" if QUEUED in probe.rounds_named else probe.lack)
        kept = sum(self.kept_s(each).low > 0 for each in hung_up)
        code: OutsideCode = "ran_from_queue" if QUEUED in probe.rounds_named else "ran_on"
        reason = VerdictReason(code, len(hung_up), evidence=found.evidence, after_s=found.after_s)
        if found.held:
            if self._released_in_time(hung_up) or (probe.keeps_sockets and self.ports_show and not kept):
                return _unknown("not_held_in_cell")
            long = kept or any(self._outlasts_grace(each, own) for each in hung_up[-_MOST_COMPARED:])
            return ("leak", reason) if long else _unknown("ends_in_grace")
        if kept and not (probe.keeps_sockets or self.queued):
            return _unknown("held_in_cell")
        for each in hung_up:
            waited_s = 0 if each.stream else closed_at(each) - each.sent_at
            if not each.frames and probe.prefill_s(each.asked_prompt_tokens or 0) > waited_s + self.grace_s:
                return _unknown("in_prefill")
        return "clean", VerdictReason("stopped", len(hung_up), evidence=found.evidence, after_s=found.after_s)

    @cached_property
    def _full_at(self) -> list[float]:
        """The times at which every slot made tokens for a reader that kept up."""
        counts = canary.running_counts(canary.token_spans(self.requests))
        return [at for at, count in counts if self.slots and count >= self.slots]

    def _done_with(self, reader: RequestTimes) -> tuple[float, EvidenceKind]:
        """When the server was first seen to hold nothing for it."""
        from_at = reader.first_token_at or math.inf
        index = bisect_right(self._full_at, from_at)
        times: list[tuple[float, EvidenceKind]] = [
            (self.gauge.released_by(from_at) if self.gauge else math.inf, "gauge"),
            (self.sockets.span(reader, OPEN, from_at).gone_at if self.ports_show else math.inf, "sockets"),
            (min(self._full_at[index : index + 1], default=math.inf), "canary"),
        ]
        return min(times)

    def judge_readers(self, readers: list[RequestTimes]) -> Judged:
        """The server must have been done with each while it still had most of its answer to read."""
        kinds: list[EvidenceKind] = []
        slowest_s = max([self.token_s, *self.token_times_s[-1:]])
        for each in readers:
            at, evidence = self._done_with(each)
            making_s = SPEED_MARGIN * each.asked_tokens * slowest_s
            due_at = (each.first_token_at or math.inf) + making_s + self.grace_s + POLL_S
            if at < min(due_at, closed_at(each)) and each.frames_read(at) < each.asked_tokens / 2:
                kinds.append(evidence)
            elif closed_at(each) > due_at and each.backpressure is not False:
                return _unknown("unseen_reader")
        if not kinds:
            return _unknown("unseen_reader")
        return "clean", VerdictReason("reader_released", len(kinds), evidence=statistics.mode(kinds))

    def judge(self, own: list[RequestTimes]) -> tuple[Judged | None, list[bool]]:
        """None for a client that only ever read its answers as they came."""
        hung_up = {
            stream: [each for each in own if each.outcome in HANG_UPS and each.stream == stream]
            for stream in (False, True)
        }
        by_form = {stream: self.judge_hang_ups(found, own) for stream, found in hung_up.items() if found}
        judged = list(by_form.values())
        if readers := [each for each in own if each.paced and each.outcome not in HANG_UPS]:
            judged.append(self.judge_readers(readers))
        if any(each.outcome == "truncated" or each.status == GATEWAY_TIMEOUT for each in own):
            judged.append(_unknown("ended_by_server"))
        unprobed = [stream for stream, (_, reason) in by_form.items() if reason.code == "no_probe"]
        return min(judged, key=lambda each: _WORST_FIRST.index(each[0]), default=None), unprobed

    def figures(self, own: list[RequestTimes], judged: Judged, only_suspect: bool) -> OutsideAccount:
        hung_up, (verdict, reason) = [each for each in own if each.outcome in HANG_UPS], judged
        account, closes_at = (
            OutsideAccount(len(hung_up), [], self._queue_beyond(hung_up)),
            sorted(map(closed_at, hung_up)),
        )
        if verdict == "unknown":
            return account
        if verdict == "clean":  # at worst, each took as long to stop as the slowest that was watched
            high = sum(self.in_window(at + self.grace_s, at + reason.after_s) for at in closes_at)
            return account._replace(leaked_requests=0, leaked_s=Bounded(0, 0, high))
        most_s = sum(self.in_window(at + self.grace_s, math.inf) for at in closes_at)
        most_s = min(most_s, (self.slots or math.inf) * self.in_window(0, math.inf))
        if self.gauge:
            gauged = self.gauge.leaked_s(*self.window, self.slots, closes_at)
            most_s = min(most_s, gauged.high)
            account = account._replace(leaked_s=gauged if only_suspect and gauged.estimate else None)
        probes = [self.probes.get(probe_key(own[0].client, stream)) for stream in {each.stream for each in hung_up}]
        if all(probe and probe.keeps_sockets for probe in probes) and all(each.local_port for each in hung_up):
            kept = list(map(self.kept_s, hung_up))
            total = reduce(Bounded.plus, kept, ZERO)
            most_s = min(most_s, total.high)
            if not self.queued:
                account = account._replace(leaked_requests=sum(each.low > 0 for each in kept), leaked_s=total)
        return account._replace(most_leaked_s=most_s)


def from_outside(account: SlotAccount, records: "AttemptRecords") -> tuple[SlotAccount, dict[str, OutsideAccount]]:
    """The account with the verdicts that can be had where no slot shows our requests. Older folders keep theirs."""
    scenario, facts = records.attempt.scenario, records.attempt.server
    if account.measurable or scenario.get("slots") != "sample" or "probe_hang_ups" not in scenario:
        return account, {}
    gauged = facts.slots_off and records.polls["running"].is_not_null().any()
    if not (gauged or records.requests["outcome"].cast(str).is_in(HANG_UPS).any()):
        return account, {}
    cell = _Cell(records)
    own: dict[str, list[RequestTimes]] = {name: [] for name in account.clients}
    for request in cell.requests:
        own[request.client].append(request)
    found = {name: cell.judge(requests) for name, requests in own.items()}
    judged = {name: each for name, (each, _) in found.items() if each}
    hanging = [name for name in judged if any(each.outcome in HANG_UPS for each in own[name])]
    suspects = [name for name in hanging if judged[name][0] != "clean"]
    if cell.runs_for_nobody and not any(judged[name][0] == "leak" for name in suspects):
        judged |= {name: _unknown("held_in_cell") for name in hanging if name not in suspects}
    # A client that kept up can hold nothing once its answer has ended, if the evidence works on this server at all.
    kinds = (judged[name][1].evidence for name in (*hanging, *judged))
    evidence: EvidenceKind | None = next(filter(None, kinds), "gauge" if cell.gauge else None)
    for name in (name for name in own if evidence and name not in judged):
        completed = sum(each.outcome == "completed" for each in own[name])
        read = VerdictReason("read_to_end", completed, evidence=evidence)
        judged[name] = ("clean", read) if completed else _unknown("none_completed")
    outside = {
        name: cell.figures(own[name], judged[name], suspects == [name])._replace(unprobed=found[name][1])
        for name in judged
    }
    # Slots that are on, and only lack our ids, keep their own reason for `unknown`.
    if not (judged := {name: each for name, each in judged.items() if facts.slots_off or each[0] != "unknown"}):
        return account, outside
    clients = dict(account.clients)
    step = facts.slots_off if facts.slots or facts.gateway else None  # there are slots, but they are off or hidden
    for name, (verdict, reason) in judged.items():
        cited = structs.replace(reason, step=step) if verdict == "unknown" else reason
        clients[name] = replace(clients[name], verdict=verdict, reason=cited, in_doubt=reason.code in _DOUBTS)
    verdict, cause = verdicts.judge_cell(clients)
    if verdict == "clean":
        cause = VerdictReason("all_released", evidence=evidence)
    return replace(account, clients=clients, verdict=verdict, reason=cause), outside
