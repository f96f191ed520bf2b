"""The raw records as points: one for each row."""

from collections.abc import Iterator, Mapping

import polars as pl

from slothound.influx.lines import BATCH_ROWS, batches, time_ns
from slothound.records.types import Health, Poll, Request, Row, SlotSample

c = pl.col
SLOT = c("slot").cast(pl.String).str.zfill(2)  # tags sort as text
MODE = pl.when("stream").then(pl.lit("streamed")).otherwise(pl.lit("buffered")).alias("mode")
_REQUEST_FIELDS = """
    seed phase paced ttft_s first_shown_s total_s tpot_s gap_max_s stalls start_lag_s prompt_tokens output_tokens
    held_peak_bytes unread_peak_bytes status reason error
"""

# kind -> (the measurement, its tags, its columns)
_SHAPES: dict[type[Row], tuple[str, list[str], list[pl.Expr]]] = {
    Request: (
        "request",
        ["client", "worker", "outcome", "mode"],
        [
            time_ns(pl.coalesce("sent_at", "closed_at", "due_at"), c("seed")),
            c("client", "worker", "outcome", *_REQUEST_FIELDS.split()),
            MODE,
        ],
    ),
    SlotSample: ("slot_sample", ["slot"], [time_ns(c("answered_at")), SLOT, c("busy", "seed", "decoded")]),
    Poll: (
        "server",
        [],
        [
            time_ns(c("answered_at")),
            (c("answered_at") - c("sent_at")).alias("poll_s"),
            pl.exclude("cell", "attempt", "sent_at", "answered_at"),
        ],
    ),
    Health: ("generator", ["worker"], [time_ns(c("at")), pl.exclude("cell", "attempt", "at")]),
}
KINDS = tuple(_SHAPES)


def row_batches(kind: type[Row], rows: pl.DataFrame, tags: Mapping[str, str], *, counted: bool) -> Iterator[bytes]:
    measurement, own_tags, columns = _SHAPES[kind]
    for part in rows.iter_slices(10 * BATCH_ROWS):
        yield from batches(measurement, tags, part.select(*columns, counted=pl.lit(counted)), own_tags)
