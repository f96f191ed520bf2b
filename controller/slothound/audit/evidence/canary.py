"""A canary is a one-token request. With every slot filled, it has to wait for as long as they are all held."""

import math
from dataclasses import dataclass

from slothound.audit.experiments.concurrency import measure_concurrency, slots_to_fill, wait_for_capacity
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import SLACK_S, Evidence, HangUpResult, Observation, SlotOutcome
from slothound.audit.experiments.faults import lost_capacity
from slothound.audit.experiments.plan import one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at, elapsed_s, sent_at
from slothound.audit.model import InvalidExperiment, ServerUnusable, Unknown
from slothound.formatting import seconds
from slothound.ledger.evidence.canary import read
from slothound.ledger.evidence.reading import POLL_S
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

_CLIENT = "canary"
_OUTCOMES = ("completed", "timed_out", "rejected")


@dataclass
class CanaryEvidence(Evidence):
    audit: AuditContext
    source, label, polled = "canary", "canary", False

    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        return True

    def requests_needed(self, neighbours: int = 0) -> int:
        return slots_to_fill(self.audit) - neighbours

    def observe_hang_up(self, due_s: float, earliest_end_s: float, neighbours: int) -> Observation:
        start_s, limit_s = due_s + GRACE_S + SLACK_S, max(GRACE_S, 8 * self.audit.sizing.first_token_s)
        return _observe(start_s, limit_s, ("completed",))

    def observe_slow_readers(self, due_s: float) -> Observation:
        return _observe(max(self.audit.sizing.startup_s(self.requests_needed()), POLL_S), due_s, _OUTCOMES)

    def read_hang_up(self, hang_up: HangUpResult) -> SlotOutcome:
        canary = hang_up.result.expect(_CLIENT, *_OUTCOMES)[0]
        if sent_at(canary) < hang_up.due_at + GRACE_S:
            raise InvalidExperiment("the client closed too late for the canary")
        after = seconds(sent_at(canary) - hang_up.event_at)
        return self._read(canary, f"every slot had been filled, and a canary sent {after} after {hang_up.event}")

    def read_slow_reader(self, result: ExperimentResult, reader: Request, due_s: float) -> SlotOutcome:
        canary = result.expect(_CLIENT, *_OUTCOMES)[0]
        if canary.outcome == "rejected":
            raise Unknown(
                "the server refuses a request when it is full, so a canary cannot wait for a slot",
                "Let it queue requests for the audit, or give the audit its /slots or /metrics with --monitor-url",
            )
        return self._read(canary, "with one in every slot, a canary")

    def _read(self, canary: Request, subject: str) -> SlotOutcome:
        waited_s, control_s = elapsed_s(canary), self.audit.sizing.first_token_s
        ending = {
            "completed": f"was answered in {seconds(waited_s)}",
            "timed_out": f"had no answer in {seconds(waited_s)}",
            "rejected": f"was refused with HTTP {canary.status}",
        }[canary.outcome]
        reading = read([canary], freed_by_at=math.inf, held_past_at=0)  # its own timeout is the limit
        verb, free_at = ("gave up", closed_at(canary)) if reading and not reading.held else ("kept", None)
        clause = f"{verb} its slot: {subject} {ending}, against {seconds(control_s)} on the idle server"
        return SlotOutcome(free_at, clause, {"canary_s": waited_s, "control_s": control_s})

    def shows_recovery(self) -> bool:
        """With no queue, there is no capacity to count."""
        return measure_concurrency(self.audit).full

    def require_recovery(self, result: ExperimentResult, what: str, *, reused: bool) -> None:
        if not reused and (loss := wait_for_capacity(self.audit, result)):
            raise lost_capacity(self.audit, result, loss, what)

    def wait_for_idle(self, result: ExperimentResult) -> None:
        if self.shows_recovery() and (loss := wait_for_capacity(self.audit, result)):
            raise ServerUnusable(f"The server lost capacity when our slow readers hung up: {loss.clause}.")


def _observe(start_s: float, limit_s: float, final: tuple[str, ...]) -> Observation:
    clients = {_CLIENT: one_request("fast", 1, start_after=start_s, timeouts={"total": limit_s})}
    return Observation(clients, start_s + limit_s + SLACK_S, lambda live: any(live.outcomes[each] for each in final))
