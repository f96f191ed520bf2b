"""The records of a workload file, each with its line, read in constant memory. What they mean is not known here."""

import csv
import io
import json
import re
import zlib
from collections.abc import Iterator
from importlib import import_module
from itertools import count, islice, repeat
from pathlib import Path
from typing import IO, Any, TextIO

from slothound.scenario.prompts.fields import HEADER_NAMES, field_name

MAX_ENTRY_CHARS = 4_000_000
MAX_SESSION_CHARS = 100_000_000
MAX_LINES_ABOVE_HEADER = 20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
RECORD_SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".parquet")
ARCHIVES = (".zip", ".zst", ".tar", ".tgz", ".7z")

NumberedRecords = Iterator[tuple[int, Any]]

_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # imported when needed: some builds of Python lack two
_TOO_LONG = f"this entry is over {MAX_ENTRY_CHARS:,} characters, which is the limit."
# Left around a list that was pasted from a chat.
_FENCE = re.compile(r"```\w*")
_NOT_SPACE = re.compile(r"\S")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_HOLDS_REQUESTS = re.compile(r'"(requests|data)"\s*:\s*\[')
_DECODER = json.JSONDecoder()
_READ_CHARS = 65_536
_PARQUET_ROWS = 10_000


class BadRecord(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def _checked(text: str, line: int) -> str:
    """The file is opened with surrogateescape, so that bytes which are not UTF-8 can be given a line."""
    if found := _NOT_TEXT.search(text):
        cause = "this holds a NUL, as binary and UTF-16 files do" if found[0] == "\0" else "this is not UTF-8 text"
        raise BadRecord(line + text.count("\n", 0, found.start()), f"{cause}. Save the file as UTF-8 text.")
    return text


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ENTRY_CHARS + 1), ""), 1):
        if len(_checked(line, number).removesuffix("\n")) > MAX_ENTRY_CHARS:
            raise BadRecord(number, _TOO_LONG)
        yield number, line


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _DECOMPRESSORS


def decompression_error(path: Path) -> type[Exception]:
    return import_module("lzma").LZMAError if path.suffix.lower() == ".xz" else zlib.error


def format_of(path: Path) -> str:
    """Its suffix, before that of any compression."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    file: IO[bytes] = import_module(_DECOMPRESSORS.get(path.suffix.lower(), "io")).open(path, "rb")
    return file


def open_text(path: Path, offset: int = 0) -> TextIO:
    """From the first whole line after byte `offset`."""
    file = open_bytes(path)
    if offset:
        file.seek(offset)
        file.readline(4 * MAX_ENTRY_CHARS)
    return io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")


def read_records(path: Path, offset: int = 0) -> NumberedRecords:
    """With `offset`, for a file that has a record on each line, they and their lines count from that byte."""
    suffix = format_of(path)
    if suffix in ARCHIVES:
        raise BadRecord(1, "this is an archive. Unpack it: only .gz, .bz2 and .xz files are read as they are.")
    with path.open("rb") as raw:
        if raw.peek().startswith(b"version https://git-lfs"):
            raise BadRecord(1, "this is only Git's pointer to the file. Fetch the file itself, with `git lfs pull`.")
    if suffix == ".parquet":
        yield from enumerate(_parquet_rows(path), 1)
        return
    with open_text(path, offset) as file:
        if suffix in JSON_SUFFIXES:
            yield from _unwrapped(_json_records(file))
        elif suffix not in TABLE_SUFFIXES:
            yield from _text_records(file)
        elif offset:
            with open_text(path) as start:
                yield from _table_records(_lines(file), 0, *_header(_lines(start))[1:])
        else:
            lines = _lines(file)
            yield from _table_records(lines, *_header(lines))


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    import polars as pl

    try:
        for start in count(0, _PARQUET_ROWS):
            if not (rows := pl.scan_parquet(path, glob=False).slice(start, _PARQUET_ROWS).collect().to_dicts()):
                return
            yield from rows
    except pl.exceptions.PolarsError:
        raise BadRecord(1, "this is not a Parquet file, or it was cut short.") from None


def _text_records(file: TextIO) -> NumberedRecords:
    texts = ((number, text) for number, line in _lines(file) if (text := line.strip()) and not _FENCE.fullmatch(text))
    for index, (line, text) in enumerate(texts):
        if index == 0 and text.startswith(('{"', '[{"')) and text.endswith(("}", "}]")):
            raise BadRecord(line, "this looks like JSON, and would be sent as it stands. Name the file .jsonl.")
        if index == 0 and sum(bool(field_name(each)) for each in re.split("[,;\t]", text[:1000])) > 2:
            raise BadRecord(line, "this looks like a table, and would be sent as it stands. Name the file .csv.")
        yield line, text


def _unwrapped(records: NumberedRecords) -> NumberedRecords:
    """A page of an API's answer holds its records under `data`."""
    for line, record in records:
        wraps = isinstance(record, dict) and isinstance(record.get("data"), list) and HEADER_NAMES.isdisjoint(record)
        yield from zip(repeat(line), record["data"]) if wraps else ((line, record),)


