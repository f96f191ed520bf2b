"""More readers stall, on full buffers, than llama-server has ever had HTTP threads by default.

While their answers are being made, any request may have to wait. So only a hang that outlasts twice that time counts.
"""

import math
import os

from slothound.audit import remedies
from slothound.audit.experiments.calibration import require_full_length
from slothound.audit.experiments.concurrency import measure_concurrency
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence import slots_frozen
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, sent_at
from slothound.audit.experiments.sizing import GRACE_S, POLL_S, SPEED_MARGIN
from slothound.audit.experiments.slow_readers import SMALL_BUFFERS, fill_tokens, require_room_to_fill
from slothound.audit.model import Conclusion, InvalidExperiment, Skipped, Unknown
from slothound.formatting import plural, seconds

QUESTION = "Do /health and new requests still get answers while many readers are stalled?"
_QUICK_S = 35
_READERS_PER_S = 20


def check(audit: AuditContext) -> Conclusion:
    if not (audit.facts.command or audit.options.disruptive):
        raise Skipped("it can hang a server that others rely on. Use --disruptive")
    require_room_to_fill(audit)
    tokens = fill_tokens(audit)
    slow = "filling the buffers of enough readers takes {} or more at this speed. Use --thorough"
    if not audit.options.thorough and (least_s := 2 * tokens / audit.sizing.fastest_tokens_per_s) > _QUICK_S:
        raise Skipped(slow.format(seconds(least_s)))
    concurrency = measure_concurrency(audit)
    readers = max(concurrency.at_once + 2, (os.cpu_count() or 1) - 1) + 2
    making_s = math.ceil(readers / concurrency.at_once) * tokens / concurrency.tokens_per_s + readers / _READERS_PER_S
    # One slow moment must not leave the check out, so the best speed so far counts too.
    at_best_s = readers * tokens / audit.sizing.fastest_tokens_per_s
    if not audit.options.thorough and min(making_s, at_best_s) > _QUICK_S:
        raise Skipped(slow.format(seconds(making_s)))
    result = _run(audit, readers, tokens, making_s)
    conclusion = _read(audit, result, readers, making_s)
    if conclusion.verdict == "pass":
        require_full_length(audit, tokens)
    return conclusion


def _run(audit: AuditContext, readers: int, tokens: int, making_s: float) -> ExperimentResult:
    duration_s = SPEED_MARGIN * making_s + GRACE_S + 2 * POLL_S
    limits, arrivals = {"total": duration_s + 30}, {"pattern": "constant", "rate": _READERS_PER_S}
    start_s, frozen = readers / _READERS_PER_S + 0.5, slots_frozen()
    stalled = one_request("stalled", tokens, after_tokens=1, arrivals=arrivals, max_requests=readers, timeouts=limits)
    canary = one_request("fast", 1, start_after=start_s, think_time=1.5, max_requests=1000, timeouts=limits)
    experiment = Experiment(
        "many-stalled",
        {"stalled": stalled, "canary": canary},
        duration_s,
        lambda live: (
            (live.outcomes["completed"] >= 3 and (live.last_poll is None or live.last_poll.idle)) or frozen(live)
        ),
        probe_health=True,
    )
    result = audit.run(experiment)
    audit.evidence.wait_for_idle(result)
    return result


def _read(audit: AuditContext, result: ExperimentResult, readers: int, making_s: float) -> Conclusion:
    audit.require_no_other_traffic(result)
    stalled = result.expect("stalled", "cut", "rejected")
    pressing = sum(bool(each.backpressure) for each in stalled)
    canary = result.expect("canary", "completed", "cut", "rejected")[-1]
    answered_at = max((probe.sent_at for probe in result.health_probes if probe.answered), default=None)
    if answered_at is None:
        raise Unknown(
            "/health gave no answer even before the readers stalled", "Let the audit reach /health at the --url"
        )
    unanswered = sum(probe.sent_at > answered_at for probe in result.health_probes)
    silent_s, waited_s = result.stopped_at - answered_at, result.stopped_at - sent_at(canary)
    figures = {"readers": readers, "readers_with_full_buffers": pressing, "answers_take_s": making_s}
    setup = f"With {plural(readers, 'reader')} stalled, {pressing} of them on a full buffer"
    if unanswered >= 2:
        evidence = f"{setup}, /health gave no answer for {seconds(silent_s)}. Their answers take {seconds(making_s)}"
        remedy = remedies.for_exhausted_threads(audit.facts)
        return Conclusion("fail", evidence, figures | {"health_silent_s": silent_s}, remedy)
    if canary.outcome == "cut" and waited_s > GRACE_S + POLL_S:
        pinned = result.analysis.snapshot.account.clients["stalled"].leaked_pins
        if audit.evidence.per_request and not pinned and any(poll.running for poll in result.polls_under_load[-1:]):
            raise InvalidExperiment("the readers' answers were still being made when the experiment ended")
        evidence = f"{setup}, a new request got no answer in {seconds(waited_s)}, though /health did"
        return Conclusion("fail", evidence, figures | {"canary_s": waited_s}, remedies.SLOW_READER)
    if pressing < readers:
        raise Unknown(
            f"the receive windows of only {pressing} of {readers} readers closed, so few pressed on the server",
            SMALL_BUFFERS,
        )
    if unanswered or canary.outcome == "rejected":
        raise InvalidExperiment("the server's last answer was missing, or a refusal")
    return Conclusion("pass", f"{setup}, /health and new requests were still answered", figures)
