"""Which tokens the prompts of a trace have in common, where the trace has no text.

Every block has its place in one imagined text, so a prompt is a few spans of that. Spans are cut wherever any span
starts or ends, and each piece is generated from its place alone. So equal blocks are equal text, at any scale.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from slothound.scenario.base import Invalid
from slothound.scenario.prompts.prompt_file import TokenSpan

LARGEST_BLOCK = 8192
_NUMBERED = 2**28  # ids below this are their own place; others are hashes or names


def clipped(spans: Iterable[TokenSpan], start: int, end: int) -> list[TokenSpan]:
    """The spans of a prompt's tokens from `start` to `end`."""
    kept, at = [], 0
    for low, high in spans:
        if max(at, start) < min(at + high - low, end):
            kept.append((low + max(0, start - at), min(high, low + end - at)))
        at += high - low
    return kept


class BlockSpans:
    """Turns block ids into spans. Ids that count up, as those of public traces do, make one span."""

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}
        self._scopes = 0

    def new_scope(self) -> int:
        """For ids that mean nothing outside their session."""
        self._scopes += 1
        return self._scopes

    def spans(self, ids: Any, block_tokens: int, scope: int, prompt_tokens: int) -> list[TokenSpan]:
        if not isinstance(ids, list) or not set(map(type, ids)) <= {int, float, str}:
            raise Invalid("hash_ids must be a list of numbers or of texts.")
        if block_tokens > LARGEST_BLOCK:
            raise Invalid(f"block_size can be at most {LARGEST_BLOCK:,}.")
        places = [
            each
            if type(each) is int and 0 <= each < _NUMBERED
            else self._places.setdefault(each, len(self._places) + _NUMBERED)
            for each in ids
        ]
        starts = [index for index, place in enumerate(places) if not index or place != places[index - 1] + 1]
        zero = scope * 2 * _NUMBERED * LARGEST_BLOCK
        runs = ((places[start], places[end - 1] + 1) for start, end in pairwise([*starts, len(places)]))
        return clipped(
            ((zero + low * block_tokens, zero + high * block_tokens) for low, high in runs), 0, prompt_tokens
        )


class SharedText:
    def __init__(self, prompts: Iterable[list[TokenSpan]]) -> None:
        changes: Counter[int] = Counter()
        for spans in prompts:
            for low, high in spans:
                changes[low] += 1
                changes[high] -= 1
        self._cuts = sorted(changes)
        self._uses = list(accumulate(map(changes.__getitem__, self._cuts)))  # of the piece that starts at each cut

    @property
    def repeated_tokens(self) -> int:
        """Over all prompts: the tokens that an earlier one has too."""
        pieces = zip(pairwise(self._cuts), self._uses, strict=False)
        return sum((high - low) * (uses - 1) for (low, high), uses in pieces if uses)

    def pieces(self, spans: list[TokenSpan]) -> list[TokenSpan]:
        """Of one of the prompts, up to the last piece that another has too."""
        indices = list(self._indices(spans))
        while indices and self._uses[indices[-1]] < 2:
            indices.pop()
        return [(self._cuts[index], self._cuts[index + 1]) for index in indices]

    def _indices(self, spans: list[TokenSpan]) -> Iterator[int]:
        for low, high in spans:
            yield from range(bisect_left(self._cuts, low), bisect_left(self._cuts, high))
