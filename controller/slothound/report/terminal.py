"""The terminal report: the findings, and then a few tables. The files in the run folder have the rest."""

from rich.console import Console
from rich.text import Text

from slothound.analysis.gates import result_of, worst_first
from slothound.analysis.model import CellSummary, Summary
from slothound.formatting import cell_name, number, percent, plural, seconds
from slothound.report import views
from slothound.report.findings.gate_wording import VERBS, gate_outcome
from slothound.report.layout import print_findings, print_heading, print_table
from slothound.report.table import plain

MAX_FINDINGS = 12
MAX_ROWS = 24


def print_summary(summary: Summary, console: Console) -> None:
    print_heading(summary.name, views.subtitle(summary), summary.simulated, console)
    print_findings(summary.findings[:MAX_FINDINGS], console)
    if len(summary.findings) > MAX_FINDINGS:
        console.print(Text(f"{plural(len(summary.findings) - MAX_FINDINGS, 'more finding')} in report.md", style="dim"))
    for table in views.main_tables(summary):
        print_table(table.first(MAX_ROWS, "in report.md"), console)


def cell_line(cell: CellSummary) -> str:
    """One plain line for the progress log."""
    parts = [views.status(cell)]
    if not cell.valid and cell.problems:
        parts[0] += f" ({cell.problems[0].message})"
    if leakers := [name for name, client in cell.clients.items() if client.verdict == "leak"]:
        parts[0] = f"{parts[0]} by {', '.join(leakers)}" if cell.valid else f"{parts[0]}, leak by {', '.join(leakers)}"
        parts += [] if cell.leaked_share is None else [f"{percent(cell.leaked_share)} of slot time"]
    if cell.freeze and cell.freeze.stalls:
        freeze = f"a freeze of {seconds(cell.freeze.longest_s)}"
        parts = [freeze, "no leak"] if cell.valid and cell.verdict == "clean" else [*parts, freeze]
    if views.is_step(cell):  # a search asks about the gates, so only bad news of the rest is said
        worst = worst_first(cell.gates)[0]
        notable = cell.verdict == "leak" or (cell.freeze and cell.freeze.stalls)
        parts = ["pass" if worst.passed else f"{worst.gate} {gate_outcome(worst)}", *(parts if notable else ())]
    parts.append(plural(cell.requests, "request"))
    if cell.errors:
        parts.append(f"{cell.errors:,} failed")
    if timed_out := cell.outcomes["timed_out"]:
        parts.append(f"{timed_out:,} timed out")
    if cell.tokens_per_s is not None:
        parts.append(f"{number(cell.tokens_per_s)} tokens/s")
    if (inputs_per_s := cell.figure("inputs_per_s")) is not None:
        parts.append(f"{number(inputs_per_s)} inputs/s")
    if cell.ttft.n:
        parts.append(f"median TTFT {seconds(cell.ttft.p50)}")
    if cell.gates and not views.is_step(cell):
        parts.append("gates pass" if (result := result_of(*cell.gates)) == "pass" else f"a gate {VERBS[result]}")
    simulated = " [simulated]" if cell.simulated else ""
    return plain(f"{cell_name(cell.cell, cell.settings)}: {', '.join(parts)}{simulated}")
