"""One request's held bytes and four marks, from a probe's CSV: slothound's own, or one from your client.

A long trace is thinned to the lowest and highest sample of each bin of time, so no peak is lost.
"""

import csv
import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from slothound.errors import BadInput
from slothound.formatting import count, plural, seconds, size
from slothound.probe import COLUMNS, MARKS
from slothound.report.files import write_text
from slothound.report.html import plot
from slothound.report.html.page import Chart, Page, Panel, Section, render
from slothound.report.html.plot import Pen, Trace

TIME_BINS = 300
CLOSE_UP_READS = 12
SILENCE_S = 0.25
USUAL_GAPS = 2
SAME_FRAME_S = 0.001  # some clients take a frame in several reads
MAX_TRACE_BYTES = 50_000_000
LEAD = (
    "Held bytes have been read and not yet parsed. They are sampled after each read and each parse, so a healthy "
    "stream draws a sawtooth, and a parser that waits for the whole body draws a ramp. Underneath is a tick for each "
    "mark: accept (the socket was ready), read, parse and handoff (the consumer had acted on it)."
)


class Mark(NamedTuple):
    at_s: float
    name: str
    held_bytes: int
    unread_bytes: int | None


def write_trace_html(trace: str | Path, out: str | Path | None = None) -> Path:
    """Charts a probe's CSV file, by default into the .html file beside it."""
    trace = Path(trace)
    out = Path(out) if out else trace.with_suffix(".html")
    chart = trace_chart("", read_trace(trace), plot.client_pens([""])[""])
    section = Section("Held bytes and marks", LEAD, [Panel("", [chart])])
    write_text(out, render(Page(trace.name, "One stream, as a probe saw it", [section])))
    return out


def read_trace(path: Path) -> list[Mark]:
    advice = f"A trace is what Probe.save writes: the columns {', '.join(COLUMNS)}."
    marks = []
    try:
        if path.stat().st_size > MAX_TRACE_BYTES:
            raise BadInput(f"{path} is over {size(MAX_TRACE_BYTES)}. Give the probe a lower max_marks.")
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.DictReader(file)
            if missing := [name for name in COLUMNS if name not in (reader.fieldnames or ())]:
                raise BadInput(f"{path} has no column {missing[0]}. {advice}")
            for row in reader:
                unread = int(row["unread_bytes"]) if row["unread_bytes"] else None
                marks.append(mark := Mark(float(row["at_s"]), row["mark"], int(row["held_bytes"]), unread))
                if mark.name not in MARKS or not all(abs(value or 0) < 2**53 for value in (mark.at_s, *mark[2:])):
                    raise ValueError
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, TypeError, csv.Error):
        raise BadInput(f"{path}:{reader.line_num}: this is not a time, a mark and its byte counts. {advice}") from None
    if not marks:
        raise BadInput(f"{path} has no marks. Call the probe's read and parse while the stream arrives.")
    return marks


