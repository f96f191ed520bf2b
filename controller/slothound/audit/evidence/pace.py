"""For a server that never fills: the pace of a reference stream, and the server's sockets where they can be read."""

import math
from dataclasses import dataclass, field, replace

from slothound.audit import remedies
from slothound.audit.experiments.concurrency import measure_concurrency
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import SLACK_S, Evidence, HangUpResult, Observation, SlotOutcome
from slothound.audit.experiments.hang_up import run_hang_up
from slothound.audit.experiments.plan import ClientSettings, Experiment
from slothound.audit.experiments.result import ExperimentResult
from slothound.audit.experiments.sizing import max_output
from slothound.audit.model import Unknown
from slothound.control.probes import pace_clients
from slothound.formatting import plural, seconds
from slothound.ledger.evidence import pace
from slothound.ledger.evidence.pace import PaceControl, PaceRound
from slothound.ledger.evidence.probe import CROWD, REFERENCE
from slothound.ledger.evidence.reading import SPEED_MARGIN, Reading, answer_length, chance_of_ends, sent_at
from slothound.protocol.long_answers import proven
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

_JOIN_S = 1  # a batching server takes up new requests only now and then
_MOST_CONTROLS = 5
_REFERENCES_S = 30  # at most


@dataclass
class PaceEvidence(Evidence):
    audit: AuditContext
    source, label, polled = "pace", "pace", False
    _controls: list[tuple[int, PaceControl | None]] = field(default_factory=list)  # by their place in the history

    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        if stream.local_port is None or self.audit.sizing.bursts:  # a folder with no ports is older than this kind
            return False
        if (self.audit.facts.slots or 0) >= self.audit.options.stream_counts[-1]:
            return True
        try:
            return not self.audit.with_retry(measure_concurrency).full
        except Unknown:
            return False

    def requests_needed(self, neighbours: int = 0) -> int:
        return pace.HANG_UPS

    def shows_recovery(self) -> bool:
        return False

    @property
    def _fewer_slots(self) -> str:
        setting = remedies.parallel_setting(self.audit.facts)
        return f"So that a canary can fill it, limit the server to 8 requests at once or fewer for the audit{setting}"

    def _control(self) -> PaceControl | None:
        """One that has just run serves again."""
        audit = self.audit
        if not self._controls or self._controls[-1][0] != len(audit.history):
            token_s = 1 / audit.sizing.tokens_per_s
            alone = audit.run(Experiment("pace-alone", pace_clients.reference(token_s)), again=True)
            crowd = audit.run(Experiment("pace-crowd", pace_clients.crowd(token_s)), again=True)
            self._controls.append((len(audit.history), PaceControl.of(alone.requests, crowd.requests_of(CROWD))))
        return self._controls[-1][1]

    def sized(self, client: ClientSettings, due_s: float) -> ClientSettings:
        sizing, workload = self.audit.sizing, client["workload"]
        if not (control := self._control()):
            raise Unknown(
                "short streams did not arrive token by token, so their pace cannot be timed", self._fewer_slots
            )
        known = [each.crowd_s for _, each in self._controls[-2:] if each]
        tokens = pace_clients.lasting_tokens(_timed_from_s(due_s), min(known or control), sizing.first_token_s)
        most = max_output(sizing.slot_context, workload.get("prompt_tokens", 0))
        if "prompt_tokens" not in workload:  # otherwise its close is aimed at its prefill
            client = client | {"timeouts": {"total": client["timeouts"]["total"] + _JOIN_S}}
            client |= {"after": client["after"] + _JOIN_S} if "after" in client else {}
        return client | {"workload": workload | {"output_tokens": min(tokens, most, workload["output_tokens"])}}

    def observe_hang_up(self, due_s: float, earliest_end_s: float, neighbours: int) -> Observation:
        start_s = max(_timed_from_s(due_s), earliest_end_s)
        clients = pace_clients.reference(1 / self.audit.sizing.tokens_per_s, start_after=start_s)
        return Observation(clients, start_s + _REFERENCES_S, lambda live: live.outcomes["completed"] >= pace.REFERENCES)

    def _round(self, hang_up: HangUpResult) -> PaceRound | None:
        audit, result = self.audit, hang_up.result
        place = next(index for index, each in enumerate(audit.history) if each is result)

        def read(*controls: PaceControl | None) -> PaceRound | None:
            references, from_at = result.requests_of(REFERENCE), hang_up.due_at + GRACE_S
            return pace.read_round(controls, hang_up.requests, references, result.polls_under_load, from_at)

        before = [control for at, control in self._controls if at <= place][-1]
        if later := [control for at, control in self._controls if at > place]:
            return read(before, later[0])
        if pace.may_run_on(read(before), result.polls):  # an answer as long as theirs ends after they do
            clients = {"probe": pace_clients.streams(hang_up.requests[0].asked_tokens)}
            audit.run(Experiment("pace-wait", clients), again=True)
        return read(before, self._control())

    def read_hang_up(self, hang_up: HangUpResult) -> SlotOutcome:
        plan, rounds = hang_up.plan, []
        for number in range(1, pace.MOST_ROUNDS + 1):
            latest = (
                hang_up if number == 1 else run_hang_up(self.audit, replace(plan, name=f"{plan.name}-round-{number}"))
            )
            if found := self._round(latest):
                rounds.append((found, latest.event_at - hang_up.event_at))
            if settled := pace.read([each for each, _ in rounds]):
                reading, cited = settled
                at = reading.at - dict(rounds)[cited]  # as if in the first round
                if not reading.held:
                    self._require_long_answers(reading, hang_up, cited)
                return _outcome(reading.held, reading.evidence, at, hang_up, cited, number)
        raise Unknown(
            f"in {plural(pace.MOST_ROUNDS, 'round')}, a reference stream's pace did not show clearly whether the "
            "closed requests were still in its batch",
            self._fewer_slots,
        )

    def _require_long_answers(self, reading: Reading, hang_up: HangUpResult, cited: PaceRound) -> None:
        """Control answers must run on for longer than the closed ones can have, or these may just have ended."""
        audit = self.audit
        ran_s = cited.after_hang_up_s + hang_up.event_at - min(map(sent_at, hang_up.requests))
        tokens = min(math.ceil(SPEED_MARGIN * ran_s / cited.crowd_s), hang_up.requests[0].asked_tokens)
        for _ in range(_MOST_CONTROLS):
            answers = [answer_length(each) for result in audit.history for each in result.requests]
            if proven(chance_of_ends(reading.requests, pace.HANG_UPS, tokens, answers)):
                return
            audit.run(Experiment("pace-answer", {"probe": pace_clients.streams(tokens)}), again=True)
        raise audit.sizing.too_short(
            min((each.tokens for each in answers if each.ended), default=tokens), by_itself=True
        )

    def observe_slow_readers(self, due_s: float) -> Observation:
        raise Unknown("a slot that waits for its reader slows nobody, and the server never fills", self._fewer_slots)

    def read_slow_reader(self, result: ExperimentResult, reader: Request, due_s: float) -> SlotOutcome:
        raise NotImplementedError  # `observe_slow_readers` lets no such experiment run


