"""Figures against each swept setting, and heat maps for two. An invalid cell is a marked gap, never a zero."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

from slothound.analysis.model import CellSummary
from slothound.analysis.statistics.differences import LONGEST_FREEZE, families, settings_key, swept_keys, without
from slothound.figure_table import FIGURES, FigureSpec, figure_spec, headline_figures
from slothound.formatting import between, format_for, setting_name, setting_value, settings_text
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Chart, Panel, Section
from slothound.report.html.plot import Pen, Trace
from slothound.report.html.reported_run import ReportedRun, some_drawn

MAX_KEYS = 6
MAX_LINES = 6
MAX_CLIENTS = 8
MAX_CLIENTS_APART = 4
MAX_MAPS = 3
MAX_LABELLED = 12  # ticks of an axis, and columns of a heat map with its figures written in
# What is better when higher comes first.
OF_CELLS = sorted((each for each in headline_figures("cell") if each.chart), key=lambda each: each.better != "higher")
OF_CLIENTS = [each for each in headline_figures("client") if each.chart]
_OF_SEVERAL_CLIENTS = [FIGURES["ttft.p95"], FIGURES["total.p50"]]
_MAPPED = [FIGURES[name] for name in ("tokens_per_s", "goodput_tokens_per_s", "leaked_share", "ttft.p95")]


class Line(NamedTuple):
    name: str
    pen: Pen
    path: str
    cells: Sequence[CellSummary]


class Scale:
    """Places a setting's values: numbers where they belong, and anything else side by side."""

    def __init__(self, key: str, cells: Sequence[CellSummary]) -> None:
        self.key = key
        values = {self._identity(cell): cell.settings[key] for cell in cells if key in cell.settings}
        self.numeric = all(type(value) in (int, float) for value in values.values())
        ordered = sorted(values.items(), key=lambda item: item[1]) if self.numeric else list(values.items())
        self.values = [value for _, value in ordered]
        self.names = [plot.label(setting_value(key, value), 48, wrap=16) for value in self.values]
        self._indexes = {identity: index for index, (identity, _) in enumerate(ordered)}

    def _identity(self, cell: CellSummary) -> str:
        return settings_key({"": cell.settings[self.key]})

    def index(self, cell: CellSummary) -> int:
        return self._indexes[self._identity(cell)]

    def at(self, cell: CellSummary) -> float:
        return float(cell.settings[self.key]) if self.numeric else self.index(cell)

    def axis(self, evenly: bool = False) -> dict[str, Any]:
        title, n = plot.label(setting_name(self.key)), len(self.values)
        step = -(-n // MAX_LABELLED)
        if evenly or not self.numeric:
            ticks = {"tickvals": list(range(n))[::step], "ticktext": self.names[::step]}
            return plot.axis(title, range=[-0.5, n - 0.5], showgrid=False, zeroline=False, **ticks)
        ticks = {"tickvals": self.values[::step], "ticktext": self.names[::step]}
        if n > 2 and 0 < 8 * self.values[0] <= self.values[-1] and self.values[n // 2] < 0.4 * self.values[-1]:
            return plot.axis(f"{title} (log scale)", type="log", **ticks)
        return plot.axis(title, zeroline=False, **ticks)


def sweeps(run: ReportedRun) -> Section:
    cells = run.summary.cells
    scales = [scale for key in swept_keys(cells) if len((scale := Scale(key, cells)).values) > 1]
    panels = [
        Panel(f"Against {setting_name(scale.key)}", list(_against(run, scale)), folded=index > 0)
        for index, scale in enumerate(sorted(scales, key=lambda scale: -len(scale.values))[:MAX_KEYS])
    ]
    pairs = islice(combinations(scales, 2), MAX_MAPS)
    panels += [_heat_maps(cells, *pair, folded=index > 0) for index, pair in enumerate(pairs)]
    return Section(
        "The sweep",
        "Whiskers are 95% intervals, and for leaked time the bounds that the polls allow. A hollow point has no "
        "upper bound, for too few samples, or comes from an interrupted cell. Times are of the requests that got that "
        "far, so where many fail or leave they flatter the server.",
        sorted(panels, key=lambda panel: panel.folded),
        note=some_drawn(MAX_KEYS, len(scales), "settings"),
    )


def _value(cell: CellSummary, path: str) -> float | None:
    return None if figure_spec(path).needs_verdict and cell.verdict == "unknown" else cell.figure(path)


def _against(run: ReportedRun, scale: Scale) -> Iterator[Chart]:
    every = families(run.summary.cells, scale.key)
    count = min(len(every), MAX_LINES)
    groups = [sorted(every[i * (len(every) - 1) // max(1, count - 1)], key=scale.at) for i in range(count)]
    note = f"{count} of {len(every):,} combinations of the other settings are drawn." * (len(every) > count)

    def by_family(path: str) -> list[Line]:
        names = [settings_text(without(group[0].settings, scale.key)) if count > 1 else "" for group in groups]
        return [Line(names[i], plot.neutral_pen(i), path, group) for i, group in enumerate(groups)]

    # A paced reader's times measure its own reading.
    clients = [*dict.fromkeys(n for group in groups for cell in group for n, c in cell.clients.items() if not c.paced)]
    wanted = [(spec, by_family(spec.name), note) for spec in OF_CELLS]
    limit = MAX_CLIENTS if count == 1 else MAX_CLIENTS_APART
    some = note + some_drawn(limit, len(clients), "clients")
    if count == 1:
        for spec in OF_CLIENTS:
            lines = [Line(name, run.pens[name], f"clients.{name}.{spec.name}", groups[0]) for name in clients]
            wanted.append((spec, lines[:limit], some))
    else:
        for name in clients[:limit]:
            for spec in OF_CLIENTS if len(clients) == 1 else _OF_SEVERAL_CLIENTS:
                titled = spec._replace(chart=f"{spec.chart}: {name}")
                wanted.append((titled, by_family(f"clients.{name}.{spec.name}"), some))
    for spec, lines, caption in wanted:
        if drawn := [line for line in lines if any(_value(cell, line.path) is not None for cell in line.cells)]:
            # A share or a freeze that is zero throughout needs no chart.
            if (spec.is_share or spec.name == LONGEST_FREEZE) and not any(
                _value(cell, spec.name) for group in groups for cell in group
            ):
                continue
            invalid = [cell for group in groups for cell in group if not (cell.valid or cell.partial)]
            yield _chart(spec, scale, drawn, invalid, caption)


def _chart(spec: FigureSpec, scale: Scale, lines: list[Line], invalid: list[CellSummary], caption: str) -> Chart:
    spread = 0 if scale.numeric else min(0.08, 0.5 / len(lines))  # so that whiskers do not hide each other
    data = [_line(line, scale, (index - (len(lines) - 1) / 2) * spread) for index, line in enumerate(lines)]
    if invalid:
        places = {"x": [scale.at(cell) for cell in invalid], "y": [0.5] * len(invalid), "yaxis": "y2"}
        hover = {"text": [f"cell {cell.cell} is invalid" for cell in invalid], "hoverinfo": "text"}
        cross = {"symbol": "x-thin-open", "size": 10, "color": plot.LEAK, "line": {"width": 2}}
        data.append({"mode": "markers", "name": "invalid cell", **places, **hover, "marker": cross})
    y_axis = (plot.share_axis if spec.is_share else plot.axis)(spec.unit, rangemode="tozero")
    unseen = {"overlaying": "y", "range": [0, 10], "visible": False}  # keeps the crosses just above the x axis
    return plot.chart(spec.chart, data, 190, caption, half=True, xaxis=scale.axis(), yaxis=y_axis, yaxis2=unseen)


def _line(line: Line, scale: Scale, shift: float) -> Trace:
    values = [_value(cell, line.path) for cell in line.cells]
    bounds = [cell.bounds.get(line.path) for cell in line.cells]
    show, style = format_for(line.path), line.pen.style()
    style["marker"]["symbol"] = [
        line.pen.symbol + "-open" * (cell.partial or bool(interval and interval[1] is None))
        for cell, interval in zip(line.cells, bounds, strict=True)
    ]
    return style | {
        "mode": "lines+markers" if scale.numeric else "markers",
        "name": plot.label(line.name),
        "x": [scale.at(cell) + shift for cell in line.cells],
        "y": plot.rounded(values),
        "error_y": plot.error_bars(values, bounds, line.pen.colour),
        "text": [
            plot.label(f"cell {cell.cell}: {show(value)}" + (f" ({between(interval, show)})" if interval else ""))
            for cell, value, interval in zip(line.cells, values, bounds, strict=True)
        ],
        "hoverinfo": "text+name" if line.name else "text",
        "cliponaxis": False,
    }


def _heat_maps(cells: Sequence[CellSummary], one: Scale, other: Scale, folded: bool) -> Panel:
    across, down = sorted((one, other), key=lambda scale: -len(scale.values))
    planes: dict[str, list[CellSummary]] = {}
    for cell in cells:
        if across.key in cell.settings and down.key in cell.settings:
            planes.setdefault(settings_key(without(without(cell.settings, across.key), down.key)), []).append(cell)
    plane = max(planes.values(), key=len, default=[])
    rest = without(without(plane[0].settings, across.key), down.key) if plane else {}
    specs = [each for each in _MAPPED if any(_value(cell, each.name) for cell in plane)]
    title = f"{setting_name(across.key)} and {setting_name(down.key)} together"
    charts = [_heat_map(spec, plane, across, down) for spec in specs]
    return Panel(f"{title}, with {settings_text(rest)}" if rest else title, charts, folded)


def _heat_map(spec: FigureSpec, cells: Sequence[CellSummary], across: Scale, down: Scale) -> Chart:
    values: list[list[float | None]] = [[None] * len(across.values) for _ in down.values]
    texts = [[""] * len(across.values) for _ in down.values]
    for cell in cells:
        row, column = down.index(cell), across.index(cell)
        value = values[row][column] = _value(cell, spec.name)
        too_few = spec.name == "ttft.p95" and bool(value) and "p95" in cell.ttft.too_few
        shown = format_for(spec.name)(value) + views.TOO_FEW * too_few
        texts[row][column] = plot.label(shown if cell.valid else views.status(cell))
    trace = {
        "type": "heatmap",
        "z": [plot.rounded(row) for row in values],
        "text": texts,
        "texttemplate": "%{text}" if len(across.values) <= MAX_LABELLED else "",
        "hoverinfo": "text",
        "colorscale": [[0, "#f1f4f8"], [1, plot.LEAK if spec.name == "leaked_share" else "#1f3a5f"]],
        "zmin": 0,
        "zmax": max(value or 0 for row in values for value in row),
        "xgap": 2,
        "ygap": 2,
        "colorbar": {"title": {"text": spec.unit, "side": "right"}, "thickness": 10, "outlinewidth": 0}
        | ({"tickformat": ".3~%"} if spec.is_share else {}),
    }
    height_px = min(320, 70 + 30 * len(down.values))
    x_axis, y_axis = across.axis(evenly=True), down.axis(evenly=True)
    caption = f"Over all clients that read at full speed. {views.TOO_FEW} Too few samples." * (spec in OF_CLIENTS)
    return plot.chart(spec.chart, [trace], height_px, caption, half=True, xaxis=x_axis, yaxis=y_axis)
