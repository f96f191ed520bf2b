"""Reads a probe: the experiments by which a run tried one kind of hang-up on its own, after a cell.

Each round closes some requests, and one kind of evidence watches. The other experiments are its controls.
"""

import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from slothound.ledger.evidence import canary, gauge, pace
from slothound.ledger.evidence.reading import SPEED_MARGIN, Reading, answer_length, chance_of_ends, closed_at, sent_at
from slothound.ledger.evidence.sockets import Sockets
from slothound.ledger.reasons import EvidenceKind, OutsideCode
from slothound.protocol.long_answers import AnswerLength, proven
from slothound.records.types import HANG_UPS, Poll, Request

if TYPE_CHECKING:
    from slothound.records.reader import AttemptRecords

# The names of experiments and of their clients, as run folders store them. A round has the name of its evidence.
EXPERIMENT = "experiment"
REFERENCE, CROWD, LONG_ANSWER = "reference", "crowd", "long-answer"
HANG_UP, NEIGHBOUR, CANARY = "leaver", "company", "canary"
QUEUED = "queued"  # a canary's round in which others have hung up in the queue, and the name of those
ROUNDS = ("gauge", "canary", "pace")


@dataclass(frozen=True, eq=False)
class ProbeExperiment:
    name: str
    requests: list[Request]
    polls: list[Poll]  # those that were answered
    stopped_at: float

    @classmethod
    def of(cls, records: "AttemptRecords") -> "ProbeExperiment":
        requests = [Request(**row) for row in records.requests.iter_rows(named=True)]
        polls = [Poll(**row) for row in records.polls.iter_rows(named=True) if not row["error"]]
        return cls(records.attempt.settings.get(EXPERIMENT, ""), requests, polls, records.attempt.stopped_at or 0)

    def requests_of(self, client: str) -> list[Request]:
        return [request for request in self.requests if request.client == client]

    @property
    def polls_under_load(self) -> list[Poll]:
        return [poll for poll in self.polls if poll.sent_at < self.stopped_at]

    @property
    def hung_up(self) -> list[Request]:
        """Empty unless all that were to hang up did."""
        requests = self.requests_of(HANG_UP)
        return requests if all(each.outcome in HANG_UPS for each in requests) else []

    @property
    def closed_at(self) -> float:
        return max(map(closed_at, self.hung_up))


class ProbeVerdict(NamedTuple):
    evidence: EvidenceKind
    held: bool
    after_s: float  # from the hang-up: until when the server worked on, or by when it had stopped


