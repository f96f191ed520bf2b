"""Reads a run folder, while it grows or afterwards."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from slothound.errors import BadInput
from slothound.records import tables
from slothound.records.types import FORMAT, INTERRUPTED, Attempt, Request, RunInfo
from slothound.security.header_values import hidden
from slothound.text import one_line

if TYPE_CHECKING:
    import polars as pl

RUN = "run.json"
ATTEMPTS = "attempts.jsonl"
TRACES = "traces"
PROBES = "probes"  # a run folder of its own
SUMMARY = "summary.json"
_HAS_HEADERS = re.compile(rb'"headers":\s*\{\s*"')


@dataclass(frozen=True)
class AttemptRecords:
    """All that one attempt recorded, in the order of `tables.FILES`. The columns are the record types' fields."""

    attempt: Attempt
    requests: "pl.DataFrame"
    slots: "pl.DataFrame"
    polls: "pl.DataFrame"
    health: "pl.DataFrame"
    gaps: "pl.DataFrame"
    probes: "dict[str, list[AttemptRecords]]" = field(default_factory=dict)  # the experiments of `attempt.probes`


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            document = json.loads((path / RUN).read_bytes())
            if document["format"] > FORMAT:
                raise BadInput(
                    f"{path} is in format {document['format']}, and this slothound reads up to format {FORMAT}. "
                    "Upgrade slothound."
                )
            self.info = msgspec.convert(document | {"scenario": hidden(document["scenario"])}, RunInfo)
        except (FileNotFoundError, NotADirectoryError):
            raise BadInput(f"{path} is not a run folder: it has no {RUN}.") from None
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise BadInput(f"{path / RUN} cannot be read: {error}") from error

    def attempts(self) -> list[Attempt]:
        """In the order in which they ran."""
        path = self.path / ATTEMPTS
        try:
            found = list(map(_attempt, path.read_bytes().split(b"\n")[:-1]))
        except (OSError, ValueError) as error:
            raise BadInput(f"{path} cannot be read: {error}") from error
        return list({attempt.key: attempt for attempt in found}.values())

    def follow(self, attempt: Attempt, name: str) -> tables.TableReader:
        """A reader of the attempt's rows in that file."""
        return tables.TableReader(self.path / name, attempt.offsets.get(name, 0), only=attempt.key)

    def records(self, attempts: list[Attempt] | None = None, until: Attempt | None = None) -> list[AttemptRecords]:
        """Reads each file once, from where the first of `attempts` (by default, all) begins to where `until` does."""
        attempts = self.attempts() if attempts is None else attempts
        if not attempts:
            return []

        def by_attempt(name: str) -> "list[pl.DataFrame]":
            reader = tables.TableReader(self.path / name, min(attempt.offsets.get(name, 0) for attempt in attempts))
            return split(reader.read(until.offsets.get(name) if until else None), attempts)

        columns = map(by_attempt, tables.FILES.values())
        found = [AttemptRecords(attempt, *frames) for attempt, *frames in zip(attempts, *columns, strict=True)]
        for each in found:
            if unknown := set(each.requests["client"].unique()) - set(each.attempt.scenario.get("clients", ())):
                raise BadInput(
                    f"{self.path / tables.FILES[Request]} names a client that cell {each.attempt.cell} does not "
                    f"have ({one_line(str(unknown.pop()))}). Was the file edited?"
                )
        if any(attempt.probes for attempt in attempts):
            experiments = RunFolder(self.path / PROBES).records()
            for each in found:
                for key, cell in each.attempt.probes.items():
                    each.probes[key] = [one for one in experiments if one.attempt.cell == cell]
        if all(attempt.stopped_at is not None for attempt in attempts):
            return found
        in_flight = by_attempt(tables.IN_FLIGHT)
        return [_end_killed_attempt(records, started) for records, started in zip(found, in_flight, strict=True)]

    def trace_path(self, cell: int, attempt: int, request_id: int) -> Path:
        return self.path / trace_name(cell, attempt, request_id)


def _attempt(line: bytes) -> Attempt:
    """A folder that an earlier slothound wrote still has its headers' values."""
    attempt = msgspec.json.decode(line, type=Attempt)
    return attempt.without_secrets() if _HAS_HEADERS.search(line) else attempt


def trace_name(cell: int, attempt: int, request_id: int) -> str:
    return f"{TRACES}/{cell}-{attempt}-{request_id}.csv"


def split(frame: "pl.DataFrame", attempts: list[Attempt]) -> "list[pl.DataFrame]":
    """An attempt's rows lie together, so each part is a slice and nothing is copied."""
    import polars as pl

    parts: dict[tuple[int, int], list[pl.DataFrame]] = {}
    start = 0
    for length, key in frame.select(pl.struct("cell", "attempt").rle()).to_series().struct.unnest().iter_rows():
        parts.setdefault((key["cell"], key["attempt"]), []).append(frame.slice(start, length))
        start += length
    return [pl.concat(parts.get(each.key, [frame.clear()])) for each in attempts]


def _end_killed_attempt(records: AttemptRecords, started: "pl.DataFrame") -> AttemptRecords:
    """Ends an attempt whose controller died: what was in flight is `lost`, and the window ends with the last record."""
    import polars as pl

    attempt = records.attempt
    if attempt.stopped_at is not None:
        return records
    times = [*records.requests["closed_at"].drop_nulls().top_k(1), *records.health["at"].top_k(1)]
    last_at = max([attempt.window_start_at, *times])
    end_at = min(attempt.window_end_at or last_at, last_at)
    attempt = msgspec.structs.replace(attempt, window_end_at=end_at, stopped_at=last_at, problems=[INTERRUPTED])
    started = started.unique("seed", keep="last", maintain_order=True)
    requests = pl.concat([records.requests, started.join(records.requests, on="seed", how="anti")])
    return replace(records, attempt=attempt, requests=requests)
