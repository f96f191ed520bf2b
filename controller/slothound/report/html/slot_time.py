"""The sections on slots: each cell's timeline, and where its slot time went."""

from collections import defaultdict

from slothound.analysis.model import CellSummary
from slothound.formatting import cell_name, percent
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Chart, Panel, Section
from slothound.report.html.plot import BAR_STYLES
from slothound.report.html.reported_run import ReportedRun, left_out
from slothound.report.html.timeline import LEAD, MAX_KEYS, has_timeline, leakiest

MAX_BARS = 40


def timelines(run: ReportedRun) -> Section:
    def charts(cell: CellSummary) -> list[Chart]:
        return [leakiest([each for each in run.attempts_of(cell) if has_timeline(each)], run.pens)]

    cells = [cell for cell in run.ranked if any(map(has_timeline, run.attempts_of(cell)))]
    return Section("Slot timeline", LEAD, run.panels(charts, cells, unfolded=2, flag_all=True), note=left_out(cells))


def shares(run: ReportedRun) -> Section:
    measured = [cell for cell in run.ranked if cell.states]
    cells = sorted(measured[:MAX_BARS], key=lambda cell: cell.cell)
    if not cells:
        return Section("")
    parts: defaultdict[tuple[str, str | None], dict[int, float]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        for part, share in _parts(cell).items():
            if share > 1e-6:
                parts[part][row] = share
    order = list(BAR_STYLES)
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "meta": {"look": kind, "client": client},
            "y": list(rows),
            "x": plot.rounded(rows.values()),
            "text": [
                percent(share) if share >= 0.04 and not BAR_STYLES[kind].pattern else "" for share in rows.values()
            ],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "width": 0.7,
            "marker": BAR_STYLES[kind].marker(run.pens[client].colour if client else plot.QUIET),
            "hovertemplate": f"{plot.label(client or '')} {BAR_STYLES[kind].name}: %{{x:.1%}}<extra></extra>",
            "showlegend": False,
        }
        for (kind, client), rows in sorted(parts.items(), key=lambda item: order.index(item[0][0]))
    ]
    clients, kinds = {client for _, client in parts}, {kind for kind, _ in parts} - {"serving"}
    keys = [
        plot.legend_key(plot.label(name), {"color": pen.colour}) for name, pen in run.pens.items() if name in clients
    ]
    keys = keys[:MAX_KEYS] + [
        plot.legend_key(BAR_STYLES[kind].name, BAR_STYLES[kind].marker("#9aa4b0")) for kind in order if kind in kinds
    ]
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
    figure = plot.figure(
        bars + keys,
        len(cells) * (44 if len(cells) < 8 else 32),
        barmode="stack",
        xaxis=plot.share_axis("share of all slot time", range=[0, 1]),
        yaxis=plot.rows_axis(names),
        annotations=leaks,
    )
    figure["layout"]["legend"] |= {"itemclick": False, "itemdoubleclick": False}
    figure["layout"]["margin"]["r"] = 96 if leaks else 24
    return Section(
        "Where the slot time went",
        "Every second of every slot, by whom it served. Plain colour is time spent on a client that was still there.",
        [Panel("", [Chart("", figure)])],
        [views.states_table(run.summary)],
        note=left_out(measured, MAX_BARS),
    )


def _parts(cell: CellSummary) -> dict[tuple[str, str | None], float]:
    states = cell.states or {}
    parts: dict[tuple[str, str | None], float] = {}
    for name, client in cell.clients.items():
        parts["serving", name] = (client.states or {}).get("serving", 0)
        parts["leaked" if client.verdict == "leak" else "unproven", name] = client.leaked_share or 0
    leaked = cell.leaked_share or 0
    left_stuck = leaked * (cell.leaked_s_by_cause or {}).get("stuck", 0) / (cell.leaked_s or 1)
    parts["grace", None] = states["orphaned"] + states["pinned"] - (leaked - left_stuck)
    parts["stuck", None] = states["stuck"] - left_stuck
    return parts | {(state, None): states[state] for state in ("foreign", "unobserved", "idle")}
