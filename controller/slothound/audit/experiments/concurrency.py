"""How many requests the server works on at once, seen from outside: send more than fit, and count the overlap."""

from itertools import count
from typing import NamedTuple

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import REQUEST_LIMIT_S, ClientSettings, Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at, elapsed_s, sent_at, tokens_made
from slothound.audit.model import RESTART, WHEN_IDLE, InvalidExperiment, Unknown
from slothound.audit.options import STREAMS, THOROUGH_STREAMS
from slothound.audit.remedies import parallel_setting
from slothound.formatting import plural, seconds
from slothound.ledger.evidence import canary
from slothound.ledger.evidence.reading import SPEED_MARGIN
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

_STREAM_S, _CROWD_S = 1.0, 1.3
_LEAST_WAIT_S = 10
_UNTIMED_TRIES = 30  # what an old folder holds, whose wait for capacity was limited in tries and not in time
_CLIENT, _CAPACITY_EXPERIMENT = "crowd", "roll-call"  # as run folders store them
_MONITOR = "Give the audit the server's /slots or /metrics, with --monitor-url if they are at another address"


class Concurrency(NamedTuple):
    at_once: int
    full: bool  # one more had to wait, or was refused
    tokens_per_s: float  # of each, among so many


class CapacityLoss(NamedTuple):
    """Capacity that had not come back when all that we abandoned would long have ended."""

    slots: int
    at_once: int
    watched_s: float
    refusal: str | None
    clause: str


def _streams(
    audit: AuditContext, users: int, pace: float = 1, stream_s: float = _STREAM_S, **keys: object
) -> dict[str, ClientSettings]:
    """`pace`: the speed of each among so many, at most, as a share of one alone."""
    tokens = audit.sizing.tokens_for(pace * (stream_s + 2 * users * audit.sizing.first_token_s))
    return {_CLIENT: one_request("fast", tokens, None, users=users, **keys)}


def _served(requests: list[Request]) -> list[Request]:
    return [each for each in requests if each.outcome == "completed" and each.frames]


def _spans(audit: AuditContext, served: list[Request]) -> list[tuple[float, float]]:
    bursts = audit.sizing.bursts
    if bursts and any(each.server_decode_s is None for each in served):
        raise Unknown("tokens arrive in bursts, so the server's concurrency cannot be seen", _MONITOR)
    ends = [(each, closed_at(each)) for each in served]
    return [(end - (each.server_decode_s or 0) if bursts else each.first_token_at or end, end) for each, end in ends]


def _try(audit: AuditContext, users: int, pace: float, longer_s: float | None = None) -> Concurrency:
    """A limit counts only if some request was refused, or waited too long for any other cause."""
    name = f"{_CLIENT}-{users}" + "-longer" * bool(longer_s)
    result = audit.run(Experiment(name, _streams(audit, users, pace, longer_s or _CROWD_S)))
    if any(request.outcome == "truncated" for request in result.requests):
        raise Unknown(
            "the server cut a running stream short when others came, so a canary's wait shows nothing",
            "Make the server queue a new request in place of interrupting the running one",
        )
    requests = result.expect(_CLIENT, "completed", "rejected")
    if not (served := _served(requests)):
        raise InvalidExperiment("the server refused every request of a crowd")
    spans, first = _spans(audit, served), min(served, key=closed_at)
    at_once = canary.at_once(spans)
    found = Concurrency(at_once, at_once < len(requests), max(1, tokens_made(first)) / elapsed_s(first))
    if not (found.full and audit.options.revision) or any(each.outcome == "rejected" for each in requests):
        return found
    wait = canary.wait_when_fullest(list(map(sent_at, served)), spans)
    if wait.longest_s > wait.without_limit_s:
        return found
    if longer_s:
        return found._replace(full=False)
    return _try(audit, users, pace, SPEED_MARGIN * wait.without_limit_s)


