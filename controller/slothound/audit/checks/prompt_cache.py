"""Conversations of a long first turn and a short second one. Each first turn is the control of its second.

The server's count of cached tokens decides. Some servers and gateways give none, or always 0, so the times decide
wherever no count was above 0.
"""

from typing import NamedTuple

from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.prefill import prefill_speed, shared_tokens, too_quick
from slothound.audit.experiments.result import ExperimentResult, elapsed_s, sent_at
from slothound.audit.model import Conclusion, InvalidExperiment, Remedy, Unknown
from slothound.formatting import seconds
from slothound.protocol.prompt_cache import MISS_TOKENS
from slothound.records.types import Request
from slothound.servers.adapters import remedies_for

CONVERSATIONS = 3
LEAST_TOKENS = 3 * MISS_TOKENS  # a cache that works in blocks keeps nothing of a shorter prompt
_PREFILL_S = 0.25
_NEW_TOKENS = 16  # of a second turn, with its template
_QUICKER, _NO_QUICKER = 0.4, 0.6  # the second turn's wait as a share of the first's
_NOT_KEPT = "Turn on the server's prompt cache."
_ONE_SERVER = Remedy(
    "If a proxy spreads requests over several servers, send all the turns of a conversation to one of them, as nginx "
    "does with hash or ip_hash in its upstream."
)


class _Turns(NamedTuple):
    first: Request
    second: Request

    @property
    def tokens(self) -> int:
        return self.first.prompt_tokens or self.first.asked_prompt_tokens or 0

    @property
    def kept(self) -> bool:
        return (self.second.cached_tokens or 0) >= (self.tokens + shared_tokens(self.first)) / 2


def first_token_wait_s(request: Request) -> float:
    return request.first_token_at - sent_at(request) if request.first_token_at else elapsed_s(request)


def _short_s(audit: AuditContext) -> float:
    """What even a cached turn may take. Some servers read its few new tokens no faster than they would write them."""
    return max(audit.sizing.first_token_s, _NEW_TOKENS / audit.sizing.tokens_per_s)


def _converse(audit: AuditContext, times: int = 1) -> tuple[ExperimentResult, list[_Turns]]:
    speed = prefill_speed(audit)
    tokens = speed.tokens_for(times * max(_PREFILL_S, 4 * _short_s(audit)))
    client = one_request("fast", 2, min(max(tokens, LEAST_TOKENS), speed.most_tokens), max_requests=2 * CONVERSATIONS)
    client["workload"] |= {"turns": 2, "next_turn_tokens": 2}
    result = audit.run(Experiment("conversations" + "-longer" * (times > 1), {"chat": client}))
    requests = result.expect("chat", "completed")
    return result, list(map(_Turns, requests[::2], requests[1::2]))


def counts_cached_tokens(audit: AuditContext) -> bool:
    """Whether the server's count of them can be believed when it is 0."""
    return any(each.kept for each in _converse(audit)[1])


@asks("Is a conversation's next turn read from where the last one ended?")
def prompt_cache(audit: AuditContext) -> Conclusion:
    first = _converse(audit)
    try:
        return _read(audit, *first)
    except Unknown:
        if audit.options.shared:
            raise
        return _read(audit, *_converse(audit, 3))  # a longer prompt makes the times plainer


def _read(audit: AuditContext, result: ExperimentResult, conversations: list[_Turns]) -> Conclusion:
    worst = min(conversations, key=lambda each: (each.kept, each.second.cached_tokens or 0))
    # A busy machine only ever adds to a time.
    first_s, second_s = (min(map(first_token_wait_s, turns)) for turns in zip(*conversations, strict=True))
    cached = worst.second.cached_tokens
    figures = {"prompt_tokens": worst.tokens, "cached_tokens": cached, "first_turn_s": first_s, "next_turn_s": second_s}
    times = f"Its first token came after {seconds(second_s)}, and the first turn's after {seconds(first_s)}"
    turn = f"The turn after a prompt of {worst.tokens:,} tokens"
    if worst.kept:
        return Conclusion("pass", f"{turn} found {cached:,} tokens cached. {times}", figures)
    lost = sum(not each.kept for each in conversations)
    if lost == len(conversations) and second_s < _QUICKER * first_s:
        evidence = f"{turn} was not read from its start, though the server counts no cached tokens. {times}"
        return Conclusion("pass", evidence, figures | {"cached_tokens": None})
    audit.require_no_other_traffic(result)
    if worst.first.asked_prompt_tokens and worst.first.asked_prompt_tokens < LEAST_TOKENS:
        raise too_quick(audit, f"a prompt of {worst.tokens:,} tokens is too short to show whether a cache keeps it")
    if lost < len(conversations):
        evidence = f"{turn} was read from its start in {lost} of {len(conversations)} conversations"
        return Conclusion("fail", f"{evidence}, with {cached or 0:,} tokens cached", figures, (_ONE_SERVER,))
    _require_no_quicker(audit, first_s, second_s)
    count = "" if cached is None else f", with {cached:,} tokens cached"
    remedy = Remedy(remedies_for(audit.facts).cache_not_kept or _NOT_KEPT)
    return Conclusion("fail", f"{turn} was read from its start{count}. {times}", figures, (remedy, _ONE_SERVER))


def _require_no_quicker(audit: AuditContext, first_s: float, second_s: float) -> None:
    """What even a short prompt takes is no part of the reading."""
    short_s = _short_s(audit)
    if first_s < 2 * short_s:
        raise too_quick(
            audit,
            f"the server counts no cached tokens, and a long prompt took {seconds(first_s)} where a short one may take "
            f"{seconds(short_s)}, so the times do not show what is read",
        )
    if second_s - short_s < _NO_QUICKER * (first_s - short_s):
        raise InvalidExperiment(
            f"the server counts no cached tokens, and a next turn's {seconds(second_s)} against a first turn's "
            f"{seconds(first_s)} is neither clearly quicker nor clearly not"
        )
