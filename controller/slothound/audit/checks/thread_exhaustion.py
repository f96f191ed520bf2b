"""More readers stall, on full buffers, than llama-server has ever had HTTP threads by default.

While their answers are being made, any request may have to wait. So only a hang that outlasts twice that time counts.
"""

import math
import os
from typing import TYPE_CHECKING

from slothound.audit import remedies
from slothound.audit.crowd import crowd, need_every_slot
from slothound.audit.lab import Experiment, Lab
from slothound.audit.sizing import GRACE_S, POLL_S, SPEED_MARGIN, room
from slothound.audit.slow_readers import SMALL_BUFFERS, fill_tokens, small_context, standstill
from slothound.audit.survey import need_privacy, once, sure_tokens
from slothound.audit.trial import Reading, Skipped, Spoiled, Trial, Unknown, sent_at
from slothound.formatting import plural, seconds

if TYPE_CHECKING:
    from slothound.recording.live import LiveAttempt

QUESTION = "Do /health and new requests still get answers while many readers are stalled?"
_QUICK_S = 35
_READERS_PER_S = 20


def check(lab: Lab) -> Reading:
    if not (lab.facts.command or lab.choices.disruptive):
        raise Skipped("it can hang a server that others rely on. Use --disruptive")
    tokens = fill_tokens(lab)
    if tokens > room(lab.survey.slot_context):
        raise small_context(lab)
    slow = "filling the buffers of enough readers takes {} or more at this speed. Use --thorough"
    if not lab.choices.thorough and (least_s := 2 * tokens / lab.survey.fastest_tokens_per_s) > _QUICK_S:
        raise Skipped(slow.format(seconds(least_s)))
    busy = crowd(lab)
    readers = max(busy.at_once + 2, (os.cpu_count() or 1) - 1) + 2
    making_s = math.ceil(readers / busy.at_once) * tokens / busy.tokens_per_s + readers / _READERS_PER_S
    # One slow moment must not leave the check out, so the best speed so far counts too.
    at_best_s = readers * tokens / lab.survey.fastest_tokens_per_s
    if not lab.choices.thorough and min(making_s, at_best_s) > _QUICK_S:
        raise Skipped(slow.format(seconds(making_s)))
    trial = _run(lab, readers, tokens, making_s)
    found = _read(lab, trial, readers, making_s)
    if found.verdict == "pass" and (sure := sure_tokens(lab, tokens)) < tokens:
        raise lab.survey.too_short(sure, by_itself=True)
    return found


def _run(lab: Lab, readers: int, tokens: int, making_s: float) -> Trial:
    duration_s = SPEED_MARGIN * making_s + GRACE_S + 2 * POLL_S
    limits, arrivals = {"total": duration_s + 30}, {"pattern": "constant", "rate": _READERS_PER_S}
    start_s, still = readers / _READERS_PER_S + 0.5, standstill()
    clients = {
        "stalled": once("stalled", tokens, after_tokens=1, arrivals=arrivals, max_requests=readers, timeouts=limits),
        "canary": once("fast", 1, start_after=start_s, think_time=1.5, max_requests=1000, timeouts=limits),
    }

    def enough(live: "LiveAttempt") -> bool:
        return (live.outcomes["completed"] >= 3 and (live.look is None or live.look.idle)) or still(live)

    trial = lab.run(Experiment("many-stalled", clients, duration_s, enough, knock=True))
    if lab.survey.witness == "canary" and crowd(lab).full:
        need_every_slot(lab, trial)
    return trial


def _read(lab: Lab, trial: Trial, readers: int, making_s: float) -> Reading:
    need_privacy(lab, trial)
    stalled = trial.requests("stalled", "cut", "rejected")
    pressing = sum(bool(each.backpressure) for each in stalled)
    canary = trial.requests("canary", "completed", "cut", "rejected")[-1]
    answered_at = max((knock.sent_at for knock in trial.knocks if knock.answered), default=None)
    if answered_at is None:
        raise Unknown(
            "/health gave no answer even before the readers stalled", "Let the audit reach /health at the --url"
        )
    unanswered = sum(knock.sent_at > answered_at for knock in trial.knocks)
    silent_s, waited_s = trial.stopped_at - answered_at, trial.stopped_at - sent_at(canary)
    figures = {"readers": readers, "readers_with_full_buffers": pressing, "answers_take_s": making_s}
    scene = f"With {plural(readers, 'reader')} stalled, {pressing} of them on a full buffer"
    if unanswered >= 2:
        evidence = f"{scene}, /health gave no answer for {seconds(silent_s)}. Their answers take {seconds(making_s)}"
        remedy = (remedies.NEWER_BUILD,) if remedies.is_llama_server(lab.facts) else remedies.SLOW_READER
        return Reading("fail", evidence, "client", figures | {"health_silent_s": silent_s}, remedy)
    if canary.outcome == "cut" and waited_s > GRACE_S + POLL_S:
        pinned = trial.analysis.snapshot.account.clients["stalled"].leaked_pins
        if lab.survey.witness == "slots" and not pinned and any(poll.running for poll in trial.polls[-1:]):
            raise Spoiled("the readers' answers were still being made when the experiment ended")
        evidence = f"{scene}, a new request got no answer in {seconds(waited_s)}, though /health did"
        return Reading("fail", evidence, "client", figures | {"canary_s": waited_s}, remedies.SLOW_READER)
    if pressing < readers:
        raise Unknown(
            f"the receive windows of only {pressing} of {readers} readers closed, so few pressed on the server",
            SMALL_BUFFERS,
        )
    if unanswered or canary.outcome == "rejected":
        raise Spoiled("the server's last answer was missing, or a refusal")
    return Reading("pass", f"{scene}, /health and new requests were still answered", "client", figures)
