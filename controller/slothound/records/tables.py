"""Rows as CSV lines, and back as columns.

A row is always one line, so a line with no line feed is a torn write, and is left out.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import msgspec

from slothound.errors import BadInput
from slothound.records.resaved import open_as_written
from slothound.records.types import GapCount, Health, Poll, Request, Row, SlotSample

if TYPE_CHECKING:
    import polars as pl

FILES: dict[type[Row], str] = {
    Request: "requests.csv",
    SlotSample: "slots.csv",
    Poll: "polls.csv",
    Health: "health.csv",
    GapCount: "gaps.csv",
}
IN_FLIGHT = "in_flight.csv"
POLLED = (FILES[Poll], FILES[SlotSample])  # the sampler adds to these until the slots are idle, after the load
KINDS: dict[str, type[Row]] = {name: kind for kind, name in FILES.items()} | {IN_FLIGHT: Request}
# New columns go after these, which end the tables of the first folders of format 1.
_LAST_REQUIRED = {Request: "clock_error_s", Poll: "swapped_out_bytes", SlotSample: "decoded"}
_CHUNK_BYTES = 32 * 1024 * 1024


def as_text(value: str) -> str:
    """Keeps a spreadsheet from running the value as a formula."""
    return "'" + value if value.startswith(("=", "+", "-", "@")) else value


def header(kind: type[Row]) -> bytes:
    return ",".join(kind.__struct_fields__).encode() + b"\n"


def required_columns(kind: type[Row]) -> list[str]:
    """Those that every folder has."""
    names = kind.__struct_fields__
    end = names.index(_LAST_REQUIRED.get(kind, names[-1])) + 1
    return [name for name in names[:end] if name != "template_tokens"]


def lines(rows: Iterable[Row], columns: int | None = None) -> bytes:
    """Text fields must already be single lines, passed through `as_text` where they come from outside."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(msgspec.structs.astuple(row)[:columns] for row in rows)
    return out.getvalue().encode()


def schema_of(kind: type[Row]) -> "pl.Schema":
    import polars as pl

    types = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean, str: pl.String}  # what is left is a Literal
    not_none = {field.name: (get_args(field.type) or [field.type])[0] for field in msgspec.structs.fields(kind)}
    return pl.Schema({name: types.get(hint, pl.Categorical)() for name, hint in not_none.items()})


class TableReader:
    """Reads one of `KINDS` from byte `offset` on, while it grows or later. A column that it lacks has its default."""

    def __init__(
        self, path: Path, offset: int = 0, columns: Sequence[str] | None = None, only: tuple[int, int] | None = None
    ) -> None:
        """`only` is the cell and attempt whose rows are wanted."""
        self.rows = 0  # read so far
        self._path, self._offset, self._columns, self._only = path, offset, columns, only

    def read(self, end: int | None = None) -> "pl.DataFrame":
        """The whole lines since the last call, up to the one that holds the byte before `end`."""
        import polars as pl

        row, columns = KINDS[self._path.name], self._columns
        schema = schema_of(row)
        wanted = {name: kind for name, kind in schema.items() if columns is None or name in columns}
        parts = [pl.DataFrame(schema=wanted)]
        try:
            for chunk in self._chunks(end):
                rows = pl.read_csv(chunk, columns=columns, schema_overrides=schema, infer_schema=False)
                lacking = (each for each in msgspec.structs.fields(row) if each.name in wanted.keys() - rows.columns)
                rows = rows.with_columns(
                    pl.lit(None if each.required else each.default, schema[each.name]).alias(each.name)
                    for each in lacking
                )
                parts.append(rows.filter(cell=self._only[0], attempt=self._only[1]) if self._only else rows)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise BadInput(f"{self._path} cannot be read: {str(error).splitlines()[0]}") from error
        frame = pl.concat(parts, how="diagonal").select(*wanted)
        self.rows += frame.height
        return frame

    def _chunks(self, end: int | None) -> Iterator[bytes]:
        """Each begins with the columns' names."""
        with open_as_written(self._path) as file:
            names = file.readline()
            self._offset = file.seek(max(self._offset, len(names)))
            while end is None or self._offset < end:
                chunk = file.read(_CHUNK_BYTES if end is None else min(_CHUNK_BYTES, end - self._offset))
                chunk += b"" if chunk.endswith(b"\n") else file.readline()
                if not (whole_bytes := chunk.rfind(b"\n") + 1):
                    break
                yield names + memoryview(chunk)[:whole_bytes]
                self._offset = file.seek(self._offset + whole_bytes)
