"""A hang-up must not harm anyone else: another client's answer may be neither cut nor silenced by it.

One cut could be chance, a cap on duration, or the work of the new request's arrival. So the hang-up is blamed only if
the harm shows again in a repeat, and not in a control that is the same but for a client that stays.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from slothound.audit import remedies
from slothound.audit.aftermath import gauge_wait_s, run_hang_ups
from slothound.audit.crowd import crowd, one_slot
from slothound.audit.lab import Client, Experiment, Lab
from slothound.audit.sizing import GRACE_S
from slothound.audit.survey import natural_tokens, once, sure_tokens
from slothound.audit.trial import Failed, Reading, Spoiled, Trial, Unknown, closed_at, sent_at, tokens_made
from slothound.formatting import plural, seconds
from slothound.records.types import HANG_UPS, Request

_SUSPECT_S = 0.75  # a silence that is worth a repeat; it takes the grace period to prove one
_TOGETHER_S = 0.05


@dataclass(frozen=True)
class Neighbours:
    """A client that hangs up, and the streams beside it."""

    name: str
    what: str  # names the request that hangs up
    leaver: Client  # it closes by itself, `close_s` after it asks
    close_s: float
    streams: int = 1
    prefill_s: float = 0  # for so long after the close, its prefill may still hold the others up
    waiting: bool = False  # the other stream asks second, and waits for the leaver's slot


class Harm(NamedTuple):
    request: Request
    clause: str  # follows "another client's stream"
    figures: dict[str, float | None]
    cut: bool


def beside_another_stream(lab: Lab, name: str, what: str, leaver: Client, close_s: float, prefill_s: float = 0) -> str:
    """Repeats a hang-up that had no company. Returns a sentence for the evidence, if the other was seen unharmed."""
    if not lab.choices.looks_for_harm:
        return ""
    waiting = False
    with suppress(Unknown):
        waiting = one_slot(lab)
    if waiting:
        if prefill_s:  # the other could not be in the queue in time
            return ""
        close_s = lab.survey.lead_s() + _SUSPECT_S
        leaver = once("abandoning", leaver["workload"]["output_tokens"], after=close_s)
    plan = Neighbours(name, what, leaver, close_s, prefill_s=prefill_s, waiting=waiting)
    try:
        trial = _run(lab, plan, "beside", leaver)
    except Unknown:
        return ""
    need_no_harm(lab, plan, trial)
    others = _bystanders(trial, at := _hang_up_at(trial))
    if not others or any((each.last_token_at or 0) < at + GRACE_S or each.error for each in others):
        return ""
    return f". Another client's stream {'that waited for the slot then ran' if waiting else 'ran on'} unharmed"


def need_no_harm(lab: Lab, plan: Neighbours, trial: Trial) -> None:
    """`trial` is any in which the plan's leaver hung up."""
    if not (first := _harm(lab, plan, trial, _hang_up_at(trial), _SUSPECT_S)):
        return
    if not lab.choices.looks_for_harm:
        raise Unknown(f"after the hang-up, another client's stream {first.clause}", "Audit the server again")
    control = _run(lab, plan, "control", _staying(lab, plan))
    due_at = sent_at(control.requests("leaver", "cut", "completed", "rejected")[0]) + plan.close_s
    others = _bystanders(control, due_at)
    if len(others) < plan.streams or any(map(natural_tokens, others)) or _harm(lab, plan, control, due_at, GRACE_S):
        return
    repeat = _run(lab, plan, "repeat", plan.leaver)
    if harm := _harm(lab, plan, repeat, _hang_up_at(repeat), GRACE_S):
        evidence = (
            f"{plan.what} harmed another client, whose stream {harm.clause}. "
            "That happened in both of two tries, and not in a control with no hang-up"
        )
        raise Failed(Reading("fail", evidence, "client", harm.figures, remedies.HARM, "harm"))
    if first.cut:
        raise Spoiled(f"after the hang-up another client's stream {first.clause}, but not in a repeat")


def _staying(lab: Lab, plan: Neighbours) -> Client:
    """The same request with no hang-up. Where another waits for its slot, its answer ends when it would have left."""
    workload = plan.leaver["workload"]
    tokens = max(2, round(plan.close_s * lab.survey.tokens_per_s)) if plan.waiting else workload["output_tokens"]
    return once("buffered", tokens, workload.get("prompt_tokens"), stream=plan.leaver.get("stream", True))


def _run(lab: Lab, plan: Neighbours, role: str, leaver: Client) -> Trial:
    survey = lab.survey
    lead_s = survey.lead_s(plan.streams)
    leaver_s, company_s = (0, lead_s) if plan.waiting else (lead_s, 0)
    duration_s = leaver_s + plan.close_s + plan.prefill_s + GRACE_S + _pause_s(lab, GRACE_S)
    tokens = survey.tokens_for(2 * duration_s)
    clients = {
        "company": once("fast", tokens, users=plan.streams, start_after=company_s),
        "leaver": leaver | {"users": 1, "start_after": leaver_s},
    }
    idle_s = gauge_wait_s(lab, plan.streams * tokens + leaver["workload"]["output_tokens"])
    experiment = Experiment(f"{plan.name}-{role}", clients, duration_s, idle_s=idle_s)
    if survey.witness == "canary" and not crowd(lab).full:  # with no queue, there is no capacity to count
        return lab.run(experiment)
    return run_hang_ups(lab, experiment, plan.what)


def _pause_s(lab: Lab, least_s: float) -> float:
    """The longest that a sound stream may stand still, as it does while a neighbour's short prompt is read."""
    return max(least_s, 4 * lab.survey.first_token_s, 10 / lab.survey.tokens_per_s)


def _hang_up_at(trial: Trial) -> float:
    left = (each for each in trial.all_requests if each.client == "leaver" and each.outcome in HANG_UPS)
    return min(map(closed_at, left), default=float("inf"))


def _bystanders(trial: Trial, at: float) -> list[Request]:
    others = (each for each in trial.all_requests if each.client in ("company", "blocker"))
    return [each for each in others if sent_at(each) < at < closed_at(each) + _TOGETHER_S]


def _harm(lab: Lab, plan: Neighbours, trial: Trial, at: float, silence_s: float) -> Harm | None:
    for request in _bystanders(trial, at):
        after_s, made = max(0, closed_at(request) - at), plural(request.output_tokens or 0, "token")
        if request.outcome in ("cut", *HANG_UPS):  # it was still open when we ended it
            silent_s = closed_at(request) - max(request.last_token_at or 0, at + plan.prefill_s)
            was_due = (request.frames or plan.waiting) and not lab.survey.bursts
            if was_due and silent_s > _pause_s(lab, silence_s):
                clause = f"stayed open, and had no token in its last {seconds(silent_s)}"
                return Harm(request, clause, {"bystander_silent_s": silent_s}, cut=False)
        elif request.outcome != "completed" or _ended_early(lab, request, after_s):
            how = request.error or f"finish_reason {request.finish_reason}"
            clause = f"ended {seconds(after_s)} after the hang-up, at {made} of {request.asked_tokens:,} ({how})"
            return Harm(request, clause, {"bystander_cut_after_s": after_s}, cut=request.outcome != "completed")
    return None


def _ended_early(lab: Lab, request: Request, after_s: float) -> bool:
    """With a regular finish. Where answers also stop by themselves, that shows nothing."""
    short = tokens_made(request) < 0.9 * request.asked_tokens
    return short and after_s < GRACE_S and sure_tokens(lab, request.asked_tokens) == request.asked_tokens
