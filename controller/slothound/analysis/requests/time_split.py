"""Where each request's time went, and the evidence that a diagnosis counts.

The server's `timings` give prefill and decode; the rest is what the client saw beyond them. A stream that arrived in
less time than the server took to decode it was held on its way, so that part of its wait is delivery and not queue.
Likewise, time for which tokens lay in the client's parser is the client's own. The parts add up to the request's time,
so decode is then only as much as the client saw of it.
"""

import polars as pl

from slothound.ledger.freezes.standstills import CLUMP_FRAMES
from slothound.ledger.freezes.standstills import MIN_FRAMES as MIN_FRAMES

PARTS = ("retrieval_s", "connect_s", "queue_s", "prefill_s", "decode_s", "delivery_s", "client_s")
NOTICEABLE_S = 0.1
BACKLOG_BYTES = 2048

c = pl.col
_WAIT_S = pl.when("stream").then("first_token_at").otherwise("closed_at") - c("sent_at")
_SPAN_S = c("last_token_at") - c("first_token_at")
_OPEN_S = c("closed_at") - c("first_token_at")
# A renderer may still be drawing when the connection has closed.
_READING_S = pl.when(_OPEN_S.is_not_null()).then(pl.max_horizontal(_OPEN_S, "render_s"))
_TIMED = (c("outcome") == "completed") & (c("server_prefill_s") + c("server_decode_s") + _WAIT_S).is_not_null()
_SLOW_BY_CHOICE = c("kind").is_in(["lazy", "stalled"])
_LONG = c("stream") & (c("frames") >= MIN_FRAMES)
_UNPARSED = _LONG & ~_SLOW_BY_CHOICE & (c("parse_wait_s") - c("render_s") > NOTICEABLE_S)
_UNPARSED &= c("held_peak_bytes") > c("bytes_read") / 4


def with_split(requests: pl.DataFrame) -> pl.DataFrame:
    """Adds a `split.` column for each of PARTS. They are null unless the request completed with server timings."""
    spare_s = (_WAIT_S - c("server_prefill_s")).clip(0)
    # An unstreamed answer has no span, so its whole decode lies inside its wait.
    decode_in_wait_s = pl.min_horizontal(spare_s, (c("server_decode_s") - _SPAN_S.fill_null(0)).clip(0))
    after_s = (c("closed_at") - c("sent_at") - _WAIT_S + decode_in_wait_s - c("server_decode_s")).clip(0)
    held_s = pl.when("stream").then(decode_in_wait_s)
    own_s = pl.when("paced").then(after_s).otherwise(pl.min_horizontal(after_s, "render_s"))
    decode_s = c("server_decode_s") - held_s.fill_null(0)
    unparsed_s = pl.when(_UNPARSED).then(pl.min_horizontal("parse_wait_s", decode_s)).otherwise(0)
    parts = (
        c("retrieval_s"),
        c("connect_s").fill_null(0),
        spare_s - decode_in_wait_s,
        c("server_prefill_s"),
        decode_s - unparsed_s,
        after_s - own_s + held_s.fill_null(0),
        own_s + unparsed_s + c("start_lag_s") + (_READING_S - _OPEN_S).fill_null(0),
    )
    split = {f"split.{name}": pl.when(_TIMED).then(part) for name, part in zip(PARTS, parts, strict=True)}
    return requests.with_columns(**split, held_s=pl.when(_TIMED).then(held_s))


_BEHIND = (_SLOW_BY_CHOICE | (c("render_s") > 0)) & pl.coalesce(
    1.25 * c("server_decode_s") + NOTICEABLE_S < _READING_S,
    (c("unread_peak_bytes") >= BACKLOG_BYTES) | c("backpressure") | (c("render_s") > 0.9 * _READING_S),
)
# Frames also share a read when they are made faster than they are read, so clumps count only with a wait between them.
_CLUMPED = (c("frames") >= CLUMP_FRAMES * c("token_reads")) & ~c("paced") & (c("render_s") == 0)
_CLUMPED &= pl.coalesce("server_decode_s", _WAIT_S + _SPAN_S) > NOTICEABLE_S * c("token_reads")
_HELD = (c("held_s") > NOTICEABLE_S) & (c("held_s") > c("server_decode_s") / 2)


def _evidence(name: str, shown: pl.Expr, **measures: pl.Expr) -> dict[str, pl.Expr]:
    """How many requests show one kind of evidence, and the sums of its measures over them."""
    return {name: shown, **{f"{name}.{key}": pl.when(shown).then(value) for key, value in measures.items()}}


_READS = {"frames": c("frames"), "reads": c("token_reads")}
_BACKLOG = {
    "reading_s": _READING_S,
    "after_close_s": _READING_S - _OPEN_S,
    "render_s": c("render_s"),
    "unread_bytes": c("unread_peak_bytes"),
    "timed": c("server_decode_s").is_not_null(),
    "decode_s": c("server_decode_s"),
}
SUMS = {
    "timed": _TIMED,
    **{f"split.{name}": c(f"split.{name}") for name in PARTS},
    **_evidence("long", _LONG, **_READS),
    **_evidence("unparsed", _UNPARSED, wait_s=c("parse_wait_s"), held_bytes=c("held_peak_bytes")),
    **_evidence("behind", c("stream") & _BEHIND, **_BACKLOG),
    **_evidence("behind_to_the_end", c("stream") & _BEHIND & (c("outcome") == "completed"), **_BACKLOG),
    **_evidence("held", _LONG & _TIMED & (_HELD | _CLUMPED), **_READS, span_s=_SPAN_S, decode_s=c("server_decode_s")),
    **_evidence("clumped", _LONG & _CLUMPED, **_READS),
    **_evidence("stalling", (c("stalls") > 0) & ~c("paced"), time_s=c("stalled_s")),
    "flowing": c("frames") > 0,
    "starved": (c("outcome") == "timed_out") & (c("frames") == 0),
}
