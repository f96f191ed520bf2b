"""A run's findings: sentences that an operator can repeat, the weightiest first. Every report renders the same ones."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from slothound.analysis.findings import answers as answer_findings
from slothound.analysis.findings import leaks as leak_findings
from slothound.analysis.findings import run as run_findings
from slothound.analysis.findings import sweeps as sweep_findings
from slothound.analysis.findings.cautions import cautions
from slothound.analysis.findings.grouping import grouped
from slothound.analysis.findings.settings import setting_effects
from slothound.analysis.model import CellSummary, Finding, Job, Recovery, Summary, Tone
from slothound.formatting import cell_name, count, number, percent, plural, seconds, settings_text
from slothound.records.types import RunInfo

CELLS_LISTED = 6
_LONGER = re.compile(r"use a longer `duration`|raise `drain`")


def findings(summary: Summary, info: RunInfo) -> list[Finding]:
    cells = summary.cells
    if not cells:
        return [Finding(kind="invalid", label="NO DATA", tone="bad", sentence="The run ended before any cell began.")]
    by_number = {cell.cell: cell for cell in cells}
    verdicts = [*leak_findings.other_verdicts(cells)]
    others = [
        *setting_effects(summary),
        *grouped(cells, answer_findings.own_timeouts),
        *grouped(cells, answer_findings.latency),
    ]
    found = [
        *leak_findings.leaks(cells),
        *grouped(cells, answer_findings.harm_from_hang_ups),
        *run_findings.nothing_served(summary),
        *run_findings.problems(cells),
        *run_findings.unmet_gates(summary),
        *run_findings.unfinished(summary),
        # A search overloads the server on purpose, so its answer comes before the failures that it caused.
        *(sweep_findings.capacity(each, by_number) for each in summary.capacity),
        *grouped(cells, answer_findings.missing_answers),
        *sorted([*_recovery(cells), *_jobs(cells)], key=lambda finding: finding.tone != "bad"),
        *grouped(cells, answer_findings.wrong_answers),
        *run_findings.met_gates(summary),
        *filter(None, map(sweep_findings.streaming, summary.streaming)),
        *(sweep_findings.timeout(each, by_number) for each in summary.timeouts),
        *_abandonment(cells),
        # Where nobody hung up, the run was not about leaks, and a clean bill is its least news.
        *(verdicts + others if any(cell.hang_ups for cell in cells) else others + verdicts),
        *grouped(cells, cautions),
    ]
    if info.command == "ui":  # such a run lasts until Stop, so it has no `duration` or `drain` to raise
        return [replace(each, sentence=_LONGER.sub("let it run longer", each.sentence)) for each in found]
    return found


def _each_cell(kind: str, lead: str, results: list[tuple[CellSummary, str]], tone: Tone) -> Finding:
    """One sentence with a result for each cell. `results` come worst first."""
    parts = [f"{text} with {settings_text(cell.settings)}" if cell.settings else text for cell, text in results]
    more = f" ({len(results) - CELLS_LISTED} more cells are in summary.json)" if len(results) > CELLS_LISTED else ""
    text = f"{lead} {'; '.join(parts[:CELLS_LISTED])}{more}."
    return Finding(kind=kind, label=kind.upper(), tone=tone, sentence=text, cells=[cell.cell for cell, _ in results])


def _recovery(cells: list[CellSummary]) -> Iterator[Finding]:
    def say(recovery: Recovery) -> str:
        if recovery.time_s is None:
            return f"did not recover within {seconds(recovery.observed_s)}"
        return f"recovered in {seconds(recovery.time_s)}" if recovery.time_s else "recovered at once"

    found = [(cell, cell.recovery) for cell in cells if cell.recovery]
    found.sort(key=lambda pair: math.inf if pair[1].time_s is None else pair[1].time_s, reverse=True)
    if found:
        results = [(cell, say(recovery)) for cell, recovery in found]
        yield _each_cell(
            "recovery", "After the burst, the server", results, "bad" if found[0][1].time_s is None else "info"
        )


def _jobs(cells: list[CellSummary]) -> Iterator[Finding]:
    def say(job: Job) -> str:
        items = plural(job.items, "item")
        if job.completion_s is None:
            return f"had done {count(job.completed)} of {items} when the cell ended"
        if job.completed < job.items:
            return f"completed {count(job.completed)} of {items} in {seconds(job.completion_s)} and lost the rest"
        rate = "" if job.tokens_per_s is None else f" ({number(job.tokens_per_s)} tokens/s)"
        return f"did {items} in {seconds(job.completion_s)}{rate}"

    for name in dict.fromkeys(name for cell in cells for name in cell.clients):
        jobs = [(cell, job) for cell in cells if name in cell.clients and (job := cell.clients[name].job)]
        jobs.sort(key=lambda pair: (pair[1].completed / pair[1].items, -(pair[1].completion_s or math.inf)))
        if jobs:
            lost = any(job.completion_s is not None and job.completed < job.items for _, job in jobs)
            results = [(cell, say(job)) for cell, job in jobs]
            yield _each_cell("job", f"{name} (a batch job)", results, "bad" if lost else "info")


def _abandonment(cells: list[CellSummary]) -> Iterator[Finding]:
    for name in dict.fromkeys(name for cell in cells for name in cell.clients):
        curves = [(cell, curve) for cell in cells if name in cell.clients and (curve := cell.clients[name].abandonment)]
        if not any(curve.left for _, curve in curves):
            continue
        cell, curve = max(curves, key=lambda pair: pair[1].left_share)
        where = f" in {cell_name(cell.cell, cell.settings)}" if len(cells) > 1 else ""
        text = f"{percent(curve.left_share)} of {name}'s requests were given up before a first token{where}."
        if curve.bend_s is not None:
            text += f" Leaving picks up after {seconds(curve.bend_s)} of waiting, as the scenario's limits imply."
        yield Finding(kind="abandonment", label="LEFT", sentence=text, cells=[cell.cell])
