"""Lays out any report's findings and tables, on the terminal and as Markdown. It imports neither polars nor numpy."""

import re
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from slothound.analysis.model import Finding
from slothound.report.table import STYLES, Table, markdown_text, plain

SIMULATED = "These figures are the simulator's, not a real server's."
MAX_ROWS = 200  # of Markdown: GitHub refuses a job summary of over 1 MiB
MAX_WIDTH = 120


def print_heading(title: str, subtitle: str, simulated: bool, console: Console) -> None:
    console.print()
    console.print(Text.assemble((plain(title), "bold"), "  ", (plain(subtitle), "dim")))
    if simulated:
        console.print(Text.assemble(("SIMULATED", STYLES["warning"]), " ", SIMULATED))
    console.print()


def print_findings(findings: Sequence[Finding], console: Console) -> None:
    indent = max((len(finding.label) for finding in findings), default=0) + 2
    width = max(20, min(console.width, MAX_WIDTH) - indent)
    for finding in findings:
        # A number stays on one line with its unit.
        text = re.sub(r"(?<=\d) (?=(m?s|[kMG]?B)\b)", "\0", plain(finding.sentence))
        lines = ("\n" + " " * indent).join(textwrap.wrap(text, width, break_on_hyphens=False)).replace("\0", " ")
        console.print(Text.assemble((finding.label.ljust(indent), STYLES[finding.tone]), lines), soft_wrap=True)


def print_table(table: Table, console: Console) -> None:
    console.print()
    console.print(Text(plain(table.title), style="bold"))
    console.print(table.rich(console.width))
    if table.note:
        console.print(Text(plain(table.note), style="dim"))


def document(
    title: str,
    subtitle: str,
    simulated: bool,
    findings: Sequence[Finding],
    tables: Sequence[Table],
    details: Sequence[Table] = (),
) -> str:
    """Markdown that is fit for a CI job summary: findings first, details folded away, and a bounded size."""
    blocks = [f"## slothound: {markdown_text(title)}", markdown_text(subtitle)]
    if simulated:
        blocks.append(f"> **SIMULATED.** {SIMULATED}")
    blocks.append("\n".join(f"- **{each.label}** {markdown_text(each.sentence)}" for each in findings[:MAX_ROWS]))
    blocks += (table.first(MAX_ROWS).markdown() for table in tables)
    if details:
        folded = (table.first(MAX_ROWS).markdown() for table in details)
        blocks += ["<details><summary>More tables</summary>", *folded, "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"
