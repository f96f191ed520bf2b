"""The user's own prompts: text, JSON Lines, a JSON array, CSV or TSV, told apart by the file's extension."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from slothound.errors import BadInput
from slothound.scenario.base import Invalid
from slothound.scenario.prompts.file_formats import TABLE_SUFFIXES, BadRecord, read_records
from slothound.scenario.prompts.record_shapes import TEXT_FIELDS, fields_of, messages_of, output_tokens_of, time_of
from slothound.text import one_line

MAX_ENTRIES = 100_000
MAX_BYTES = 64_000_000

# The years 2020 to 2040, as a spreadsheet numbers their days.
_DAYS = (43_831, 51_502)


class PromptEntry(msgspec.Struct, frozen=True):
    messages: list[dict[str, Any]]
    """Ends with a user turn."""
    output_tokens: int | None = None
    at_s: float | None = None
    """From the file's first arrival."""


class PromptFile(msgspec.Struct, frozen=True):
    entries: list[PromptEntry]
    whole: bool
    """False where the file goes on past the limits."""


class _RelativeTimes:
    """Makes times relative to the first, and holds them to one form and to their order."""

    def __init__(self, *, from_table: bool) -> None:
        self.from_table = from_table
        self.first: Any = None
        self.last_s = 0.0

    def relative_s(self, time: Any) -> float | None:
        if time is None:
            return None
        if self.first is None:
            self.first = time
            if self.from_table and not isinstance(time, datetime) and _DAYS[0] < time < _DAYS[1] and time % 1:
                raise Invalid(
                    f"the first arrival time, {time}, may be seconds or a spreadsheet's date in days. "
                    "Save dates as ISO timestamps, or count seconds from 0."
                )
        if type(time) is not type(self.first):
            raise Invalid("arrival times are seconds in some entries and timestamps in others. Use one form.")
        passed = time - self.first
        at_s: float = passed.total_seconds() if isinstance(time, datetime) else round(passed, 6)
        if at_s < self.last_s:
            raise Invalid("this arrival time is earlier than the one before it. Sort the file by time.")
        self.last_s = at_s
        return at_s


def read_entries(path: Path, *, times: bool) -> Iterator[tuple[str, PromptEntry, int]]:
    """Each entry with its place and its encoded size, in constant memory. Raises BadInput on reaching a bad one."""
    name, suffix, line, found = one_line(str(path)), path.suffix.lower(), 0, False
    relative = _RelativeTimes(from_table=suffix in TABLE_SUFFIXES)
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for line, record in read_records(file, suffix, TEXT_FIELDS):
                fields = fields_of(record)
                if messages := messages_of(fields):
                    at_s = relative.relative_s(time_of(fields)) if times else None
                    entry, found = PromptEntry(messages, output_tokens_of(fields), at_s), True
                    yield f"{name}:{line}", entry, len(msgspec.json.encode(entry))
    except OSError as error:
        raise BadInput(f"{name}: the prompt file cannot be read: {error.strerror}.") from None
    except BadRecord as error:
        raise BadInput(f"{name}:{error.line}: {error}") from None
    except Invalid as error:
        raise BadInput(f"{name}:{line}: {error}") from None
    except (UnicodeEncodeError, RecursionError):
        raise BadInput(f"{name}:{line}: this entry holds half of a surrogate pair, or is nested too deeply.") from None
    if not found:
        raise BadInput(f"{name}: there are no prompts in this file.")


def take_prompts(path: Path, *, trace: bool) -> PromptFile:
    """What a run uses: the entries within the limits. Only a trace's times are read, and it must fit whole."""
    entries: list[PromptEntry] = []
    taken_bytes = 0
    for place, entry, size in read_entries(path, times=trace):
        taken_bytes += size
        if len(entries) == MAX_ENTRIES or taken_bytes > MAX_BYTES:
            if trace:
                limits = f"{MAX_ENTRIES:,} entries and {MAX_BYTES // 10**6} MB"
                raise BadInput(f"{place}: a trace can hold {limits}, and this one goes on. Cut it above this line.")
            return PromptFile(entries, whole=False)
        if trace and entry.at_s is None:
            raise BadInput(f"{place}: a trace needs an arrival time in every entry: a field named at or timestamp.")
        entries.append(entry)
    return PromptFile(entries, whole=True)
