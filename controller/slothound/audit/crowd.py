"""How many requests the server works on at once, seen from outside: send more than fit, and count the overlap."""

from itertools import count
from typing import NamedTuple

from slothound.audit.lab import Client, Experiment, Lab
from slothound.audit.sizing import GRACE_S, REQUEST_LIMIT_S, SPEED_MARGIN
from slothound.audit.survey import once
from slothound.audit.trial import RESTART, WHEN_IDLE, Spoiled, Trial, Unknown, Unusable, closed_at, sent_at, tokens_made
from slothound.formatting import plural, seconds
from slothound.records.types import Request

SIZES, THOROUGH_SIZES = (3, 9, 17), (3, 9, 17, 65)
_STREAM_S = 1.0
_LEAST_WAIT_S = 10
_UNTIMED_CALLS = 30  # what a folder holds whose roll calls were limited in number, and not in time
_MONITOR = "Give the audit the server's /slots or /metrics, with --monitor-url if they are at another address"


class Crowd(NamedTuple):
    at_once: int
    full: bool  # one more had to wait, or was refused
    tokens_per_s: float  # of each, among so many


class Shortfall(NamedTuple):
    """Capacity that had not come back when all that we left running would long have ended."""

    slots: int
    at_once: int
    watched_s: float
    refusal: str | None

    @property
    def clause(self) -> str:
        if self.at_once:
            did = f"ran at most {plural(self.at_once, 'request')} at once"
        else:
            did = "refused every request" if self.refusal else "made no token"
        return (
            f"with nothing else of ours in flight, it {did} for {seconds(self.watched_s)}"
            f"{f' ({self.refusal})' * bool(self.refusal)}. It had run {self.slots} at once before"
        )


def _streams(lab: Lab, users: int, **keys: object) -> dict[str, Client]:
    tokens = lab.survey.tokens_for(_STREAM_S + 2 * users * lab.survey.first_token_s)
    return {"crowd": once("fast", tokens, None, users=users, **keys)}


def _decoding(lab: Lab, request: Request) -> tuple[float, float]:
    end_at = closed_at(request)
    if not lab.survey.bursts:
        return request.first_token_at or end_at, end_at
    if request.server_decode_s is None:
        raise Unknown("tokens arrive in bursts, so the server's concurrency cannot be seen", _MONITOR)
    return end_at - request.server_decode_s, end_at


def _at_once(lab: Lab, served: list[Request]) -> int:
    spans = [_decoding(lab, request) for request in served]
    # One stream's last frame and the next one's first may cross on the way, so the last tenth does not count.
    counts = (sum(start <= at <= end - (end - start) / 10 for start, end in spans) for at, _ in spans)
    return max((max(1, each) for each in counts), default=0)


def _count(lab: Lab, trial: Trial) -> Crowd:
    if any(request.outcome == "truncated" for request in trial.all_requests):
        raise Unknown(
            "the server cut a running stream short when others came, so a canary's wait shows nothing",
            "Make the server queue a new request in place of interrupting the running one",
        )
    requests = trial.requests("crowd", "completed", "rejected")
    served = [request for request in requests if request.outcome == "completed" and request.frames]
    if not served:
        raise Spoiled("the server refused every request of a crowd")
    at_once, first = _at_once(lab, served), min(served, key=closed_at)
    return Crowd(at_once, at_once < len(requests), max(1, tokens_made(first)) / (closed_at(first) - sent_at(first)))


def crowd(lab: Lab) -> Crowd:
    told = lab.facts.slots or 0
    sizes = THOROUGH_SIZES if lab.choices.thorough else SIZES
    if told >= sizes[-1]:
        raise Unknown(f"the audit fills at most {sizes[-1] - 1} slots, and this server has {told}", _more(lab))
    for users in [*[told + 1] * bool(told), *(size for size in sizes if size > told + 1)]:
        if (found := _count(lab, lab.run(Experiment(f"crowd-{users}", _streams(lab, users))))).full:
            break
    if found.at_once < told:
        raise Spoiled(f"of the server's {told} slots, only {found.at_once} took our requests", WHEN_IDLE)
    return found


def _more(lab: Lab) -> str:
    thorough = "" if lab.choices.thorough else f", or use --thorough, which fills up to {THOROUGH_SIZES[-1] - 1} slots"
    fewer = f"Limit the server to {SIZES[-1] - 1} requests at once or fewer for the audit{thorough}"
    return f"{fewer}. A server with /slots or a gauge in /metrics needs neither" if _outside(lab) else fewer


def _outside(lab: Lab) -> bool:
    return lab.survey.witness == "canary"


def slots_to_fill(lab: Lab) -> int:
    told = lab.facts.slots
    if told and lab.survey.witness != "canary" and told < (THOROUGH_SIZES if lab.choices.thorough else SIZES)[-1]:
        return told
    if not (found := crowd(lab)).full:
        raise Unknown(
            f"the server ran {found.at_once} streams at once and none had to wait, so no slot can be seen taken",
            _more(lab),
        )
    return found.at_once


def one_slot(lab: Lab) -> bool:
    return (lab.facts.slots or crowd(lab).at_once) == 1


def roll_call(lab: Lab, after: Trial) -> Shortfall | None:
    """From outside: waits until every slot takes a request again. It is a control, and leaves the server idle."""
    slots, rate = slots_to_fill(lab), crowd(lab).tokens_per_s
    longest = max((request.asked_tokens for request in after.closed_early), default=0)
    limit_s = max(_LEAST_WAIT_S, SPEED_MARGIN * max(longest, after.unfinished_tokens / slots) / rate)
    watched_s, pause_s = 0.0, 0.0
    for calls in count(1):
        wait_s = max(0, limit_s - watched_s) + _LEAST_WAIT_S
        timeouts = {"first_token": wait_s, "total": wait_s + REQUEST_LIMIT_S}
        clients = _streams(lab, slots, start_after=pause_s, timeouts=timeouts)
        trial = lab.run(Experiment("roll-call", clients, patience_s=wait_s, may_be_refused=True), again=True)
        requests = trial.all_requests
        at_once = _at_once(lab, [each for each in requests if each.outcome == "completed" and each.frames])
        if at_once >= slots:
            return None
        if not lab.choices.looks_for_harm:
            if calls == _UNTIMED_CALLS:
                raise Unknown(f"the server's {slots} slots never all came free again", RESTART)
            continue
        began_s, watched_s = watched_s, trial.stopped_at - after.stopped_at
        if any(each.outcome == "timed_out" for each in requests):  # even one slot would have served them in turn
            at_once = 0
            break
        if began_s > limit_s:
            break
        pause_s = min(2 * pause_s + 1, 2 * GRACE_S) if any(each.status != 200 for each in requests) else 0
    if lab.choices.shared:
        raise Unknown(f"the server's {slots} slots never all came free again, and others are using it", WHEN_IDLE)
    refusal = next((each.error for each in requests if each.outcome not in ("completed", "timed_out")), None)
    return Shortfall(slots, at_once, watched_s, refusal)


def need_every_slot(lab: Lab, after: Trial) -> None:
    if shortfall := roll_call(lab, after):
        raise Unusable(f"The server lost capacity when our slow readers left: {shortfall.clause}.")
