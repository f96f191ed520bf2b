"""The quiet buffered experiment again, polled as fast as a live dashboard would. The slow one is its control."""

from slothound.audit import remedies
from slothound.audit.buffered import on_silent_server
from slothound.audit.lab import Lab
from slothound.audit.model import Remedy, Verdict
from slothound.audit.trial import Failed, NotApplicable, Reading, Unknown

QUESTION = "Is a closed request still cancelled while /slots is polled fast?"
_SILENCE_S = (0.1, 0.1)


def check(lab: Lab) -> Reading:
    if lab.facts.slots_off and not lab.facts.has_metrics:
        raise NotApplicable("the server has neither /slots nor /metrics to poll")
    try:
        control = on_silent_server(lab)
    except Failed as failed:
        if failed.lasting:
            raise
        control = None
    if control is None or control.held:
        raise Unknown(
            "a closed buffered request keeps its slot under slow polling too, so polling cannot be singled out",
            "Mend what buffered-disconnect-quiet finds first",
        )
    found = on_silent_server(lab, "fast-polling", _SILENCE_S)
    endpoint = "/metrics" if lab.facts.slots_off else "/slots"
    evidence = f"With {endpoint} polled every {_SILENCE_S[0]} s, a closed buffered request {found.clause}"
    remedy = Remedy(
        text="Leave 1.5 s or more between any two calls to /slots or /metrics, over all your monitors. "
        f"Measured on this server: at that pace the same request {control.clause}.",
        measured_here=True,
    )
    verdict: Verdict = "fail" if found.held else "pass"
    return Reading(verdict, evidence, lab.survey.witness, found.figures, (*remedies.upgrade(lab.facts), remedy))
