"""Generated text that reads as prose, and has an exact number of tokens.

A tokenizer splits at spaces and punctuation, so a text's tokens are the sum of its words'. The server says once how
many tokens each word of the vocabulary has.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, cycle
from random import Random

from slothound.protocol.long_answers import WRITE_ON
from slothound.protocol.story_grammar import OPENING, RULES, SENTENCE

LEAD = "So"  # templates treat a prompt's first word differently from the rest, so it is always the same one
OWN_WORDS = len(OPENING)  # a text's first words, of one token each: enough to tell any two texts apart

_WORD = re.compile(r"\{\w+\}|\w+|[.,]")
_CHOICES = 256  # of each part of a sentence, so that a random byte picks one
_ENOUGH_CHOICES = 16
_SHORTEST_SENTENCE = OWN_WORDS + 2
_SYLLABLES = [f" {first}{second}" for first in "bcdfghjklmnprstvwz" for second in "aeiou"]  # for small vocabularies


def _words_of(text: str) -> list[str]:
    return [word if word[0] in "{.," else f" {word}" for word in _WORD.findall(text)]


@cache
def vocabulary() -> tuple[str, ...]:
    """Words have their leading space. Each punctuation mark follows a word, as it does in a text."""
    written = _words_of(" ".join(choice for choices in RULES.values() for choice in choices) + WRITE_ON)
    first, second, *others = dict.fromkeys(word for word in written + _SYLLABLES if word[0] == " ")
    return (first, ".", second, ",", *others)


def assumed_tokens() -> dict[str, int]:
    """For a server that does not tell."""
    return dict.fromkeys(vocabulary(), 1)


def counted_tokens(pieces: Sequence[str]) -> dict[str, int] | None:
    """Each word's tokens, from the pieces of LEAD and the vocabulary. A piece counts for the word where it starts."""
    words, spelled = vocabulary(), "".join(pieces)
    if not spelled.endswith("".join(words)):
        return None
    starts = list(accumulate(map(len, words), initial=len(spelled) - sum(map(len, words))))
    tokens = dict.fromkeys(words, 0)
    for start in accumulate(map(len, pieces[:-1]), initial=0):
        if starts[0] <= start < starts[-1]:
            tokens[words[bisect_right(starts, start) - 1]] += 1
    return tokens if sum(count == 1 for count in tokens.values()) >= _ENOUGH_CHOICES else None


@cache
def _phrases(rule: str) -> list[list[str]]:
    """The same in every process, so that equal seeds give equal texts on all workers."""
    rng = Random(rule)

    def expand(name: str) -> list[str]:
        words = _words_of(rng.choice(RULES[name]))
        return [each for word in words for each in (expand(word[1:-1]) if word[0] == "{" else (word,))]

    return [expand(rule) for _ in range(_CHOICES)]


class Words:
    def __init__(self, tokens: Mapping[str, int]) -> None:
        """`tokens` has each word of the vocabulary."""
        self._tokens = tokens
        self._single = [word for word in _SYLLABLES if tokens[word] == 1] or [" a"]
        choices = ([word for name in RULES[rule] if tokens[word := f" {name}"] == 1] for rule in OPENING)
        self._opening = [each if len(each) >= _ENOUGH_CHOICES else self._single for each in choices]
        self._parts = [["".join(phrase) for phrase in _phrases(rule)] for rule in SENTENCE]
        self._part_tokens = [[self._count(phrase) for phrase in _phrases(rule)] for rule in SENTENCE]
        self._sentence_tokens = sum(map(sum, self._part_tokens)) // _CHOICES
        self._write_on_tokens = self._count(_words_of(WRITE_ON))
        self._opening_ends, self._short_sentences = self._by_tokens("opening_end"), self._by_tokens("short_sentence")

    def text(self, count: int, rng: Random) -> str:
        """Starts with a space, and can follow any other text. Where `count` allows, it ends with its sentence."""
        texts = [rng.choice(words) for words in self._opening[:count]]
        left = count - len(texts)
        left -= self._add_one(self._opening_ends, left, texts, rng)
        while added := self._add_sentences(left, texts, rng):
            left -= added
        while added := self._add_one(self._short_sentences, left, texts, rng):
            left -= added
        return "".join(texts + rng.choices(self._opening[0], k=left))

    def question(self, count: int, rng: Random, *, long_answer: bool) -> str:
        """The end of a prompt. Where it has room, it can ask for a long answer, for servers that cannot force one."""
        if long_answer and (left := count - self._write_on_tokens) >= _SHORTEST_SENTENCE:
            return self.text(left, rng) + WRITE_ON
        return self.text(count, rng)

    def _count(self, phrase: list[str]) -> int:
        return sum(map(self._tokens.__getitem__, phrase))

    def _by_tokens(self, rule: str) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for phrase in _phrases(rule):
            found.setdefault(self._count(phrase), []).append("".join(phrase))
        return found

    def _add_sentences(self, left: int, texts: list[str], rng: Random) -> int:
        """Adds about as many as fit, and leaves room for a short one. Returns their tokens."""
        picks = rng.randbytes((left // self._sentence_tokens + 1) * len(SENTENCE))
        totals = list(accumulate(map(list.__getitem__, cycle(self._part_tokens), picks), initial=0))[:: len(SENTENCE)]
        fitting = bisect_right(totals, left - min(self._short_sentences), 1) - 1
        texts += map(list.__getitem__, cycle(self._parts), picks[: fitting * len(SENTENCE)])
        return totals[fitting]

    def _add_one(self, by_tokens: dict[int, list[str]], left: int, texts: list[str], rng: Random) -> int:
        """Adds a phrase of `left` tokens, or else one that leaves room for a short sentence, or else any that fits."""
        room = left - min(self._short_sentences)
        sizes = [left] if left in by_tokens else [size for size in by_tokens if size <= room]
        if not (sizes := sizes or [size for size in by_tokens if size <= left]):
            return 0
        texts.append(rng.choice(by_tokens[size := rng.choice(sizes)]))
        return size
