"""When the streams of one model stood still, and when they were seen to flow.

Only a stream that is read as fast as it comes says anything about the server. A paced reader's gaps are its own, and a
stream that a proxy held to its end has none.
"""

from dataclasses import dataclass

import polars as pl

from slothound.ledger.freezes.stretches import Stretches
from slothound.records.long_gaps import ALWAYS_S, LONG_FACTOR, SHORTEST_S, with_a_row_per_gap

MIN_FRAMES = 8  # a shorter stream shows no pattern
CLUMP_FRAMES = 4
APART_S = 0.02
_FEW_READS = 3
_SLACK_S = 0.15
_FAR = 6

c = pl.col
_length_s = c("end_at") - c("start_at")
HELD = (c("frames") >= MIN_FRAMES) & (c("frames") >= CLUMP_FRAMES * c("token_reads"))
HELD &= c("token_reads").is_between(1, _FEW_READS) & (c("last_token_at") - c("sent_at") > SHORTEST_S)
"""Its tokens came in a few reads, long after the request."""
READ_AT_ONCE = c("stream") & ~c("paced") & c("first_token_at").is_not_null()
WATCHED = READ_AT_ONCE & ~HELD.fill_null(False)


@dataclass(frozen=True)
class Standstills:
    streams: pl.DataFrame  # the watched ones: client, phase, start_at, end_at
    gaps: pl.DataFrame  # the same, for each time that one of them stood still
    batches: Stretches  # the gaps of all the streams together, with one that follows another kept apart
    watched: Stretches  # some stream was under way
    flowing: Stretches  # and none stood still
    slack_s: float  # two clients' times that are this close may be one moment of the server's


def stretches_of(rows: pl.DataFrame, join_s: float = 0) -> Stretches:
    return Stretches.of(rows["start_at"].to_numpy(), rows["end_at"].to_numpy(), join_s)


def find_standstills(requests: pl.DataFrame, stall_s: float) -> Standstills:
    times = ("first_token_at", "last_token_at", "closed_at")
    streams = requests.lazy().filter(WATCHED).select("client", "phase", "usual_gap_s", "long_gaps", *times).collect()
    own_s = pl.when(c("usual_gap_s") > 0).then("usual_gap_s")
    usual_s = streams.select(own_s.median()).item() or 0
    kept = ("client", "phase", "usual_gap_s", "start_at", "end_at")
    # A stream that was given up in the middle of a gap has no token to end that gap.
    last_gaps = streams.with_columns(start_at="last_token_at", end_at="closed_at")
    gaps = pl.concat([with_a_row_per_gap(streams).select(kept), last_gaps.select(kept)])
    least_s = (LONG_FACTOR * pl.min_horizontal(own_s, pl.lit(usual_s))).clip(SHORTEST_S, max(SHORTEST_S, stall_s))
    slack_s = _SLACK_S + LONG_FACTOR * usual_s + requests.select(c("clock_error_s").max().fill_null(0)).item()
    gaps = gaps.filter(_length_s > least_s).drop("usual_gap_s")
    # Decoding slows down as streams are added, so short gaps right beside far longer ones may be no part of them.
    run = pl.Series("run", stretches_of(gaps, slack_s).index_at(gaps["start_at"].to_numpy()))
    clear = gaps.with_columns(run).filter(_length_s > (_length_s.max().over("run") / _FAR).clip(0, ALWAYS_S))
    batches = stretches_of(clear.with_columns(c("start_at") + APART_S))

    end_at = pl.coalesce("closed_at", "last_token_at")
    streams = streams.select("client", "phase", "usual_gap_s", start_at="first_token_at", end_at=end_at)
    still = stretches_of(clear, slack_s)
    # A short stream that only ever moved in small steps has no long gap, and yet it did not flow.
    watched = stretches_of(streams.filter(c("usual_gap_s") <= least_s)) | still
    rest = watched - still
    long_enough = rest.ends - rest.starts > SHORTEST_S  # and not just the moment from a last token to its close
    flowing = Stretches(rest.starts[long_enough], rest.ends[long_enough])
    return Standstills(streams, gaps, batches, watched, flowing, slack_s)
