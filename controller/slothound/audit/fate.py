"""What became of a slot after its client left, by each kind of evidence. A fate's clause names that evidence."""

from typing import NamedTuple

from slothound.audit.lab import Client
from slothound.audit.sizing import GRACE_S, Survey
from slothound.audit.survey import once
from slothound.audit.trial import Spoiled, Trial, closed_at, sent_at
from slothound.formatting import plural, seconds
from slothound.records.types import Request

_NO_POLL = "no poll was answered at the time that mattered"


class Staged(NamedTuple):
    """A hang-up that went as planned."""

    trial: Trial
    leavers: list[Request]
    company: int
    began_at: float  # its generation could not start sooner
    moment_at: float  # the evidence counts from here
    due_at: float
    moment: str = "the close"


class Fate(NamedTuple):
    free_at: float | None  # None: the slot was held beyond the grace period
    clause: str  # follows the name of the request
    figures: dict[str, float | None]
    cut_short: bool = False  # the slot's own count shows that the answer was cancelled

    @property
    def held(self) -> bool:
        return self.free_at is None


def by_slots(staged: Staged) -> Fate:
    trial, leaver, due_at = staged.trial, staged.leavers[0], staged.due_at
    hang_up = next((each for each in trial.analysis.snapshot.hang_ups if each.seed == leaver.seed), None)
    seen = trial.sightings(leaver)
    busy_at = max((each.sent_at for each in seen if each.busy), default=0)
    wasted = round(hang_up.tokens_for_nobody.estimate) if hang_up else 0
    if hang_up and hang_up.leaked and busy_at > due_at + GRACE_S:
        held_s = busy_at - staged.moment_at
        clause = (
            f"kept its slot for at least {seconds(held_s)} after {staged.moment}, "
            f"and the server made about {plural(wasted, 'token')} for nobody"
        )
        return Fate(None, clause, {"held_s": held_s, "tokens_for_nobody": wasted})
    free_at = next((poll.answered_at for poll in trial.polls if poll.sent_at > max(busy_at, due_at)), None)
    if free_at is None:
        raise Spoiled(_NO_POLL)
    free_s = free_at - staged.moment_at
    # A count that is left over from the task before means a cancel too: during the prefill.
    cut_short = any(not each.busy and 0 < (each.decoded or 0) < 0.9 * leaver.asked_tokens for each in seen)
    clause = f"was gone within {seconds(free_s)} of {staged.moment}, its {leaver.asked_tokens:,} tokens unfinished"
    return Fate(free_at, clause, {"free_within_s": free_s, "tokens_for_nobody": wasted}, cut_short)


def by_gauge(staged: Staged) -> Fate:
    trial, due_at, company = staged.trial, staged.due_at, staged.company
    polls = [poll for poll in trial.polls if poll.sent_at > due_at and poll.running is not None]
    busy = [poll for poll in polls if (poll.running or 0) > company]
    if busy and busy[-1].sent_at > due_at + GRACE_S:
        held_s = busy[-1].sent_at - staged.moment_at
        clause = (
            f"was still running {seconds(held_s)} after {staged.moment}: /metrics counted "
            f"{plural(busy[-1].running or 0, 'running request')}, with {plural(company, 'client')} connected"
        )
        return Fate(None, clause, {"held_s": held_s})
    if not polls or polls[-1] in busy or polls[-1].queued:
        raise Spoiled(_NO_POLL)
    free_s = polls[-1].answered_at - staged.moment_at
    clause = f"was not among the running requests in /metrics {seconds(free_s)} after {staged.moment}"
    return Fate(polls[-1].answered_at, clause, {"free_within_s": free_s})


def canary(start_s: float, limit_s: float) -> Client:
    return once("fast", 1, start_after=start_s, timeouts={"total": limit_s})


def canary_limit_s(survey: Survey) -> float:
    return max(GRACE_S, 8 * survey.first_token_s)


def canary_wait(trial: Trial, survey: Survey) -> tuple[Request, str, dict[str, float | None]]:
    """The canary, how it fared against the control, and the figures."""
    bird = trial.requests("canary", "completed", "timed_out", "rejected")[0]
    waited_s = closed_at(bird) - sent_at(bird)
    fared = {
        "completed": f"was answered in {seconds(waited_s)}",
        "timed_out": f"had no answer in {seconds(waited_s)}",
        "rejected": f"was refused with HTTP {bird.status}",
    }[bird.outcome]
    figures: dict[str, float | None] = {"canary_s": waited_s, "control_s": survey.first_token_s}
    return bird, f"{fared}, against {seconds(survey.first_token_s)} on the idle server", figures


def by_canary(staged: Staged, survey: Survey) -> Fate:
    bird, fared, figures = canary_wait(staged.trial, survey)
    if sent_at(bird) < staged.due_at + GRACE_S:
        raise Spoiled("the client closed too late for the canary")
    after = seconds(sent_at(bird) - staged.moment_at)
    served = bird.outcome == "completed"
    clause = (
        f"{'gave up' if served else 'kept'} its slot: every slot had been filled, "
        f"and a canary sent {after} after {staged.moment} {fared}"
    )
    return Fate(closed_at(bird) if served else None, clause, figures)
