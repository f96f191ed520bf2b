"""report.md, which is fit for a CI job summary: findings first, details folded away, and a bounded size."""

from collections.abc import Sequence

from slothound.analysis.model import Finding, Summary
from slothound.report import views
from slothound.report.table import Table, markdown_text

MAX_ROWS = 200  # GitHub refuses a job summary of over 1 MiB


def summary_markdown(summary: Summary) -> str:
    tables, details = views.main_tables(summary), views.detail_tables(summary)
    return document(summary.name, views.subtitle(summary), summary.simulated, summary.findings, tables, details)


def document(
    title: str,
    subtitle: str,
    simulated: bool,
    findings: Sequence[Finding],
    tables: Sequence[Table],
    details: Sequence[Table] = (),
) -> str:
    blocks = [f"## slothound: {markdown_text(title)}", markdown_text(subtitle)]
    if simulated:
        blocks.append(f"> **SIMULATED.** {views.SIMULATED}")
    blocks.append("\n".join(f"- **{each.label}** {markdown_text(each.sentence)}" for each in findings[:MAX_ROWS]))
    blocks += (table.first(MAX_ROWS).markdown() for table in tables)
    if details:
        folded = (table.first(MAX_ROWS).markdown() for table in details)
        blocks += ["<details><summary>More tables</summary>", *folded, "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"
