"""The experiment behind every disconnect check: a client hangs up, and the evidence shows what became of its slot.

    neighbours stream ────────────────────────────────────────────────────────▶
    the client          asks ──── closes ┄┄ due ┄┄ grace ┄┄│ the evidence is read

A slot is *due* when the server has had every chance to free it: at the close, at the end of a prefill, or when a queued
request's turn comes.
"""

import math
import secrets
from dataclasses import replace

from slothound.audit.experiments.answer_controls import run_controls
from slothound.audit.experiments.calibration import sure_tokens
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import NEVER_RAN, SLACK_S, HangUpResult, SlotOutcome
from slothound.audit.experiments.faults import require_no_harm, run_and_recover
from slothound.audit.experiments.plan import AuditClient, ClientSettings, Experiment, HangUpPlan, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at, sent_at, tokens_made
from slothound.audit.experiments.sizing import LONG_S
from slothound.audit.model import InvalidExperiment, NotApplicable
from slothound.formatting import plural
from slothound.protocol.long_answers import proven
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

QUEUED_S = GRACE_S + 0.5  # a closed request stays in the queue this long, so that a healthy server can drop it
_TRIES = 4


def run_hang_up(audit: AuditContext, plan: HangUpPlan) -> HangUpResult:
    sizing, evidence = audit.sizing, audit.evidence
    ahead = plan.neighbours + plan.queued
    start_s = sizing.startup_s(ahead) if ahead else 0
    turn_s = start_s + plan.close_s + QUEUED_S * plan.queued
    due_s = turn_s + plan.prefill_s
    users = evidence.requests_needed(plan.neighbours)
    client: ClientSettings = evidence.sized(plan.client, due_s) | {"users": users, "start_after": start_s}
    if sizing.text_seed is not None and "prompt_tokens" in client["workload"]:
        # A text that the server has not cached, and that a control can send again.
        client["workload"] = client["workload"] | {"text_seed": secrets.randbits(32)}
    clients = {AuditClient.HANG_UP: client}
    tokens = sizing.tokens_for(LONG_S + due_s)
    if (plan.queued or not plan.client.get("stream", True)) and tokens / sizing.tokens_per_s < due_s + GRACE_S:
        raise sizing.too_short(tokens)
    if plan.neighbours:
        clients[AuditClient.NEIGHBOUR] = one_request("fast", tokens, users=plan.neighbours, max_requests=50)
    if plan.queued:
        clients[AuditClient.BLOCKER] = one_request("abandoning", tokens, after=turn_s)
    end_s = max(due_s + SLACK_S, start_s + plan.close_s + GRACE_S * bool(ahead))  # so that harm to others shows
    observers, duration_s, freed = evidence.observe_hang_up(due_s, end_s, plan.neighbours)
    idle_s = evidence.idle_timeout_s(ahead * tokens + plan.client["workload"]["output_tokens"])
    experiment = Experiment(plan.name, clients | observers, duration_s, freed, plan.silence_s, idle_timeout_s=idle_s)
    result = run_and_recover(audit, replace(experiment, direct=plan.direct), plan.what)
    if ahead:
        require_no_harm(audit, replace(plan, neighbours=ahead, prefill_s=0), result)
    return _as_planned(audit, plan, result)


def _as_planned(audit: AuditContext, plan: HangUpPlan, result: ExperimentResult) -> HangUpResult:
    may_ask_again = audit.evidence.polled and not plan.queued  # a neighbour whose answer has ended
    must_last = [AuditClient.HANG_UP, AuditClient.BLOCKER, *([] if may_ask_again else [AuditClient.NEIGHBOUR])]
    for request in result.requests_of(*must_last):
        if request.outcome == "completed":
            raise audit.sizing.too_short(tokens_made(request), by_itself=tokens_made(request) < request.asked_tokens)
    if plan.queued and any(each.outcome == "rejected" for each in result.requests_of(AuditClient.HANG_UP)):
        raise NotApplicable("the server refuses a request when it is full, so none is ever queued")
    closed = result.expect(AuditClient.HANG_UP, "abandoned", "timed_out")
    neighbours = result.expect(AuditClient.NEIGHBOUR, "cut", "completed", "truncated") if plan.neighbours else []
    if not audit.evidence.polled and len(neighbours) > plan.neighbours:
        raise InvalidExperiment("a stream that was to hold its slot throughout ended early")
    if not plan.queued:
        close_at = max(map(closed_at, closed))
        return HangUpResult(plan, result, closed, "the close", close_at, close_at + plan.prefill_s)
    blocker = result.expect(AuditClient.BLOCKER, "abandoned")[0]
    if not _was_queued(result, closed[0], [*neighbours[: plan.neighbours], blocker]):
        raise InvalidExperiment("the slots were not all taken while the request waited, so it may not have been queued")
    return HangUpResult(plan, result, closed, "its turn", closed_at(blocker), closed_at(blocker) + plan.prefill_s)


