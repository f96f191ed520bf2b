"""What a workload file holds, whatever its format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

TokenSpan = tuple[int, int]
"""From and to, in the tokens of one imagined text. Prompts are equal where they take the same part of it."""


class PromptEntry(msgspec.Struct, omit_defaults=True):
    """A request, with its text or with only its length; or a session, which has only `at_s` and `steps`."""

    messages: list[dict[str, Any]]
    output_tokens: int | None
    at_s: float | None
    """From the first arrival that is used."""
    tools: list[dict[str, Any]] = []
    prompt_tokens: int | None = None
    """Set where there is no text."""
    spans: list[TokenSpan] = []
    """What such a prompt starts with. The rest is its own."""
    steps: list["PromptEntry"] = []
    """In order. A session among them is a sub-agent."""
    pause_s: float | None = None
    """Of a step: from the end of the answer before it."""
    continues: bool = False
    """Of a step: its messages follow the earlier steps and their answers."""
    buffered: bool = False


def requests_of(entries: Iterable[PromptEntry]) -> Iterator[PromptEntry]:
    for entry in entries:
        yield from requests_of(entry.steps) if entry.steps else (entry,)


def shift(entry: PromptEntry, by_s: float) -> None:
    entry.at_s = None if entry.at_s is None else round(entry.at_s + by_s, 6)
    for step in entry.steps:
        shift(step, by_s)


class PromptFile(msgspec.Struct, frozen=True):
    entries: list[PromptEntry]
    whole: bool
    """False where the file, or its slice, goes on past what was read."""
    shape: str = "prompts"
    span_s: float | None = None
    """From the first arrival to the last, if every entry has a time."""
    remarks: Counter[str] = msgspec.field(default_factory=Counter)
    """What was left out or changed, and how often."""
