"""A gauge of running requests in /metrics: a slot is held when it counts more requests than there are clients."""

from dataclasses import dataclass

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import NO_POLL, Evidence, HangUpResult, SlotOutcome
from slothound.audit.experiments.faults import stuck_slot
from slothound.audit.experiments.result import ExperimentResult, sent_at
from slothound.audit.model import InvalidExperiment
from slothound.formatting import plural, seconds
from slothound.ledger.evidence import gauge
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

_STUCK_MARGIN = 3  # times what the abandoned answers take


@dataclass
class GaugeEvidence(Evidence):
    audit: AuditContext
    source, label = "metrics", "/metrics"

    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        return gauge.follows(result.polls, stream)

    def saw_running(self, hang_up: HangUpResult) -> bool:
        request = hang_up.requests[0]
        polls = [poll for poll in hang_up.result.polls_under_load if poll.sent_at > sent_at(request)]
        return request.stream or any((poll.running or 0) > hang_up.plan.neighbours for poll in polls)

    def read_hang_up(self, hang_up: HangUpResult) -> SlotOutcome:
        neighbours = hang_up.plan.neighbours
        if not (reading := gauge.read(hang_up.result.polls_under_load, hang_up.due_at, GRACE_S, neighbours)):
            raise InvalidExperiment(NO_POLL)
        after_s = reading.at - hang_up.event_at
        if reading.held:
            clause = (
                f"was still running {seconds(after_s)} after {hang_up.event}: /metrics counted "
                f"{plural(reading.requests + neighbours, 'running request')}, with {plural(neighbours, 'client')} "
                "connected"
            )
            return SlotOutcome(None, clause, {"held_s": after_s})
        clause = f"was not among the running requests in /metrics {seconds(after_s)} after {hang_up.event}"
        return SlotOutcome(reading.at, clause, {"free_within_s": after_s})

    def read_slow_reader(self, result: ExperimentResult, reader: Request, due_s: float) -> SlotOutcome:
        polls = result.polls_under_load
        if not polls or (polls[-1].running and polls[-1].sent_at < sent_at(reader) + due_s):
            raise InvalidExperiment(NO_POLL)
        after_s = polls[-1].sent_at - sent_at(reader)
        counted = f"counted as running in /metrics after {seconds(after_s)}"
        if polls[-1].running:
            alone = seconds(reader.asked_tokens / self.audit.sizing.tokens_per_s)
            return SlotOutcome(None, f"was still {counted}, for an answer that takes {alone}", {"held_s": after_s})
        return SlotOutcome(polls[-1].answered_at, f"was no longer {counted}", {"free_within_s": after_s})

    def idle_timeout_s(self, tokens: int) -> float:
        return _STUCK_MARGIN * tokens / self.audit.sizing.tokens_per_s + 5

    def require_recovery(self, result: ExperimentResult, what: str, *, reused: bool) -> None:
        """A gauge does not show progress, but no answer can still be running long after it would have ended."""
        after = [poll for poll in result.polls if poll.sent_at > result.stopped_at]
        if self.audit.options.shared or result.has_other_traffic or not (after and all(poll.running for poll in after)):
            return
        waited_s = after[-1].sent_at - result.stopped_at
        work_s = result.unfinished_tokens / self.audit.sizing.tokens_per_s
        if waited_s > _STUCK_MARGIN * work_s > 0:
            evidence = (
                f"{what} left the server stuck: {seconds(waited_s)} after our last connection closed, /metrics still "
                f"counted {plural(after[-1].running or 0, 'running request')}, and what we left takes {seconds(work_s)}"
            )
            raise stuck_slot(self.audit, evidence, waited_s - work_s)
