"""What each measurement holds: the raw records, the slot ledger, an attempt's boundaries and a cell's summary.

InfluxDB can overwrite a point and cannot take one back. So the ledger, whose spans move as it learns more, is written
on a grid of whole seconds with every field present: hindsight then replaces exactly what was written live.
"""

import html
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

import polars as pl

from slothound.analysis.model import CellSummary
from slothound.figure_table import figure_paths, split_path
from slothound.formatting import cell_name
from slothound.influx.lines import BATCH_ROWS, TIME, batches, time_ns
from slothound.influx.names import span_ms
from slothound.ledger.freezes.blame import Freeze
from slothound.ledger.slot_time import STATES, ZERO, Bounded, HangUp, SlotAccount, Span
from slothound.records.types import Attempt, Health, Poll, Request, Row, RunInfo, SlotSample
from slothound.report.findings.reason_wording import explain
from slothound.text import one_line

Tags = Mapping[str, str]
CLIENT_STATES = ("serving", "blocked", "orphaned", "pinned", "stuck")
INVALID = "void"  # as the points, and so the dashboards, spell it
RANKS = {INVALID: -1, "unknown": 0, "clean": 1, "leak": 2}  # across repeats, the highest is the cell's verdict
_GRID_POINTS = 20_000  # at a time

c = pl.col
SLOT = c("slot").cast(pl.String).str.zfill(2)  # tags sort as text
MODE = pl.when("stream").then(pl.lit("streamed")).otherwise(pl.lit("buffered")).alias("mode")
_REQUEST_FIELDS = """
    seed phase paced ttft_s first_shown_s total_s tpot_s gap_max_s stalls start_lag_s prompt_tokens output_tokens
    held_peak_bytes unread_peak_bytes status reason error turn purpose reusable_tokens cached_tokens lost_prefill_s
"""
_REQUEST_TIME = time_ns(pl.coalesce("sent_at", "closed_at", "due_at"), c("seed"))
_REQUEST_TAGS = ["client", "worker", "outcome"]
_POLL_TIME, _POLL_S = time_ns(c("answered_at")), (c("answered_at") - c("sent_at")).alias("poll_s")

# kind -> (the measurement, its tags, its columns)
_SHAPES: dict[type[Row], tuple[str, list[str], list[pl.Expr]]] = {
    Request: ("request", [*_REQUEST_TAGS, "mode"], [_REQUEST_TIME, c(*_REQUEST_TAGS, *_REQUEST_FIELDS.split()), MODE]),
    SlotSample: ("slot_sample", ["slot"], [_POLL_TIME, SLOT, c("busy", "seed", "decoded")]),
    Poll: ("server", [], [_POLL_TIME, _POLL_S, pl.exclude("cell", "attempt", "sent_at", "answered_at", "sockets")]),
    Health: ("generator", ["worker"], [time_ns(c("at")), pl.exclude("cell", "attempt", "at")]),
}
KINDS = tuple(_SHAPES)


def row_batches(kind: type[Row], rows: pl.DataFrame, tags: Tags, *, counted: bool) -> Iterator[bytes]:
    measurement, own_tags, columns = _SHAPES[kind]
    for part in rows.iter_slices(10 * BATCH_ROWS):
        yield from batches(measurement, tags, part.select(*columns, counted=pl.lit(counted)), own_tags)


