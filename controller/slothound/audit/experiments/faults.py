"""What a hang-up can do besides holding its slot: harm another client, leave a slot stuck, or lose capacity for good.

One cut stream could be chance, a cap on duration, or the work of the new request's arrival. So the hang-up is blamed
only if the harm shows again in a repeat, and not in a control that is the same but for a client that stays. The other
two faults would make every later experiment invalid, so they end the audit, unless slothound can restart the server.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from slothound.audit import remedies
from slothound.audit.experiments.calibration import sure_tokens
from slothound.audit.experiments.concurrency import CapacityLoss, has_one_slot
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import AuditClient, ClientSettings, Experiment, HangUpPlan, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at, natural_tokens, sent_at, tokens_made
from slothound.audit.model import CLIENT_SOURCE, CheckFigures, Conclusion, InvalidExperiment, ServerUnusable, Unknown
from slothound.formatting import plural, seconds
from slothound.records.types import HANG_UPS, Request
from slothound.scenario.model import GRACE_S

_SUSPECT_S = 0.75  # a silence that is worth a repeat; it takes the grace period to prove one
_TOGETHER_S = 0.05
_FLOWING_S = 0.5
_PAUSES_S = (0, 2, 4, 8, 16, 32)  # in all, longer than the minute over which most rate limits count
_STILL_LOST = "The capacity that the hang-ups took has not come back."


class FaultFound(Exception):
    """It fails the check, whatever became of the slot. `ends` says why no experiment can follow."""

    def __init__(self, fault: str, evidence: str, figures: CheckFigures, ends: str = "", source: str = CLIENT_SOURCE):
        self.conclusion = Conclusion("fail", evidence, figures, (remedies.FOR_FAULT[fault],), fault, source)
        self.ends_audit = ends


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
        result = _run_with_neighbours(audit, plan, "beside", plan.client)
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
    # The control does not hang up. Where another waits for its slot, its answer ends when it would have closed.
    workload, until_close = plan.client["workload"], max(2, round(plan.close_s * audit.sizing.tokens_per_s))
    tokens = until_close if plan.neighbour_queued else workload["output_tokens"]
    staying = one_request("buffered", tokens, workload.get("prompt_tokens"), stream=plan.client.get("stream", True))
    control = _run_with_neighbours(audit, plan, "control", staying)
    due_at = sent_at(control.expect(AuditClient.HANG_UP, "cut", "completed", "rejected")[0]) + plan.close_s
    others = _neighbours_at(control, due_at)
    complete = len(others) >= plan.neighbours and not any(map(natural_tokens, others))
    if not complete or _find_harm(audit, plan, control, due_at, GRACE_S):
        return
    repeat = _run_with_neighbours(audit, plan, "repeat", plan.client)
    if harm := _find_harm(audit, plan, repeat, _hang_up_at(repeat), GRACE_S):
        evidence = (
            f"{plan.what} harmed another client, whose stream {harm.clause}. "
            "That happened in both of two tries, and not in a control with no hang-up"
        )
        raise FaultFound("harm", evidence, harm.figures)
    if first.cut:
        raise InvalidExperiment(f"after the hang-up another client's stream {first.clause}, but not in a repeat")


def _run_with_neighbours(audit: AuditContext, plan: HangUpPlan, step: str, client: ClientSettings) -> ExperimentResult:
    startup_s = audit.sizing.startup_s(plan.neighbours)
    client_start_s, neighbour_start_s = (0, startup_s) if plan.neighbour_queued else (startup_s, 0)
    duration_s = client_start_s + plan.close_s + plan.prefill_s + GRACE_S + _longest_pause_s(audit, GRACE_S)
    tokens = audit.sizing.tokens_for(2 * duration_s)
    clients = {
        AuditClient.NEIGHBOUR: one_request("fast", tokens, users=plan.neighbours, start_after=neighbour_start_s),
        AuditClient.HANG_UP: client | {"users": 1, "start_after": client_start_s},
    }
    idle_s = audit.evidence.idle_timeout_s(plan.neighbours * tokens + client["workload"]["output_tokens"])
    experiment = Experiment(f"{plan.name}-{step}", clients, duration_s, idle_timeout_s=idle_s)
    return run_and_recover(audit, experiment, plan.what) if audit.evidence.shows_recovery() else audit.run(experiment)


def _longest_pause_s(audit: AuditContext, least_s: float) -> float:
    """The longest that a sound stream may stand still, as it does while a neighbour's short prompt is read."""
    return max(least_s, 4 * audit.sizing.first_token_s, 10 / audit.sizing.tokens_per_s)


def _hang_up_at(result: ExperimentResult) -> float:
    closed = (each for each in result.requests_of(AuditClient.HANG_UP) if each.outcome in HANG_UPS)
    return min(map(closed_at, closed), default=float("inf"))


def _neighbours_at(result: ExperimentResult, at: float) -> list[Request]:
    others = result.requests_of(AuditClient.NEIGHBOUR, AuditClient.BLOCKER)
    return [each for each in others if sent_at(each) < at < closed_at(each) + _TOGETHER_S]


