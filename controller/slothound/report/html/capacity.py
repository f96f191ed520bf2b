"""A capacity search: each gate's figure against the load, with its target drawn, and pass or fail at each step."""

from collections.abc import Iterator
from typing import Any

from slothound.analysis.model import AloneBreach, Capacity, Summary
from slothound.figure_table import figure_spec
from slothound.formatting import capitalized, format_for, load_text, plural, seconds, setting_name, settings_text
from slothound.report.capacity_table import MeasuredLoad, measured_loads, steps_tables, targets_of
from slothound.report.findings.capacity.cause import TIME_NAMES, gate_path, target_name
from slothound.report.findings.gate_wording import gate_outcome
from slothound.report.html import plot
from slothound.report.html.page import Chart, Panel, Section
from slothound.report.html.plot import Pen, Trace
from slothound.report.html.reported_run import some_drawn
from slothound.scenario.gates import parse_gate

MAX_SEARCHES = 12
LOG_BEYOND = 5  # times the target: on a plain scale, such a figure would flatten the steps near the limit
_MEETS = "#00785a"
_MARKS = {
    "pass": ("pass", Pen(_MEETS, "circle")),
    "fail": ("fail", Pen(plot.LEAK, "x")),
    "unknown": ("not proven", Pen("#8a6100", "diamond-open")),
}


def capacity(summary: Summary) -> Section:
    panels = [
        Panel(capitalized(settings_text(found.settings)), list(_charts(found, summary)), folded=index > 0)
        for index, found in enumerate(summary.capacity[:MAX_SEARCHES])
    ]
    note = (
        "Each target is a gate of the scenario, and each step is a cell: one load, measured on its own. A step passes "
        "only if it is proven to meet every target. Whiskers are 95% intervals."
    )
    note += some_drawn(MAX_SEARCHES, len(summary.capacity), "searches")
    return Section("Latency against load", panels=panels, tables=steps_tables(summary, bars=False), note=note)


def _charts(found: Capacity, summary: Summary) -> Iterator[Chart]:
    if found.alone:
        yield _alone_chart(found.alone)
    loads = measured_loads(found, summary)
    # A share that is zero throughout needs no chart.
    drawn = [text for text in targets_of(found, loads) if any(load.cell.figure(gate_path(text)) for load in loads)]
    for text in drawn:
        yield _chart(found, loads, text, half=len(drawn) > 1)


def _chart(found: Capacity, loads: list[MeasuredLoad], text: str, half: bool) -> Chart:
    path, limit = gate_path(text), float(parse_gate(text).value)
    spec, top = figure_spec(path), 1.08 * loads[-1].value
    points = [(load, gate) for load in loads if (gate := load.gate(text)) and gate.value is not None]
    values = [gate.value or 0 for _, gate in points]
    line = {"mode": "lines", "line": {"color": "#a3adb8", "width": 1.5}, "hoverinfo": "skip"}
    data = [line | {"x": [load.value for load, _ in points], "y": plot.rounded(values)}]
    for status in _MARKS:
        if own := [(load, gate) for load, gate in points if gate.status == status]:
            figures, bounds = [gate.value for _, gate in own], [load.cell.bounds.get(path) for load, _ in own]
            hover = [f"{load_text(found.key, load.value)}: {text} {gate_outcome(gate)}" for load, gate in own]
            whiskers = plot.error_bars(figures, bounds, _MARKS[status][1].colour)
            data.append(_marks(status, [load.value for load, _ in own], figures, hover) | {"error_y": whiskers})
    shapes = [_target(limit, format_for(path)(limit))]
    if found.value is not None:
        shapes.append(_capacity_line(found.key, found.value, top))
    if spec.unit == "seconds":
        y_axis = _time_axis(values, limit)
    else:
        y_axis = (plot.share_axis if spec.is_share else plot.axis)(spec.unit, range=[0, 1.15 * max(limit, *values)])
    first = found.limit is not None and found.limit.gate.gate == text
    x_axis = plot.axis(plot.label(setting_name(found.key)), range=[0, top], nticks=min(9, 2 + round(top)))
    title = f"{'The target that breaks first' if first else 'Target'}: {target_name(text)}"
    return _fixed(title, data, half, x_axis, y_axis, shapes)


def _alone_chart(alone: AloneBreach) -> Chart:
    tried = {"fail": (alone.prompt_tokens, alone.measured_s)}
    if alone.fits_prompt_tokens is not None and alone.fits_s is not None:
        tried["pass"] = (alone.fits_prompt_tokens, alone.fits_s)
    data = [
        _marks(status, [tokens], [time_s], [f"{plural(tokens, 'token')}: {seconds(time_s)}"])
        for status, (tokens, time_s) in tried.items()
    ]
    x_axis = plot.axis("prompt tokens", range=[0, 1.15 * alone.prompt_tokens])
    y_axis = _time_axis([time_s for _, time_s in tried.values()], alone.limit_s)
    title = f"{capitalized(TIME_NAMES.get(alone.figure, alone.figure))} of one request alone"
    return _fixed(title, data, False, x_axis, y_axis, [_target(alone.limit_s, seconds(alone.limit_s))])


def _fixed(title: str, data: list[Trace], half: bool, x_axis: Trace, y_axis: Trace, shapes: list[Trace]) -> Chart:
    """It does not zoom, so that a swipe over it scrolls the page."""
    axes: Trace = {"xaxis": x_axis | {"fixedrange": True}, "yaxis": y_axis | {"fixedrange": True}}
    return plot.chart(title, data, 190, half=half, shapes=shapes, dragmode=False, **axes)


def _marks(status: str, x: list[float], y: list[float | None], hover: list[str]) -> Trace:
    name, pen = _MARKS[status]
    marker = {"color": pen.colour, "symbol": pen.symbol, "size": 11}
    texts = {"text": [plot.label(each, 200, wrap=40) for each in hover], "hoverinfo": "text"}
    return {
        "mode": "markers",
        "name": name,
        "x": x,
        "y": plot.rounded(y),
        "marker": marker,
        "cliponaxis": False,
    } | texts


def _time_axis(times_s: list[float], limit_s: float) -> dict[str, Any]:
    if min(limit_s, *times_s) > 0 and max(times_s) > LOG_BEYOND * limit_s:
        return plot.log_time_axis("time", [limit_s, *times_s])
    return plot.axis("seconds", range=[0, 1.3 * max(limit_s, *times_s)])


def _target(limit: float, shown: str) -> Trace:
    label = {"text": plot.label(f"target {shown}"), "textposition": "start", "yanchor": "bottom"}
    place = {"xref": "paper", "x0": 0, "x1": 1, "y0": limit, "y1": limit}
    return {"type": "line", "line": {"color": plot.INK, "width": 1.5, "dash": "dash"}, "label": label, **place}


def _capacity_line(key: str, value: float, top: float) -> Trace:
    label = {"text": plot.label(f"holds {load_text(key, value)}"), "textposition": "end", "textangle": 0}
    label |= {"yanchor": "top", "xanchor": "right" if value > top / 2 else "left"}
    place = {"yref": "paper", "x0": value, "x1": value, "y0": 0, "y1": 1, "layer": "below"}
    line = {"color": _MEETS, "width": 1.5, "dash": "dot"}
    return {"type": "line", "line": line, "label": label | {"font": {"color": _MEETS}}, **place}
