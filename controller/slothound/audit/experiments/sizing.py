"""How large each experiment must be on this server. Every margin allows for a speed that changes twofold."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from slothound.audit.experiments.result import ExperimentResult, natural_tokens
from slothound.audit.model import InvalidExperiment, Unknown
from slothound.control.probes.pace_clients import ASSUMED_CONTEXT, PROMPT_TOKENS
from slothound.ledger.evidence.reading import SPEED_MARGIN

LONG_S = 16  # what a request that is hung up on would take, so that only a cancel explains a free slot
_STEADY_S = 0.5
_TEXTS = 3  # prompts whose answers may end early before the model is taken for one that does not write on


def max_output(slot_context: int | None, prompt_tokens: int = PROMPT_TOKENS) -> int:
    """The longest output that a slot holds, with some left for a template that we could not count."""
    if not slot_context:  # whoever sends a long prompt has assumed that the context is larger
        prompt_tokens = min(prompt_tokens, ASSUMED_CONTEXT // 2)
    return max(1, (slot_context or ASSUMED_CONTEXT) - prompt_tokens - PROMPT_TOKENS)


@dataclass(frozen=True)
class Sizing:
    tokens_per_s: float
    fastest_tokens_per_s: float  # in any experiment so far: the calibration may have met a slow moment
    first_token_s: float  # for a short prompt, on the idle server
    bytes_per_token: float
    slot_context: int | None
    bursts: bool  # tokens do not reach the client as they are made
    natural_tokens: int | None  # where an answer stopped by itself, short of what was asked
    context_setting: str = ""  # see `remedies.context_setting`
    text_seed: int | None = None  # picks the prompt, where nothing forces an answer's length: see answer_controls.py

    def updated(self, result: ExperimentResult) -> "Sizing":
        rates = [
            1 / each.tpot_s
            for each in result.requests
            if each.tpot_s and not (self.bursts or each.paced) and each.tpot_s * each.frames > _STEADY_S
        ]
        for earlier, later in pairwise(sorted(result.slot_samples, key=lambda each: (each.slot, each.sent_at))):
            seconds = later.answered_at - earlier.sent_at
            if earlier.busy and (earlier.slot, earlier.task) == (later.slot, later.task) and seconds > _STEADY_S:
                rates.append(((later.decoded or 0) - (earlier.decoded or 0)) / seconds)
        ends = filter(None, map(natural_tokens, result.requests))
        too_short = any(tokens < self.long_tokens() / SPEED_MARGIN for tokens in ends)
        seed = None if self.text_seed is None else self.text_seed + too_short
        return replace(self, fastest_tokens_per_s=max([self.fastest_tokens_per_s, *rates]), text_seed=seed)

    def tokens_for(self, seconds: float, prompt_tokens: int = PROMPT_TOKENS) -> int:
        tokens = max(16, math.ceil(seconds * self.fastest_tokens_per_s))
        return min(tokens, max_output(self.slot_context, prompt_tokens))

    def long_tokens(self, requests: int = 1) -> int:
        """For each of so many requests that are hung up on. Slow prefills put the hang-up off."""
        return self.tokens_for(LONG_S + SPEED_MARGIN * (self.startup_s(requests) - self.startup_s(0)))

    def startup_s(self, requests: int = 1) -> float:
        """By when so many requests, sent together, are all decoding."""
        return 0.6 + SPEED_MARGIN * requests * self.first_token_s

    def shortest_s(self, tokens: int) -> float:
        """The soonest that a generation could end."""
        return tokens / self.fastest_tokens_per_s / SPEED_MARGIN

    def too_short(self, tokens: int, *, by_itself: bool = False) -> Unknown:
        lasts = f"{tokens:,} tokens, which take only {tokens / self.fastest_tokens_per_s:.1f} s"
        if by_itself:
            another_may_do = self.text_seed is not None and self.text_seed <= _TEXTS
            return (InvalidExperiment if another_may_do else Unknown)(
                f"the server ends an answer by itself after {lasts}, so a free slot proves nothing",
                "Audit it with a model that writes on for longer",
            )
        if tokens < max_output(self.slot_context) // 2:
            return InvalidExperiment(
                f"the answer had {lasts} at the fastest speed seen: too short for how the experiment went"
            )
        if not self.slot_context:
            return Unknown(
                f"the server does not tell its context, so the audit asks for at most {lasts}: too short",
                "Audit it with a larger, slower model",
            )
        return Unknown(
            f"a slot's context leaves room for {lasts}: too short to tell a cancel from the answer's end",
            f"Give each slot {math.ceil(LONG_S * self.fastest_tokens_per_s / 1024) * 1024:,} tokens of context"
            + self.context_setting,
        )
