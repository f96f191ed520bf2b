"""The records of a prompt file, each with its line, read in constant memory. What a record means is not known here."""

import csv
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice, repeat
from typing import Any, TextIO

MAX_ENTRY_CHARS = 4_000_000
MAX_LINES_ABOVE_HEADER = 20
TABLE_SUFFIXES = (".csv", ".tsv")

NumberedRecords = Iterator[tuple[int, Any]]

_TOO_LONG = f"this entry is over {MAX_ENTRY_CHARS:,} characters, which is the limit."
# Left around a list that was pasted from a chat.
_FENCE = re.compile(r"```\w*")
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()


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


def read_records(file: TextIO, suffix: str, columns: Collection[str]) -> NumberedRecords:
    """`suffix` says which format it is. A table's header is the first line with one of `columns`."""
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json_records(file)
    return _table_records(file, columns) if suffix in TABLE_SUFFIXES else _text_records(file)


def _text_records(file: TextIO) -> NumberedRecords:
    texts = ((number, text) for number, line in _lines(file) if (text := line.strip()) and not _FENCE.fullmatch(text))
    for index, (line, text) in enumerate(texts):
        if index == 0 and text.startswith(('{"', '[{"')) and text.endswith(("}", "}]")):
            raise BadRecord(line, "this looks like JSON, and would be sent as it stands. Name the file .jsonl.")
        yield line, text


def _decode_entry(text: str, at: int, line: int, *, to_the_end: bool) -> tuple[Any, int]:
    """The value at `at`, and where it ends. `text` reaches the end of the file, or further than an entry may."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except json.JSONDecodeError as error:
        _checked(text[at : error.pos + 2], line)
        if not to_the_end and (error.msg.startswith("Unterminated") or error.pos - at > MAX_ENTRY_CHARS - 12):
            raise BadRecord(line, _TOO_LONG) from None
        cause = f"{error.msg.removesuffix(' at')}, at its character {error.pos - at + 1:,}"
        raise BadRecord(line, f"this entry is not valid JSON ({cause}).") from None
    except (RecursionError, ValueError):
        raise BadRecord(line, "this entry is nested too deeply, or holds a number of thousands of digits.") from None
    if end - at > MAX_ENTRY_CHARS:
        raise BadRecord(line, _TOO_LONG)
    _checked(text[at:end], line)
    return value, end


def _json_records(file: TextIO) -> NumberedRecords:
    """JSON Lines, or the items of one array. Neither json nor msgspec can read an array an item at a time."""
    text, at, line, ended = "", 0, 1, False

    def next_char(start: int) -> str:
        """Moves to the first character from `start` that is not white space, and reads a whole entry ahead of it."""
        nonlocal text, at, line, ended
        while True:
            end = found.start() if (found := _NOT_SPACE.search(text, start)) else len(text)
            line, at = line + text.count("\n", at, end), end
            if ended or len(text) - at > MAX_ENTRY_CHARS:
                return text[at : at + 1]
            more = file.read(MAX_ENTRY_CHARS)
            text, at, start, ended = text[at:] + more, 0, 0, not more

    closing = "]" if next_char(0) == "[" else ""
    skip = bool(closing)
    while (char := next_char(at + skip)) not in ("", closing):
        value, end = _decode_entry(text, at, line, to_the_end=ended)
        yield line, value
        skip = next_char(end) == ","
    if char != closing:
        raise BadRecord(line, "the file ends inside its array. Was it cut short?")
    if closing and next_char(at + 1):
        raise BadRecord(line, 'more follows the array. Write one object to a line: {"messages": [...]}.')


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


def _table_records(file: TextIO, wanted: Collection[str]) -> NumberedRecords:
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
            cells = [(name, cell.strip()) for name, cell in zip(chain(names, repeat("")), row, strict=False)]
            if any(text for _, text in cells[len(names) :]):
                counts = f"this row has {len(row)} fields and the header {len(names)}"
                raise BadRecord(start, f"{counts}. Quote text that holds {delimiter!r}.")
            repeats_header = len(names) > 1 and all(field_name(text) == name for name, text in cells)
            filled = tuple(cell for cell in cells if cell[1] and not _FENCE.fullmatch(cell[1]))
            if len(filled) > 1 and any(name in wanted and text.lower() == "total" for name, text in filled):
                raise BadRecord(start, "this looks like a row of totals, not a prompt. Remove it.")
            if filled and not repeats_header:
                yield start, filled
            start, chars = last + 1, 0
    except csv.Error:
        raise BadRecord(start, 'a quote is left open or stray. Inside a quoted field, write " as "".') from None
