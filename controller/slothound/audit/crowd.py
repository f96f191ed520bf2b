"""How many requests the server works on at once, seen from outside: send more than fit, and count the overlap."""

from typing import NamedTuple

from slothound.audit.lab import Experiment, Lab
from slothound.audit.survey import once
from slothound.audit.trial import Spoiled, Trial, Unknown, closed_at, sent_at
from slothound.results.records import Request

SIZES, THOROUGH_SIZES = (3, 9, 17), (3, 9, 17, 65)
_STREAM_S = 1.0
_ROLL_CALLS = 30


class Crowd(NamedTuple):
    at_once: int
    full: bool  # one more had to wait, or was refused
    tokens_per_s: float  # of each, among so many


def _streams(lab: Lab, name: str, users: int, *, again: bool = False) -> Trial:
    tokens = lab.survey.tokens_for(_STREAM_S + 2 * users * lab.survey.first_token_s)
    return lab.run(Experiment(name, {"crowd": once("fast", tokens, users=users)}), again=again)


def _decoding(lab: Lab, request: Request) -> tuple[float, float]:
    end_at = closed_at(request)
    if not lab.survey.bursts:
        return request.first_token_at or end_at, end_at
    if request.server_decode_s is None:
        raise Unknown("tokens arrive in bursts, so the server's concurrency cannot be seen. Use --monitor-url")
    return end_at - request.server_decode_s, end_at


def _count(lab: Lab, trial: Trial) -> Crowd:
    if any(request.outcome == "truncated" for request in trial.all_requests):
        raise Unknown("the server cut a running stream short when others came, so a canary's wait shows nothing")
    requests = trial.requests("crowd", "completed", "rejected")
    served = [request for request in requests if request.outcome == "completed" and request.frames]
    if not served:
        raise Spoiled("the server refused every request of a crowd")
    spans = [_decoding(lab, request) for request in served]
    # One stream's last frame and the next one's first may cross on the way, so the last tenth does not count.
    at_once = max(1, *(sum(start <= at <= end - (end - start) / 10 for start, end in spans) for at, _ in spans))
    first = min(served, key=closed_at)
    return Crowd(at_once, at_once < len(requests), (first.output_tokens or 1) / (closed_at(first) - sent_at(first)))


def crowd(lab: Lab) -> Crowd:
    told = lab.facts.slots or 0
    sizes = THOROUGH_SIZES if lab.choices.thorough else SIZES
    if told >= sizes[-1]:
        raise Unknown(f"the audit fills at most {sizes[-1] - 1} slots, and this server has {told}{_more(lab)}")
    for users in [*[told + 1] * bool(told), *(size for size in sizes if size > told + 1)]:
        if (found := _count(lab, _streams(lab, f"crowd-{users}", users))).full:
            break
    if found.at_once < told:
        raise Spoiled(f"of the server's {told} slots, only {found.at_once} took our requests. Audit it when it is idle")
    return found


def _more(lab: Lab) -> str:
    return "" if lab.choices.thorough else f". With --thorough it fills up to {THOROUGH_SIZES[-1] - 1}"


def slots_to_fill(lab: Lab) -> int:
    told = lab.facts.slots
    if told and lab.survey.witness != "canary" and told < (THOROUGH_SIZES if lab.choices.thorough else SIZES)[-1]:
        return told
    if not (found := crowd(lab)).full:
        raise Unknown(f"the server ran {found.at_once} streams at once and none had to wait{_more(lab)}")
    return found.at_once


def one_slot(lab: Lab) -> bool:
    return (lab.facts.slots or crowd(lab).at_once) == 1


def roll_call(lab: Lab) -> None:
    """From outside: waits until every slot takes a request again. It is a control, and leaves the server idle."""
    slots = slots_to_fill(lab)
    for _ in range(_ROLL_CALLS):
        trial = _streams(lab, "roll-call", slots, again=True)
        if all(each.outcome == "completed" for each in trial.all_requests) and not _count(lab, trial).full:
            return
    raise Unknown(f"the server's {slots} slots never all came free again, so others may be using it")
