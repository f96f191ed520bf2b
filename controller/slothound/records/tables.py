"""Rows as CSV lines, and back as columns.

A row is always one line, so a line with no line feed is a torn write, and is left out.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from msgspec import inspect

from slothound.errors import BadInput
from slothound.records.integrity.resaved import open_as_written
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


def as_text(value: str) -> str:
    """Keeps a spreadsheet from running the value as a formula."""
    return "'" + value if value.startswith(("=", "+", "-", "@")) else value


def header(kind: type[Row]) -> bytes:
    return ",".join(kind.__struct_fields__).encode() + b"\n"


def lines(rows: Iterable[Row]) -> bytes:
    """Text fields must already be single lines, passed through `as_text` where they come from outside."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(msgspec.structs.astuple, rows))
    return out.getvalue().encode()


def schema_of(kind: type[Row]) -> "pl.Schema":
    import polars as pl

    types = {inspect.IntType: pl.Int64, inspect.FloatType: pl.Float64, inspect.BoolType: pl.Boolean}
    schema = pl.Schema()
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        inner = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        schema[field.name] = (
            pl.Categorical() if isinstance(inner, inspect.LiteralType) else types.get(type(inner), pl.String)()
        )
    return schema


def read(path: Path, kind: type[Row], offset: int = 0, columns: Sequence[str] | None = None) -> "pl.DataFrame":
    """The rows from byte `offset` on. A column that the file lacks is null."""
    import polars as pl

    schema = schema_of(kind)
    try:
        with open_as_written(path) as file:
            names = file.readline()
            start = max(offset, file.tell())
            file.seek(0, io.SEEK_END)
            whole = start == len(names) and _ends_whole(file) and not isinstance(file, io.BytesIO)
            file.seek(start)
            source = path if whole else names + file.read().rpartition(b"\n")[0]
        frame = pl.read_csv(source, columns=columns, schema_overrides=schema, infer_schema=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise BadInput(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    return frame.select(
        name if name in frame.columns else pl.lit(None, kind).alias(name)
        for name, kind in schema.items()
        if columns is None or name in columns
    )


def _ends_whole(file: BinaryIO) -> bool:
    file.seek(-1, io.SEEK_END)
    return file.read(1) == b"\n"
