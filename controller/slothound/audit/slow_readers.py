"""The experiment behind the two slow-reader checks: does the slot come free while its reader is far behind?

Socket buffers take a short answer whole, and then even a server that waits for its readers frees the slot. So a pass
needs an answer that is larger than the buffers. A shorter one can still prove a failure.
"""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from slothound.audit import remedies
from slothound.audit.crowd import crowd, need_every_slot, one_slot, slots_to_fill
from slothound.audit.fate import Fate, canary, canary_wait
from slothound.audit.lab import Client, Experiment, Lab
from slothound.audit.sizing import GRACE_S, POLL_S, room
from slothound.audit.survey import need_privacy, once, sure_tokens
from slothound.audit.trial import Reading, Skipped, Spoiled, Trial, Unknown, closed_at, sent_at
from slothound.formatting import seconds, size
from slothound.records.types import Request

if TYPE_CHECKING:
    from slothound.recording.live import LiveAttempt

# To a reader with a 4 KiB buffer, Linux blocks a write after about 105 kB. macOS may grow the buffer to 512 KiB.
FILL_BYTES = 160_000 if sys.platform == "linux" else 700_000
_SENDER_BYTES = 150_000  # allowed for the server's own send buffer, on top of what the reader's was measured to take
QUICK_S = 15  # without --thorough, the longest that an answer may take
SHORT_TOKENS = 120
SLOWDOWN = 3  # an answer that takes this many times its measured time was held up
STILL_S = 2 * POLL_S
SMALL_BUFFERS = "Run the audit from another machine, over the network, where socket buffers hide less"


def fill_tokens(lab: Lab) -> int:
    return math.ceil(max(FILL_BYTES, lab.choices.hidden_bytes + _SENDER_BYTES) / lab.survey.bytes_per_token)


def small_context(lab: Lab) -> Unknown:
    return Unknown(
        f"filling a socket's buffers takes {fill_tokens(lab):,} tokens, "
        f"and the audit can ask for only {room(lab.survey.slot_context):,}",
        "Give each slot more context" if lab.survey.slot_context else "Audit a server that tells its context in /props",
    )


def standstill() -> Callable[["LiveAttempt"], bool]:
    """Tells when the busy slots have not moved for some polls."""
    since: dict[object, float] = {}

    def still(live: "LiveAttempt") -> bool:
        busy = tuple((slot.seed, slot.decoded) for slot in live.look.slots if slot.busy) if live.look else ()
        if not (live.look and busy):
            return False
        return live.look.poll.sent_at - since.setdefault(busy, live.look.poll.sent_at) > STILL_S

    return still


def slow_reader(lab: Lab, kind: str) -> Reading:
    survey, outside = lab.survey, lab.survey.witness == "canary"
    rate = min(crowd(lab).tokens_per_s, survey.tokens_per_s) if outside else survey.tokens_per_s
    fill = fill_tokens(lab)
    quick = lab.choices.thorough or fill / rate <= QUICK_S
    slow = f"filling a socket's buffers takes {seconds(fill / rate)} at this speed. Use --thorough"
    if not quick and SHORT_TOKENS / rate > QUICK_S:
        raise Skipped(slow)
    tokens = min(fill if quick else SHORT_TOKENS, room(survey.slot_context))
    due_s = survey.lead_s() + SLOWDOWN * tokens / rate + GRACE_S
    trial = _run(lab, kind, tokens, due_s)
    reader = trial.requests(kind, "cut", "completed", "truncated")[0]
    found = _fate(lab, trial, reader, due_s)
    who = "A reader that stopped" if kind == "stalled" else f"A reader of {_pace(lab):.2g} tokens/s"
    figures = found.figures | {"answer_bytes": round(tokens * survey.bytes_per_token), "tokens_read": reader.frames}
    if found.free_at is None:
        return Reading("fail", f"{who} {found.clause}", survey.witness, figures, remedies.SLOW_READER)
    answer = size(tokens * survey.bytes_per_token)
    if tokens < fill:
        if fill > room(survey.slot_context):
            raise small_context(lab)
        raise Skipped(f"the slot came free with an answer of {answer}, but buffers can hide that much, and {slow}")
    if (sure := sure_tokens(lab, tokens)) < tokens:
        raise survey.too_short(sure, by_itself=True)
    if not reader.backpressure or closed_at(reader) < found.free_at:
        raise Unknown("the reader's receive window never closed, so nothing pressed on the server", SMALL_BUFFERS)
    evidence = f"{who} {found.clause}. It had read {reader.frames:,} of {tokens:,} tokens ({answer})"
    return Reading("pass", evidence, survey.witness, figures)


