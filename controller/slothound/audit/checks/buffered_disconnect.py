"""A buffered request is closed: on a silent server, beside another stream, and under fast polling."""

from contextlib import suppress
from dataclasses import replace

from slothound.audit import remedies
from slothound.audit.experiments.concurrency import has_one_slot
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.evidence_interface import SlotOutcome
from slothound.audit.experiments.faults import FaultFound
from slothound.audit.experiments.hang_up import run_hang_up, slot_outcome
from slothound.audit.experiments.hops import find_hop
from slothound.audit.experiments.plan import AuditClient, HangUpPlan, one_request
from slothound.audit.model import Conclusion, InvalidExperiment, NotApplicable, Remedy, Unknown
from slothound.ledger.evidence.reading import POLL_S

_QUIET, _BUSY = "buffered-quiet", "buffered-busy"
_PAUSE_S = 0.8  # a pause of a second is all that llama-server needs to notice
_FAST_POLL_S = 0.1


@asks("Does a buffered request that is closed on a silent server give up its slot?")
def when_quiet(audit: AuditContext) -> Conclusion:
    slot = _on_silent_server(audit, _QUIET)
    evidence = f"A buffered request closed on a silent server {slot.clause}"
    if not slot.held:
        return audit.conclude(slot, evidence)
    facts, lost = audit.facts, find_hop(audit, quiet_plan(audit))
    evidence += lost.sentence
    if lost.server and facts.router:
        evidence += ". The request went through a router, which may not pass the close on"
    elif lost.server and audit.evidence.polled and remedies.upgrade(facts) and not facts.command:
        evidence += ". If something else polls /slots or /metrics every second, that can be the cause"
    for_hops = lost.remedies(facts, *remedies.upgrade(facts) * facts.router)
    return audit.conclude(slot, evidence, *for_hops, *_try_streaming(audit, _QUIET))


@asks("Does a buffered request that is closed while another client streams give up its slot?")
def when_busy(audit: AuditContext) -> Conclusion:
    if has_one_slot(audit):
        raise NotApplicable("the server works on one request at a time, so no other client can stream meanwhile")
    slot = _beside_a_stream(audit, plan := _plan(audit, _BUSY, neighbours=1))
    evidence = f"A buffered request closed while another client streamed {slot.clause}"
    if not slot.held:
        return audit.conclude(slot, evidence)
    lost = find_hop(audit, plan, quiet_plan(audit), _beside_a_stream)
    for_hops = lost.remedies(audit.facts, *remedies.upgrade(audit.facts))
    return audit.conclude(slot, evidence + lost.sentence, *for_hops, *_try_streaming(audit, _BUSY, 1))


def _beside_a_stream(audit: AuditContext, plan: HangUpPlan) -> SlotOutcome:
    slot = slot_outcome(audit, hang_up := run_hang_up(audit, plan))
    others = hang_up.result.requests_of(AuditClient.NEIGHBOUR)
    paused = not others[0].frames or any(max(each.gap_max_s or 0, each.ttft_s or 0) > _PAUSE_S for each in others)
    if paused and not (slot.held or audit.sizing.bursts):
        raise InvalidExperiment("the other client's stream paused, so the server was not busy throughout")
    return slot


@asks("Is a closed request still cancelled while /slots is polled fast?")
def when_polled_fast(audit: AuditContext) -> Conclusion:
    """The quiet buffered experiment again, polled as fast as a live dashboard would. The slow one is its control."""
    if audit.facts.slots_off and not audit.facts.has_metrics:
        raise NotApplicable("the server has neither /slots nor /metrics to poll")
    try:
        control = _on_silent_server(audit, _QUIET)
    except FaultFound as fault:
        if fault.ends_audit:
            raise
        control = None
    if control is None or control.held:
        raise Unknown(
            "a closed buffered request keeps its slot under slow polling too, so polling cannot be singled out",
            "Mend what buffered-disconnect-quiet finds first",
        )
    slot = _on_silent_server(audit, "fast-polling", (_FAST_POLL_S, _FAST_POLL_S))
    endpoint = "/metrics" if audit.facts.slots_off else "/slots"
    evidence = f"With {endpoint} polled every {_FAST_POLL_S} s, a closed buffered request {slot.clause}"
    remedy = Remedy(
        text="Leave 1.5 s or more between any two calls to /slots or /metrics, over all your monitors. "
        f"Measured on this server: at that pace the same request {control.clause}.",
        measured_here=True,
    )
    return audit.conclude(slot, evidence, *remedies.upgrade(audit.facts), remedy)


def quiet_plan(audit: AuditContext) -> HangUpPlan:
    return _plan(audit, _QUIET)


def _plan(audit: AuditContext, name: str, neighbours: int = 0, *, stream: bool = False) -> HangUpPlan:
    """A program that gives up on its answer. If there is time, it first lets a poll show it in a slot."""
    together = audit.evidence.requests_needed(neighbours)
    close_s, tokens = audit.sizing.startup_s(together), audit.sizing.long_tokens(together)
    if audit.evidence.polled and not stream and audit.sizing.shortest_s(tokens) >= 2 * POLL_S:
        close_s = max(close_s, POLL_S)
    client = one_request("buffered", tokens, stream=stream, timeouts={"total": close_s})
    what = f"a {'stream' if stream else 'buffered request'} that was closed"
    return HangUpPlan(name, what, client, close_s, neighbours)


def _on_silent_server(audit: AuditContext, name: str, silence_s: tuple[float, float] | None = None) -> SlotOutcome:
    hang_up = run_hang_up(audit, replace(_plan(audit, name), silence_s=silence_s))
    audit.require_no_other_traffic(hang_up.result)
    return slot_outcome(audit, hang_up)


def _try_streaming(audit: AuditContext, name: str, neighbours: int = 0) -> tuple[Remedy, ...]:
    """The same client with `stream: true`, as a control."""
    with suppress(Unknown):
        plan = _plan(audit, f"{name}-streamed", neighbours, stream=True)
        slot = slot_outcome(audit, run_hang_up(audit, plan))
        return remedies.streaming(slot.clause, leaks_too=slot.held)
    return remedies.streaming()
