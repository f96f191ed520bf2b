"""Reads one attempt's rows from the run folder, while it grows or afterwards."""

from pathlib import Path

import polars as pl

from slothound.errors import BadInput
from slothound.records import tables
from slothound.records.integrity.resaved import open_as_written
from slothound.records.reader import AttemptRecords, RunFolder
from slothound.records.types import Attempt, GapCount, Health, Poll, Request, Row, SlotSample

_CHUNK_BYTES = 8 * 1024 * 1024


class Tail:
    def __init__(self, folder: Path, attempt: Attempt, kind: type[Row], name: str | None = None) -> None:
        name = name or tables.FILES[kind]
        self._path, self._offset, self._schema = folder / name, attempt.offsets.get(name, 0), tables.schema_of(kind)
        self._ours = (pl.col("cell") == attempt.cell) & (pl.col("attempt") == attempt.attempt)
        self.rows = 0  # read so far

    def read(self, end: int | None = None) -> pl.DataFrame:
        """The whole lines since the last call, up to about byte `end`."""
        parts = [pl.DataFrame(schema=self._schema)]
        try:
            with open_as_written(self._path) as file:
                names = file.readline()
                self._offset = file.seek(max(self._offset, len(names)))
                while end is None or self._offset < end:
                    chunk = file.read(_CHUNK_BYTES if end is None else min(_CHUNK_BYTES, end - self._offset))
                    if not (lines := (chunk + file.readline()).rpartition(b"\n")[0]):
                        break
                    rows = pl.read_csv(names + lines, schema_overrides=self._schema, infer_schema=False)
                    parts.append(rows.filter(self._ours))
                    self._offset = file.seek(self._offset + len(lines) + 1)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise BadInput(f"{self._path} cannot be read: {str(error).splitlines()[0]}") from error
        frame = pl.concat(parts, how="diagonal").select(self._schema.names())
        self.rows += frame.height
        return frame


def records_of(folder: RunFolder, attempt: Attempt, following: Attempt | None) -> AttemptRecords:
    """It stops where the `following` attempt begins, so that a long sweep is read once and never held whole."""
    if attempt.stopped_at is None:
        return folder.records([attempt])[0]
    ends = following.offsets if following else {}
    kinds = (Request, SlotSample, Poll, Health, GapCount)
    return AttemptRecords(
        attempt, *(Tail(folder.path, attempt, kind).read(ends.get(tables.FILES[kind])) for kind in kinds)
    )
