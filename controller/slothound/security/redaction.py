"""Finds a secret in a text: whole or in part, masked, escaped or encoded. It is pure.

A secret's characters may also be ordinary words: the key `test`, or `server` in `my-server-key`. Those go only where
the text presents them as a credential, since a hole in every other sentence would both mangle it and give the key away.
"""

import base64
import html
import re
from collections.abc import Iterable, Iterator, Sequence

MARK = "[secret]"
TextRange = tuple[int, int]

_PART = 6  # a shorter piece is looked for only as a secret's start or end
_NEVER_ORDINARY = 16
_MAX_LAYERS = 4
_ESCAPE = re.compile(
    r"\\+(?:u00|x)(?P<code>[0-9a-f]{2})|\\+(?P<itself>[\"'/])|(?P<backslash>\\{2,})"
    r"|%(?:25)*(?P<percent>[0-9a-f]{2})|&(?:amp;)*(?P<entity>#\d{1,7}|#x[0-9a-f]{1,6}|[a-z]{2,16});",
    re.IGNORECASE | re.ASCII,
)
_FOLDED = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ ", "abcdefghijklmnopqrstuvwxyz+")  # a form's space is a plus
_USER_IN_URL = re.compile(r"(?<=://)[^\s/@\"'<>]+(?=@)")
_MASK = r"\*\*|[•·]|[xX]{3}"
_MASK_BEFORE = re.compile(rf"(?:{_MASK}|\.\.|…)$")
_MASK_AFTER = re.compile(rf"{_MASK}|(?:\.\.+|…)(?:\w|\[)")
_LABEL = re.compile(
    r"(?:bearer|basic|(?:end|start|beginn?)(?:s|ing) (?:in|with)) ['\"`]?$"
    r"|(?:key|token|password|secret|credential|authorization)s?(?: \w+)?(?:['\"]? ?[:=] ?['\"`]?| ['\"`])$"
    r"|(?:key|token|password) $",
    re.IGNORECASE,
)
_WORD = re.compile(r"\d{1,7}|(?=[a-z]*[aeiou])(?![a-z]*[^aeiouy]{5})[a-z]{1,12}|by|my|https?")
_RANDOM = re.compile(r"[b-df-hj-np-tv-xz]{5}|\d[a-z]+\d[a-z]", re.IGNORECASE)
_COMMON = frozenset(
    """answer bearer buffered changeme client connection content context default example failed header invalid
    length letmein localhost message models ollama openai password prompt request response secret server slothound
    status stream testing timeout tokens unknown""".split()  # noqa: SIM905
)


class Secret:
    def __init__(self, value: str) -> None:
        spellings = {layer for layer, _ in _layers(value)}
        self._wholes = {each.translate(_FOLDED) for each in spellings}
        self._common = value.isalnum() and _ordinary(value) and (len(value) < _PART or value.lower() in _COMMON)
        self._common |= len(value) < 4
        one_word = value.isalpha() and len(value) <= 10 and _ordinary(value)  # and so not found inside a longer one
        self._parts = set() if self._common or one_word else _parts(spellings)
        self._random = _parts(run for run in re.findall(r"[A-Za-z0-9]{12,}", value) if _RANDOM.search(run))
        self._encoded = _parts(_encodings(value.encode()))
        folded = value.translate(_FOLDED)
        ends = {end for size in range(2, _PART) for end in (folded[:size], folded[-size:])} | self._wholes
        either = "|".join(map(re.escape, sorted(ends, key=len, reverse=True)))
        self._ends = re.compile(rf"(?:(?<![a-z0-9])|(?<=xxx))(?:{either})(?:(?![a-z0-9])|(?=xxx))")
        self._short = re.compile(re.escape(folded)) if len(value) < _PART and not self._common else None

    def spans(self, text: str) -> Iterator[TextRange]:
        folded = text.translate(_FOLDED)
        yield from _covered(folded, self._random)
        yield from (span for span in _covered(folded, self._encoded) if not _amid_words(text, *span))
        yield from (match.span() for match in self._short.finditer(folded)) if self._short else ()
        for start, end in (*_covered(folded, self._parts), *(match.span() for match in self._ends.finditer(folded))):
            whole, before = any(each in folded[start:end] for each in self._wholes), text[max(0, start - 40) : start]
            if (
                (whole and not self._common)
                or (end - start >= 4 and not _amid_words(text, start, end))
                or ((whole or end - start >= 4) and _LABEL.search(before))
                or _MASK_BEFORE.search(before)
                or _MASK_AFTER.match(text, end)
            ):
                yield start, end