def _json_records(file: TextIO) -> NumberedRecords:
    """JSON Lines, or the items of one array. Neither json nor msgspec can read an array an item at a time."""
    text, at, line = "", 0, 1

    def read_on() -> bool:
        nonlocal text, at
        more = file.read(max(_READ_CHARS, 4 * (len(text) - at)))
        text, at = text[at:] + more, 0
        return bool(more)

    def next_char(skip: int) -> str:
        """Moves on by `skip`, and then to the first character that is not white space."""
        nonlocal at, line
        while True:
            end = found.start() if (found := _NOT_SPACE.search(text, at + skip)) else len(text)
            line, at, skip = line + text.count("\n", at, end), end, 0
            if found or not read_on():
                return text[at : at + 1]

    def check_size(end: int) -> None:
        if end - at > MAX_ENTRY_CHARS and not _HOLDS_REQUESTS.search(text, at, at + _READ_CHARS):
            raise BadRecord(line, _TOO_LONG)
        if end - at > MAX_SESSION_CHARS:
            raise BadRecord(line, f"this session is over {MAX_SESSION_CHARS:,} characters, which is the limit.")

    def decode() -> tuple[Any, int]:
        """The value that starts here, and its length."""
        while True:
            try:
                value, end = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                place, cut = error.pos - at, error.msg.startswith("Unterminated") or error.pos > len(text) - 12
                check_size(len(text) if cut else error.pos)
                if cut and read_on():
                    continue
                _checked(text[at : at + place + 2], line)
                cause = f"{error.msg.removesuffix(' at')}, at its character {place + 1:,}"
                raise BadRecord(line, f"this entry is not valid JSON ({cause}).") from None
            except (RecursionError, ValueError):
                cause = "this entry is nested too deeply, or holds a number of thousands of digits."
                raise BadRecord(line, cause) from None
            check_size(end)
            return value, len(_checked(text[at:end], line))

    closing = "]" if next_char(0) == "[" else ""
    skip = bool(closing)
    while (char := next_char(skip)) not in ("", closing):
        value, length = decode()
        yield line, value
        skip = next_char(length) == ","
    if char != closing:
        raise BadRecord(line, "the file ends inside its array. Was it cut short?")
    if closing and next_char(1):
        raise BadRecord(line, 'more follows the array. Write one object to a line: {"messages": [...]}.')


def _header(lines: Iterator[tuple[int, str]]) -> tuple[int, str, list[str]]:
    """The first line with a known column: its number, its delimiter and its names. Titles may stand above it."""
    for number, line in islice(lines, MAX_LINES_ABOVE_HEADER + 1):
        readings = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in ",;\t"}
        for delimiter in sorted(readings, key=lambda each: -len(readings[each])):
            names = readings[delimiter]
            if not HEADER_NAMES.isdisjoint(map(field_name, names)):
                # With one column nothing is a delimiter, and a prompt keeps its commas, quoted or not.
                return number, delimiter if len(names) > 1 else "\x1f", names
    raise BadRecord(1, "there is no header row with a column named prompt, text or prompt_tokens.")


def _table_records(lines: Iterator[tuple[int, str]], last: int, delimiter: str, names: list[str]) -> NumberedRecords:
    """Each row's filled cells, as (column, text) pairs. `last` is the line before the first."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ENTRY_CHARS))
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
            if len(row) > len(names) and "".join(row[len(names) :]).strip():
                counts = f"this row has {len(row)} fields and the header {len(names)}"
                raise BadRecord(start, f"{counts}. Quote text that holds {delimiter!r}.")
            cells = tuple(cell for cell in zip(names, map(str.strip, row), strict=False) if cell[1])
            if len(cells) > 1 and any(text.lower() == "total" and field_name(name) for name, text in cells):
                raise BadRecord(start, "this looks like a row of totals, not a request. Remove it.")
            repeats_header = len(names) > 1 and all(name.strip().lower() == text.lower() for name, text in cells)
            if cells and not repeats_header and not _FENCE.fullmatch(cells[0][1]):
                yield start, cells
            start, chars = last + 1, 0
    except csv.Error:
        raise BadRecord(start, 'a quote is left open or stray. Inside a quoted field, write " as "".') from None