def _pace(lab: Lab) -> float:
    return min(2, lab.survey.tokens_per_s / 20)


def _run(lab: Lab, kind: str, tokens: int, due_s: float) -> Trial:
    witness = lab.survey.witness
    together = witness == "slots" and not one_slot(lab)  # seeds tell the two apart
    due_s *= 2 if together else 1  # they share the server's speed
    limits = {"total": due_s + 30}
    readers: dict[str, Client] = {
        "lazy": once("lazy", tokens, tokens_per_s=_pace(lab), timeouts=limits),
        "stalled": once("stalled", tokens, after_tokens=1, timeouts=limits),
    }
    name, clients = ("slow-readers", readers) if together else (f"{kind}-reader", {kind: readers[kind]})
    start_s, still = POLL_S, standstill()
    if witness == "canary":
        clients[kind]["users"] = users = slots_to_fill(lab)
        start_s = max(lab.survey.lead_s(users), POLL_S)
        clients["canary"] = canary(start_s, due_s)

    def enough(live: "LiveAttempt") -> bool:
        if witness == "canary":
            return bool(live.outcomes["completed"] + live.outcomes["timed_out"] + live.outcomes["rejected"])
        return bool(live.look and live.look.idle and live.look.poll.sent_at > live.attempt.started_at) or still(live)

    fresh = not lab.has_run(name)
    trial = lab.run(Experiment(name, clients, due_s + start_s + 0.5, enough, patience_s=due_s))
    if witness == "canary" and fresh:
        need_every_slot(lab, trial)
    return trial


def _fate(lab: Lab, trial: Trial, reader: Request, due_s: float) -> Fate:
    if lab.survey.witness == "slots":
        return _by_slots(trial, reader)
    need_privacy(lab, trial)
    if lab.survey.witness == "canary":
        bird, fared, figures = canary_wait(trial, lab.survey)
        if bird.outcome == "rejected":
            raise Unknown(
                "the server refuses a request when it is full, so a canary cannot wait for a slot",
                "Let it queue requests for the audit, or give the audit its /slots or /metrics with --monitor-url",
            )
        served = bird.outcome == "completed"
        clause = f"{'gave up' if served else 'kept'} its slot: with one in every slot, a canary {fared}"
        return Fate(closed_at(bird) if served else None, clause, figures)
    last = trial.polls[-1] if trial.polls else None
    if last is None or (last.running and last.sent_at < sent_at(reader) + due_s):
        raise Spoiled("no poll was answered at the time that mattered")
    after_s = last.sent_at - sent_at(reader)
    if last.running:
        alone = seconds(reader.asked_tokens / lab.survey.tokens_per_s)
        clause = f"was still counted as running in /metrics after {seconds(after_s)}, for an answer that takes {alone}"
        return Fate(None, clause, {"held_s": after_s})
    clause = f"was no longer counted as running in /metrics after {seconds(after_s)}"
    return Fate(last.answered_at, clause, {"free_within_s": after_s})


def _by_slots(trial: Trial, reader: Request) -> Fate:
    account, seen = trial.analysis.snapshot.account.clients[reader.client], trial.sightings(reader)
    if account.leaked_pins:
        pinned_s, made = account.state_s.get("pinned", 0), max(each.decoded or 0 for each in seen)
        clause = (
            f"kept its slot waiting for {seconds(pinned_s)}, with {made:,} of {reader.asked_tokens:,} tokens made "
            f"and {reader.frames:,} read"
        )
        return Fate(None, clause, {"pinned_s": pinned_s})
    if not seen:
        raise Spoiled("the request was never seen in a slot")
    busy_at = max((each.sent_at for each in seen if each.busy), default=seen[0].sent_at - 1e-3)
    free_at = next((poll.answered_at for poll in trial.polls if poll.sent_at > busy_at), None)
    if free_at is None:
        raise Spoiled("the answer was still being made when the experiment ended")
    free_s = free_at - sent_at(reader)
    made = seen[-1].decoded or reader.asked_tokens
    cut = f", its answer cut at {made:,} tokens" if not seen[-1].busy and made < reader.asked_tokens else ""
    return Fate(free_at, f"had its slot freed within {seconds(free_s)}{cut}", {"free_within_s": free_s})
