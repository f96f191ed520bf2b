"""Prompts of the asked length, or from the user's file.

Lengths come from the run's seed, so they are reproducible. The words come from the request id, which no other request,
cell or run shares, so the prompt cache cannot flatter a result.
"""

from collections.abc import Hashable, Sequence
from random import Random
from typing import Any, NamedTuple

from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.filler_words import LEAD, OWN_WORDS, Words
from slothound.records.worker_messages import PromptCalibration
from slothound.scenario.distributions import draw_length
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.workload import Workload


class Prompt(NamedTuple):
    messages: list[WireMessage]
    prompt_tokens: int | None  # where it is known before the server has counted
    output_tokens: int
    tools: Sequence[dict[str, Any]] = ()  # in OpenAI's chat shape
    # Starts that other prompts may share, shortest first: a key that is equal only for equal text, and its tokens.
    prefixes: Sequence[tuple[Hashable, int]] = ()


class Prompts:
    def __init__(
        self, workload: Workload, calibration: PromptCalibration, entries: list[PromptEntry], attempt_seed: int
    ) -> None:
        self._workload, self._calibration, self._entries = workload, calibration, entries
        self.words = Words(calibration.words)
        self._text_seed = attempt_seed if workload.text_seed is None else workload.text_seed
        self._prefix = self.words.text(workload.shared_prefix_tokens, Random(f"prefix {self._text_seed}"))

    def next(self, history: list[WireMessage], index: int, rng: Random, request_id: int) -> Prompt:
        """The turn that follows `history`. `index` picks the file's entry."""
        workload = self._workload
        words = Random(request_id if workload.unique and workload.text_seed is None else self._text_seed)
        output_tokens = draw_length(workload.output_length, rng)
        if self._entries:
            entry = self._entries[index % len(self._entries)]
            messages = entry.messages[-1:] if history else self._opening(entry.messages, words)
            return Prompt(history + messages, None, entry.output_tokens or output_tokens)
        length = draw_length((history and workload.next_turn_tokens) or workload.prompt_tokens, rng)
        if history:
            text = LEAD + self.words.question(length, words, long_answer=workload.ignore_eos)
            return Prompt([*history, {"role": "user", "content": text}], None, output_tokens)
        fixed = self._calibration.overhead_tokens + workload.shared_prefix_tokens
        own = max(length - fixed, OWN_WORDS)
        text = LEAD + self._prefix + self.words.question(own, words, long_answer=workload.ignore_eos)
        prefixes = [(("prefix", fixed), workload.shared_prefix_tokens)] if self._prefix else []
        if not workload.unique:
            prefixes.append((("same", fixed + own), fixed + own))
        return Prompt([{"role": "user", "content": text}], fixed + own, output_tokens, prefixes=prefixes)

    def _opening(self, messages: list[WireMessage], words: Random) -> list[WireMessage]:
        lead = (self._prefix + (self.words.text(OWN_WORDS, words) if self._workload.unique else "")).lstrip()
        if not lead:
            return messages
        content = messages[0].get("content") or ""
        led = f"{lead}\n{content}" if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
        return [{**messages[0], "content": led}, *messages[1:]]
