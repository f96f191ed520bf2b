"""The records of a prompt file, each with its line, read in constant memory. What a record means is not known here."""

import csv
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any, TextIO

MAX_ENTRY_CHARS = 4_000_000
MAX_LINES_ABOVE_HEADER = 20

Records = Iterator[tuple[int, Any]]

_TOO_LONG = f"this entry is over {MAX_ENTRY_CHARS:,} characters, which is the limit."
# Left around a list that was pasted from a chat.
_FENCE = re.compile(r"```\w*")
_SPACE = re.compile(r"\s*")


class BadRecord(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def _checked(text: str, line: int) -> str:
    """The file is opened with surrogateescape, so that bytes which are not UTF-8 can be given a line."""
    if found := re.search("[\0\udc80-\udcff]", text):
        cause = "this holds a NUL, as binary and UTF-16 files do" if found[0] == "\0" else "this is not UTF-8 text"
        raise BadRecord(line + text.count("\n", 0, found.start()), f"{cause}. Save the file as UTF-8 text.")
    return text


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ENTRY_CHARS + 1), ""), 1):
        if len(_checked(line, number).removesuffix("\n")) > MAX_ENTRY_CHARS:
            raise BadRecord(number, _TOO_LONG)
        yield number, line


def field_name(text: str) -> str:
    """`Output Tokens` and `output-tokens` are both output_tokens."""
    return "_".join(re.findall(r"[^\W_]+", text[:100].lower()))


def text_records(file: TextIO) -> Records:
    return ((number, text) for number, line in _lines(file) if (text := line.strip()) and not _FENCE.fullmatch(text))


class _JsonStream:
    """A window on the file that holds a whole entry ahead of `at`, so a failure to decode is the entry's fault."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.text = ""
        self.at = 0
        self.line = 1
        self.ended = False
        self.decode = json.JSONDecoder().raw_decode

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self.text, self.at)
            self.advance(space.end() if space else self.at)
            if self.ended or len(self.text) - self.at > MAX_ENTRY_CHARS:
                return self.text[self.at : self.at + 1]
            more = self.file.read(MAX_ENTRY_CHARS)
            self.text, self.at, self.ended = self.text[self.at :] + more, 0, not more

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def record(self) -> tuple[int, Any]:
        line = self.line
        try:
            value, end = self.decode(self.text, self.at)
        except json.JSONDecodeError as error:
            _checked(self.text[self.at : error.pos + 2], line)
            if not self.ended and (error.msg.startswith("Unterminated") or error.pos - self.at > MAX_ENTRY_CHARS - 12):
                raise BadRecord(line, _TOO_LONG) from None
            where = f"its character {error.pos - self.at + 1:,}"
            raise BadRecord(
                line, f"this entry is not valid JSON ({error.msg.removesuffix(' at')}, at {where})."
            ) from None
        except (RecursionError, ValueError):
            raise BadRecord(
                line, "this entry is nested too deeply, or holds a number of thousands of digits."
            ) from None
        if end - self.at > MAX_ENTRY_CHARS:
            raise BadRecord(line, _TOO_LONG)
        _checked(self.text[self.at : end], line)
        self.advance(end)
        return line, value


def json_records(file: TextIO) -> Records:
    """JSON Lines, or the items of one array."""
    stream = _JsonStream(file)
    in_array = stream.skip("[")
    while stream.peek() not in ("", "]" if in_array else ""):
        yield stream.record()
        stream.skip(",")
    if in_array and not stream.skip("]"):
        raise BadRecord(stream.line, "the file ends inside its array. Was it cut short?")
    if stream.peek():
        raise BadRecord(stream.line, 'more follows the array. Write one object to a line: {"messages": [...]}.')


def _header(lines: Iterator[tuple[int, str]], wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The first line with a wanted column: its number, its delimiter and its names. Titles may stand above it."""
    for number, line in islice(lines, MAX_LINES_ABOVE_HEADER + 1):
        readings = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in ",;\t"}
        for delimiter in sorted(readings, key=lambda each: -len(readings[each])):
            names = [field_name(name) for name in readings[delimiter]]
            if any(name in wanted for name in names):
                # With one column nothing is a delimiter, and a prompt keeps its commas, quoted or not.
                return number, delimiter if len(names) > 1 else "\x1f", names
    raise BadRecord(1, "there is no header row with a column named prompt or text.")


def table_records(file: TextIO, wanted: Collection[str]) -> Records:
    """Each row's filled cells, as (column, text) pairs."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ENTRY_CHARS))
    lines = _lines(file)
    last, delimiter, names = _header(lines, wanted)
    start, chars = last + 1, 0

    def counted() -> Iterator[str]:
        nonlocal last, chars
        for number, line in lines:
            last, chars = number, chars + len(line)
            if chars > MAX_ENTRY_CHARS + 1:
                raise BadRecord(start, f"{_TOO_LONG} Is a quote left open?")
            yield line

    try:
        for row in csv.reader(counted(), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = [(name, cell.strip()) for name, cell in zip(chain(names, [""] * len(row)), row, strict=False)]
            if any(text for _, text in cells[len(names) :]):
                text = (
                    f"this row has {len(row)} fields and the header {len(names)}. Quote text that holds {delimiter!r}."
                )
                raise BadRecord(start, text)
            repeats_header = len(names) > 1 and all(field_name(text) == name for name, text in cells)
            filled = tuple(cell for cell in cells if cell[1] and not _FENCE.fullmatch(cell[1]))
            if len(filled) > 1 and any(name in wanted and text.lower() == "total" for name, text in filled):
                raise BadRecord(start, "this looks like a row of totals, not a prompt. Remove it.")
            if filled and not repeats_header:
                yield start, filled
            start, chars = last + 1, 0
    except csv.Error:
        raise BadRecord(start, 'a quote is left open or stray. Inside a quoted field, write " as "".') from None
