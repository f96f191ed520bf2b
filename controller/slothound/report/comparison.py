"""A comparison of two runs, on the terminal and in files."""

from pathlib import Path

from rich.console import Console

from slothound.analysis.sweeps.comparison import Change
from slothound.figure_table import figure_label
from slothound.formatting import between, format_for, percent, signed_percent
from slothound.report.files import json_text, write_text
from slothound.report.findings.comparison_wording import Comparison
from slothound.report.html.comparison import comparison_html
from slothound.report.html.reported_run import ReportedRun
from slothound.report.layout import document, print_findings, print_heading, print_table
from slothound.report.outputs import junit_xml
from slothound.report.table import Column, Table

_ALWAYS_SHOWN = ("tokens_per_s", "goodput_tokens_per_s", "leaked_share")
_NEWS = ("regression", "improvement", "not proven")


def changes_table(comparison: Comparison, every: bool = True) -> Table:
    """Without `every`: throughput, the leak, and what changed beyond the tolerance."""
    columns = [Column("cell"), Column("figure", numeric=False), Column("base"), Column("new"), Column("change")]
    columns += [Column("interval", spare=1), Column("result", numeric=False)]
    rows = [
        [str(cell.new_cell) if cell.settings else "", *_row(change)]
        for cell in comparison.cells
        for change in cell.changes
        if every or change.judgement in _NEWS or change.difference.path in _ALWAYS_SHOWN
    ]
    note = "The intervals are widened to hold together, at 95%."
    if any(change.judgement == "fewer served" for cell in comparison.cells for change in cell.changes):
        note += " Fewer served: the time fell, but it is of the requests that got that far, and fewer did."
    return Table("Differences", columns, rows, note).without_empty_columns()


def _row(change: Change) -> list[str]:
    each = change.difference
    show = format_for(each.path)
    if show is percent:  # a share changes by points
        size, bounds = _points(each.new - each.base), between((each.low, each.high), _points)
    elif each.change is None:  # it was zero
        size, bounds = show(each.new), between((each.low and max(0, each.low), each.high), show)
    else:
        size, bounds = signed_percent(each.change), between((each.change_low, each.change_high), signed_percent)
    return [figure_label(each.path), show(each.base), show(each.new), size, bounds, change.judgement]


def _points(share: float | None) -> str:
    return f"{(share or 0) * 100:+z.1f} pt"


def print_comparison(comparison: Comparison, console: Console) -> None:
    print_heading(comparison.name, comparison.subtitle, comparison.simulated, console)
    print_findings(comparison.findings, console)
    if (table := changes_table(comparison, every=False)).rows:
        print_table(table, console)


def write_comparison(comparison: Comparison, folder: Path, runs: tuple[ReportedRun, ReportedRun]) -> None:
    tables = [changes_table(comparison)] if comparison.cells else []
    page = document(comparison.name, comparison.subtitle, comparison.simulated, comparison.findings, tables)
    write_text(folder / "comparison.json", json_text(comparison))
    write_text(folder / "comparison.md", page)
    write_text(folder / "comparison.html", comparison_html(comparison, tables, runs))
    junit = junit_xml(comparison.name, comparison.checks, comparison.simulated, comparison.subtitle)
    write_text(folder / "comparison.xml", junit)
