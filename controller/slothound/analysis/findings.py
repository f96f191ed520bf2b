"""A run's findings: sentences that an operator can repeat, the weightiest first. Every report renders the same ones."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from slothound.analysis import leak_findings, run_findings, sweep_findings
from slothound.analysis.cautions import cautions
from slothound.analysis.diagnosis import READS_SLOWLY, title
from slothound.analysis.model import CellSummary, ClientSummary, Finding, Summary
from slothound.analysis.wording import (
    cell_name,
    cells_text,
    count,
    number,
    percent,
    plural,
    seconds,
    sentence,
    settings_text,
)
from slothound.results.records import RunInfo

T = TypeVar("T")
CELLS_LISTED = 6
_LONGER = re.compile(r"use a longer `duration`|raise `drain`")


def findings(summary: Summary, info: RunInfo) -> list[Finding]:
    cells = summary.cells
    if not cells:
        return [Finding(kind="invalid", label="NO DATA", tone="bad", sentence="The run ended before any cell began.")]
    by_number = {cell.cell: cell for cell in cells}
    verdicts, others = (
        [*leak_findings.other_verdicts(cells)],
        [*sweep_findings.setting_effects(summary), *_diagnoses(cells)],
    )
    found = [
        *leak_findings.leaks(cells),
        *run_findings.nothing_served(summary),
        *run_findings.problems(cells),
        *run_findings.unmet_gates(summary),
        *run_findings.unfinished(summary),
        *run_findings.met_gates(summary),
        *(sweep_findings.capacity(each, by_number) for each in summary.capacity),
        *filter(None, map(sweep_findings.streaming, summary.streaming)),
        *map(sweep_findings.timeout, summary.timeouts),
        *_recovery(cells),
        *_jobs(cells),
        *_abandonment(cells),
        # Where nobody hung up, the run was not about leaks, and a clean bill is its least news.
        *(verdicts + others if any(cell.hang_ups for cell in cells) else others + verdicts),
        *cautions(cells),
    ]
    if info.command == "ui":  # such a run lasts until Stop, so it has no `duration` or `drain` to raise
        return [replace(each, sentence=_LONGER.sub("let it run longer", each.sentence)) for each in found]
    return found


def _grouped(cells: list[CellSummary], keys: Callable[[CellSummary], list[T]]) -> dict[T, list[CellSummary]]:
    groups: dict[T, list[CellSummary]] = {}
    for cell in cells:
        for key in keys(cell):
            groups.setdefault(key, []).append(cell)
    return groups


def _where(found: list[CellSummary], cells: list[CellSummary]) -> str:
    return "" if len(cells) == 1 else f" in {cells_text([cell.cell for cell in found])}"


def _each_cell(lead: str, results: list[tuple[CellSummary, str]]) -> str:
    """One sentence with a result for each cell."""
    if len(results) == 1 and not results[0][0].settings:
        return f"{lead} {results[0][1]}."
    parts = [f"{text} with {settings_text(cell.settings)}" for cell, text in results[:CELLS_LISTED]]
    more = f" ({len(results) - CELLS_LISTED} more cells are in summary.json)" if len(results) > CELLS_LISTED else ""
    return f"{lead} {'; '.join(parts)}{more}."


def _recovery(cells: list[CellSummary]) -> Iterator[Finding]:
    results, stuck = [], False
    for cell in cells:
        if recovery := cell.recovery:
            if recovery.time_s is None:
                stuck = True
                results.append((cell, f"did not recover within {seconds(recovery.observed_s)}"))
            else:
                results.append(
                    (cell, f"recovered {f'in {seconds(recovery.time_s)}' if recovery.time_s else 'at once'}")
                )
    if results:
        text = _each_cell("After the burst, the server", results)
        numbers = [cell.cell for cell, _ in results]
        yield Finding(kind="recovery", label="RECOVERY", tone="bad" if stuck else "info", sentence=text, cells=numbers)


def _by_client(
    cells: list[CellSummary], say: Callable[[ClientSummary], str | None]
) -> dict[str, list[tuple[CellSummary, str]]]:
    said: dict[str, list[tuple[CellSummary, str]]] = {}
    for cell in cells:
        for name, client in cell.clients.items():
            if text := say(client):
                said.setdefault(name, []).append((cell, text))
    return said


def _jobs(cells: list[CellSummary]) -> Iterator[Finding]:
    def say(client: ClientSummary) -> str | None:
        if not (job := client.job):
            return None
        items = plural(job.items, "item")
        if job.completion_s is None:
            return f"had done {count(job.completed)} of {items} when the cell ended"
        done = items if job.completed == job.items else f"{count(job.completed)} of {items}"
        return f"did {done} in {seconds(job.completion_s)} ({number(job.tokens_per_s)} tokens/s)"

    for name, results in _by_client(cells, say).items():
        text = _each_cell(f"{name} (a batch job)", results)
        yield Finding(kind="job", label="JOB", sentence=text, cells=[cell.cell for cell, _ in results])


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


def _diagnoses(cells: list[CellSummary]) -> Iterator[Finding]:
    """Those that name a cause. The clients' table has the rest."""
    groups = _grouped(
        cells, lambda cell: [(name, c.diagnosis.cause) for name, c in cell.clients.items() if c.diagnosis]
    )
    for (name, cause), found in groups.items():
        diagnosis = found[-1].clients[name].diagnosis
        named = "no diagnosis" if cause == "unknown" else title(found[-1].clients[name])
        if diagnosis and cause != "healthy" and named != READS_SLOWLY:
            example = f"In cell {found[-1].cell}, " if len(found) > 1 else ""
            evidence = (
                example + diagnosis.evidence if example else diagnosis.evidence[:1].upper() + diagnosis.evidence[1:]
            )
            yield Finding(
                kind="diagnosis",
                label="LATENCY",
                tone="info" if cause == "unknown" else "warning",
                sentence=f"{name}{_where(found, cells)}: {named}. {sentence(evidence)}",
                cells=[cell.cell for cell in found],
            )
