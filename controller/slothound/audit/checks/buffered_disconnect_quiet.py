"""A buffered request is closed, and the server has nothing else to do."""

from slothound.audit import remedies
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.hang_up import buffered_plan, on_silent_server, try_streaming
from slothound.audit.model import Conclusion

QUESTION = "Does a buffered request that is closed on a silent server give up its slot?"


def check(audit: AuditContext) -> Conclusion:
    plan = buffered_plan(audit, "buffered-quiet")
    slot = on_silent_server(audit, plan)
    evidence = f"A buffered request closed on a silent server {slot.clause}"
    if not slot.held:
        return audit.conclude(slot, evidence)
    remedy = try_streaming(audit, plan)
    if audit.facts.router:
        remedy = *remedies.upgrade(audit.facts), *remedy
        evidence += ". The request went through a router, which may not pass the close on"
    elif audit.evidence.polled and not audit.facts.command:
        evidence += ". If something else polls /slots or /metrics every second, that can be the cause"
    return audit.conclude(slot, evidence, *remedy)
