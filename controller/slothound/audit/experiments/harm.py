"""A hang-up must not harm anyone else: another client's answer may be neither cut nor silenced by it.

One cut could be chance, a cap on duration, or the work of the new request's arrival. So the hang-up is blamed only if
the harm shows again in a repeat, and not in a control that is the same but for a client that stays.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from slothound.audit import remedies
from slothound.audit.experiments.calibration import natural_tokens, sure_tokens
from slothound.audit.experiments.concurrency import has_one_slot
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import ClientName, ClientSettings, Experiment, HangUpPlan, one_request
from slothound.audit.experiments.recovery import run_and_recover
from slothound.audit.experiments.result import ExperimentResult, closed_at, sent_at, tokens_made
from slothound.audit.experiments.sizing import GRACE_S
from slothound.audit.model import CheckFailed, CheckFigures, Conclusion, InvalidExperiment, Unknown
from slothound.formatting import plural, seconds
from slothound.records.types import HANG_UPS, Request

_SUSPECT_S = 0.75  # a silence that is worth a repeat; it takes the grace period to prove one
_TOGETHER_S = 0.05


class Harm(NamedTuple):
    clause: str  # follows "another client's stream"
    figures: CheckFigures
    cut: bool


def repeat_with_neighbour(audit: AuditContext, plan: HangUpPlan) -> str:
    """Repeats a hang-up that ran alone. Returns a sentence for the evidence, if the other stream was seen unharmed."""
    if not audit.options.tests_harm:
        return ""
    plan, waiting = replace(plan, neighbours=1), False
    with suppress(Unknown):
        waiting = has_one_slot(audit)
    if waiting:
        if plan.prefill_s:  # the other could not be in the queue in time
            return ""
        close_s = audit.sizing.startup_s() + _SUSPECT_S
        client = one_request("abandoning", plan.client["workload"]["output_tokens"], after=close_s)
        plan = replace(plan, client=client, close_s=close_s, neighbour_queued=True)
    try:
        result = _run(audit, plan, "beside", plan.client)
    except Unknown:
        return ""
    require_no_harm(audit, plan, result)
    others = _neighbours_at(result, at := _hang_up_at(result))
    if not others or any((each.last_token_at or 0) < at + GRACE_S or each.error for each in others):
        return ""
    return f". Another client's stream {'that waited for the slot then ran' if waiting else 'ran on'} unharmed"


def require_no_harm(audit: AuditContext, plan: HangUpPlan, result: ExperimentResult) -> None:
    """`result` is any in which the plan's client hung up."""
    if not (first := _find_harm(audit, plan, result, _hang_up_at(result), _SUSPECT_S)):
        return
    if not audit.options.tests_harm:
        raise Unknown(f"after the hang-up, another client's stream {first.clause}", "Audit the server again")
    control = _run(audit, plan, "control", _control_client(audit, plan))
    due_at = sent_at(control.expect(ClientName.HANG_UP, "cut", "completed", "rejected")[0]) + plan.close_s
    others = _neighbours_at(control, due_at)
    complete = len(others) >= plan.neighbours and not any(map(natural_tokens, others))
    if not complete or _find_harm(audit, plan, control, due_at, GRACE_S):
        return
    repeat = _run(audit, plan, "repeat", plan.client)
    if harm := _find_harm(audit, plan, repeat, _hang_up_at(repeat), GRACE_S):
        evidence = (
            f"{plan.what} harmed another client, whose stream {harm.clause}. "
            "That happened in both of two tries, and not in a control with no hang-up"
        )
        raise CheckFailed(Conclusion("fail", evidence, harm.figures, (remedies.HARM,), "harm"))
    if first.cut:
        raise InvalidExperiment(f"after the hang-up another client's stream {first.clause}, but not in a repeat")


def _control_client(audit: AuditContext, plan: HangUpPlan) -> ClientSettings:
    """The same request with no hang-up. Where another waits for its slot, its answer ends when it would close."""
    workload = plan.client["workload"]
    until_close = max(2, round(plan.close_s * audit.sizing.tokens_per_s))
    tokens = until_close if plan.neighbour_queued else workload["output_tokens"]
    return one_request("buffered", tokens, workload.get("prompt_tokens"), stream=plan.client.get("stream", True))


def _run(audit: AuditContext, plan: HangUpPlan, suffix: str, client: ClientSettings) -> ExperimentResult:
    startup_s = audit.sizing.startup_s(plan.neighbours)
    client_start_s, neighbour_start_s = (0, startup_s) if plan.neighbour_queued else (startup_s, 0)
    duration_s = client_start_s + plan.close_s + plan.prefill_s + GRACE_S + _longest_pause_s(audit, GRACE_S)
    tokens = audit.sizing.tokens_for(2 * duration_s)
    clients = {
        ClientName.NEIGHBOUR: one_request("fast", tokens, users=plan.neighbours, start_after=neighbour_start_s),
        ClientName.HANG_UP: client | {"users": 1, "start_after": client_start_s},
    }
    idle_s = audit.evidence.idle_timeout_s(plan.neighbours * tokens + client["workload"]["output_tokens"])
    experiment = Experiment(f"{plan.name}-{suffix}", clients, duration_s, idle_timeout_s=idle_s)
    return run_and_recover(audit, experiment, plan.what) if audit.evidence.shows_recovery() else audit.run(experiment)


def _longest_pause_s(audit: AuditContext, least_s: float) -> float:
    """The longest that a sound stream may stand still, as it does while a neighbour's short prompt is read."""
    return max(least_s, 4 * audit.sizing.first_token_s, 10 / audit.sizing.tokens_per_s)


def _hang_up_at(result: ExperimentResult) -> float:
    closed = (each for each in result.requests_of(ClientName.HANG_UP) if each.outcome in HANG_UPS)
    return min(map(closed_at, closed), default=float("inf"))


def _neighbours_at(result: ExperimentResult, at: float) -> list[Request]:
    others = result.requests_of(ClientName.NEIGHBOUR, ClientName.BLOCKER)
    return [each for each in others if sent_at(each) < at < closed_at(each) + _TOGETHER_S]


def _find_harm(
    audit: AuditContext, plan: HangUpPlan, result: ExperimentResult, at: float, least_s: float
) -> Harm | None:
    for request in _neighbours_at(result, at):
        after_s, made = max(0, closed_at(request) - at), plural(request.output_tokens or 0, "token")
        if request.outcome in ("cut", *HANG_UPS):  # it was still open when we ended it
            silent_s = closed_at(request) - max(request.last_token_at or 0, at + plan.prefill_s)
            was_due = (request.frames or plan.neighbour_queued) and not audit.sizing.bursts
            if was_due and silent_s > _longest_pause_s(audit, least_s):
                clause = f"stayed open, and had no token in its last {seconds(silent_s)}"
                return Harm(clause, {"bystander_silent_s": silent_s}, cut=False)
        elif request.outcome != "completed" or _ended_early(audit, request, after_s):
            how = request.error or f"finish_reason {request.finish_reason}"
            clause = f"ended {seconds(after_s)} after the hang-up, at {made} of {request.asked_tokens:,} ({how})"
            return Harm(clause, {"bystander_cut_after_s": after_s}, cut=request.outcome != "completed")
    return None


def _ended_early(audit: AuditContext, request: Request, after_s: float) -> bool:
    """With a regular finish. Where answers also stop by themselves, that shows nothing."""
    short = tokens_made(request) < 0.9 * request.asked_tokens
    return short and after_s < GRACE_S and sure_tokens(audit, request.asked_tokens) == request.asked_tokens
