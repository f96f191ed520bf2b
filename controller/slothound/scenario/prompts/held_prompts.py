"""Which earlier prompt a cache hit came from, where only counts are known.

A prompt is made of parts of imagined texts. `1f:500 2c:900` is the text 1f up to token 500, and then the text 2c from
there up to token 900. The turns of one conversation are one text, each a little further.
"""

import re
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from slothound.scenario.base import Invalid
from slothound.scenario.prompts.prompt_file import TokenSpan

_TEXT_TOKENS = 10**7
_REMEMBERED = 256
_PART = re.compile(r"([\da-f]{1,9}):(\d{1,7})")
TEXTS = 16**9


class TextPart(NamedTuple):
    text: int
    end: int


def spans_of(parts: list[TextPart]) -> list[TokenSpan]:
    pairs = pairwise([TextPart(0, 0), *parts])
    return [(text * _TEXT_TOKENS + before.end, text * _TEXT_TOKENS + end) for before, (text, end) in pairs]


def written_parts(parts: list[TextPart]) -> str:
    return " ".join(f"{text:x}:{end}" for text, end in parts)


def read_parts(written: str) -> list[TextPart]:
    found = [_PART.fullmatch(word) for word in written.split()]
    parts = [TextPart(int(each[1], 16), int(each[2])) for each in found if each]
    if len(parts) < len(found) or any(low >= high for low, high in spans_of(parts)):
        raise Invalid("shared_parts must be as a watch writes it, such as 1f:500 2c:900, with rising counts.")
    return parts


@dataclass
class _HeldPrompt:
    tokens: int  # with its answer
    parts: list[TextPart]
    continued: bool = False


class HeldPrompts:
    """Of one server process."""

    def __init__(self) -> None:
        self._slots: dict[int | None, _HeldPrompt] = {}
        self._saved: deque[_HeldPrompt] = deque(maxlen=_REMEMBERED)

    def add(
        self, slot: int | None, prompt: int, cached: int, output: int, kept_share: float | None, new_text: int
    ) -> list[TextPart]:
        """Of a request that has ended. `kept_share` is the hit's share of a saved prompt, if one was restored."""
        earlier, cached = self._slots.get(slot), min(cached, prompt - 1)
        if self._saved and (kept_share is not None or cached > (earlier.tokens if earlier else 0)):
            share = 1 if kept_share is None else kept_share
            earlier = min(reversed(self._saved), key=lambda each: abs(cached / max(each.tokens, 1) - share))
        pairs = pairwise([TextPart(0, 0), *(earlier.parts if earlier else ())])
        parts = [TextPart(text, min(end, cached)) for before, (text, end) in pairs if before.end < cached]
        if earlier and parts == earlier.parts and not earlier.continued:
            earlier.continued, new_text = True, parts.pop().text
        parts.append(TextPart(new_text, prompt))
        self._slots[slot] = _HeldPrompt(prompt + output - 1, parts)
        self._saved.append(self._slots[slot])
        return parts