def measure_concurrency(audit: AuditContext) -> Concurrency:
    reported, counts = audit.facts.slots or 0, audit.options.stream_counts
    if reported >= counts[-1]:
        raise Unknown(f"the audit fills at most {counts[-1] - 1} slots, and this server has {reported}", _advice(audit))
    pace = 1.0
    for users in [*[reported + 1] * bool(reported), *(each for each in counts if each > reported + 1)]:
        if (found := _try(audit, users, pace)).full:
            break
        pace = min(1, SPEED_MARGIN * found.tokens_per_s / audit.sizing.fastest_tokens_per_s)
    if found.at_once < reported:
        raise InvalidExperiment(f"of the server's {reported} slots, only {found.at_once} took our requests", WHEN_IDLE)
    return found


def _advice(audit: AuditContext) -> str:
    thorough = f", or use --thorough, which fills up to {THOROUGH_STREAMS[-1] - 1} slots" * (not audit.options.thorough)
    fewer = f"Limit the server to {STREAMS[-1] - 1} requests at once or fewer for the audit"
    fewer += parallel_setting(audit.facts) + thorough
    return fewer if audit.evidence.polled else f"{fewer}. A server with /slots or a gauge in /metrics needs neither"


def slots_to_fill(audit: AuditContext) -> int:
    if audit.facts.slots and audit.evidence.polled and audit.facts.slots < audit.options.stream_counts[-1]:
        return audit.facts.slots
    if not (found := measure_concurrency(audit)).full:
        raise Unknown(
            f"the server ran {found.at_once} streams at once and none had to wait, so no slot can be seen taken",
            _advice(audit),
        )
    return found.at_once


def has_one_slot(audit: AuditContext) -> bool:
    return (audit.facts.slots or measure_concurrency(audit).at_once) == 1


def wait_for_capacity(audit: AuditContext, after: ExperimentResult) -> CapacityLoss | None:
    """From outside: waits until every slot takes a request again. It is a control, and leaves the server idle."""
    slots, rate = slots_to_fill(audit), measure_concurrency(audit).tokens_per_s
    longest = max((request.asked_tokens for request in after.closed_early), default=0)
    limit_s = max(_LEAST_WAIT_S, SPEED_MARGIN * max(longest, after.unfinished_tokens / slots) / rate)
    watched_s, pause_s = 0.0, 0.0
    for tries in count(1):
        wait_s = max(0, limit_s - watched_s) + _LEAST_WAIT_S
        timeouts = {"first_token": wait_s, "total": wait_s + REQUEST_LIMIT_S}
        clients = _streams(audit, slots, start_after=pause_s, timeouts=timeouts)
        experiment = Experiment(_CAPACITY_EXPERIMENT, clients, patience_s=wait_s, may_be_refused=True)
        result = audit.run(experiment, again=True)
        requests = result.requests
        if (at_once := canary.at_once(_spans(audit, _served(requests)))) >= slots:
            return None
        if not audit.options.tests_harm:
            if tries == _UNTIMED_TRIES:
                raise Unknown(f"the server's {slots} slots never all came free again", RESTART)
            continue
        began_s, watched_s = watched_s, result.stopped_at - after.stopped_at
        if any(each.outcome == "timed_out" for each in requests):  # even one slot would have served them in turn
            at_once = 0
            break
        if began_s > limit_s:
            break
        pause_s = min(2 * pause_s + 1, 2 * GRACE_S) if any(each.status != 200 for each in requests) else 0
    if audit.options.shared:
        raise Unknown(f"the server's {slots} slots never all came free again, and others are using it", WHEN_IDLE)
    refusal = next((each.error for each in requests if each.outcome not in ("completed", "timed_out")), None)
    nothing = "refused every request" if refusal else "made no token"
    did = f"ran at most {plural(at_once, 'request')} at once" if at_once else nothing
    clause = f"with nothing else of ours in flight, it {did} for {seconds(watched_s)}{f' ({refusal})' * bool(refusal)}"
    return CapacityLoss(slots, at_once, watched_s, refusal, f"{clause}. It had run {slots} at once before")
