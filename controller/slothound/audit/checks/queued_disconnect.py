"""A request is closed while streams hold every slot, and one of them ends a while later.

The streamed and the buffered request have an experiment each: together they would use up an old llama-server's HTTP
threads, and blind the sampler. A prefill and a token or two do not count as being served.
"""

from slothound.audit import remedies
from slothound.audit.checks.buffered_disconnect import quiet_plan
from slothound.audit.experiments.concurrency import slots_to_fill
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.evidence_interface import SlotOutcome
from slothound.audit.experiments.hang_up import run_hang_up, slot_outcome
from slothound.audit.experiments.hops import find_hop
from slothound.audit.experiments.plan import AuditClient, HangUpPlan, one_request
from slothound.audit.model import Conclusion
from slothound.formatting import plural
from slothound.ledger.evidence.reading import SPEED_MARGIN

_CLOSE_S = 0.5
_FEW_TOKENS, _MOMENT_S = 4, 0.25


@asks("Is a request that is closed while it is queued, streamed or buffered, dropped?")
def queued_disconnect(audit: AuditContext) -> Conclusion:
    streamed, buffered = (_close_in_queue(audit, _plan(audit, form)) for form in ("streamed", "buffered"))
    evidence = f"Closed in the queue, a buffered request {buffered.clause}. A streamed one {streamed.clause}"
    slots = {"streamed": streamed, "buffered": buffered}
    figures = {f"{form}.{name}": value for form, slot in slots.items() for name, value in slot.figures.items()}
    worse = (streamed if streamed.held else buffered)._replace(figures=figures)
    if not worse.held:
        return audit.conclude(worse, evidence)
    form, quiet = ("streamed", None) if streamed.held else ("buffered", quiet_plan(audit))
    lost = find_hop(audit, _plan(audit, form), quiet, _close_in_queue)
    upgrade = () if streamed.held else remedies.upgrade(audit.facts)
    streaming = remedies.streaming(streamed.clause, leaks_too=streamed.held)
    return audit.conclude(worse, evidence + lost.sentence, *lost.remedies(audit.facts, *upgrade), *streaming)


def _plan(audit: AuditContext, form: str) -> HangUpPlan:
    tokens = audit.sizing.long_tokens(3)  # its own prefill and a canary's both come after its turn
    client = one_request("buffered", tokens, stream=form == "streamed", timeouts={"total": _CLOSE_S})
    neighbours, prefill_s = slots_to_fill(audit) - 1, SPEED_MARGIN * audit.sizing.first_token_s
    what = f"a {form} request that was closed in the queue"
    return HangUpPlan(f"queued-{form}", what, client, _CLOSE_S, neighbours, queued=True, prefill_s=prefill_s)


def _close_in_queue(audit: AuditContext, plan: HangUpPlan) -> SlotOutcome:
    hang_up = run_hang_up(audit, plan)
    slot = slot_outcome(audit, hang_up)
    if slot.held:
        return slot
    result, samples = hang_up.result, hang_up.result.samples_of(hang_up.requests[0])
    # A slot shows the blocker's last count until the next prefill ends, so only a lower count is surely new.
    blocker = result.requests_of(AuditClient.BLOCKER)[0]
    stale = max([blocker.frames, *(each.decoded or 0 for each in result.samples_of(blocker))])
    made = max((each.decoded or 0 for each in samples if (each.decoded or 0) < stale), default=0)
    if made <= max(_FEW_TOKENS, _MOMENT_S * audit.sizing.fastest_tokens_per_s):
        return slot._replace(clause=slot.clause + ", though it did start in a slot" * bool(samples))
    clause = f"got a slot all the same, and the server made {plural(made, 'token')} for nobody before it noticed"
    return SlotOutcome(None, clause, {"tokens_for_nobody": made})