def grid_batches(
    tags: Tags, account: SlotAccount, spans: Iterable[Span], slots: Sequence[int], seconds: range, *, counted: bool
) -> Iterator[bytes]:
    """What the slots did in each of `seconds`. One that lies outside the measured window is not `counted`."""
    step = max(1, _GRID_POINTS // (len(slots) + len(account.clients)))
    parts: defaultdict[int, list[Span]] = defaultdict(list)
    for span in spans:
        first, last = (int((at - seconds.start) // step) for at in (span.start_at, span.end_at))
        for index in range(max(0, first), last + 1):
            parts[index].append(span)
    for index, start in enumerate(seconds[::step]):
        stretch = range(start, min(start + step, seconds.stop))
        yield from _grid(tags, account, parts.pop(index, []), slots, stretch, counted and account.measurable)


def _grid(
    tags: Tags, account: SlotAccount, spans: list[Span], slots: Sequence[int], seconds: range, counted: bool
) -> Iterator[bytes]:
    held_s: defaultdict[tuple[int, str | None, str], float] = defaultdict(float)  # None: the whole cell
    longest: dict[tuple[int, int], tuple[float, Span]] = {}
    for span in spans:
        for second in range(max(seconds.start, int(span.start_at)), min(seconds.stop, math.ceil(span.end_at))):
            length_s = min(span.end_at, second + 1) - max(span.start_at, second)
            for client in {None, span.client}:
                held_s[second, client, span.state] += length_s
                held_s[second, client, "leaked"] += length_s * span.leaked
            if length_s > longest.get((second, span.slot), (0,))[0]:
                longest[second, span.slot] = length_s, span

    def shares(second: int, client: str | None, states: Sequence[str]) -> dict[str, object]:
        slot_s = sum(held_s[second, None, state] for state in STATES)
        known = [state for state in states if state in account.state_s]
        times = {f"{state}_s": held_s[second, client, state] for state in (*known, "leaked")}
        return {TIME: second * 10**9, "slot_s": slot_s, "counted": counted and slot_s > 0, **times}

    def holder(second: int, slot: int) -> dict[str, object]:
        _, span = longest.get((second, slot), (0, None))
        state, client, leaked = (span.state, span.client or "", span.leaked) if span else ("", "", False)
        label = f"{'leaked' if leaked else state}{': ' * bool(client)}{client}"
        fields = {"state": state, "holder": client, "leaked": leaked, "label": label, "counted": counted and bool(span)}
        return {TIME: second * 10**9, "slot": slot, **fields}

    cell = [shares(second, None, STATES) | {"leak_proven": account.verdict == "leak"} for second in seconds]
    clients = [shares(second, name, CLIENT_STATES) | {"client": name} for second in seconds for name in account.clients]
    holders = [holder(second, slot) for second in seconds for slot in slots]
    yield from batches("cell_time", tags, pl.DataFrame(cell))
    yield from batches("client_time", tags, pl.DataFrame(clients), ["client"])
    yield from batches("slot", tags, pl.DataFrame(holders).with_columns(SLOT), ["slot"])


def freeze_batches(tags: Tags, freezes: Sequence[Freeze], *, counted: bool) -> Iterator[bytes]:
    """The streams of one client freeze at the same moment, so those that began in one second share a point."""
    rows = [(one.client, cause, int(one.start_at), part_s) for one in freezes for cause, part_s in one.by.items()]
    frame = pl.DataFrame(rows, {"client": str, "cause": str, "at": int, "stalled_s": float}, orient="row")
    points = frame.group_by("client", "cause", time_ns(c("at"))).agg(
        c("stalled_s").sum(), longest_s=c("stalled_s").max()
    )
    yield from batches("freeze", tags, points.with_columns(counted=pl.lit(counted)), ["client", "cause"])


def hang_up_batches(tags: Tags, hang_ups: Sequence[HangUp], *, counted: bool) -> Iterator[bytes]:
    schema = pl.Schema({"client": str, "seed": int, "at": float, "leaked": bool, "cancelled": bool})
    for name in ("release_lag_s", "tokens_for_nobody"):
        schema |= dict.fromkeys((f"{name}.low", name, f"{name}.high"), pl.Float64())
    for start in range(0, len(hang_ups), _GRID_POINTS):
        rows = []
        for one in hang_ups[start : start + _GRID_POINTS]:
            bounded = (*(one.release_lag_s or (None, None, None)), *one.tokens_for_nobody)
            rows.append((one.client, one.seed, one.closed_at, one.leaked, one.cancelled, *bounded))
        frame = pl.DataFrame(rows, schema, orient="row")
        points = frame.select(time_ns(pl.col("at"), pl.col("seed")), pl.exclude("at"), counted=pl.lit(counted))
        yield from batches("hang_up", tags, points, ["client"])


def account_batches(
    tags: Tags, attempt: Attempt, account: SlotAccount, why_invalid: str | None = None, cell: CellSummary | None = None
) -> Iterator[bytes]:
    """The attempt's totals, at its start. `why_invalid` says why it is no evidence about the server.

    No attempt ranks above the verdict of its `cell`, in which another repeat's doubt outweighs a clean result.
    """
    totals = {name: (each, each.tokens_for_nobody) for name, each in account.clients.items()}
    for_nobody = reduce(Bounded.plus, (tokens for _, tokens in totals.values()), ZERO)
    for measurement, parts in (("cell_ledger", {"": (account, for_nobody)}), ("client_ledger", totals)):
        points = []
        for name, (part, tokens) in parts.items():
            verdict, reason = (INVALID, why_invalid) if why_invalid else (part.verdict, explain(part.reason))
            if attempt.stopped_at is None and verdict != "leak":  # a leak may yet show
                verdict, reason = "unknown", "no leak is proven so far, and the cell is still running"
            rank = min(RANKS[verdict], RANKS[cell.clients.get(name, cell).verdict]) if cell else RANKS[verdict]
            point = {"at": attempt.started_at, "verdict": verdict, "rank": rank, "reason": reason}
            point["counted"] = account.measurable and not why_invalid
            if account.measurable:
                point["slot_s"] = float(account.slot_s)
                for figure, value in (("leaked_s", part.leaked_s), ("tokens_for_nobody", tokens)):
                    point |= zip((f"{figure}.low", figure, f"{figure}.high"), map(float, value), strict=True)
            points.append(point | ({"client": name} if name else {}))
        frame = pl.DataFrame(points).select(time_ns(pl.col("at")), pl.exclude("at"))
        yield from batches(measurement, tags, frame, ["client"] if parts is totals else [])


def boundary_batches(tags: Tags, info: RunInfo, attempt: Attempt, why_invalid: str | None = None) -> Iterator[bytes]:
    """`why_invalid` says why the attempt is no evidence about the server."""
    ending = INVALID if why_invalid else "valid" if attempt.valid else "partial"
    status = "running" if attempt.stopped_at is None else ending
    title = f"{'[simulated] ' * info.simulated}{cell_name(attempt.cell, attempt.settings)}, repeat {attempt.repeat}"
    from_ms, to_ms = span_ms(attempt)
    point = {
        "repeat": attempt.repeat,
        "status": status,
        "is_simulated": int(info.simulated),  # a tag cannot be a panel's value
        "problem": why_invalid or "",
        "annotation": html.escape(f"{title}: {why_invalid or status}"),  # Grafana shows it as HTML
        "model": one_line(attempt.server.models or "") or None,
        "build": one_line(attempt.server.build or "") or None,
        "end_ms": int((attempt.stopped_at or attempt.window_end_at or attempt.started_at) * 1000),
        "from_ms": from_ms,
        "to_ms": to_ms,
    }
    yield from batches("attempt", tags, pl.DataFrame([point]).with_columns(time_ns(pl.lit(attempt.started_at))))


def summary_batches(tags: Tags, attempt: Attempt, cell: CellSummary, *, latest: bool) -> Iterator[bytes]:
    """The cell as it stood after `attempt`.

    A later repeat can make a figure undefined, and a field cannot be taken back. So each attempt has its own point,
    and only the last is `latest`.
    """
    figures: dict[str, dict[str, float]] = {"": {}} | {name: {} for name in cell.clients}
    for path in sorted(figure_paths(cell.clients)):
        owner, name = split_path(path)
        values = (cell.figure(path), *cell.bounds.get(path, (None, None)))
        named = zip((name, f"{name}.low", f"{name}.high"), values, strict=True)
        figures[owner or ""] |= {field: float(value) for field, value in named if value is not None}

    common = {"valid": cell.valid, "partial": cell.partial, "latest": latest}
    at = time_ns(pl.lit(attempt.started_at))
    own = {
        "verdict": cell.verdict,
        "reason": explain(cell.reason),
        "evidence": cell.evidence,
        "window_s": float(cell.window_s),
    }
    yield from batches("cell_summary", tags, pl.DataFrame([figures[""] | common | own]).with_columns(at))
    points = [
        figures[name]
        | common
        | {"client": name, "kind": each.kind, "stream": each.stream, "paced": each.paced}
        | {"verdict": each.verdict, "reason": explain(each.reason), "evidence": each.evidence}
        for name, each in cell.clients.items()
    ]
    frame = pl.DataFrame(points, infer_schema_length=None).with_columns(at, MODE).drop("stream")
    yield from batches("client_summary", tags, frame, ["client", "mode"])