def trace_chart(title: str, marks: Sequence[Mark], pen: Pen) -> Chart:
    reads = [index for index, mark in enumerate(marks) if mark.name == "read"]
    views, pause_s = [marks], _pause_s([marks[index].at_s for index in reads])
    if len(reads) > 3 * CLOSE_UP_READS:
        first, after = (reads[len(reads) // 2 + offset] for offset in (0, CLOSE_UP_READS))
        accepted = marks[first - 1].name == "accept"  # it comes just before its read
        views.append(marks[first - accepted : after - accepted])
    data: list[Trace] = []
    axes: dict[str, Any] = {}
    for column, view in enumerate(views):
        x, top, bottom = ("2", "3", "4") if column else ("", "", "2")
        lines = _bytes(view, pen, pause_s, keyed=not column)
        data += [line | {"xaxis": f"x{x}", "yaxis": f"y{top}"} for line in lines]
        data.append(_ticks(view) | {"xaxis": f"x{x}", "yaxis": f"y{bottom}"})
        domain = [0.72, 1] if column else [0, 0.64 if len(views) > 1 else 1]
        name = f"close-up of {CLOSE_UP_READS} reads (s)" if column else "time since the request was sent (s)"
        axes[f"xaxis{x}"] = plot.axis(name, domain=domain, anchor=f"y{bottom}", zeroline=False)
        axes[f"xaxis{x}"] |= {"nticks": 5} if column else {"rangemode": "tozero"}
        axes[f"yaxis{top}"] = plot.axis("" if column else "bytes", domain=[0.42, 1], anchor=f"x{x}", rangemode="tozero")
        axes[f"yaxis{bottom}"] = plot.rows_axis(MARKS, domain=[0, 0.37], anchor=f"x{x}")
    caption = f"{plural(len(reads), 'read')} and {plural(sum(mark.name == 'handoff' for mark in marks), 'handoff')}"
    last_s, held_bytes = max(mark.at_s for mark in marks), max(mark.held_bytes for mark in marks)
    caption += f" in {seconds(last_s)}; at most {size(held_bytes)} held"
    if unread_bytes := max(mark.unread_bytes or 0 for mark in marks):
        caption += f", and {size(unread_bytes)} still unread in the kernel just after a read"
    thinned = f" Thinned to {count(TIME_BINS)} slivers of time, keeping the peaks." * (len(reads) > TIME_BINS)
    return plot.chart(title, data, 190, f"{caption}.{thinned}", **axes)


def _pause_s(reads_at_s: Sequence[float]) -> float:
    """A wait that is long beside this stream's usual one, or beside the whole of it, is a pause."""
    gaps_s = [gap_s for earlier, later in pairwise(reads_at_s) if (gap_s := later - earlier) > SAME_FRAME_S]
    return min(SILENCE_S, USUAL_GAPS * median(gaps_s), sum(gaps_s) / CLOSE_UP_READS) if gaps_s else 0


def _thinned(points: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    if len(points) <= 2 * TIME_BINS:
        return list(points)
    times_s = [at_s for at_s, _ in points]
    bin_s = (max(times_s) - min(times_s)) / TIME_BINS or 1
    kept = []
    for _, in_bin in groupby(sorted(points, key=lambda point: point[0]), lambda point: math.floor(point[0] / bin_s)):
        inside = list(in_bin)
        extremes = {min(inside, key=lambda point: point[1]), max(inside, key=lambda point: point[1]), inside[-1]}
        kept += [point for point in inside if point in extremes]
    return kept


def _bytes(marks: Sequence[Mark], pen: Pen, pause_s: float, keyed: bool) -> list[Trace]:
    held = _thinned([(mark.at_s, mark.held_bytes) for mark in marks if mark.name in ("read", "parse")])
    # Across a pause the level is kept: a line straight to the next read would look like a ramp.
    points = held[:1]
    for (before_s, level), point in pairwise(held):
        points += [(point[0], level), point] if point[0] - before_s > pause_s else [point]
    unread = _thinned([(mark.at_s, mark.unread_bytes) for mark in marks if mark.unread_bytes is not None])
    lines = [("held by the client", points, {"color": pen.colour, "width": 1.3})]
    if unread:
        lines.append(("unread in the kernel after a read", unread, {"color": plot.INK, "width": 1.3, "dash": "dot"}))
    return [
        {
            "mode": "lines",
            "name": name,
            "legendgroup": name,
            "showlegend": keyed,
            "x": [round(at_s, 5) for at_s, _ in line],
            "y": [level for _, level in line],
            "line": style | {"simplify": False},
            "hovertemplate": "%{y:,} bytes at %{x:.4f} s",
        }
        for name, line, style in lines
    ]


def _ticks(marks: Sequence[Mark]) -> Trace:
    bin_s = (max(mark.at_s for mark in marks) - min(mark.at_s for mark in marks)) / TIME_BINS or 1
    ticks = {(mark.name, math.floor(mark.at_s / bin_s)): mark for mark in marks}.values()
    return {
        "mode": "markers",
        "x": [round(mark.at_s, 5) for mark in ticks],
        "y": [MARKS.index(mark.name) for mark in ticks],
        "marker": {"symbol": "line-ns-open", "size": 7, "color": plot.INK, "line": {"width": 1}},
        "hovertemplate": "%{y} at %{x:.4f} s<extra></extra>",
    }
