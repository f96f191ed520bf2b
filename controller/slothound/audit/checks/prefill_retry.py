"""A client times out in its prefill, and at once sends the same prompt again. The control is a client that waits.

The retry is patient, so that it shows how much of the first try's work the server kept. A client whose timeout stays
the same gets an answer only if some was kept. The count of cached tokens decides, where it can be believed.
"""

from typing import NamedTuple

from slothound.audit.checks.prompt_cache import counts_cached_tokens, first_token_wait_s
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.prefill import Prefill, PrefillSpeed, prefill_speed, time_prefill, too_quick
from slothound.audit.experiments.result import closed_at, sent_at
from slothound.audit.model import Conclusion, InvalidExperiment, Remedy, Unknown
from slothound.formatting import seconds
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S
from slothound.servers.adapters import remedies_for

# A short prefill ends before a server that checks its sockets once a second has noticed the hang-up. A long one is
# cancelled part of the way, and shows what becomes of that part.
SHORT_S, LONG_PREFILL_S = 0.4, 2.5
_SHORTEST_S = 0.09  # a timeout cannot be aimed at less
_LONGER = 2
_KEPT_SHARE, _WHOLE_SHARE = 0.1, 0.95
_TIMED_ROUNDS, _TIMED_LEAD = 5, 2
_QUICKER, _NO_QUICKER = 0.75, 0.9  # the retry's wait as a share of a whole prefill


class _Retry(NamedTuple):
    control: Prefill
    timeout_s: float
    request: Request  # the last try

    @property
    def wait_s(self) -> float:
        return first_token_wait_s(self.request)

    @property
    def answered(self) -> bool:
        return self.request.outcome == "completed"

    @property
    def kept(self) -> bool:
        return self._found(_KEPT_SHARE)

    @property
    def found_whole(self) -> bool:
        return self._found(_WHOLE_SHARE)

    def _found(self, share: float) -> bool:
        shared = self.control.shared_tokens
        return (self.request.cached_tokens or 0) - shared >= share * (self.control.counted_tokens - shared)


@asks("Does a client that times out in its prefill and retries get an answer, without the server starting again?")
def retry_during_prefill(audit: AuditContext) -> Conclusion:
    speed = prefill_speed(audit)
    if (longest_s := speed.seconds_for(speed.most_tokens)) < _SHORTEST_S:
        raise too_quick(
            audit,
            f"a prompt of {speed.most_tokens:,} tokens is read in {seconds(longest_s)}, too soon to time out during it",
        )
    return _by_count(audit, speed) if counts_cached_tokens(audit) else _by_time(audit, speed)


def _by_count(audit: AuditContext, speed: PrefillSpeed) -> Conclusion:
    for name in ("first", "second"):
        retry, too_soon = _counted_round(audit, name, speed.tokens_for(SHORT_S))
        if too_soon or not retry.answered:  # to drop the one batch of a short prompt is no fault
            break
        speed = speed.knowing(retry.control)  # the machine may have become slower or faster
    else:
        retry, too_soon = _counted_round(audit, "long", speed.tokens_for(LONG_PREFILL_S))
        # A server that reads in large steps may have ended the prefill before it noticed, and drop a longer one.
        if retry.found_whole and (longer := _LONGER * retry.control.tokens) <= speed.most_tokens:
            retry, too_soon = _counted_round(audit, "longer", longer)
    if not retry.answered:
        return _unanswered(retry)
    if retry.kept:
        return _went_on(retry, f"found {retry.request.cached_tokens:,} tokens cached")
    return _started_again(audit, retry, f"with {retry.request.cached_tokens or 0:,} tokens cached", too_soon)


def _counted_round(audit: AuditContext, name: str, tokens: int) -> tuple[_Retry, bool]:
    """Also says whether the retry started again only because it came too soon."""
    control = time_prefill(audit, tokens, f"retry-{name}-control")
    if not (retry := _time_out_and_retry(audit, name, control, 1 / 3)):
        raise InvalidExperiment("the prompt had been read before the client's timeout")
    if retry.kept or not retry.answered:
        return retry, False
    later = _time_out_and_retry(audit, f"{name}-later", control, 1 / 3, GRACE_S)
    return retry, bool(later and later.kept)


