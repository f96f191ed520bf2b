"""A stream is closed while it decodes."""

from msgspec.structs import replace

from slothound.audit import remedies
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.hang_up import run_hang_up, slot_outcome
from slothound.audit.experiments.harm import repeat_with_neighbour
from slothound.audit.experiments.plan import HangUpPlan, one_request
from slothound.audit.model import Conclusion, InvalidExperiment, Unknown

QUESTION = "Does a stream that is closed while it decodes give up its slot, and harm nobody else?"
_WHAT = "a stream that was closed while it decoded"


def check(audit: AuditContext) -> Conclusion:
    try:
        alone = _alone(audit)
    except InvalidExperiment:
        raise
    except Unknown:
        _with_neighbour(audit)  # harm to others shows even where the slots do not
        raise
    return replace(alone, evidence=alone.evidence + _with_neighbour(audit)) if alone.verdict == "pass" else alone


def _with_neighbour(audit: AuditContext) -> str:
    close_s = audit.sizing.startup_s()
    client = one_request("abandoning", audit.sizing.long_tokens(), after=close_s)
    return repeat_with_neighbour(audit, HangUpPlan("stream-closed", _WHAT, client, close_s))


def _alone(audit: AuditContext) -> Conclusion:
    sizing, together = audit.sizing, audit.evidence.requests_needed()
    close_s, tokens = sizing.startup_s(together), sizing.long_tokens(together)
    client = one_request("abandoning", tokens, after=close_s, after_tokens=max(1, tokens // 8))
    hang_up = run_hang_up(audit, HangUpPlan("stream-closed", _WHAT, client, close_s))
    if not sizing.bursts and not all(each.frames for each in hang_up.requests):
        raise InvalidExperiment("the stream had no token yet when it was closed")
    slot = slot_outcome(audit, hang_up)
    return audit.conclude(slot, f"A stream closed while it decoded {slot.clause}", remedies.MAX_TOKENS)
