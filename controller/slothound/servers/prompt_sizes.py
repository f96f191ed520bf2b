"""Measures prompts with the server's own tokenizer, so that none has to be downloaded."""

from random import Random
from typing import NamedTuple

from slothound.errors import BadInput
from slothound.protocol.dialects.base import Dialect, WireMessage, plain_text
from slothound.protocol.filler_words import COMMON, LEAD, OWN_WORDS, SYLLABLES, Words
from slothound.records.types import ServerFacts
from slothound.records.worker_messages import PromptCalibration
from slothound.scenario.distributions import largest
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.workload import Workload
from slothound.servers.adapters.base import ServerAdapter

_ENOUGH_WORDS = 64
_SPARE_TOKENS = 32  # for the template around each turn


class DoesNotFit(BadInput):
    """A request is larger than a slot."""


class Tokenizer(NamedTuple):
    adapter: ServerAdapter
    model: str | None
    dialect: Dialect

    def prompt_tokens(self, messages: list[WireMessage]) -> int | None:
        return self.adapter.count_tokens(messages if self.dialect.takes_messages else plain_text(messages), self.model)

    def calibration(self) -> PromptCalibration:
        """It is `exact` once prompts of three lengths have each come out as predicted."""
        pieces = self.adapter.token_pieces(LEAD + "".join(COMMON + SYLLABLES), self.model)
        words = [word for word in COMMON if word in pieces]
        if len(words) < _ENOUGH_WORDS:
            words += [word for word in SYLLABLES if word in pieces and word not in words]
        if len(words) < _ENOUGH_WORDS // 4:
            return PromptCalibration(COMMON)
        filler = Words(words)
        overheads = []
        for length in (OWN_WORDS, 100, 1500):
            count = self.prompt_tokens([{"role": "user", "content": LEAD + filler.text(length, Random(length))}])
            if count is None:
                return PromptCalibration(words)
            overheads.append(count - length)
        return PromptCalibration(words, overheads[0], exact=len(set(overheads)) == 1)


def _as_sent(entry: PromptEntry, workload: Workload, tokenizer: Tokenizer) -> int:
    return (tokenizer.prompt_tokens(entry.messages) or 0) + workload.shared_prefix_tokens + OWN_WORDS * workload.unique


def shortest_prompt(workload: Workload, calibration: PromptCalibration) -> int:
    return calibration.overhead_tokens + workload.shared_prefix_tokens + OWN_WORDS


def output_room(
    workload: Workload, context: int, tokenizer: Tokenizer, calibration: PromptCalibration, entries: list[PromptEntry]
) -> int:
    """The longest answers that `context` tokens hold beside the longest prompt, in every turn."""
    if entries:
        prompt = _as_sent(max(entries, key=lambda entry: len(plain_text(entry.messages))), workload, tokenizer)
    else:
        prompt = max(round(largest(workload.prompt_tokens)), shortest_prompt(workload, calibration))
    return context // workload.turns - prompt - _SPARE_TOKENS


def check_fit(
    name: str, workload: Workload, facts: ServerFacts, tokenizer: Tokenizer | None, entries: list[PromptEntry]
) -> None:
    """Refuses a request that a slot cannot hold: the server would fail it, or cut its output short."""
    if not facts.slot_context:
        return
    prompt, output = round(largest(workload.prompt_tokens)), round(largest(workload.output_length))
    what = f"prompt_tokens is up to {prompt:,}"
    if workload.prompts and not (entries and tokenizer):
        return
    if entries and tokenizer:
        longest = max(entries, key=lambda entry: len(plain_text(entry.messages)) + 3 * (entry.output_tokens or output))
        prompt = _as_sent(longest, workload, tokenizer)
        what, output = f"a prompt in {workload.prompts} has {prompt:,} tokens", longest.output_tokens or output
    needed = (prompt + output * workload.ignore_eos) * (1 if entries else workload.turns) + 1
    if needed > facts.slot_context:
        turns = f", over {workload.turns} turns" if workload.turns > 1 else ""
        slots = facts.slots or 1
        raise DoesNotFit(
            f"clients.{name}: {what} and output_tokens up to {output:,}{turns}, but a slot's context holds "
            f"{facts.slot_context:,} tokens. Shorten them, or give the server more context for each slot "
            f"(ctx_size {needed * slots:,} for {slots} slot{'s' * (slots != 1)})."
        )
