"""The experiment behind every disconnect check: a client leaves, and the audit watches its slot.

    company streams ──────────────────────────────────────────────────────────▶
    the leaver          asks ──── closes ┄┄ due ┄┄ grace ┄┄│ polls, or a canary

A slot is *due* when the server has had every chance to free it: at the close, at the end of a prefill, or when a queued
request's turn comes. From outside, the leavers take every slot that the company leaves, so that a canary must wait.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from slothound.audit.aftermath import gauge_wait_s, run_hang_ups
from slothound.audit.bystanders import Neighbours, need_no_harm
from slothound.audit.crowd import slots_to_fill
from slothound.audit.fate import Fate, Staged, by_canary, by_gauge, by_slots, canary, canary_limit_s
from slothound.audit.lab import Client, Experiment, Lab
from slothound.audit.sizing import GRACE_S, LONG_S, POLL_S
from slothound.audit.survey import need_privacy, once, sure_tokens
from slothound.audit.trial import NotApplicable, Spoiled, Trial, closed_at, sent_at, tokens_made
from slothound.records.types import Request

if TYPE_CHECKING:
    from slothound.recording.live import LiveAttempt

QUEUED_S = GRACE_S + 0.5  # a closed request stays in the queue this long, so that a healthy server can drop it
_SLACK_S = 0.5


@dataclass(frozen=True)
class Scene:
    name: str
    what: str  # names the request that hangs up
    leaver: Client  # it closes by itself, `close_s` after it asks
    close_s: float
    company: int = 0  # streams that run throughout
    queued: bool = False  # a blocker holds the last slot until well after the close
    prefill_s: float = 0  # what its prefill may still take after the close, or after its turn
    silence_s: tuple[float, float] | None = None


def leavers(lab: Lab, company: int) -> int:
    return slots_to_fill(lab) - company if lab.survey.witness == "canary" else 1


def buffered_scene(
    lab: Lab, name: str, *, company: int = 0, stream: bool = False, silence_s: tuple[float, float] | None = None
) -> Scene:
    """A program that gives up on its answer. If there is time, it first lets a poll show it in a slot."""
    together = leavers(lab, company)
    close_s, tokens = lab.survey.lead_s(together), lab.survey.long_tokens(together)
    if not (lab.survey.witness == "canary" or stream or lab.survey.least_s(tokens) < 2 * POLL_S):
        close_s = max(close_s, POLL_S)
    leaver = once("buffered", tokens, stream=stream, timeouts={"total": close_s})
    what = f"a {'stream' if stream else 'buffered request'} that was closed"
    return Scene(name, what, leaver, close_s, company, silence_s=silence_s)


def manager(lab: Lab, scene: Scene) -> Staged:
    survey, outside = lab.survey, lab.survey.witness == "canary"
    ahead = scene.company + scene.queued
    start_s = survey.lead_s(ahead) if ahead else 0
    turn_s = start_s + scene.close_s + QUEUED_S * scene.queued
    due_s = turn_s + scene.prefill_s
    clients = {"leaver": scene.leaver | {"users": leavers(lab, scene.company), "start_after": start_s}}
    tokens = survey.tokens_for(LONG_S + due_s)
    if (scene.queued or not scene.leaver.get("stream", True)) and tokens / survey.tokens_per_s < due_s + GRACE_S:
        raise survey.too_short(tokens)
    if scene.company:
        clients["company"] = once("fast", tokens, users=scene.company, max_requests=50)
    if scene.queued:
        clients["blocker"] = once("abandoning", tokens, after=turn_s)
    if outside:
        clients["canary"] = canary(due_s + GRACE_S + _SLACK_S, canary_limit_s(survey))
    watch_s = GRACE_S + _SLACK_S + (canary_limit_s(survey) + _SLACK_S if outside else POLL_S)
    least_s = max(due_s + _SLACK_S, start_s + scene.close_s + GRACE_S * bool(ahead))  # so that harm to others shows

    def enough(live: "LiveAttempt") -> bool:
        if outside:
            return bool(live.outcomes["completed"])
        look = live.look
        if not look or look.poll.error or look.poll.sent_at < live.attempt.started_at + least_s:
            return False
        busy = sum(slot.busy for slot in look.slots) if look.slots else look.poll.running or 0
        return busy <= scene.company and not look.poll.queued

    idle_s = gauge_wait_s(lab, ahead * tokens + scene.leaver["workload"]["output_tokens"])
    experiment = Experiment(scene.name, clients, due_s + watch_s, enough, scene.silence_s, idle_s=idle_s)
    trial = run_hang_ups(lab, experiment, scene.what)
    if ahead:
        need_no_harm(lab, Neighbours(scene.name, scene.what, scene.leaver, scene.close_s, ahead), trial)
    return _as_staged(lab, scene, trial)


def _as_staged(lab: Lab, scene: Scene, trial: Trial) -> Staged:
    for request in trial.all_requests:
        if request.client != "canary" and request.outcome == "completed" and _must_last(lab, scene, request):
            tokens = tokens_made(request)
            raise lab.survey.too_short(tokens, by_itself=tokens < request.asked_tokens)
    if scene.queued and any(each.outcome == "rejected" for each in trial.all_requests if each.client == "leaver"):
        raise NotApplicable("the server refuses a request when it is full, so none is ever queued")
    left = trial.requests("leaver", "abandoned", "timed_out")
    last_close_at = max(map(closed_at, left))
    company = trial.requests("company", "cut", "completed", "truncated") if scene.company else []
    if lab.survey.witness == "canary" and len(company) > scene.company:
        raise Spoiled("a stream that was to hold its slot throughout ended early")
    if not scene.queued:
        return Staged(
            trial, left, scene.company, min(map(sent_at, left)), last_close_at, last_close_at + scene.prefill_s
        )
    blocker = trial.requests("blocker", "abandoned")[0]
    if not _queued(trial, left[0], [*company[: scene.company], blocker]):
        raise Spoiled("the slots were not all taken while the request waited, so it may not have been queued")
    turn_at = closed_at(blocker)
    return Staged(trial, left, scene.company, turn_at, turn_at, turn_at + scene.prefill_s, "its turn")


def _must_last(lab: Lab, scene: Scene, request: Request) -> bool:
    """Elsewhere the company may finish and ask again."""
    return request.client != "company" or scene.queued or lab.survey.witness == "canary"


def _queued(trial: Trial, leaver: Request, holders: list[Request]) -> bool:
    until_at = closed_at(leaver) + GRACE_S
    if leaver.frames or any(closed_at(holder) < until_at for holder in holders):
        return False
    if all(holder.first_token_at and holder.first_token_at < sent_at(leaver) for holder in holders):
        return True
    # Behind a buffering proxy no token shows that they run, but /slots does.
    seen = (any(each.busy and each.sent_at < until_at for each in trial.sightings(holder)) for holder in holders)
    return all(seen) and all(sent_at(holder) < sent_at(leaver) for holder in holders)


def fate(lab: Lab, staged: Staged) -> Fate:
    """What became of the slot. It counts as freed only at a time when the answer could not yet have ended."""
    survey, trial, leaver = lab.survey, staged.trial, staged.leavers[0]
    if survey.witness == "slots":
        found = by_slots(staged)
    else:
        need_privacy(lab, trial)
        found = by_gauge(staged) if survey.witness == "metrics" else by_canary(staged, survey)
    if found.free_at is not None and not (found.cut_short and survey.natural_tokens is None):
        if any((each.decoded or 0) == leaver.asked_tokens for each in trial.sightings(leaver)[-1:]):
            raise survey.too_short(leaver.asked_tokens)
        tokens = sure_tokens(lab, leaver.asked_tokens)
        if found.free_at - staged.began_at > survey.least_s(tokens):
            raise survey.too_short(tokens, by_itself=tokens < leaver.asked_tokens)
    return found


def need_slot_before_close(lab: Lab, staged: Staged) -> None:
    """A client that got no token cannot tell whether its request ever ran."""
    trial, leaver = staged.trial, staged.leavers[0]
    if leaver.frames or lab.survey.witness == "canary":
        return
    if lab.survey.witness == "slots":
        ran = bool(trial.sightings(leaver))
    else:
        polls = [poll for poll in trial.polls if poll.sent_at > sent_at(leaver)]
        ran = leaver.stream or any((poll.running or 0) > staged.company for poll in polls)
    if not ran:
        raise Spoiled("the request was never seen in a slot")
