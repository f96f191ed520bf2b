"""Reads a watch's folder, while it grows or afterwards, without polars.

run.json, summary.json
periods/000012.json    the summary of a period that has ended; it stays
raw/000012/            its period.json and its rows, which retention deletes together
"""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar, cast

import msgspec

from slothound.errors import BadInput
from slothound.records.reader import RunFolder
from slothound.records.types import Row, ServerFacts
from slothound.records.watched import WATCHED_FILES, WatchedRow, time_of

PERIODS, RAW, PERIOD = "periods", "raw", "period.json"
WatchSource = Literal["slots", "gauge", "sockets", "log"]
_Summary = TypeVar("_Summary")
_Row = TypeVar("_Row", bound=Row)


class WatchPeriod(msgspec.Struct, frozen=True):
    """A cell of a watch. One ends early when the watch stops, or the server comes back with other slots or evidence."""

    cell: int  # from 1
    start_at: float
    server: ServerFacts
    evidence: list[WatchSource]  # empty until the server has been reached


def period_name(cell: int) -> str:
    return f"{cell:06}"


class WatchFolder(RunFolder):
    def summary_path(self, cell: int) -> Path:
        return self.path / PERIODS / f"{period_name(cell)}.json"

    def raw_path(self, cell: int) -> Path:
        return self.path / RAW / period_name(cell)

    def summarised_cells(self) -> list[int]:
        return _cells(self.path / PERIODS, ".json")

    def raw_cells(self) -> list[int]:
        return _cells(self.path / RAW, "")

    def open_cells(self) -> list[int]:
        """Those with rows and no summary yet: the running one, or one that a killed watch left."""
        return [cell for cell in self.raw_cells() if not self.summary_path(cell).exists()]

    def summary(self, cell: int, kind: type[_Summary]) -> _Summary:
        path = self.summary_path(cell)
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except (OSError, ValueError) as error:
            raise BadInput(f"{path} cannot be read: {error}. Put it back, or delete it.") from None

    def period(self, cell: int) -> WatchPeriod | None:
        """None once its rows are gone."""
        try:
            return msgspec.json.decode((self.raw_path(cell) / PERIOD).read_bytes(), type=WatchPeriod)
        except (OSError, ValueError):
            return None

    def table(self, cell: int, kind: type[_Row]) -> Iterator[_Row]:
        """A line that a crash has torn is left out."""
        path = self.raw_path(cell) / WATCHED_FILES[kind]
        texts = {field.name for field in msgspec.structs.fields(kind) if field.type is str}
        try:
            with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
                lines = csv.reader(line for line in file if line.endswith("\n") and "\0" not in line)
                names = next(lines, [])[: len(kind.__struct_fields__)]
                for line in lines:
                    values = [text if text or name in texts else None for name, text in zip(names, line, strict=False)]
                    yield msgspec.convert(values, kind, strict=False)
        except FileNotFoundError:
            return
        except (OSError, ValueError, csv.Error) as error:
            raise BadInput(f"{path} cannot be read: {error}. Put it back, or delete it.") from None

    def rows(self, cell: int) -> list[WatchedRow]:
        """All of a period's rows by time and, at one time, in the order of `WATCHED_FILES`."""
        found = (row for kind in WATCHED_FILES for row in self.table(cell, kind))
        return sorted(cast("Iterator[WatchedRow]", found), key=time_of)


def _cells(folder: Path, suffix: str) -> list[int]:
    """Unlike `Path.glob`, it does not hold every entry at once: there is one for each hour of a year."""
    try:
        with os.scandir(folder) as entries:
            names = (each.name.removesuffix(suffix) for each in entries if each.name.endswith(suffix))
            return sorted(int(name) for name in names if name.isdecimal() and name == period_name(int(name)))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BadInput(f"{folder} cannot be read: {error.strerror}.") from None
