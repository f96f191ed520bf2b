"""A buffered request is closed, and the server has nothing else to do."""

from slothound.audit import remedies
from slothound.audit.buffered import on_silent_server, try_streaming
from slothound.audit.lab import Lab
from slothound.audit.trial import Reading

QUESTION = "Does a buffered request that is closed on a silent server give up its slot?"


def check(lab: Lab) -> Reading:
    found = on_silent_server(lab)
    evidence = f"A buffered request closed on a silent server {found.clause}"
    if not found.held:
        return Reading("pass", evidence, lab.survey.witness, found.figures)
    remedy = try_streaming(lab, "buffered-quiet")
    if lab.facts.router:
        remedy = remedies.UPGRADE, *remedy
        evidence += ". The request went through a router, which may not pass the close on"
    elif lab.survey.witness != "canary" and not lab.facts.command:
        evidence += ". If something else polls /slots or /metrics every second, that can be the cause"
    return Reading("fail", evidence, lab.survey.witness, found.figures, remedy)
