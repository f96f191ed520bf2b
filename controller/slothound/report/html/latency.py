"""Where requests waited: the time split, the distributions, streamed beside buffered, and abandonment."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from slothound.analysis.model import CellSummary, StreamingCost
from slothound.analysis.requests.time_split import NOTICEABLE_S, PARTS
from slothound.analysis.requests.totals import pool
from slothound.analysis.statistics.intervals import SortedTimes
from slothound.formatting import count, number, seconds, settings_text
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Chart, Panel, Section
from slothound.report.html.plot import Trace
from slothound.report.html.reported_run import ReportedRun, left_out, some_drawn

MAX_CLIENTS = 12
MAX_PAIRS = 16
MAX_STEPS = 120
FLOOR_S = 1e-4  # a log scale has no zero, and frames that share a read have a gap of none
# Paul Tol's light palette, so that no part is taken for a client.
_PART_COLOURS = ("#aaaa00", "#bbcc33", "#ee8866", "#eedd88", "#c9d3df", "#ffaabb", "#99ddff")
_PART_NAMES = ["the client's own" if part == "client_s" else part.removesuffix("_s") for part in PARTS]
_WAIT_PARTS = [
    ("queue_s", "queue", "#ee8866"),
    ("others_prefill_s", "others' prefills", "#44bb99"),
    ("own_prefill_s", "own prefill", "#eedd88"),
]


def distributions(run: ReportedRun) -> Section:
    cells = [cell for cell in run.ranked if any(each.first_shown.n or each.ttft.n for each in cell.clients.values())]
    diagnosed = {finding.cells[0] for finding in run.summary.findings if finding.kind == "diagnosis"}
    cells.sort(key=lambda cell: cell.cell not in diagnosed)
    return Section(
        "Where requests waited",
        "The server's own timings give prefill and decode. The rest is what the client saw beyond them. Time for "
        "which a proxy or the client's parser held decoded tokens back is theirs, and not decode.",
        run.panels(lambda cell: [*_splits(cell), *_distributions(run, cell)], cells),
        [views.time_split_table(run.summary), views.first_token_wait_table(run.summary)],
        note=left_out(cells),
    )


def _splits(cell: CellSummary) -> Iterator[Chart]:
    parts = list(zip(PARTS, _PART_NAMES, _PART_COLOURS, strict=True))
    yield from _split(cell, "time_split", parts, "A request's time, part by part", "time of a completed request")
    yield from _split(cell, "first_token_wait", _WAIT_PARTS, "The wait for a first token, part by part", "wait")


def _split(cell: CellSummary, figure: str, parts: list[tuple[str, str, str]], title: str, of: str) -> Iterator[Chart]:
    """Each part has its field, its name and its colour."""
    splits = {name: split for name, client in cell.clients.items() if (split := getattr(client, figure))}
    names = list(splits)[:MAX_CLIENTS]
    if not names:
        return
    longest_s = max(sum(getattr(splits[name], part) for part, _, _ in parts) for name in names)
    bars = []
    for part, label, colour in parts:
        times_s = [getattr(splits[name], part) for name in names]
        if max(times_s) > longest_s / 1000:
            texts = [f"{label} {seconds(time_s)}" for time_s in times_s]
            fitting = [text * (s > len(text) * longest_s / 140) for text, s in zip(texts, times_s, strict=True)]
            bar = {"type": "bar", "orientation": "h", "name": label, "x": plot.rounded(times_s)}
            labels = {"text": fitting, "hovertext": texts, "hoverinfo": "text", **plot.TEXT_INSIDE}
            bars.append(bar | labels | {"marker": {"color": colour, "line": {"color": "#fff", "width": 1}}})
    x_axis, y_axis = plot.axis(f"mean {of} (s)"), plot.rows_axis([*map(plot.label, names)])
    caption = some_drawn(MAX_CLIENTS, len(splits), "clients")
    yield plot.chart(title, bars, 34 * len(names), caption, barmode="stack", xaxis=x_axis, yaxis=y_axis)


def _distributions(run: ReportedRun, cell: CellSummary) -> Iterator[Chart]:
    attempts = run.attempts_of(cell)
    bins = pl.concat(each.records.gaps for each in attempts)
    waits, gaps, dotted = [], [], False
    for name, client in list(cell.clients.items())[:MAX_CLIENTS]:
        totals, sample = pool(each.totals(name) for each in attempts), "ttft" if client.stream else "first_shown"
        times = SortedTimes(totals.sample(sample, f"{sample}.of_failed"))
        style = run.pens[name].style()
        if times.n:
            waits.append(_steps(name if client.stream else f"{name}, buffered", times, style, tail=False))
        if client.stream and (client.first_shown.p50 or 0) > 2 * (client.ttft.p50 or 0) + NOTICEABLE_S:
            dotted = True
            shown = SortedTimes(totals.sample("first_shown", "first_shown.of_failed"))
            waits.append(_steps(f"{name}, shown", shown, run.pens[name]._replace(dash="dot").style(), tail=False))
        own = bins.filter(pl.col("client") == name)
        if not own.is_empty() and not client.paced:
            gaps.append(_steps(name, SortedTimes(own["gap_s"].to_numpy(), own["count"].to_numpy()), style, tail=True))
    some = some_drawn(MAX_CLIENTS, len(cell.clients), "clients")
    if waits:
        y_axis = plot.share_axis("share answered within this time", range=[0, 1.04])
        x_axis = plot.log_time_axis("time to first token", (x for trace in waits for x in trace["x"]))
        caption = "Of the requests that got a token. A buffered client's first token is its whole answer."
        caption += " Dotted: when a client got round to showing it." * dotted
        yield plot.chart("Time to first token", waits, 200, caption + some, half=True, xaxis=x_axis, yaxis=y_axis)
    if gaps:
        y_axis = plot.share_axis("share at least this long (log scale)", type="log", dtick=1)
        x_axis = plot.log_time_axis("gap between chunks", (x for trace in gaps for x in trace["x"]))
        caption = "Stalls show as a tail to the right. Paced readers are left out: their gaps are their own."
        yield plot.chart("Gaps between chunks", gaps, 200, caption + some, half=True, xaxis=x_axis, yaxis=y_axis)


def _steps(name: str, times: SortedTimes, style: Trace, *, tail: bool) -> Trace:
    """Ranks are spread evenly and also crowd towards the slowest, so a single stall in a million is drawn."""
    n = times.n
    spread = np.concatenate([np.linspace(1, n, MAX_STEPS), n + 1 - np.geomspace(1, n, MAX_STEPS // 2)])
    ranks = np.unique(spread.round().astype(int)).tolist()
    x = [max(FLOOR_S, times.at(rank)) for rank in ranks]
    y = [(n + 1 - rank if tail else rank) / n for rank in ranks]
    if not tail:
        x, y = [x[0], *x], [0, *y]
    style["marker"]["maxdisplayed"] = 5
    return style | {
        "mode": "lines+markers",
        "name": plot.label(f"{name} (n = {count(n)})", 80),
        "x": plot.rounded(x),
        "y": plot.rounded(y),
        "line": style["line"] | {"shape": "vh" if tail else "hv"},
        "hovertemplate": "%{y:.3~%} at %{x} s",
    }


def streaming(run: ReportedRun) -> Section:
    pairs = run.summary.streaming[:MAX_PAIRS]
    cells = {cell.cell: cell for cell in run.summary.cells}
    colours = [run.pens[pair.client].colour for pair in pairs]
    names = [_pair_name(pair, pairs) for pair in pairs]
    x_axis = plot.axis(tickvals=list(range(len(pairs))), ticktext=names, showgrid=False, zeroline=False)

    def chart(title: str, unit: str, buffered_path: str, streamed_path: str) -> Iterator[Chart]:
        bars = []
        for mode, path in (("buffered", buffered_path), ("streamed", streamed_path)):
            found = [(cells[getattr(pair, f"{mode}_cell")], f"clients.{pair.client}.{path}") for pair in pairs]
            values = [cell.figure(full) for cell, full in found]
            if not any(values):
                return
            whiskers = plot.error_bars(values, [cell.bounds.get(full) for cell, full in found], plot.INK)
            bar = {"type": "bar", "name": mode, "y": plot.rounded(values), "error_y": whiskers}
            hover = {"hovertext": [f"{number(value)} {unit}" for value in values], "hoverinfo": "text+name"}
            fills = [plot.tint(colour, 0.15 if mode == "buffered" else 1) for colour in colours]
            bars.append(bar | hover | {"marker": {"color": fills, "line": {"color": colours, "width": 1.5}}})
        y_axis = plot.axis(unit)
        yield plot.chart(title, bars, 190, half=True, xaxis=x_axis, yaxis=y_axis, bargap=0.4, bargroupgap=0.08)

    charts = [
        *chart("Throughput", "tokens/s", "tokens_per_s", "tokens_per_s"),
        *chart("Median wait for the first text", "seconds", "total.p50", "ttft.p50"),
    ]
    return Section(
        "Streamed against buffered",
        "Pairs of cells that differ only in whether one client streams. Whiskers are 95% intervals.",
        [Panel("", charts)],
        [views.streaming_table(run.summary)] if charts else [],
        note=some_drawn(MAX_PAIRS, len(run.summary.streaming), "pairs"),
    )


def _pair_name(pair: StreamingCost, pairs: Sequence[StreamingCost]) -> str:
    named = not pair.settings or any(other.client != pair.client for other in pairs)
    return plot.label(" ".join([pair.client * named, settings_text(pair.settings)]), 60, wrap=18)


def abandonment(run: ReportedRun) -> Section:
    def left(cell: CellSummary) -> float:
        return max((each.abandonment.left_share for each in cell.clients.values() if each.abandonment), default=0)

    def charts(cell: CellSummary) -> list[Chart]:
        curves = {name: client.abandonment for name, client in cell.clients.items() if client.abandonment}
        data: list[Trace] = []
        bends: list[Trace] = []
        for name, curve in list(curves.items())[:MAX_CLIENTS]:
            style = run.pens[name].style()
            style["line"]["shape"], style["marker"]["maxdisplayed"] = "hv", 6
            waits_s, gone = zip(*curve.curve, strict=True)
            title = plot.label(f"{name} ({count(curve.left)} of {count(curve.n)} left)", 80)
            points = {"x": plot.rounded(waits_s), "y": plot.rounded(gone), "hovertemplate": "%{y:.1%} by %{x} s"}
            data.append(style | points | {"mode": "lines+markers", "name": title})
            if (bend_s := curve.bend_s) is not None:
                height = max(share for wait_s, share in curve.curve if wait_s <= bend_s)
                arrow = {"ax": -40, "ay": -40 - 16 * len(bends), "arrowcolor": run.pens[name].colour, "arrowhead": 2}
                bends.append({"x": bend_s, "y": height, "text": f"bends at {seconds(bend_s)}", **arrow})
        x_axis = plot.axis("wait for a first token (s)", rangemode="tozero")
        y_axis = plot.share_axis("share who would have left", range=[0, 1.04])
        caption = some_drawn(MAX_CLIENTS, len(curves), "clients")
        return [plot.chart("", data, 230, caption, xaxis=x_axis, yaxis=y_axis, annotations=bends)]

    cells = sorted(filter(left, run.ranked), key=left, reverse=True)
    return Section(
        "Abandonment",
        "How many leave, against how long they have waited (a Kaplan-Meier estimate). Those who left before a first "
        "token count, though their time to first token is censored. The curve follows from the scenario's patience: "
        "it says what this server does to such users, and nothing about how patient real people are.",
        run.panels(charts, cells),
        note=left_out(cells, first="in which most left"),
    )
