"""A stream is closed while it decodes, or during its prefill: alone, and then beside another stream."""

from dataclasses import replace

from slothound.audit import remedies
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.evidence_interface import SlotOutcome
from slothound.audit.experiments.faults import repeat_with_neighbour
from slothound.audit.experiments.hang_up import run_hang_up, slot_outcome
from slothound.audit.experiments.hops import find_hop
from slothound.audit.experiments.plan import HangUpPlan, one_request
from slothound.audit.experiments.prefill import FIRST_TOKENS, time_prefill
from slothound.audit.experiments.result import elapsed_s
from slothound.audit.experiments.sizing import LONG_S
from slothound.audit.model import Conclusion, InvalidExperiment, Unknown
from slothound.control.probes.pace_clients import ASSUMED_CONTEXT, PROMPT_TOKENS
from slothound.formatting import seconds
from slothound.ledger.evidence.reading import SPEED_MARGIN

_DECODING = "a stream that was closed while it decoded"
_IN_PREFILL = "a stream that was closed during its prefill"
_PREFILL_S = 1.0
_SHORTEST_S = 0.09  # a close cannot be aimed at less


@asks("Does a stream that is closed while it decodes give up its slot, and harm nobody else?")
def stream_disconnect(audit: AuditContext) -> Conclusion:
    try:
        slot = _alone(audit)
    except InvalidExperiment:
        raise
    except Unknown:
        _with_neighbour(audit)  # harm to others shows even where the slots do not
        raise
    evidence = f"A stream closed while it decoded {slot.clause}"
    if slot.held:
        return _failure(audit, slot, evidence, _decoding_plan(audit))
    return audit.conclude(slot, evidence + _with_neighbour(audit))


def _failure(audit: AuditContext, slot: SlotOutcome, evidence: str, plan: HangUpPlan) -> Conclusion:
    lost = find_hop(audit, plan)
    return audit.conclude(slot, evidence + lost.sentence, *lost.remedies(audit.facts), remedies.MAX_TOKENS)


def _with_neighbour(audit: AuditContext) -> str:
    close_s = audit.sizing.startup_s()
    client = one_request("abandoning", audit.sizing.long_tokens(), after=close_s)
    return repeat_with_neighbour(audit, HangUpPlan("stream-closed", _DECODING, client, close_s))


def _decoding_plan(audit: AuditContext) -> HangUpPlan:
    sizing, together = audit.sizing, audit.evidence.requests_needed()
    close_s, tokens = sizing.startup_s(together), sizing.long_tokens(together)
    client = one_request("abandoning", tokens, after=close_s, after_tokens=max(1, tokens // 8))
    return HangUpPlan("stream-closed", _DECODING, client, close_s)


def _alone(audit: AuditContext) -> SlotOutcome:
    hang_up = run_hang_up(audit, _decoding_plan(audit))
    if not audit.sizing.bursts and not all(each.frames for each in hang_up.requests):
        raise InvalidExperiment("the stream had no token yet when it was closed")
    return slot_outcome(audit, hang_up)


@asks("Does a stream that is closed during its prefill stop there?")
def prefill_disconnect(audit: AuditContext) -> Conclusion:
    """It closes a third of the way into a long prefill. A control of the same length times that prefill."""
    sizing, together = audit.sizing, audit.evidence.requests_needed()
    # Half of a slot is left for the answer. Some servers share one context between their slots.
    most = max(PROMPT_TOKENS, (sizing.slot_context or ASSUMED_CONTEXT) // max(2, together + 1))
    prompt = min(FIRST_TOKENS, most)
    prefill_s = time_prefill(audit, prompt).took_s
    while prefill_s < _PREFILL_S / 2 and prompt < most:
        prompt = min(round(prompt * min(_PREFILL_S / prefill_s, 4)), most)
        prefill_s = time_prefill(audit, prompt).took_s
    if prefill_s < _SHORTEST_S:
        raise Unknown(
            f"a prompt of {prompt:,} tokens is read in {seconds(prefill_s)}, too soon to close during it",
            f"Give each slot more context{sizing.context_setting}, which allows a longer prompt"
            if sizing.slot_context
            else "Audit it with a larger model",
        )
    close_s = prefill_s / 3
    tokens = sizing.tokens_for(LONG_S + 4 * prefill_s * together, prompt)
    plan = HangUpPlan("prefill-closed", _IN_PREFILL, one_request("abandoning", tokens, prompt, after=close_s), close_s)
    hang_up = run_hang_up(audit, replace(plan, prefill_s=SPEED_MARGIN * together * prefill_s - close_s))
    if any(each.frames or elapsed_s(each) > 2 * close_s for each in hang_up.requests):
        raise InvalidExperiment("the prefill may have been over when the stream was closed")
    slot = slot_outcome(audit, hang_up)
    evidence = f"A stream closed {seconds(close_s)} into a prefill of {seconds(prefill_s)} {slot.clause}"
    slot = slot._replace(figures={**slot.figures, "prompt_tokens": prompt, "prefill_s": prefill_s})
    if slot.held:
        return _failure(audit, slot, evidence, hang_up.plan)
    beside = repeat_with_neighbour(audit, replace(plan, prefill_s=SPEED_MARGIN * prefill_s - close_s))
    return audit.conclude(slot, evidence + beside)
