"""The prompts of an embeddings or rerank client: each is several inputs, and asks for no output."""

from random import Random

from slothound.clients.prompts import Prompt, Prompts
from slothound.protocol.dialects.base import WireMessage, plain_text

_PAST_ALL_IDS = 2**32


class InputPrompts(Prompts):
    def next(self, history: list[WireMessage], index: int, rng: Random, request_id: int) -> Prompt:
        one, first = super().next, index * self._workload.inputs
        parts = [one([], first + each, rng, request_id + each * _PAST_ALL_IDS) for each in range(self._workload.inputs)]
        lengths = [part.prompt_tokens or 0 for part in parts]
        messages = [{"role": "user", "content": plain_text(part.messages)} for part in parts]
        return Prompt(messages, sum(lengths) if all(lengths) else None, 0)
