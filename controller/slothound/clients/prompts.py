"""Prompts of the asked length, or from the user's file.

Lengths come from the run's seed, so they are reproducible. The words come from the request id, which no other request,
cell or run shares, so the prompt cache cannot flatter a result.
"""

from collections.abc import Hashable, Sequence
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.filler_words import LEAD, OWN_WORDS, Words
from slothound.records.worker_messages import PromptCalibration
from slothound.scenario.distributions import draw_length
from slothound.scenario.prompts.prompt_file import PromptEntry, TokenSpan, requests_of
from slothound.scenario.prompts.shared_text import SharedText, clipped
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
        self, workload: Workload, calibration: PromptCalibration, entries: list[PromptEntry], first_id: int
    ) -> None:
        self._workload, self._calibration, self._entries = workload, calibration, entries
        self.words = Words(calibration.words)
        # Whether the file sets the turns. For embeddings it gives only the inputs.
        self.recorded = workload.dialect.generates and any(entry.steps or entry.prompt_tokens for entry in entries)
        # Of the text that requests share. It lies below every request id, since those pick the text of one request.
        self.text_seed = first_id - 1 if workload.text_seed is None else workload.text_seed
        self._unique = workload.unique and workload.text_seed is None
        self._prefix = self.words.text(workload.shared_prefix_tokens, Random(f"prefix {self.text_seed}"))
        self._fixed_tokens = calibration.overhead_tokens + workload.shared_prefix_tokens
        self._shared = SharedText(self._spans(entry) for entry in requests_of(entries) if entry.spans)

    def next(self, history: list[WireMessage], index: int, rng: Random, request_id: int) -> Prompt:
        """The turn that follows `history`. `index` picks the file's entry."""
        if self._entries:
            entry = next(requests_of([self._entries[index % len(self._entries)]]))
            if history:
                entry = replace(entry, messages=[each for each in entry.messages if each["role"] == "user"][-1:])
            return self.of_entry(entry, history, index, rng, request_id)
        workload = self._workload
        words = Random(request_id if self._unique else self.text_seed)
        output_tokens = draw_length(workload.output_length, rng)
        length = draw_length((history and workload.next_turn_tokens) or workload.prompt_tokens, rng)
        if history:
            text = LEAD + self.words.question(length, words, long_answer=workload.ignore_eos)
            return Prompt([*history, {"role": "user", "content": text}], None, output_tokens)
        return self._generated(length, output_tokens, words, (), 0)

    def of_entry(
        self, entry: PromptEntry, history: list[WireMessage], index: int, rng: Random, request_id: int, client: str = ""
    ) -> Prompt:
        """`index` counts on past the file's end. Each pass through it, by each client, has texts of its own."""
        output_tokens = draw_length(self._workload.output_length, rng)
        output_tokens = entry.output_tokens or output_tokens
        passes, place = divmod(index, len(self._entries))
        if entry.prompt_tokens:
            seed = f"{self.text_seed} {(client, passes) if self._unique else ''}"
            words = Random(request_id if self._unique else f"{seed} {place} {entry.at_s}")
            return self._generated(
                entry.prompt_tokens, output_tokens, words, self._shared.pieces(self._spans(entry)), seed
            )
        words = Random(request_id if self._unique else self.text_seed)
        messages = history + entry.messages if history else self._opening(entry.messages, words)
        return Prompt(messages, None, output_tokens, entry.tools)

    def _spans(self, entry: PromptEntry) -> list[TokenSpan]:
        """The template stands for a recorded prompt's first and last tokens."""
        closing = self._calibration.closing_tokens
        return clipped(entry.spans, self._fixed_tokens - closing, (entry.prompt_tokens or 0) - closing)

    def _generated(
        self, length: int, output_tokens: int, words: Random, pieces: Sequence[TokenSpan], seed: object
    ) -> Prompt:
        """Each of `pieces` is the same text wherever it comes with the same `seed`."""
        texts, tokens = [LEAD, self._prefix], self._workload.shared_prefix_tokens
        prefixes: list[tuple[Hashable, int]] = [(("prefix", tokens), tokens)] if tokens else []
        key = hash(seed)
        for low, high in pieces:
            texts.append(self.words.text(high - low, Random(f"{seed} {low}")))
            key, tokens = hash((key, low)), tokens + high - low
            prefixes.append((key, tokens))
        tokens += self._calibration.overhead_tokens
        own = max(length - tokens, self._fixed_tokens + OWN_WORDS - tokens, 0)
        texts.append(self.words.question(own, words, long_answer=self._workload.ignore_eos))
        text = "".join(texts)
        if not self._unique:
            prefixes.append((hash(text), tokens + own))
        return Prompt([{"role": "user", "content": text}], tokens + own, output_tokens, prefixes=prefixes)

    def _opening(self, messages: list[WireMessage], words: Random) -> list[WireMessage]:
        lead = (self._prefix + (self.words.text(OWN_WORDS, words) if self._workload.unique else "")).lstrip()
        if not lead:
            return messages
        content = messages[0].get("content") or ""
        led = f"{lead}\n{content}" if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
        return [{**messages[0], "content": led}, *messages[1:]]
