"""comparison.html: each change with its interval, and the two runs' slot timelines one above the other."""

import math
from collections.abc import Iterator, Sequence

from slothound.analysis.statistics.differences import is_worse
from slothound.figure_table import figure_label, figure_spec
from slothound.formatting import capitalized, cell_name, percent
from slothound.report.findings.comparison_wording import CellComparison, Comparison
from slothound.report.findings.sweep_wording import describe
from slothound.report.html import plot, run_facts, timeline
from slothound.report.html.page import Chart, Page, Panel, Section, render
from slothound.report.html.reported_run import MAX_CELLS, ReportedRun
from slothound.report.table import Column, Table

MAX_FIGURES = 40
EDGE = 2.0  # the axis ends at a change of 200%, or one huge change would flatten the others
_PENS = {"regression": plot.Pen(plot.LEAK, "diamond"), "improvement": plot.Pen("#0072b2", "square")}
_OTHER = plot.Pen("#7b8794")


def comparison_html(comparison: Comparison, tables: Sequence[Table], runs: tuple[ReportedRun, ReportedRun]) -> str:
    cells = sorted(comparison.cells, key=lambda cell: (not cell.regressions, not cell.open_questions))[:MAX_CELLS]
    note = f"{MAX_CELLS} of {len(comparison.cells):,} cells are drawn." * (len(comparison.cells) > MAX_CELLS)

    def panel(cell: CellComparison, charts: Iterator[Chart]) -> Panel:
        title = capitalized(cell_name(cell.new_cell, cell.settings))
        flag = "regression" if cell.regressions else "not proven" if cell.open_questions else ""
        return Panel(title, list(charts), folded=cell is not cells[0], flag=flag)

    base, new = (run_facts.facts(run.folder.info) for run in runs)
    columns = [Column(title, numeric=False) for title in ("", "base", "new")]
    facts = Table("The two runs", columns, [[name, base.get(name, ""), new.get(name, "")] for name in base | new])
    sections = [
        Section(
            "What changed",
            "A change counts when its whisker is clear of zero and its point lies outside the shaded tolerance. "
            "Shares change by points, and everything else relative to the base run.",
            [panel(cell, _changes(cell, comparison.tolerance)) for cell in cells],
            tables,
            note=note,
        ),
        Section("Slot timeline", timeline.LEAD, [panel(cell, _timelines(cell, runs)) for cell in cells], note=note),
        Section(facts.title, tables=[facts]),
    ]
    subtitle, question = comparison.subtitle, "Did anything get worse?"
    return render(Page(comparison.name, subtitle, sections, comparison.findings, question, comparison.simulated))


def _changes(cell: CellComparison, tolerance: float) -> Iterator[Chart]:
    scaled = [
        (change, scale)
        for change in sorted(cell.changes, key=lambda change: change.judgement not in _PENS)
        if (scale := 1 if figure_spec(change.difference.path).is_share else change.difference.base)
    ][:MAX_FIGURES]
    if not scaled:
        return
    data, named, reach = [], set(), max(0.1, 2 * tolerance)
    for row, (change, scale) in enumerate(scaled):
        each, pen = change.difference, _PENS.get(change.judgement, _OTHER)
        harm = abs(each.new - each.base) / scale * (1 if is_worse(each) else -1)
        flipped = figure_spec(each.path).better == "higher"
        least, most = (each.low, each.high) if figure_spec(each.path).is_share else (each.change_low, each.change_high)
        ends = (-math.inf if least is None else least, math.inf if most is None else most)
        low, high = sorted(min(2 * EDGE, max(-2 * EDGE, -end if flipped else end)) for end in ends)
        at = min(EDGE, max(-EDGE, harm))
        reach = max(reach, abs(at))
        name = change.judgement if change.judgement in _PENS else "no proven change"
        whisker = {"array": [max(0, high - at)], "arrayminus": [max(0, at - low)], "color": pen.colour, "width": 3}
        point = {"x": [at], "y": [row], "error_x": whisker, "text": plot.label(describe(each), 160)}
        legend = {"name": name, "legendgroup": name, "showlegend": name not in named}
        data.append(pen.style() | point | legend | {"mode": "markers", "hoverinfo": "text"})
        named.add(name)
    ticks = [step * round(reach, 1) / 2 for step in range(-2, 3)]
    names = [f"{percent(abs(tick))} {'worse' if tick > 0 else 'better'}" if tick else "same" for tick in ticks]
    band = {"type": "rect", "x0": -tolerance, "x1": tolerance, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    band |= {"fillcolor": "#eef1f5", "line": {"width": 0}}
    x_axis = plot.axis("change from the base run", range=[-1.25 * reach, 1.25 * reach], tickvals=ticks, ticktext=names)
    y_axis = plot.rows_axis([plot.label(figure_label(change.difference.path)) for change, _ in scaled])
    caption = "A whisker that runs off the chart is open, or longer than the axis."
    caption += " A change of over 200% is drawn at 200%." * (reach == EDGE)
    yield plot.chart("", data, 24 * len(scaled), caption, xaxis=x_axis, yaxis=y_axis, shapes=[band])


def _timelines(cell: CellComparison, runs: tuple[ReportedRun, ReportedRun]) -> Iterator[Chart]:
    for title, run, number in zip(("Base", "New"), runs, (cell.base_cell, cell.new_cell), strict=True):
        summary = next(each for each in run.summary.cells if each.cell == number)
        yield from timeline.leakiest(run.attempts_of(summary), plot.client_pens([*runs[1].pens, *runs[0].pens]), title)
