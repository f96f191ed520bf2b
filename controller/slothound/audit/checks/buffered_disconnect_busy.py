"""A buffered request is closed while another client streams."""

from slothound.audit import remedies
from slothound.audit.experiments.concurrency import has_one_slot
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.hang_up import buffered_plan, run_hang_up, slot_outcome, try_streaming
from slothound.audit.experiments.plan import ClientName
from slothound.audit.model import Conclusion, InvalidExperiment, NotApplicable

QUESTION = "Does a buffered request that is closed while another client streams give up its slot?"
_SILENCE_S = 0.8  # a pause of a second is all that llama-server needs to notice


def check(audit: AuditContext) -> Conclusion:
    if has_one_slot(audit):
        raise NotApplicable("the server works on one request at a time, so no other client can stream meanwhile")
    hang_up = run_hang_up(audit, buffered_plan(audit, "buffered-busy", neighbours=1))
    slot = slot_outcome(audit, hang_up)
    evidence = f"A buffered request closed while another client streamed {slot.clause}"
    if slot.held:
        return audit.conclude(slot, evidence, *remedies.upgrade(audit.facts), *try_streaming(audit, hang_up.plan))
    others = hang_up.result.requests_of(ClientName.NEIGHBOUR)
    paused = not others[0].frames or any(max(each.gap_max_s or 0, each.ttft_s or 0) > _SILENCE_S for each in others)
    if paused and not audit.sizing.bursts:
        raise InvalidExperiment("the other client's stream paused, so the server was not busy throughout")
    return audit.conclude(slot, evidence)
