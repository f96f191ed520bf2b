"""Clients read far more slowly than the server writes, or stop and stay connected.

Socket buffers take a short answer whole, and then even a server that waits for its readers frees the slot. So a pass
needs an answer that is larger than the buffers. A shorter one can still prove a failure.
"""

import math
import os
import sys

from slothound.audit import remedies
from slothound.audit.experiments.answer_controls import require_full_length
from slothound.audit.experiments.concurrency import has_one_slot, measure_concurrency
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.evidence_interface import slots_frozen
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at, sent_at
from slothound.audit.experiments.sizing import max_output
from slothound.audit.model import Conclusion, InvalidExperiment, Skipped, Unknown
from slothound.formatting import plural, seconds, size
from slothound.ledger.evidence.reading import POLL_S, SPEED_MARGIN
from slothound.recording.observer import LiveAttempt
from slothound.scenario.model import GRACE_S

# To a reader with a 4 KiB buffer, Linux blocks a write after about 105 kB. macOS may grow the buffer to 512 KiB.
_FILL_BYTES = 160_000 if sys.platform == "linux" else 700_000
_SENDER_BYTES = 150_000  # allowed for the server's own send buffer, on top of what the reader's was measured to take
_OUTSIDE_MARGIN = 2
QUICK_S = 15  # without --thorough, the longest that an answer may take
MANY_QUICK_S = 35  # the same, for the answers of many readers
_READERS_PER_S = 20
SHORT_TOKENS = 120
_SLOWDOWN = 3  # an answer that takes this many times its measured time was held up
_TELL_CONTEXT = "Audit a server that tells its context, or give such a one behind it with --monitor-url"
_SMALL_BUFFERS = "Run the audit from another machine, over the network, where socket buffers hide less"


@asks("Does a slow reader's slot come free once its answer is generated?")
def lazy_reader(audit: AuditContext) -> Conclusion:
    return _check(audit, "lazy")


@asks("Does the slot of a reader that stopped come free once its answer is generated?")
def stalled_reader(audit: AuditContext) -> Conclusion:
    return _check(audit, "stalled")


def fill_tokens(audit: AuditContext) -> int:
    """A server that shows no slots may have buffers of its own, as Ollama does."""
    margin = _OUTSIDE_MARGIN if audit.options.revision and not audit.evidence.per_request else 1
    fill_bytes = margin * max(_FILL_BYTES, audit.options.hidden_bytes + _SENDER_BYTES)
    return math.ceil(fill_bytes / audit.sizing.bytes_per_token)


def _require_room_to_fill(audit: AuditContext) -> None:
    tokens, context = fill_tokens(audit), audit.sizing.slot_context
    if tokens > (most := max_output(context)):
        raise Unknown(
            f"filling a socket's buffers takes {tokens:,} tokens, and the audit can ask for only {most:,}",
            f"Give each slot more context{audit.sizing.context_setting}" if context else _TELL_CONTEXT,
        )


def _check(audit: AuditContext, kind: str) -> Conclusion:
    sizing, rate = audit.sizing, audit.sizing.tokens_per_s
    if not audit.evidence.polled:  # the reader then shares the server with the evidence's own requests
        rate = min(rate, measure_concurrency(audit).tokens_per_s)
    fill = fill_tokens(audit)
    quick = audit.options.thorough or fill / rate <= QUICK_S
    slow = f"filling a socket's buffers takes {seconds(fill / rate)} at this speed. Use --thorough"
    if not quick and SHORT_TOKENS / rate > QUICK_S:
        raise Skipped(slow)
    tokens = min(fill if quick else SHORT_TOKENS, max_output(sizing.slot_context))
    due_s = sizing.startup_s() + _SLOWDOWN * tokens / rate + GRACE_S
    pace = min(2, sizing.tokens_per_s / 20)
    result = _run(audit, kind, tokens, due_s, pace)
    reader = result.expect(kind, "cut", "completed", "truncated")[0]
    if not audit.evidence.per_request:
        audit.require_no_other_traffic(result)
    slot = audit.evidence.read_slow_reader(result, reader, due_s)
    who = "A reader that stopped" if kind == "stalled" else f"A reader of {pace:.2g} tokens/s"
    read = {"answer_bytes": round(tokens * sizing.bytes_per_token), "tokens_read": reader.frames}
    slot = slot._replace(figures={**slot.figures, **read})
    if slot.free_at is None:
        return audit.conclude(slot, f"{who} {slot.clause}", *remedies.SLOW_READER)
    answer = size(tokens * sizing.bytes_per_token)
    if tokens < fill:
        _require_room_to_fill(audit)
        raise Skipped(f"the slot came free with an answer of {answer}, but buffers can hide that much, and {slow}")
    require_full_length(audit, result, kind, tokens)
    if not reader.backpressure or closed_at(reader) < slot.free_at:
        raise Unknown("the reader's receive window never closed, so nothing pressed on the server", _SMALL_BUFFERS)
    return audit.conclude(slot, f"{who} {slot.clause}. It had read {reader.frames:,} of {tokens:,} tokens ({answer})")