def _by_time(audit: AuditContext, speed: PrefillSpeed) -> Conclusion:
    """Each retry is held against the controls before and after it, until one answer leads the other."""
    tokens, lead = speed.tokens_for(LONG_PREFILL_S), 0
    after = time_prefill(audit, tokens, "retry-0-control")
    for round_number in range(1, _TIMED_ROUNDS + 1):
        before = after
        retry = _time_out_and_retry(audit, str(round_number), before, 0.6)
        if retry and not retry.answered:
            return _unanswered(retry)
        after = time_prefill(audit, tokens, f"retry-{round_number}-control")
        if retry:
            quickest_s, slowest_s = sorted([before.took_s, after.took_s])
            lead += (retry.wait_s < _QUICKER * quickest_s) - (retry.wait_s > _NO_QUICKER * slowest_s)
            if lead == _TIMED_LEAD:
                return _went_on(retry, "was not read from its start")
            if lead == -_TIMED_LEAD:
                return _started_again(audit, retry, "as its time shows", too_soon=False)
    raise Unknown("the server counts no cached tokens, and the times of the retries and their controls disagree")


def _time_out_and_retry(
    audit: AuditContext, name: str, control: Prefill, share: float, backoff_s: float = 0
) -> _Retry | None:
    """None if the first try was answered after all."""
    timeout_s, limit_s = share * control.took_s, 6 * control.took_s + 10
    retry_after_s = timeout_s + (backoff_s or min(0.05, control.took_s / 10))
    clients = {
        "impatient": one_request("fast", 8, control.tokens, timeouts={"first_token": timeout_s, "total": limit_s}),
        "retry": one_request("fast", 8, control.tokens, timeouts={"total": limit_s}, start_after=retry_after_s),
    }
    # A gateway may refuse it for as long as it counts the first try.
    clients["retry"]["retries"] = {"max": 3, "backoff": max(0.5, control.took_s / 2), "jitter": 0}
    for client in clients.values():
        client["workload"]["unique"] = False  # the same prompt in this experiment, and another in the next
    experiment = Experiment(
        f"retry-{name}",
        clients,
        stop_when=lambda live: live.outcomes["timed_out"] > 1,
        patience_s=limit_s,
        may_be_refused=True,
    )
    result = audit.run(experiment)
    audit.require_no_other_traffic(result)
    first, tries = result.expect("impatient", "timed_out", "completed")[0], result.requests_of("retry")
    if first.frames or first.outcome == "completed" or not tries or closed_at(first) > sent_at(tries[0]):
        return None
    return _Retry(control, timeout_s, [each for each in tries if each.outcome != "cut"][-1])


def _setting(retry: _Retry) -> str:
    control = retry.control
    return (
        f"A client timed out {seconds(retry.timeout_s)} into a prefill of {seconds(control.took_s)} "
        f"({control.counted_tokens:,} tokens). Its retry"
    )


def _figures(retry: _Retry) -> dict[str, float | None]:
    return {
        "prompt_tokens": retry.control.counted_tokens,
        "prefill_s": retry.control.took_s,
        "timeout_s": retry.timeout_s,
        "cached_tokens": retry.request.cached_tokens,
        "retry_wait_s": retry.wait_s if retry.answered else None,
    }


def _longer_timeout(retry: _Retry) -> Remedy:
    return Remedy(
        "Give clients a first-token timeout that outlasts the prefill of their longest prompt. "
        f"Measured on this server: a client that waited had its answer after {seconds(retry.control.took_s)}.",
        measured_here=True,
    )


def _went_on(retry: _Retry, how: str) -> Conclusion:
    evidence = f"{_setting(retry)} {how}, and had its first token after {seconds(retry.wait_s)}"
    return Conclusion("pass", evidence, _figures(retry))


def _unanswered(retry: _Retry) -> Conclusion:
    last = retry.request
    how = f"in {seconds(last.total_s)}" if last.outcome == "timed_out" else f"in {last.retry + 1} tries ({last.error})"
    return Conclusion("fail", f"{_setting(retry)} got no answer {how}", _figures(retry), (_longer_timeout(retry),))


def _started_again(audit: AuditContext, retry: _Retry, how: str, too_soon: bool) -> Conclusion:
    evidence = (
        f"{_setting(retry)} was read from its start, {how}, and had its first token after {seconds(retry.wait_s)}"
    )
    own, remedies = remedies_for(audit.facts), [_longer_timeout(retry)]
    if too_soon:
        text = f"Wait {GRACE_S:g} s before a retry. Measured on this server: that retry found the prompt cached."
        remedies.append(Remedy(text, measured_here=True))
    if setting := own.early_retry if too_soon else not counts_cached_tokens(audit) and own.cache_not_kept:
        remedies.append(Remedy(setting))
    return Conclusion("fail", evidence, _figures(retry), tuple(remedies))
