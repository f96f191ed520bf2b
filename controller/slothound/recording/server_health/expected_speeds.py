"""How long a sound server may work on a request before anything shows, from the speeds that it was seen to have.

Most times here are taken from outside, and include some waiting. That errs towards patience.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.records.types import Request

MARGIN = 3
# Until a speed is measured, the server is taken to be as slow as a large model on a laptop that serves a few users.
ASSUMED_PROMPT_TOKENS_PER_S = 25
ASSUMED_OUTPUT_TOKENS_PER_S = 5
_ASSUMED_IN_FLIGHT = 4
_SHARING_MARGIN = 1.5  # over a speed that falls in proportion to the requests in flight
_PROMPT_REACH = 4  # attention makes long prompts dearer, so a prompt says little of one that is this many times longer
_FEW_TOKENS = 4


class _TimeSample(NamedTuple):
    token_s: float
    in_flight: int


@dataclass
class _TokenTime:
    """Seconds for a token, in the latest attempt that measured any. The fastest sample has the least queue in it."""

    assumed_s: float
    attempt: tuple[int, int] | None = None
    fastest: _TimeSample | None = None
    slowest_s: float = 0

    def add(self, request: Request, sample: _TimeSample) -> None:
        if self.fastest is None or self.attempt != (request.cell, request.attempt):
            self.attempt, self.fastest, self.slowest_s = (request.cell, request.attempt), sample, 0
        self.fastest, self.slowest_s = min(self.fastest, sample), max(self.slowest_s, sample.token_s)

    def unmeasured_s(self, in_flight: int | None) -> float:
        return self.assumed_s * math.sqrt(max(1, (in_flight or 0) / _ASSUMED_IN_FLIGHT))  # batching helps

    def allowed_s(self, in_flight: int | None) -> float:
        if self.fastest is None:
            return self.unmeasured_s(in_flight)
        if in_flight is None:
            return MARGIN * self.slowest_s
        return self.fastest.token_s * max(MARGIN, _SHARING_MARGIN * in_flight / self.fastest.in_flight)


@dataclass
class ExpectedSpeeds:
    """Of one model on one server."""

    streams: bool = False  # its tokens were seen to arrive one by one, and not all at the end
    _prefill: _TokenTime = field(default_factory=lambda: _TokenTime(1 / ASSUMED_PROMPT_TOKENS_PER_S))
    _decode: _TokenTime = field(default_factory=lambda: _TokenTime(1 / ASSUMED_OUTPUT_TOKENS_PER_S))
    _longest_prompt: int = 0

    def add(self, request: Request, in_flight: int, *, cacheable: bool) -> None:
        """Takes a request that brought tokens. `cacheable`: much of its prompt may have cost the server nothing."""
        if request.sent_at is None or request.closed_at is None:
            return
        in_flight, tokens = max(in_flight, 1), request.output_tokens or 0
        prompt = (request.prompt_tokens or request.asked_prompt_tokens or 0) - (request.cached_tokens or 0)
        if prompt >= _FEW_TOKENS and (request.cached_tokens is not None or not cacheable):
            prefill_s = request.server_prefill_s or (request.first_token_at or request.closed_at) - request.sent_at
            self._prefill.add(request, _TimeSample(prefill_s / prompt, in_flight))
            self._longest_prompt = max(self._longest_prompt, prompt)
        if tokens >= _FEW_TOKENS and (request.server_decode_s or not request.paced):
            decode_s = request.server_decode_s or (request.last_token_at or request.closed_at) - request.sent_at
            self._decode.add(request, _TimeSample(decode_s / tokens, in_flight))
            self.streams |= request.token_reads > max(request.frames / 2, 2) and not request.paced

    def allowed_s(self, prompt_tokens: int, output_tokens: int, in_flight: int | None) -> float:
        """For this much work among so many requests. With None, at the slowest pace that others have had."""
        prefill_s = self._prefill.allowed_s(in_flight)
        if prompt_tokens > _PROMPT_REACH * self._longest_prompt:
            prefill_s = max(prefill_s, self._prefill.unmeasured_s(in_flight))
        return prompt_tokens * prefill_s + output_tokens * self._decode.allowed_s(in_flight)