@dataclass(frozen=True)
class HangUpProbe:
    experiments: list[ProbeExperiment]
    _grace_s: float
    _reported_slots: int | None
    rounds_named: tuple[str, ...] = ROUNDS

    @classmethod
    def of(cls, attempts: "Sequence[AttemptRecords]") -> "HangUpProbe":
        valid = [each for each in attempts if each.attempt.valid]
        grace_s, slots = (valid[0].attempt.scenario["grace"], valid[0].attempt.server.slots) if valid else (0, None)
        return cls(list(map(ProbeExperiment.of, valid)), grace_s, slots)

    @cached_property
    def in_queue(self) -> "HangUpProbe":
        """Its verdict is on requests that are closed while they wait. It presumes that running ones are stopped."""
        return replace(self, rounds_named=(QUEUED,))

    @property
    def rounds(self) -> list[ProbeExperiment]:
        return self.named(*self.rounds_named)

    def named(self, *names: str) -> list[ProbeExperiment]:
        return [each for each in self.experiments if each.name in names]

    def _completed(self, name: str) -> list[Request]:
        return [request for each in self.named(name) for request in each.requests if request.outcome == "completed"]

    @cached_property
    def first_token_s(self) -> float:
        """For a short prompt, on the idle server."""
        return statistics.median([each.ttft_s or 0 for each in self._completed(REFERENCE)] or [0])

    def prefill_s(self, prompt_tokens: int) -> float:
        """At most."""
        counts = (each.prompt_tokens or each.asked_prompt_tokens or 1 for each in self._completed(REFERENCE))
        return self.first_token_s * prompt_tokens / max(counts, default=1)

    @cached_property
    def alone_s(self) -> float | None:
        """Seconds per token. None until a reference has been answered."""
        requests = self._completed(REFERENCE)
        whole = ((each.total_s or 0) / (each.output_tokens or 1) / SPEED_MARGIN for each in requests)
        return pace.token_s(requests) or min(whole, default=None)  # a proxy may deliver all the tokens at once

    @cached_property
    def crowd(self) -> list[Request]:
        """The requests of the last crowd."""
        return next((each.requests for each in reversed(self.named(CROWD))), [])

    @cached_property
    def crowd_s(self) -> float:
        """Seconds per token, at best, among as many as the last crowd had."""
        alike = (
            pace.crowd_token_s(each.requests) for each in self.named(CROWD) if len(each.requests) == len(self.crowd)
        )
        return min(filter(None, alike), default=self.alone_s or math.inf)

    @cached_property
    def slots(self) -> int | None:
        """The server's own number, or how many of the largest crowd ran at once. One that waited may be chance."""
        crowd = max((each.requests for each in self.named(CROWD)), key=len, default=[])
        at_once = canary.at_once(canary.token_spans(crowd))
        full = 0 < at_once < len(crowd) - 1 and not self.named("pace")  # which is tried when no canary had to wait
        return self._reported_slots or (at_once if full else None)

    @property
    def room(self) -> float:
        """For how many requests at once. Without a known limit, all but a queue that the server shows fit."""
        return self.slots or sys.maxsize

    @cached_property
    def gauge_follows(self) -> bool:
        """It showed a long answer, and nothing before or after it."""
        return any(
            each.requests and gauge.follows(each.polls, each.requests[0]) and _gauge_rose(each, 1, each.stopped_at)
            for each in self.named(LONG_ANSWER)[:1]
        )

    def readings(self, evidence: str) -> Iterator[tuple[Reading, ProbeExperiment]]:
        """Of the gauge's or the canary's rounds that went as planned."""
        for each in self.named(evidence):
            reading = each.hung_up and (self._read_gauge(each) if evidence == "gauge" else self._read_canary(each))
            # The slot of a neighbour that has ended would pass for a freed one.
            if reading and (reading.held or all(closed_at(one) > reading.at for one in each.requests_of(NEIGHBOUR))):
                yield reading, each

    def _read_gauge(self, each: ProbeExperiment) -> Reading | None:
        closed, neighbours = len(each.hung_up), len(each.requests_of(NEIGHBOUR))
        if not _gauge_rose(each, closed + neighbours, each.closed_at):
            return None
        reading = gauge.read(each.polls_under_load, each.closed_at, self._grace_s, neighbours)
        if reading and not reading.held:
            return reading._replace(requests=closed)
        return reading if reading and reading.requests == closed else None  # any other number may be a stranger's

    def _read_canary(self, each: ProbeExperiment) -> Reading | None:
        """The canaries are sent before the hang-up. One that is answered by then shows that the server was not full."""
        canaries, due_at = each.requests_of(CANARY), each.closed_at + self._grace_s
        first_close_at = min(map(closed_at, each.hung_up))
        if not canaries or min(map(sent_at, canaries)) > first_close_at:
            return None
        if any(one.frames or closed_at(one) > first_close_at for one in each.requests_of(QUEUED)):
            return None
        prefills_s = (len(each.hung_up) + len(each.requests_of(QUEUED)) + 1) * self.first_token_s
        slowdown = max(1, (pace.crowd_token_s(canaries) or 0) / self.crowd_s)  # of a machine that has become busy
        reading = canary.read(canaries, due_at + prefills_s, due_at + slowdown * max(1, SPEED_MARGIN * prefills_s))
        if not reading or reading.held:
            return reading
        freed = canary.at_once(canary.token_spans(canaries))
        return reading._replace(requests=max(1, min(freed, len(each.hung_up)))) if reading.at > first_close_at else None

    def _control(self, around: Sequence[ProbeExperiment]) -> pace.PaceControl | None:
        alone, crowd = (
            next((each.requests for each in around if each.name == name), []) for name in (REFERENCE, CROWD)
        )
        return pace.PaceControl.of(alone, crowd)

    def pace_round(self, each: ProbeExperiment, *, both_controls: bool = True) -> pace.PaceRound | None:
        place = self.experiments.index(each)
        sides = [self.experiments[place::-1], *[self.experiments[place:]] * both_controls]
        if not each.hung_up:
            return None
        references, from_at = each.requests_of(REFERENCE), each.closed_at + self._grace_s
        return pace.read_round(list(map(self._control, sides)), each.hung_up, references, each.polls, from_at)

    def _reach(self, reading: Reading, each: ProbeExperiment) -> float:
        """The most tokens that a closed request can have had when it was seen to have stopped."""
        return SPEED_MARGIN * (reading.at - min(map(sent_at, each.hung_up))) / self.crowd_s

    @cached_property
    def _outcome(self) -> list[tuple[Reading, ProbeExperiment]]:
        """The rounds that settle it, which all say the same."""
        for evidence in (name for name in self.rounds_named if name != "pace"):
            rounds = list(self.readings(evidence))
            if len({reading.held for reading, _ in rounds}) != 1:
                continue
            reading, last = rounds[-1]
            if reading.held and Sockets(last.polls).held_until(last.hung_up, last.closed_at + self._grace_s):
                return rounds
            # Someone else's request may have taken a slot, or given one up, at the very time.
            if len(rounds) > 1 or (evidence == "gauge" and not reading.held):
                return rounds
        paced = {found: each for each in self.rounds if each.name == "pace" and (found := self.pace_round(each))}
        if not (settled := pace.read(list(paced))):
            return []
        reading, cited = settled
        if reading.held:
            return [(reading, paced[cited])]
        return [(reading._replace(at=found.at), each) for found, each in paced.items() if found.recovered]

    @property
    def keeps_sockets(self) -> bool:
        """Whether the server kept the sockets of closed requests beyond the grace period."""
        rounds = (each for each in self.rounds if each.hung_up)
        return any(Sockets(each.polls).held_until(each.hung_up, each.closed_at + self._grace_s) for each in rounds)

    @cached_property
    def stops(self) -> list[tuple[Reading, ProbeExperiment, float]]:
        """The rounds in which the server stopped before it can have reached the tokens asked for, with their reach."""
        reaches = ((reading, each, self._reach(reading, each)) for reading, each in self._outcome if not reading.held)
        return [(reading, each, reach) for reading, each, reach in reaches if reach <= each.hung_up[0].asked_tokens]

    @cached_property
    def answers(self) -> list[AnswerLength]:
        return [answer_length(request) for each in self.experiments for request in each.requests]

    @cached_property
    def verdict(self) -> ProbeVerdict | None:
        """A stop counts only if a control ran on for longer, so that the answers did not just end by themselves."""
        for reading, each in self._outcome[-1:]:
            if reading.held:
                return ProbeVerdict(reading.evidence, True, reading.at - each.closed_at)
        chances = (
            chance_of_ends(one.requests, len(each.hung_up), reach, self.answers) for one, each, reach in self.stops
        )
        if not proven(math.prod(chances)):
            return None
        after_s = max(reading.at - each.closed_at for reading, each, _ in self.stops)
        return ProbeVerdict(self.stops[0][0].evidence, False, after_s)

    @property
    def lack(self) -> OutsideCode:
        """Why there is no verdict."""
        rounds = self.rounds
        whole = [one for each in rounds for one in each.requests_of(HANG_UP) if one.outcome == "completed"]
        if any(each.ended for each in (self.answers if self.stops else map(answer_length, whole))):
            return "probe_answers_end"
        if whole or (self._outcome and not self.stops):
            return "probe_context"
        return "probe_unsettled" if len(rounds) > 1 else "probe_unfinished"


def _gauge_rose(each: ProbeExperiment, to: int, by_at: float) -> bool:
    """From zero, and never beyond our own requests."""
    counts = [(poll.sent_at, gauge.counted(poll)) for poll in each.polls if poll.running is not None]
    return (
        bool(counts)
        and counts[0][1] == 0
        and max(n for _, n in counts) == to
        and (any(n == to for at, n in counts if at < by_at))
    )
