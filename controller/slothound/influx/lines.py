"""Columns as InfluxDB's line protocol, with no Python loop over the rows.

A field's type is its column's, so it never changes. A null is left out. No tag is empty, since InfluxDB would drop it.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from slothound.influx.line_text import IN_STRINGS, IN_TAGS

BATCH_ROWS = 5000
TIME = "time_ns"
_PRIME = 999_983  # under a million, and shares no factor with any number of workers


def time_ns(at: pl.Expr, seed: pl.Expr | None = None) -> pl.Expr:
    """To the millisecond. Points of one series at one time would merge, so a request's seed fills the lower digits."""
    whole = (at * 1000).floor().cast(pl.Int64) * 1_000_000
    return (whole if seed is None else whole + seed % _PRIME).alias(TIME)


def _tag(name: str, value: pl.Expr) -> pl.Expr:
    escaped = value.cast(pl.String).str.replace_many(IN_TAGS)
    return pl.lit(f",{name}=") + escaped.fill_null("").str.replace("^$", "none")


def _field(name: str, kind: pl.DataType) -> pl.Expr:
    column = pl.col(name)
    text = column.cast(pl.String)
    if kind.is_integer():
        text += "i"
    elif kind.is_float():
        text = pl.when(column.is_finite()).then(text)
    elif kind not in (pl.Boolean, pl.Null):
        text = '"' + text.str.replace_many(IN_STRINGS) + '"'
    return pl.lit(f"{name}=") + text


def batches(
    measurement: str, common: Mapping[str, str], frame: pl.DataFrame, tags: Sequence[str] = ()
) -> Iterator[bytes]:
    """`frame` has TIME and `tags`, and its other columns are the fields. Every point gets the tags in `common`."""
    if frame.is_empty():
        return
    series = {name: pl.lit(value) for name, value in common.items()} | {name: pl.col(name) for name in tags}
    fields = [_field(name, kind) for name, kind in frame.schema.items() if name not in (TIME, *tags)]
    line = pl.concat_str(
        pl.concat_str(pl.lit(measurement), *(_tag(name, series[name]) for name in sorted(series))),
        pl.concat_str(fields, separator=",", ignore_nulls=True),
        pl.col(TIME),
        separator=" ",
    )
    for part in frame.iter_slices(BATCH_ROWS):
        yield part.select(line.str.join("\n")).item().encode()
