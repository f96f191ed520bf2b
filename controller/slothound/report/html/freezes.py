"""Who froze whom: each client's long prefills and freezes on one time axis. It needs no /slots."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary
from slothound.analysis.requests.throughput import window
from slothound.formatting import count, listing, seconds
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Chart, Section
from slothound.report.html.plot import Trace
from slothound.report.html.reported_run import ReportedRun, left_out, some_drawn

MAX_CLIENTS = 24
MAX_BARS = 1500
_THICKNESS = 0.36


def freezes(run: ReportedRun) -> Section:
    cells = [cell for cell in run.summary.cells if cell.freeze and cell.freeze.noticeable]
    cells.sort(key=lambda cell: -(cell.figure("freeze.longest_s") or 0))
    return Section(
        "Who froze whom",
        "A server reads a prompt (its prefill) in batches, and the other streams get at most one token for each batch. "
        "The upper bars of a row are that client's long prefills. The lower ones are the gaps in its own streams "
        "during a prefill, each in the colour of the client whose prompt was being read. Drag to zoom.",
        run.panels(lambda cell: _chart(run, cell), cells, unfolded=2),
        [views.freezes_table(run.summary)],
        note=left_out(cells, first="with the longest freezes"),
    )


def _chart(run: ReportedRun, cell: CellSummary) -> Iterator[Chart]:
    attempts = run.attempts_of(cell)
    attempt = max(attempts, key=lambda each: each.freezes.longest_s(None))
    zero_at, found = window(attempt.records)[0], attempt.freezes
    gaps = sorted(found.freezes, key=lambda freeze: -freeze.seconds)[:MAX_BARS]
    prefills = sorted(found.prefills, key=lambda prefill: prefill.start_at - prefill.end_at)[:MAX_BARS]
    involved = {each.client for each in gaps} | {each.client for each in prefills}
    names = [name for name in cell.clients if name in involved][:MAX_CLIENTS]
    bars: dict[tuple[str, str], list[tuple[float, float, float, str]]] = {}  # by kind and colour

    def add(kind: str, cause: str, client: str, start_at: float, end_at: float, text: str) -> None:
        if client in names:
            row = names.index(client) + (_THICKNESS / 2) * (-1 if kind == "prefill" else 1)
            times = round(start_at - zero_at, 3), round(end_at - start_at, 3)
            bars.setdefault((kind, cause), []).append((row, *times, plot.label(f"{client}: {text}", 200)))

    for one in prefills:
        text = f"prefill of {count(one.uncached_tokens)} uncached tokens, {seconds(one.end_at - one.start_at)}"
        add("prefill", one.client, one.client, one.start_at, one.end_at, text)
    for gap in gaps:
        text = f"stalled by {listing(f'{name} for {seconds(part_s)}' for name, part_s in gap.by.items())}"
        add("blocked", max(gap.by, key=gap.by.__getitem__), gap.client, gap.start_at, gap.end_at, text)
    data: list[Trace] = []
    for (kind, cause), rows in bars.items():
        shape = dict(zip(("y", "base", "x", "hovertext"), map(list, zip(*rows, strict=True)), strict=True))
        data.append(plot.slot_bars(kind, cause, run.pens, "%{hovertext}", shape | {"width": _THICKNESS}))
    data += [key for _, key in plot.slot_keys(run.pens, {cause for _, cause in bars}, {kind for kind, _ in bars})]

    repeat = f"This is repeat {attempt.attempt.repeat} of {len(attempts)}; none had a longer freeze."
    caption = repeat * (len(attempts) > 1) + some_drawn(MAX_CLIENTS, len(involved), "clients")
    caption += some_drawn(MAX_BARS, len(found.freezes), "freezes")
    x_axis = plot.axis("time in the measured window (s)", rangemode="tozero")
    y_axis = plot.rows_axis([*map(plot.label, names)])
    yield plot.chart("", data, 44 * len(names), caption, barmode="overlay", xaxis=x_axis, yaxis=y_axis)