def _run(audit: AuditContext, kind: str, tokens: int, due_s: float, pace: float) -> ExperimentResult:
    together = audit.evidence.per_request and not has_one_slot(audit)
    due_s *= 2 if together else 1  # they share the server's speed
    keys = {"timeouts": {"total": due_s + 30}, "users": audit.evidence.requests_needed()}
    readers = {
        "lazy": one_request("lazy", tokens, None, tokens_per_s=pace, **keys),
        "stalled": one_request("stalled", tokens, None, after_tokens=1, **keys),
    }
    name, clients = ("slow-readers", readers) if together else (f"{kind}-reader", {kind: readers[kind]})
    observers, duration_s, stop_when = audit.evidence.observe_slow_readers(due_s)
    reused = name in audit.results
    result = audit.run(Experiment(name, clients | observers, duration_s, stop_when, patience_s=due_s))
    if not reused:
        audit.evidence.wait_for_idle(result)
    return result


@asks("Do /health and new requests still get answers while many readers are stalled?")
def thread_exhaustion(audit: AuditContext) -> Conclusion:
    """More readers stall than llama-server has ever had HTTP threads by default.

    While their answers are being made, any request may have to wait. So only a hang of over twice that time counts.
    """
    if not (audit.facts.command or audit.options.disruptive):
        raise Skipped("it can hang a server that others rely on. Use --disruptive")
    _require_room_to_fill(audit)
    tokens = fill_tokens(audit)
    slow = "filling the buffers of enough readers takes {} or more at this speed. Use --thorough"
    if not audit.options.thorough and (least_s := 2 * tokens / audit.sizing.fastest_tokens_per_s) > MANY_QUICK_S:
        raise Skipped(slow.format(seconds(least_s)))
    concurrency = measure_concurrency(audit)
    readers = max(concurrency.at_once + 2, (os.cpu_count() or 1) - 1) + 2
    making_s = math.ceil(readers / concurrency.at_once) * tokens / concurrency.tokens_per_s + readers / _READERS_PER_S
    # One slow moment must not leave the check out, so the best speed so far counts too.
    at_best_s = readers * tokens / audit.sizing.fastest_tokens_per_s
    if not audit.options.thorough and min(making_s, at_best_s) > MANY_QUICK_S:
        raise Skipped(slow.format(seconds(making_s)))
    result = _run_many(audit, readers, tokens, making_s)
    conclusion = _read_many(audit, result, readers, making_s)
    if conclusion.verdict == "pass":
        require_full_length(audit, result, "stalled", tokens)
    return conclusion


def _run_many(audit: AuditContext, readers: int, tokens: int, making_s: float) -> ExperimentResult:
    duration_s = SPEED_MARGIN * making_s + GRACE_S + 2 * POLL_S
    limits, arrivals = {"total": duration_s + 30}, {"pattern": "constant", "rate": _READERS_PER_S}
    start_s, frozen = readers / _READERS_PER_S + 0.5, slots_frozen()
    stalled = one_request("stalled", tokens, after_tokens=1, arrivals=arrivals, max_requests=readers, timeouts=limits)
    canary = one_request("fast", 1, start_after=start_s, think_time=1.5, max_requests=1000, timeouts=limits)
    clients = {"stalled": stalled, "canary": canary}

    def settled(live: LiveAttempt) -> bool:
        return (live.outcomes["completed"] >= 3 and (live.last_poll is None or live.last_poll.idle)) or frozen(live)

    result = audit.run(Experiment("many-stalled", clients, duration_s, settled, probe_health=True))
    audit.evidence.wait_for_idle(result)
    return result


def _read_many(audit: AuditContext, result: ExperimentResult, readers: int, making_s: float) -> Conclusion:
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
            _SMALL_BUFFERS,
        )
    if unanswered or canary.outcome == "rejected":
        raise InvalidExperiment("the server's last answer was missing, or a refusal")
    return Conclusion("pass", f"{setup}, /health and new requests were still answered", figures)
