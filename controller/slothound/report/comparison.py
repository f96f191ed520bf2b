"""A comparison of two runs, on the terminal and in files."""

from pathlib import Path

from rich.console import Console

from slothound.analysis.comparison import Change, Comparison
from slothound.analysis.wording import between, cell_name, figure_name, format_for, percent, signed_percent
from slothound.report import terminal
from slothound.report.files import json_text, write_text
from slothound.report.html.cells import Run
from slothound.report.html.comparison import comparison_html
from slothound.report.junit import Case, junit_xml
from slothound.report.markdown import document
from slothound.report.table import Column, Table

_ALWAYS_SHOWN = ("tokens_per_s", "leaked_share")


def subtitle(comparison: Comparison) -> str:
    return f"{comparison.new} against {comparison.base}, tolerance {percent(comparison.tolerance)}"


def changes_table(comparison: Comparison, every: bool = True) -> Table:
    """Without `every`: throughput, the leak, and what changed beyond the tolerance."""
    columns = [Column("cell"), Column("figure", numeric=False), Column("base"), Column("new"), Column("change")]
    columns += [Column("interval", spare=1), Column("result", numeric=False)]
    rows = [
        [str(cell.new_cell) if len(comparison.cells) > 1 else "", *_row(change)]
        for cell in comparison.cells
        for change in cell.changes
        if every or change.judgement in ("regression", "improvement") or change.difference.path in _ALWAYS_SHOWN
    ]
    return Table(
        "Differences", columns, rows, "The intervals are widened to hold together, at 95%."
    ).without_empty_columns()


def _row(change: Change) -> list[str]:
    each = change.difference
    show = format_for(each.path)
    # A share changes by points, and so does anything that was zero.
    scale = 1 if show is percent or not each.base else each.base

    def signed(value: float | None) -> str:
        if value is not None and show is percent:
            return f"{value * 100:+z.1f} pt"
        return signed_percent(value / scale) if value is not None and each.base else show(value)

    bounds = between((each.low, each.high), signed)
    return [
        figure_name(each.path),
        show(each.base),
        show(each.new),
        signed(each.new - each.base),
        bounds,
        change.judgement,
    ]


def print_comparison(comparison: Comparison, console: Console) -> None:
    terminal.print_heading(comparison.name, subtitle(comparison), comparison.simulated, console)
    terminal.print_findings(comparison.findings, console)
    if (table := changes_table(comparison, every=False)).rows:
        terminal.print_table(table, console)


def write_comparison(comparison: Comparison, folder: Path, runs: tuple[Run, Run]) -> None:
    tables = [changes_table(comparison)] if comparison.cells else []
    page = document(comparison.name, subtitle(comparison), comparison.simulated, comparison.findings, tables)
    cases = [
        Case(
            cell_name(cell.new_cell, cell.settings),
            "no regression",
            "failure" if cell.regressions else "pass",
            "; ".join(cell.regressions),
        )
        for cell in comparison.cells
    ] or [Case("runs", "can be compared", "error", comparison.findings[0].sentence)]
    cases += [Case("not compared", text, "skipped", text) for text in comparison.skipped]
    write_text(folder / "comparison.json", json_text(comparison))
    write_text(folder / "comparison.md", page)
    write_text(folder / "comparison.html", comparison_html(comparison, subtitle(comparison), tables, runs))
    write_text(folder / "comparison.xml", junit_xml(comparison.name, cases, comparison.simulated))