def _find_harm(audit: AuditContext, plan: HangUpPlan, result: ExperimentResult, at: float, min_s: float) -> Harm | None:
    for request in _neighbours_at(result, at):
        after_s, made = max(0, closed_at(request) - at), plural(request.output_tokens or 0, "token")
        if request.outcome in ("cut", *HANG_UPS):  # it was still open when we ended it
            silent_s = closed_at(request) - max(request.last_token_at or 0, at + plan.prefill_s)
            was_due = (request.frames or plan.neighbour_queued) and not audit.sizing.bursts
            if was_due and silent_s > _longest_pause_s(audit, min_s):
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


def run_and_recover(audit: AuditContext, experiment: Experiment, what: str) -> ExperimentResult:
    """Runs it, and makes sure that the server got over it. `what` names the request that hangs up."""
    reused = experiment.name in audit.results
    try:
        result = audit.run(experiment)
    except ServerUnusable as hung:
        result = audit.results[experiment.name]
        closed = result.requests_of(AuditClient.HANG_UP)
        if any(each.frames or any(sample.decoded for sample in result.samples_of(each)) for each in closed):
            require_no_stuck_slot(audit, result, what)  # with no token, it had hung before anyone hung up
        if not _dates_from_close(result):
            raise
        evidence = f"{what} had tokens until its close, and no later request got one. {hung.state}"
        raise FaultFound("lost_capacity", evidence, {}, "" if audit.facts.command else _STILL_LOST) from None
    audit.evidence.require_recovery(result, what, reused=reused)
    return result


def stuck_slot(audit: AuditContext, evidence: str, stuck_s: float) -> FaultFound:
    ends = "" if audit.facts.command else "A slot is stuck, and waiting will not free it."
    return FaultFound("stuck", evidence, {"stuck_s": stuck_s}, ends, audit.evidence.source)


def require_no_stuck_slot(audit: AuditContext, result: ExperimentResult, what: str) -> None:
    stuck = {hang_up.seed for hang_up in result.analysis.snapshot.hang_ups if hang_up.stuck}
    last_at = max((sample.sent_at for sample in result.slot_samples), default=0)
    for request in result.requests:
        busy = [each for each in result.samples_of(request) if each.busy] if request.seed in stuck else []
        if busy and busy[-1].sent_at == last_at:
            still_s = last_at - next(each.answered_at for each in busy if each.decoded == busy[-1].decoded)
            who = what if request.client == AuditClient.HANG_UP else "a stream that was closed"
            evidence = (
                f"{who} left slot {busy[-1].slot} stuck: it was still taken {seconds(last_at - closed_at(request))} "
                f"after the close, and had made no token for {seconds(still_s)}"
            )
            raise stuck_slot(audit, evidence, still_s)


def lost_capacity(audit: AuditContext, result: ExperimentResult, loss: CapacityLoss, what: str) -> Exception:
    """A server may also hang, or reach a rate limit, for reasons of its own. So the loss must date from the close."""
    all_lost = _dates_from_close(result) or (loss.refusal and not _served_since(result))
    if any(map(_refused, result.requests_of(AuditClient.HANG_UP))) or not (loss.at_once or all_lost):
        return ServerUnusable(f"The server stopped serving: {loss.clause}.")
    evidence = f"{what} did not give its place back. Afterwards, {loss.clause}"
    figures = {"slots_before": loss.slots, "slots_after": loss.at_once, "watched_s": loss.watched_s}
    return FaultFound("lost_capacity", evidence, figures, _STILL_LOST, audit.evidence.source)


def _served_since(result: ExperimentResult) -> bool:
    since_at = max(map(closed_at, result.requests_of(AuditClient.HANG_UP)), default=0) + _FLOWING_S
    return any((each.last_token_at or 0) > since_at for each in result.requests)


def _dates_from_close(result: ExperimentResult) -> bool:
    """Whether the server was seen to generate up to the hang-ups, and never after them."""
    closed = result.requests_of(AuditClient.HANG_UP)
    flowing = all(each.last_token_at and closed_at(each) - each.last_token_at < _FLOWING_S for each in closed)
    return bool(closed) and flowing and not _served_since(result)


def _refused(request: Request) -> bool:
    return (request.status or 0) >= 400


def require_service(audit: AuditContext) -> None:
    """If the last experiment leaves it open that the server has stopped, asks for two tokens until it gives them."""
    if all(not _refused(each) and (each.frames or each.outcome == "completed") for each in audit.history[-1].requests):
        return
    hang_ups, refused = sum(len(result.closed_early) for result in audit.history), []
    for pause_s in _PAUSES_S:
        probe = Experiment("still-serving", {"probe": one_request("fast", 2, start_after=pause_s)}, may_be_refused=True)
        request = audit.run(probe, again=True).requests[-1:]
        if request and request[0].outcome == "timed_out":
            raise ServerUnusable(f"The server stopped serving: it made no token in {seconds(request[0].total_s)}.")
        if not (request and _refused(request[0])):
            return
        refused += request
    watched_s = closed_at(refused[-1]) - refused[0].due_at
    clause = f"it refused every request for {seconds(watched_s)}, with nothing of ours in flight ({refused[-1].error})"
    if not (hang_ups and all(each.outcome == "rejected" for each in refused)):
        raise ServerUnusable(f"The server stopped serving: {clause}.")
    evidence = f"the server took our requests until the audit had hung up on {hang_ups:,} of them. Then {clause}"
    raise FaultFound("lost_capacity", evidence, {"watched_s": watched_s}, _STILL_LOST)
