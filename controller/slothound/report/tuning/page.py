"""report.html of a tuning: the answer and its line, the confirmation, and then all that was tried."""

from collections.abc import Iterator
from dataclasses import replace

from slothound.analysis.tuning.model import Tuning
from slothound.formatting import capitalized, figure_text, listing, number, utc_time
from slothound.report.html import plot, run_facts, timeline
from slothound.report.html.page import Chart, Page, Panel, Section, render
from slothound.report.html.reported_run import ReportedRun
from slothound.report.tuning.flags import flags_text, paste_line
from slothound.report.tuning.tables import candidate_steps, candidates_table, comparison_table
from slothound.report.tuning.terminal import line_title, subtitle
from slothound.report.tuning.wording import aim_paths, label_of
from slothound.scenario.gates import parse_gate

_MOST_CHARTS, _MOST_BARS = 2, 60
_LEADER, _OTHER = "#0072b2", "#a3adb8"
_QUESTIONS = {
    "room": "Which launch flags meet the workload's limits with the most room to spare?",
    "users": "Which launch flags hold the most load within the workload's limits?",
    "speed": "Which launch flags serve the workload fastest?",
}
_TERMS = (
    "The baseline is the server as the scenario launches it. A gate is a limit that the scenario sets on a figure. "
    "A freeze is a stream that stands still while the server reads another request's prompt. Goodput counts only the "
    "tokens of answers that were delivered within the scenario's targets. p95 is the time that 95% of requests "
    "stay under."
)


def tuning_html(tuning: Tuning, run: ReportedRun) -> str:
    info, compared, tried = run.folder.info, comparison_table(tuning), candidates_table(tuning)
    aims = listing(map(label_of, aim_paths(tuning)) if tuning.goal == "speed" else tuning.aims) if tuning.aims else ""
    method = "Each candidate changed one thing in the best launch so far." + f" The aims were: {aims}." * bool(aims)
    sections = [
        Section(compared.title, tables=[compared], note=_TERMS),
        Section(tried.title, f"{tried.note} {method}", [Panel("", list(_charts(tuning)))], [replace(tried, note="")]),
        Section("Slot timeline", timeline.LEAD, [Panel("", list(_timelines(tuning, run)))]),
        run_facts.scenario(info),
        run_facts.server(info),
    ]
    page = Page(
        f"Tuning of {tuning.name}",
        f"{subtitle(tuning, run.summary)}, {utc_time(info.started_at)}",
        sections,
        run.summary.findings,
        _QUESTIONS[tuning.goal],
        tuning.simulated,
        styles=["tuning/page.css"],
        command=(line_title(tuning), paste_line(tuning.best.command)) if tuning.best.command else None,
    )
    return render(page)


def _charts(tuning: Tuning) -> Iterator[Chart]:
    """Of the aims on which the candidates differ most."""

    def spread(path: str) -> float:
        values = [value for each in tuning.candidates if (value := each.figures.get(path)) is not None]
        return 1 - min(values) / max(values) if any(values) else 0

    for path in sorted(filter(spread, aim_paths(tuning)), key=spread, reverse=True)[:_MOST_CHARTS]:
        yield _bars(tuning, path)


def _bars(tuning: Tuning, path: str) -> Chart:
    """Each bar has its name above it, where a phone has room for it."""
    steps, names = list(candidate_steps(tuning))[:_MOST_BARS], []
    values = [each.figures.get(path) for each, _ in steps]
    for place, ((each, step), value) in enumerate(zip(steps, values, strict=True), 1):
        name = flags_text(step) or "the same" if each.settings else "baseline"
        name += f" at load {number(each.load)}" * bool(each.load)
        shown = [figure_text(path, value)] * (value is not None) + [each.outcome] * (each.outcome != "measured")
        names.append(f"{place}. {plot.label(name, 44)}: <b>{', '.join(shown)}</b>")
    rows, colours = list(range(len(steps))), [_LEADER if each.led else _OTHER for each, _ in steps]
    bars = {"type": "bar", "orientation": "h", "x": plot.rounded(values), "y": rows, "width": 0.3}
    labels = {"mode": "text", "x": [0] * len(rows), "y": [row - 0.45 for row in rows], "text": names}
    data = [bars | {"marker": {"color": colours}}, labels | {"textposition": "middle right", "cliponaxis": False}]
    gates = [] if tuning.goal == "speed" else [parse_gate(aim) for aim in tuning.aims]
    limits = [float(gate.value) for gate in gates if ".".join(gate.path) == path]
    mark = {"symbol": "line-ns", "size": 11, "line": {"color": plot.LEAK, "width": 2}}
    data += [{"mode": "markers", "x": [at] * len(rows), "y": rows, "marker": mark} for at in limits]
    most = max(value for value in (*values, *limits) if value is not None)
    x_axis = plot.axis(range=[0, 1.04 * most], fixedrange=True, showticklabels=False, showgrid=False)
    y_axis = plot.axis(range=[len(rows) - 0.6, -0.8], visible=False, fixedrange=True)
    caption = "Blue took the lead, on all aims together."
    caption += "".join(f" The red mark is the limit, {figure_text(path, at)}." for at in limits)
    layout = {"xaxis": x_axis, "yaxis": y_axis, "hovermode": False, "dragmode": False}
    layout["margin"] = {"l": 2, "r": 8, "t": 6, "b": 6}
    title = label_of(path) if path.startswith("clients.") else capitalized(label_of(path))
    return plot.chart(title, data, 34 * len(rows) - 30, caption, True, **layout)


def _timelines(tuning: Tuning, run: ReportedRun) -> Iterator[Chart]:
    """Of the first round, in which both had the same requests."""
    cells = {cell.cell: cell for cell in run.summary.cells}
    for launch in (tuning.baseline, tuning.challenger):
        if launch and launch.cell in cells:
            title = f"With {flags_text(launch.settings)}" if launch.settings else "The baseline"
            yield from timeline.leakiest(run.attempts_of(cells[launch.cell])[:1], run.pens, title)
