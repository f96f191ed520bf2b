"""The quiet buffered experiment again, polled as fast as a live dashboard would. The slow one is its control."""

from dataclasses import replace

from slothound.audit import remedies
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.hang_up import buffered_plan, on_silent_server
from slothound.audit.model import CheckFailed, Conclusion, NotApplicable, Remedy, Unknown

QUESTION = "Is a closed request still cancelled while /slots is polled fast?"
_SILENCE_S = (0.1, 0.1)


def check(audit: AuditContext) -> Conclusion:
    if audit.facts.slots_off and not audit.facts.has_metrics:
        raise NotApplicable("the server has neither /slots nor /metrics to poll")
    try:
        control = on_silent_server(audit, buffered_plan(audit, "buffered-quiet"))
    except CheckFailed as failed:
        if failed.ends_audit:
            raise
        control = None
    if control is None or control.held:
        raise Unknown(
            "a closed buffered request keeps its slot under slow polling too, so polling cannot be singled out",
            "Mend what buffered-disconnect-quiet finds first",
        )
    slot = on_silent_server(audit, replace(buffered_plan(audit, "fast-polling"), silence_s=_SILENCE_S))
    endpoint = "/metrics" if audit.facts.slots_off else "/slots"
    evidence = f"With {endpoint} polled every {_SILENCE_S[0]} s, a closed buffered request {slot.clause}"
    remedy = Remedy(
        text="Leave 1.5 s or more between any two calls to /slots or /metrics, over all your monitors. "
        f"Measured on this server: at that pace the same request {control.clause}.",
        measured_here=True,
    )
    return audit.conclude(slot, evidence, *remedies.upgrade(audit.facts), remedy)