def without(secrets: Sequence[Secret], text: str) -> str:
    """With a mark in place of each secret, and of the user and password of any URL."""
    spans: list[TextRange] = []
    for layer, places in _layers(text):
        found = [match.span() for match in _USER_IN_URL.finditer(layer)]
        found += (span for secret in secrets for span in secret.spans(layer))
        spans += ((places[start], places[end]) for start, end in found)
    marks = [match.span() for match in re.finditer(re.escape(MARK), text)] if spans else []
    kept, at = [], 0
    for start, end in _merged(sorted(spans + marks)):
        kept += [text[at:start], MARK]
        at = end
    return "".join(kept) + text[at:]


def _layers(text: str) -> Iterator[tuple[str, Sequence[int]]]:
    """The text, and then with one more layer of escapes undone, each with where in `text` its characters begin."""
    places: Sequence[int] = range(len(text) + 1)
    for _ in range(_MAX_LAYERS):
        yield text, places
        plain, inner = _unescaped(text)
        if plain == text:
            return
        text, places = plain, [places[at] for at in inner]


def _unescaped(text: str) -> tuple[str, Sequence[int]]:
    """Without the escapes of JSON, URLs and HTML."""
    pieces, at = [], 0
    places: list[int] = []
    for match in _ESCAPE.finditer(text):
        if code := match["code"] or match["percent"]:
            char = chr(int(code, 16))
        else:
            char = html.unescape(f"&{match['entity']};") if match["entity"] else match["itself"] or "\\"
        if len(char) == 1:
            pieces += [text[at : match.start()], char]
            places += range(at, match.start() + 1)
            at = match.end()
    if not pieces:
        return text, ()
    return "".join(pieces) + text[at:], [*places, *range(at, len(text) + 1)]


def _encodings(value: bytes) -> Iterator[str]:
    """In base64, a secret reads differently by how many bytes precede it, as a user's name does under Basic."""
    if len(value) >= _PART:
        yield value.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(value).decode()
        for shift in (1, 2):
            yield encode(bytes(shift) + value).decode()[shift + 1 :]


def _parts(spellings: Iterable[str]) -> set[str]:
    folded = [each.translate(_FOLDED) for each in spellings]
    return {each[at : at + _PART] for each in folded for at in range(len(each) - _PART + 1)}


def _covered(folded: str, parts: set[str]) -> list[TextRange]:
    return _merged((at, at + _PART) for at in range(len(folded) - _PART + 1) if folded[at : at + _PART] in parts)


def _merged(ordered: Iterable[TextRange]) -> list[TextRange]:
    merged: list[TextRange] = []
    for start, end in ordered:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _amid_words(text: str, start: int, end: int) -> bool:
    """Whether the span, with the rest of the words at its two ends, reads as language or as a number."""
    if end - start >= _NEVER_ORDINARY:
        return False
    if text[start:end].isdigit():
        return end - start < 10
    left = re.search(r"[A-Za-z]{0,12}$", text[max(0, start - 12) : start + 1] if text[start].isalpha() else "")
    right = re.match(r"[A-Za-z]{0,12}", text[end - 1 : end + 12] if text[end - 1].isalpha() else "")
    assert left
    assert right
    return _ordinary(left[0][:-1] + text[start:end] + right[0][1:])


def _ordinary(text: str) -> bool:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return all(word in (word.lower(), word.upper(), word.title()) and _WORD.fullmatch(word.lower()) for word in words)
