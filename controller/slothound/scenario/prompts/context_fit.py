"""Which of a file's requests a slot cannot hold, and what is sent in their place.

A request that has only lengths is shortened, so that its arrival stays. One that has text is left out.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from slothound.protocol.filler_words import OWN_WORDS
from slothound.scenario.distributions import largest
from slothound.scenario.prompts.prompt_file import PromptEntry, requests_of
from slothound.scenario.workload import Workload

CountTokens = Callable[[list[dict[str, Any]]], int | None]
BYTES_PER_TOKEN = 4  # of prose, where no tokenizer says
_MOST_COUNTED = 200
_TEMPLATE_TOKENS = 256  # more than a template adds, without tools


class FileFit(msgspec.Struct, frozen=True):
    context_tokens: int
    requests: int
    shortened: int = 0
    left_out: list[int] = []  # places among the file's requests
    needed_tokens: int = 0  # by the largest request that does not fit
    scale: float | None = None  # at which none would be shortened
    sharing_slots: int = 1  # that may draw on this one context; shortened requests leave room for each other


class _Text(NamedTuple):
    place: int
    messages: list[dict[str, Any]]
    size: int  # in bytes
    other_tokens: int  # that it needs beside its text


def _output_tokens(entry: PromptEntry, workload: Workload) -> int:
    return entry.output_tokens or round(largest(workload.output_length))


def needed_tokens(entry: PromptEntry, workload: Workload) -> int:
    """Of a slot's context, beside any text."""
    return (entry.prompt_tokens or 0) + _output_tokens(entry, workload) * workload.ignore_eos + 1


def over_turns(first_tokens: int, workload: Workload) -> int:
    """The most tokens that a conversation's user turns have together."""
    later = None if workload.prompts else workload.next_turn_tokens
    return first_tokens + (workload.turns - 1) * (round(largest(later)) if later else first_tokens)


def generated_tokens(workload: Workload) -> int:
    """Of a slot's context, for the last turn of the longest generated conversation."""
    prompt, output = round(largest(workload.prompt_tokens)), round(largest(workload.output_length))
    return over_turns(prompt, workload) + output * workload.ignore_eos * workload.turns + 1


def largest_request(entries: list[PromptEntry], workload: Workload, tokens_of: CountTokens) -> int:
    """Of a slot's context, for a file's requests, none of which fits a context of nothing."""
    return file_fit(entries, workload, 0, tokens_of).needed_tokens * workload.turns


def _texts(entries: list[PromptEntry], workload: Workload) -> Iterator[_Text]:
    lead_tokens = workload.shared_prefix_tokens + OWN_WORDS * workload.unique + 2
    messages: list[dict[str, Any]] = []
    answer_tokens = 0
    for place, entry in enumerate(requests_of(entries)):
        if entry.continues:
            messages = [*messages, {"role": "assistant", "content": "."}, *entry.messages]
        else:
            messages, answer_tokens = entry.messages, 0
        if entry.messages:
            # Tools count as their JSON, as templates write them.
            tools = msgspec.json.format(msgspec.json.encode(entry.tools), indent=0).decode() if entry.tools else ""
            tokens = lead_tokens + answer_tokens + needed_tokens(entry, workload) + _TEMPLATE_TOKENS * bool(tools)
            counted = [{"role": "user", "content": tools + str(messages)}] if tools else messages
            yield _Text(place, counted, len(msgspec.json.encode(counted)), tokens)
        answer_tokens += _output_tokens(entry, workload)


def _fitting_scale(too_long: list[PromptEntry], workload: Workload, context_tokens: int) -> float | None:
    """Rounded down to two digits, with room for the rounding of each length. None where no scale would do."""
    shares = []
    for entry in too_long:
        scales_output = entry.output_tokens and workload.output_scale is None
        scaled = needed_tokens(entry, workload) if scales_output else entry.prompt_tokens or 0
        shares.append(1 - (needed_tokens(entry, workload) + 2 - context_tokens) / scaled)
    if (scale := workload.scale * min(shares, default=0)) <= 0:
        return None
    digits = 1 - math.floor(math.log10(scale))
    return float(f"{math.floor(scale * 10**digits)}e{-digits}")


def file_fit(entries: list[PromptEntry], workload: Workload, context_tokens: int, tokens_of: CountTokens) -> FileFit:
    """No token is less than a byte, so only long texts are counted. Of very many, a sample is, and gives the rate."""
    doubtful = [
        text for text in _texts(entries, workload) if text.size + text.other_tokens + _TEMPLATE_TOKENS > context_tokens
    ]
    sample = doubtful[:: math.ceil(len(doubtful) / _MOST_COUNTED) or 1]
    counted = {text.place: (tokens, text.size) for text in sample if (tokens := tokens_of(text.messages))}
    most_per_byte = max((tokens / size for tokens, size in counted.values()), default=1 / BYTES_PER_TOKEN)
    needs = {
        text.place: text.other_tokens + counted.get(text.place, (round(text.size * most_per_byte),))[0]
        for text in doubtful
    }
    left_out = [place for place, tokens in needs.items() if tokens > context_tokens]
    requests = list(requests_of(entries))
    too_long = [entry for entry in requests if entry.prompt_tokens and needed_tokens(entry, workload) > context_tokens]
    most = max([*needs.values(), *(needed_tokens(entry, workload) for entry in too_long)], default=0)
    scale = _fitting_scale(too_long, workload, context_tokens)
    return FileFit(context_tokens, len(requests), len(too_long), left_out, most, scale)


def fitted(entries: list[PromptEntry], workload: Workload, fit: FileFit | None) -> list[PromptEntry]:
    if not (fit and (fit.shortened or fit.left_out)):
        return entries
    left_out, places, room = set(fit.left_out), count(), fit.context_tokens // fit.sharing_slots - 1

    def fit_all(steps: list[PromptEntry]) -> Iterator[PromptEntry]:
        for entry in steps:
            if entry.steps:
                if kept := list(fit_all(entry.steps)):
                    yield replace(entry, steps=kept)
            elif next(places) not in left_out:
                too_long = entry.prompt_tokens and needed_tokens(entry, workload) > fit.context_tokens
                yield _shortened(entry, _output_tokens(entry, workload), room) if too_long else entry

    return list(fit_all(entries))


def _shortened(entry: PromptEntry, output_tokens: int, room: int) -> PromptEntry:
    """A cut prompt shares nothing: cut to their common start, a session's prompts would all come from the cache."""
    prompt_tokens = min(entry.prompt_tokens or 0, room - min(output_tokens, room // 2))
    spans = entry.spans if prompt_tokens == entry.prompt_tokens else []
    output_tokens = min(output_tokens, room - max(prompt_tokens, min(_TEMPLATE_TOKENS, room // 2)))
    return replace(entry, prompt_tokens=prompt_tokens, output_tokens=output_tokens, spans=spans)