class SocketsEvidence(PaceEvidence):
    """Sockets alone settle nothing. Where the server keeps them, they spare the pace its repeats."""

    source, label = "sockets", "sockets, pace"

    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        return any(poll.sockets for poll in result.polls) and super().is_available(result, stream)


def _timed_from_s(due_s: float) -> float:
    return due_s + _JOIN_S + GRACE_S + SLACK_S


def _outcome(held: bool, source: str, at: float, hang_up: HangUpResult, cited: PaceRound, rounds: int) -> SlotOutcome:
    after_s, times = at - hang_up.event_at, f" ({plural(rounds, 'round')})" * (rounds > 1)
    figures = {"token_alone_s": cited.alone_s, "token_in_crowd_s": cited.crowd_s, "token_after_s": cited.after_s}
    paces = (
        f"a reference stream took {seconds(cited.after_s)} a token, against {seconds(cited.alone_s)} alone and "
        f"{seconds(cited.crowd_s)} beside {pace.HANG_UPS} connected streams{times}"
    )
    together = f"{pace.HANG_UPS} were closed together"
    if not held:
        clause = f"had stopped within {seconds(after_s)} of {hang_up.event}: {together}, and then {paces}"
        return SlotOutcome(at, clause, figures | {"free_within_s": after_s}, cancelled=True, source=source)
    kept = "the server kept their sockets, " * (source == "sockets")
    clause = f"was still running {seconds(after_s)} after {hang_up.event}: {together}, {kept}and then {paces}"
    return SlotOutcome(None, clause, figures | {"held_s": after_s}, source=source)
