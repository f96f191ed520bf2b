"""How long the server takes to read a prompt. Every long prompt of the audit is sized from shorter ones."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import REQUEST_LIMIT_S, Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, elapsed_s
from slothound.audit.model import Unknown
from slothound.control.probes.pace_clients import PROMPT_TOKENS
from slothound.ledger.evidence.reading import SPEED_MARGIN
from slothound.records.types import Request

FIRST_TOKENS = 256
MOST_TOKENS = 16_384  # on a server that does not tell its context
TELLING_S = 0.5  # a shorter prefill says too little about longer ones
TELL_CONTEXT = "Give the context of one request with --context TOKENS"
_STEP = 4
_GROWTH = (1.2, 2.0)  # a prefill's time grows with a power of its length, which attention raises towards 2


class Prefill(NamedTuple):
    tokens: int  # as asked for
    counted_tokens: int  # by the server, where it tells
    took_s: float
    shared_tokens: int = 0


@dataclass(frozen=True)
class PrefillSpeed:
    """The longest prefill that was timed, and what follows from it for other lengths."""

    known: Prefill
    growth: float
    most_tokens: int  # the longest prompt that leaves room in the context for another request

    def seconds_for(self, tokens: int) -> float:
        return float(self.known.took_s * (tokens / self.known.tokens) ** self.growth)

    def tokens_for(self, seconds: float) -> int:
        tokens: int = round(self.known.tokens * (seconds / self.known.took_s) ** (1 / self.growth))
        return min(max(tokens, PROMPT_TOKENS), self.most_tokens)

    def knowing(self, prefill: Prefill) -> "PrefillSpeed":
        """Two prefills of much the same length would show the machine's noise, and not the growth."""
        if (longer := prefill.tokens / self.known.tokens) < 2:
            return replace(self, known=prefill)
        growth = math.log(prefill.took_s / self.known.took_s, longer)
        return replace(self, known=prefill, growth=min(max(growth, _GROWTH[0]), _GROWTH[1]))


def send_prompt(audit: AuditContext, tokens: int, name: str = "prefill", limit_s: float = 0) -> ExperimentResult:
    """One prompt that the server has not seen, alone, with one token for an answer. It may be refused."""
    client = one_request("fast", 1, tokens, timeouts={"total": limit_s or REQUEST_LIMIT_S, "first_token": None})
    return audit.run(Experiment(f"{name}-{tokens}", {"probe": client}, patience_s=limit_s, may_be_refused=True))


def time_prefill(audit: AuditContext, tokens: int, name: str = "prefill") -> Prefill:
    request = send_prompt(audit, tokens, name).expect("probe", "completed")[0]
    return Prefill(
        tokens, request.prompt_tokens or tokens, request.server_prefill_s or elapsed_s(request), shared_tokens(request)
    )


def shared_tokens(new: Request) -> int:
    """What even a new prompt has in common with others: the chat template, or a gateway's system prompt."""
    return max(new.template_tokens, new.cached_tokens or 0)


def was_cut(result: ExperimentResult, client: str) -> bool:
    """Whether the server counted clearly fewer tokens in a prompt than were sent."""
    return bool(result.analysis.totals(client).count("cut_prompt"))


def too_quick(audit: AuditContext, reason: str) -> Unknown:
    """For a check that needs a longer prompt than the context allows."""
    more = f"Give each slot more context{audit.sizing.context_setting}, which allows a longer prompt, or audit"
    return Unknown(reason, f"{more if audit.sizing.slot_context else 'Audit'} it with a larger model")


def prefill_speed(audit: AuditContext) -> PrefillSpeed:
    """Times ever longer prompts, until one takes long enough to tell."""
    context = audit.sizing.slot_context
    most = max(PROMPT_TOKENS, context * 3 // 4 - PROMPT_TOKENS) if context else MOST_TOKENS
    speed = PrefillSpeed(time_prefill(audit, min(FIRST_TOKENS, most)), _GROWTH[0], most)
    while (known := speed.known).took_s < TELLING_S and known.tokens < most:
        tokens = min(round(known.tokens * min(2 * TELLING_S / known.took_s, _STEP)), most)
        result = send_prompt(audit, tokens)
        if was_cut(result, "probe") or any(each.outcome == "server_error" for each in result.requests):
            return replace(speed, most_tokens=known.tokens)  # it is past a limit that the server did not tell
        speed = speed.knowing(time_prefill(audit, tokens))
    return speed


def expected_s(audit: AuditContext, tokens: int, limit_s: float) -> float:
    """What such a prompt would take. An estimate from a far shorter one is tested, unless it is far over the limit."""
    speed = prefill_speed(audit)
    nearer = min(tokens // _STEP, speed.most_tokens)
    if nearer >= 2 * speed.known.tokens and speed.seconds_for(tokens) <= SPEED_MARGIN * limit_s:
        speed = speed.knowing(time_prefill(audit, nearer))
    return speed.seconds_for(tokens)