def _was_queued(result: ExperimentResult, request: Request, holders: list[Request]) -> bool:
    until_at = closed_at(request) + GRACE_S
    if request.frames or any(closed_at(holder) < until_at for holder in holders):
        return False
    if all(holder.first_token_at and holder.first_token_at < sent_at(request) for holder in holders):
        return True
    # Behind a buffering proxy no token shows that they run, but /slots does.
    running = (any(each.busy and each.sent_at < until_at for each in result.samples_of(holder)) for holder in holders)
    return all(running) and all(sent_at(holder) < sent_at(request) for holder in holders)


def slot_outcome(audit: AuditContext, hang_up: HangUpResult) -> SlotOutcome:
    """What became of the slot. It counts as freed only at a time when the answer could not yet have ended."""
    chance, plan = 1.0, hang_up.plan
    for tries in range(1, _TRIES + 1):
        if tries > 1:
            hang_up = run_hang_up(audit, replace(plan, name=f"{plan.name}-{tries}"))
        slot = _read(audit, hang_up)
        if not (tokens := _tokens_to_prove(audit, hang_up, slot)):
            return slot
        controls = run_controls(audit, hang_up, tokens, _ran_s(hang_up, slot), tries)
        if proven(chance := chance * controls.chance):
            each = f"in each of {tries} tries, and " * (tries > 1)
            clause = f"{slot.clause} ({each}{plural(controls.ran_on, 'control answer')} ran on for longer)"
            return slot._replace(clause=clause, figures={**slot.figures, "tries": tries, "controls": controls.ran_on})
    raise audit.sizing.too_short(tokens, by_itself=True)


def _read(audit: AuditContext, hang_up: HangUpResult) -> SlotOutcome:
    if not (hang_up.requests[0].frames or hang_up.plan.queued or audit.evidence.saw_running(hang_up)):
        raise InvalidExperiment(NEVER_RAN)
    if not audit.evidence.per_request:
        audit.require_no_other_traffic(hang_up.result)
    return audit.evidence.read_hang_up(hang_up)


def _ran_s(hang_up: HangUpResult, slot: SlotOutcome) -> float:
    began_at = hang_up.event_at if hang_up.plan.queued else min(map(sent_at, hang_up.requests))
    return (slot.free_at or math.inf) - began_at


def _tokens_to_prove(audit: AuditContext, hang_up: HangUpResult, slot: SlotOutcome) -> int:
    """How far controls must show that the answer would have run on. 0 if the outcome needs none."""
    sizing, request = audit.sizing, hang_up.requests[0]
    forced = sizing.text_seed is None and sizing.natural_tokens is None
    if slot.free_at is None or (slot.cancelled and (forced or not audit.evidence.per_request)):
        return 0
    if any((each.decoded or 0) == request.asked_tokens for each in hang_up.result.samples_of(request)[-1:]):
        raise sizing.too_short(request.asked_tokens)
    if slot.cancelled and sizing.text_seed is not None:  # the slot's own count
        return 1 + max(each.decoded or 0 for each in hang_up.result.samples_of(request) if not each.busy)
    tokens = sure_tokens(audit, request.asked_tokens) if sizing.text_seed is None else request.asked_tokens
    if (ran_s := _ran_s(hang_up, slot)) > sizing.shortest_s(tokens):
        raise sizing.too_short(tokens, by_itself=tokens < request.asked_tokens)
    return 0 if sizing.text_seed is None else math.ceil(ran_s * sizing.fastest_tokens_per_s)
