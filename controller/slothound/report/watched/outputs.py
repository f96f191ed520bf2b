"""A watch's summary.json, its reports and its terminal review. They read the periods' summaries, and no raw sample."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from slothound.analysis.model import Finding
from slothound.analysis.watched.episodes import varied
from slothound.analysis.watched.folder import FolderPeriods
from slothound.analysis.watched.model import PeriodSummary, WatchSummary
from slothound.analysis.watched.whole import summarise_watch
from slothound.records.reader import SUMMARY
from slothound.records.watch_folder import WatchFolder
from slothound.report.files import json_text, write_text
from slothound.report.layout import SIMULATED, document, print_findings, print_table
from slothound.report.table import markdown_text, plain
from slothound.report.watched import tables
from slothound.report.watched.replay import next_steps
from slothound.report.watched.watch_wording import explain_verdict, facts_of, headline, watch_findings

TERMINAL_ROWS = 8


def worded_summary(folder: WatchFolder, periods: Iterable[PeriodSummary]) -> WatchSummary:
    """With its findings, and without its cells."""
    summary = summarise_watch(folder.info, periods)
    findings = watch_findings(summary, facts_of(summary, folder.info.server))
    return replace(summary, reason=explain_verdict(summary.reason), findings=findings)


def summary_json(summary: WatchSummary, periods: Iterable[PeriodSummary]) -> Iterator[str]:
    """In pieces, with a line for each cell."""
    before, _, after = json_text(summary).rpartition("[]")
    yield f"{before}["
    for index, period in enumerate(periods):
        cell = replace(period, reason=explain_verdict(period.reason), episodes=[])
        yield f"{',' * bool(index)}\n    {msgspec.json.encode(cell).decode()}"
    yield f"\n  ]{after}"


def write_summary(folder: WatchFolder) -> None:
    """Of the periods that have ended."""
    periods = FolderPeriods(folder, with_open=False)
    write_text(folder.path / SUMMARY, summary_json(worded_summary(folder, periods), periods))


def review(folder: WatchFolder, console: Console) -> None:
    """Prints the short report first, since a folder may be full or another user's, and then writes them all."""
    from slothound.report.watched.page import review_html  # the watching process needs it only at its end

    periods = FolderPeriods(folder)
    summary, by_time = worded_summary(folder, periods), tables.period_tables(folder.info, periods)
    title, about, steps = tables.title(folder.info), tables.subtitle_parts(summary), next_steps(folder, summary)
    episodes = tables.episodes_table("The worst episodes", varied(summary.episodes, TERMINAL_ROWS), summary)
    main = [table for table in (episodes, tables.clients_table(summary), by_time[0]) if table.rows]
    details = [each for each in (*by_time[1:], tables.states_table(summary), tables.gaps_table(summary)) if each.rows]

    *server, span = about
    console.print(Text.assemble("\n", (plain(title), "bold"), "\n", (span, "dim")))
    console.print(Text(plain(" · ".join(server)), style="dim"))
    if summary.simulated:
        print_findings([Finding(kind="simulated", label="SIMULATED", tone="warning", sentence=SIMULATED)], console)
    console.print()
    console.print(Text(plain(headline(summary)), style="bold"), end="\n\n")
    print_findings(summary.findings, console)
    for table in main:
        print_table(table.first(TERMINAL_ROWS, "in report.html"), console)

    lead = f"{' · '.join(about)}. {headline(summary)}"
    markdown = document(title, lead, summary.simulated, summary.findings, main, details)
    if steps.commands:
        markdown += f"\n### Replay and tune\n\n{markdown_text(steps.lead)}\n\n"
        markdown += "".join(f"    {line}\n" for line in steps.commands)
    write_text(folder.path / SUMMARY, summary_json(summary, periods))
    write_text(folder.path / "report.md", markdown)
    write_text(folder.path / "report.html", review_html(folder, summary, periods, steps, by_time))
