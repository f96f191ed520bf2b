"""The prompts of an embeddings or rerank client: each is several inputs, and asks for no output."""

from random import Random

from msgspec.structs import replace

from slothound.clients.prompts import Prompt, Prompts
from slothound.protocol.dialects.base import WireMessage, plain_text
from slothound.records.worker_messages import PromptCalibration
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.workload import Workload

_PAST_ALL_IDS = 2**32


class InputPrompts(Prompts):
    def __init__(
        self,
        workload: Workload,
        calibration: PromptCalibration,
        entries: list[PromptEntry],
        seed: int,
        added_tokens: int,
    ) -> None:
        """`added_tokens`: what the server counts with each input beyond its text, such as a reranker's query."""
        calibration = replace(calibration, overhead_tokens=calibration.overhead_tokens + added_tokens)
        super().__init__(workload, calibration, entries, seed)
        self._inputs = workload.inputs

    def next(self, history: list[WireMessage], index: int, rng: Random, request_id: int) -> Prompt:
        one, first = super().next, index * self._inputs
        parts = [one([], first + each, rng, request_id + each * _PAST_ALL_IDS) for each in range(self._inputs)]
        lengths = [part.prompt_tokens or 0 for part in parts]
        messages = [{"role": "user", "content": plain_text(part.messages)} for part in parts]
        return Prompt(messages, sum(lengths) if all(lengths) else None, 0)
