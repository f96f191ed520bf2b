"""The sections on slots: each cell's timeline, and where its slot time went."""

from collections import defaultdict

from slothound.analysis.model import CellSummary
from slothound.formatting import cell_name, percent
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Panel, Section
from slothound.report.html.plot import BAR_STYLES
from slothound.report.html.reported_run import ReportedRun, left_out
from slothound.report.html.timeline import LEAD, has_timeline, leakiest

MAX_BARS = 40


def timelines(run: ReportedRun) -> Section:
    cells = [cell for cell in run.ranked if any(map(has_timeline, run.attempts_of(cell)))]
    panels = run.panels(lambda cell: leakiest(run.attempts_of(cell), run.pens), cells, unfolded=2, flag_all=True)
    return Section("Slot timeline", LEAD, panels, note=left_out(cells))


def shares(run: ReportedRun) -> Section:
    measured = [cell for cell in run.ranked if cell.states]
    cells = run.in_order(measured[:MAX_BARS])
    if not cells:
        return Section("")
    parts: defaultdict[tuple[str, str | None], dict[int, float]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        for part, share in _parts(cell).items():
            if share > 1e-6:
                parts[part][row] = share
    bars = []
    for (kind, client), rows in sorted(parts.items(), key=lambda item: list(BAR_STYLES).index(item[0][0])):
        style = BAR_STYLES[kind]
        texts = [percent(share) if share >= 0.04 and not style.pattern else "" for share in rows.values()]
        shape = {"y": list(rows), "x": plot.rounded(rows.values()), "text": texts, **plot.TEXT_INSIDE}
        hover = f"{plot.label(client or '')} {style.name}: %{{x:.1%}}"
        bars.append(plot.slot_bars(kind, client, run.pens, hover, shape | {"textangle": 0, "width": 0.7}))
    clients, kinds = {client for _, client in parts}, {kind for kind, _ in parts} - {"serving"}
    bars += [key for _, key in plot.slot_keys(run.pens, clients, kinds)]
    names = [
        plot.label(cell_name(cell.cell, cell.settings) + ("" if cell.valid else ", partial"), 90, wrap=46)
        for cell in cells
    ]
    leaks = [
        {"x": 1, "xref": "paper", "xanchor": "left", "y": row, "showarrow": False, "font": {"color": plot.LEAK}}
        | {"text": f"<b>{plot.label(percent(cell.leaked_share))} leaked</b>"}
        for row, cell in enumerate(cells)
        if cell.verdict == "leak"
    ]
    x_axis, y_axis = plot.share_axis("share of all slot time", range=[0, 1]), plot.rows_axis(names)
    height_px = len(cells) * (44 if len(cells) < 8 else 32)
    chart = plot.chart("", bars, height_px, barmode="stack", xaxis=x_axis, yaxis=y_axis, annotations=leaks)
    chart.figure["layout"]["legend"] |= {"itemclick": False, "itemdoubleclick": False}
    chart.figure["layout"]["margin"]["r"] = 96 if leaks else 24
    return Section(
        "Where the slot time went",
        "Every second of every slot, by whom it served. Plain colour is work for a client that was still there.",
        [Panel("", [chart])],
        [views.states_table(run.summary)],
        note=left_out(measured, MAX_BARS),
    )


def _parts(cell: CellSummary) -> dict[tuple[str, str | None], float]:
    states = cell.states or {}
    parts: dict[tuple[str, str | None], float] = {}
    for name, client in cell.clients.items():
        for state in ("serving", "blocked"):
            parts[state, name] = (client.states or {}).get(state, 0)
        parts["leaked" if client.verdict == "leak" else "unproven", name] = client.leaked_share or 0
    leaked = cell.leaked_share or 0
    left_stuck = leaked * (cell.leaked_s_by_cause or {}).get("stuck", 0) / (cell.leaked_s or 1)
    parts["grace", None] = states["orphaned"] + states["pinned"] - (leaked - left_stuck)
    parts["stuck", None] = states["stuck"] - left_stuck
    return parts | {(state, None): states[state] for state in ("foreign", "unobserved", "idle")}
