"""An attempt's boundaries and a cell's summary, as points at the attempt's start."""

import html
from collections.abc import Iterator, Mapping

import polars as pl

from slothound.analysis.model import CellSummary
from slothound.figure_table import figure_paths, split_path
from slothound.formatting import cell_name
from slothound.influx.lines import batches, time_ns
from slothound.influx.names import span_ms
from slothound.influx.rows import MODE
from slothound.influx.slot_time import INVALID
from slothound.records.types import Attempt, RunInfo
from slothound.report.findings.reason_wording import explain
from slothound.text import one_line


def boundary_batches(
    tags: Mapping[str, str], info: RunInfo, attempt: Attempt, why_invalid: str | None = None
) -> Iterator[bytes]:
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


def summary_batches(tags: Mapping[str, str], attempt: Attempt, cell: CellSummary, *, latest: bool) -> Iterator[bytes]:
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
    own = {"verdict": cell.verdict, "reason": explain(cell.reason), "window_s": float(cell.window_s)}
    yield from batches("cell_summary", tags, pl.DataFrame([figures[""] | common | own]).with_columns(at))
    points = [
        figures[name]
        | common
        | {"client": name, "kind": each.kind, "stream": each.stream, "paced": each.paced}
        | {"verdict": each.verdict, "reason": explain(each.reason)}
        for name, each in cell.clients.items()
    ]
    frame = pl.DataFrame(points, infer_schema_length=None).with_columns(at, MODE).drop("stream")
    yield from batches("client_summary", tags, frame, ["client", "mode"])
