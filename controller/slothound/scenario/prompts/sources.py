"""A file or a folder as rows in the file's order. A row has its time at once, and makes its entry only when asked."""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from slothound.errors import BadInput
from slothound.scenario.base import Invalid
from slothound.scenario.prompts.fields import Fields, fields_of
from slothound.scenario.prompts.file_formats import (
    ARCHIVES,
    MAX_ENTRY_CHARS,
    RECORD_SUFFIXES,
    BadRecord,
    decompression_error,
    format_of,
    is_compressed,
    open_bytes,
    open_text,
    read_records,
)
from slothound.scenario.prompts.log_lines import LogParser
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.prompts.record_shapes import RecordShape
from slothound.scenario.prompts.server_log import logged_requests
from slothound.scenario.prompts.shared_text import BlockSpans
from slothound.text import one_line

SERVER_LOG = "llama-server's log"
_SAMPLE = 200  # the records that decide a file's shape
_LOG_SAMPLE_CHARS = 1_000_000
_NEAR_BYTES = 16_384
_FAULTS = (OSError, EOFError, BadRecord, Invalid, UnicodeEncodeError, RecursionError)


class FileRow(NamedTuple):
    time_s: float | None
    entry: Callable[[], tuple[PromptEntry, int] | None]  # with its size in bytes; None for one that is left out
    session: tuple[Hashable, Hashable] | None = None  # the request that it follows, and its own name
    lasts: bool = False  # it is a whole session, whose steps have times of their own


def workload_files(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if format_of(each) in RECORD_SUFFIXES and each.name[0] != ".")


class PromptSource:
    """`times` says whether a time that cannot be read is an error."""

    def __init__(self, path: Path, time_unit: str | None, *, times: bool) -> None:
        self.path, self.shape, self.remarks = path, "prompts", Counter[str]()
        self._time_unit, self._times, self._blocks = time_unit, times, BlockSpans()
        self._line_shape: RecordShape | None = None  # set once the file is seen to have a record on each line
        self._last_place = path, 0, 0

    def refusal(self, text: str) -> BadInput:
        """Of the row that was given last."""
        return _refusal(*self._last_place, Invalid(text))

    def rows(self, from_s: float | None = None) -> Iterator[FileRow]:
        """With `from_s`, for rows in the order of time, it may leave out those before that."""
        try:
            paths = workload_files(self.path) if self.path.is_dir() else [self.path]
        except OSError as error:
            raise _refusal(self.path, 0, 0, error) from None
        if from_s is not None and self._line_shape and (offset := self._offset_of(from_s)):
            return self._file_rows(self.path, offset)
        return chain.from_iterable(map(self._file_rows, paths))

    def _offset_of(self, from_s: float) -> int:
        """By bisection. 0 if a line on the way is no record."""
        low, high, size = 0, None, self.path.stat().st_size
        near = size // 16 if is_compressed(self.path) else 0  # there each step unpacks all that lies before it
        while high is None or high - low > max(near, _NEAR_BYTES):
            middle = max(2 * low, size) if high is None else (low + high) // 2
            try:
                with closing(self._file_rows(self.path, middle)) as rows:
                    row = next(rows, None)
            except BadInput:
                return 0
            low, high = (middle, high) if row and row.time_s is not None and row.time_s < from_s else (low, middle)
        return low

    def _file_rows(self, path: Path, offset: int = 0) -> Generator[FileRow, None, None]:
        line = 0

        def records() -> Iterator[tuple[int, Fields]]:
            nonlocal line
            for line, record in read_records(path, offset):
                yield line, fields_of(record)

        try:
            if path.exists() and not path.is_file():
                raise BadInput(f"{one_line(str(path))}: a pipe or a device cannot be read twice. Save it as a file.")
            if not offset and is_server_log(path):
                yield from self._log_rows(path)
                return
            rest = records()
            if not (sample := list(islice(rest, 1))):
                return
            sample += islice(rest, 0 if offset or "requests" in sample[0][1] else _SAMPLE)
            line = sample[0][0]
            shape = (offset and self._line_shape) or self._shape_of(path, sample)
            for line, fields in chain(sample, rest):
                entry = partial(self._entry, shape, fields, path, offset, line)
                lasts = "requests" in fields
                time_s = 0 if lasts else self._time_s(shape, fields)
                self.shape, self._last_place = shape.description, (path, offset, line)
                yield FileRow(time_s, entry, shape.session(fields), lasts)
        except (*_FAULTS, decompression_error(path)) as error:
            raise _refusal(path, offset, line, error) from None

    def _shape_of(self, path: Path, sample: list[tuple[int, Fields]]) -> RecordShape:
        shape = RecordShape([fields for _, fields in sample], self._time_unit, self._blocks, self.remarks)
        lined = len(sample) > _SAMPLE and sample[-1][0] - sample[0][0] == _SAMPLE
        seekable = format_of(path) not in (".json", ".parquet") and path.suffix.lower() not in (".bz2", ".xz")
        if lined and seekable and path == self.path:
            self._line_shape = shape
        return shape

    def _time_s(self, shape: RecordShape, fields: Fields) -> float | None:
        try:
            return shape.time_s(fields)
        except Invalid:
            if self._times:
                raise
            return None

    def _entry(
        self, shape: RecordShape, fields: Fields, path: Path, offset: int, line: int
    ) -> tuple[PromptEntry, int] | None:
        try:
            return _sized(shape.entry(fields))
        except _FAULTS as error:
            raise _refusal(path, offset, line, error) from None

    def _log_rows(self, path: Path) -> Iterator[FileRow]:
        def entry_of(found: PromptEntry | str) -> tuple[PromptEntry, int] | None:
            if isinstance(found, str):
                self.remarks[found] += 1
                return None
            return _sized(found)

        self.shape = SERVER_LOG
        with open_text(path) as file:
            for at_s, found in logged_requests(iter(partial(file.readline, MAX_ENTRY_CHARS), "")):
                yield FileRow(at_s, partial(entry_of, found))


def _sized(entry: PromptEntry | None) -> tuple[PromptEntry, int] | None:
    return None if entry is None else (entry, len(msgspec.msgpack.encode(entry)))


def is_server_log(path: Path) -> bool:
    """Whatever its name."""
    if format_of(path) in (*RECORD_SUFFIXES, *ARCHIVES):
        return False
    with open_text(path) as file:
        return any(map(LogParser().feed, file.read(_LOG_SAMPLE_CHARS).splitlines()))


def _refusal(path: Path, offset: int, line: int, error: Exception) -> BadInput:
    name = one_line(str(path))
    if isinstance(error, UnicodeEncodeError | RecursionError):
        error = Invalid("this entry holds half of a surrogate pair, or is nested too deeply.")
    if not isinstance(error, BadRecord | Invalid):
        cause = getattr(error, "strerror", None) or "it is damaged, or not compressed as its name says"
        return BadInput(f"{name}: the prompt file cannot be read: {cause}.")
    if offset:
        with open_bytes(path) as file:
            chunks = (file.read(min(2**20, offset - at)) for at in range(0, offset, 2**20))
            offset = 1 + sum(chunk.count(b"\n") for chunk in chunks)
    line = offset + (error.line if isinstance(error, BadRecord) else line)
    return BadInput(f"{name}:{line}: {error}" if line else f"{name}: {error}")
