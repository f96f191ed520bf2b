"""Slot samples that carry our request ids, as llama-server's /slots gives them. The ledger has judged them."""

from dataclasses import dataclass

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import NEVER_RAN, NO_POLL, Evidence, HangUpResult, SlotOutcome
from slothound.audit.experiments.faults import require_no_stuck_slot
from slothound.audit.experiments.result import ExperimentResult, sent_at
from slothound.audit.model import InvalidExperiment
from slothound.formatting import plural, seconds
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S


@dataclass
class SlotsEvidence(Evidence):
    audit: AuditContext
    source, label, per_request = "slots", "/slots", True

    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        return bool(result.samples_of(stream))

    def saw_running(self, hang_up: HangUpResult) -> bool:
        return bool(hang_up.result.samples_of(hang_up.requests[0]))

    def read_hang_up(self, hang_up: HangUpResult) -> SlotOutcome:
        result, request = hang_up.result, hang_up.requests[0]
        entry = next((each for each in result.analysis.snapshot.hang_ups if each.seed == request.seed), None)
        samples = result.samples_of(request)
        busy_at = max((each.sent_at for each in samples if each.busy), default=0)
        wasted = round(entry.tokens_for_nobody.estimate) if entry else 0
        if entry and entry.leaked and busy_at > hang_up.due_at + GRACE_S:
            held_s = busy_at - hang_up.event_at
            clause = (
                f"kept its slot for at least {seconds(held_s)} after {hang_up.event}, "
                f"and the server made about {plural(wasted, 'token')} for nobody"
            )
            return SlotOutcome(None, clause, {"held_s": held_s, "tokens_for_nobody": wasted})
        free_at = _next_poll_at(result, max(busy_at, hang_up.due_at), NO_POLL)
        free_s, asked = free_at - hang_up.event_at, request.asked_tokens
        # A count that is left over from the task before means a cancel too: during the prefill.
        cancelled = any(not each.busy and 0 < (each.decoded or 0) < 0.9 * asked for each in samples)
        clause = f"was gone within {seconds(free_s)} of {hang_up.event}, its {asked:,} tokens unfinished"
        return SlotOutcome(free_at, clause, {"free_within_s": free_s, "tokens_for_nobody": wasted}, cancelled)

    def read_slow_reader(self, result: ExperimentResult, reader: Request, due_s: float) -> SlotOutcome:
        account, samples = result.analysis.snapshot.account.clients[reader.client], result.samples_of(reader)
        if account.leaked_pins:
            pinned_s, made = account.state_s.get("pinned", 0), max(each.decoded or 0 for each in samples)
            clause = (
                f"kept its slot waiting for {seconds(pinned_s)}, with {made:,} of {reader.asked_tokens:,} tokens made "
                f"and {reader.frames:,} read"
            )
            return SlotOutcome(None, clause, {"pinned_s": pinned_s})
        if not samples:
            raise InvalidExperiment(NEVER_RAN)
        busy_at = max((each.sent_at for each in samples if each.busy), default=samples[0].sent_at - 1e-3)
        free_at = _next_poll_at(result, busy_at, "the answer was still being made when the experiment ended")
        free_s, made = free_at - sent_at(reader), samples[-1].decoded or reader.asked_tokens
        cut = f", its answer cut at {made:,} tokens" if not samples[-1].busy and made < reader.asked_tokens else ""
        return SlotOutcome(free_at, f"had its slot freed within {seconds(free_s)}{cut}", {"free_within_s": free_s})

    def require_recovery(self, result: ExperimentResult, what: str, *, reused: bool) -> None:
        require_no_stuck_slot(self.audit, result, what)


def _next_poll_at(result: ExperimentResult, after_at: float, if_none: str) -> float:
    if later := [poll for poll in result.polls_under_load if poll.sent_at > after_at]:
        return later[0].answered_at
    raise InvalidExperiment(if_none)
