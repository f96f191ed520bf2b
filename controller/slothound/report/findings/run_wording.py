"""What lies behind the exit code: the findings on what was not measured, and the cases of junit.xml."""

from collections.abc import Iterator

from msgspec import Struct

from slothound.analysis.checks import Status, run_checks
from slothound.analysis.model import Capacity, CellSummary, Finding, GateResult, ServerComparison, Summary, Unfinished
from slothound.formatting import cell_name, cells_text, count, listing, long_seconds, seconds, sentence, settings_text
from slothound.records.types import OUT_OF_TIME, Problem, ServerFacts
from slothound.report.findings.gate_wording import gate_reason
from slothound.report.findings.reason_wording import run_longer
from slothound.scenario.model import Search

PROBLEMS_NAMED = 4
_UNITS = {"cell": "cells", "search": "searches", "repeat": "repeats of its cells"}
# The name of each check of the whole run, and the kind of finding that explains it.
_OF_THE_RUN = {
    "no_cells": ("was measured", "invalid"),
    "unfinished": ("was finished", "partial"),
    "nothing_served": ("had a request served", "unserved"),
}


class Case(Struct, frozen=True):
    group: str
    name: str
    status: Status
    message: str = ""
    time_s: float = 0


class FindingSource(Summary, frozen=True, kw_only=True):
    """What the findings are made from."""

    until_stop: bool  # the run lasted until Stop was pressed in the web UI
    server_facts: ServerFacts  # of the first cell
    search: Search = Search()

    def facts_of(self, cell: CellSummary) -> ServerFacts:
        """To choose a remedy by. An older folder names no server, and has only its first cell's facts."""
        if cell.server_name:
            return ServerFacts("", name=cell.server_name, gateway=cell.gateway)
        same = all(cell.settings.get(key) == self.cells[0].settings.get(key) for key in ("server", "server.url"))
        return self.server_facts if same else ServerFacts("")


def progress(left: Unfinished) -> str:
    return f"{count(left.begun)} of {count(left.planned)} {_UNITS[left.unit]}"


def no_cells(summary: Summary) -> Iterator[Finding]:
    if not summary.cells:
        yield Finding(kind="invalid", label="NO DATA", tone="bad", sentence="The run ended before any cell began.")


def unfinished(summary: Summary) -> Iterator[Finding]:
    if left := summary.unfinished:
        budget_s = summary.spent_budget_s
        stopped = f"used up its budget of {long_seconds(budget_s)}" if budget_s else "stopped"
        text = f"The run {stopped} after {progress(left)}, and says nothing of the rest. `slothound resume` runs them."
        yield Finding(kind="partial", label="PARTIAL", tone="warning", sentence=text)


def nothing_served(summary: FindingSource) -> Iterator[Finding]:
    if summary.nothing_served:
        cells = [cell for cell in summary.cells if cell.valid]
        totals = {name: sum(cell.outcomes[name] for cell in cells) for name in cells[0].outcomes}
        if ended := [f"{count(n)} {name}" for name, n in totals.items() if n]:
            text = f"No request was served ({listing(ended)}), so this run does not show what the server can do."
        else:
            advice = run_longer(summary.until_stop)
            text = f"No request fell due inside the measured window, so nothing was measured: {advice}."
        numbers = [cell.cell for cell in cells]
        yield Finding(kind="unserved", label="NO DATA", tone="bad", sentence=text, cells=numbers)


def problems(summary: Summary) -> Iterator[Finding]:
    """Cells share a finding only if the same thing, in the same words, happened to each."""
    groups: dict[tuple[Problem, str], list[CellSummary]] = {}
    for cell in summary.cells:
        for problem in cell.problems:
            if problem == OUT_OF_TIME and summary.capacity:  # the search's answer says so
                continue
            if cell.valid:
                effect = "A repeat of {} was left out"
            elif cell.partial:
                effect = f"The figures of {{}} cover only {seconds(cell.window_s)}"
            else:
                effect = "There are no figures for {}"
            groups.setdefault((problem, effect), []).append(cell)
    # The server's own trouble is the worst news, and an interruption is the least.
    ranked = sorted(groups, key=lambda key: (key[0].kind == "interrupted", not key[0].kind.startswith("server")))
    for problem, effect in ranked[:PROBLEMS_NAMED]:
        numbers = [cell.cell for cell in groups[problem, effect]]
        text = sentence(f"{effect.format(cells_text(numbers))}: {problem.message}")
        if problem.kind == "interrupted":
            yield Finding(kind="partial", label="PARTIAL", tone="warning", sentence=text, cells=numbers)
        else:
            yield Finding(kind="invalid", label="INVALID", tone="bad", sentence=text, cells=numbers)
    if rest := sorted({cell.cell for key in ranked[PROBLEMS_NAMED:] for cell in groups[key]}):
        text = f"More went wrong in {cells_text(rest)}. junit.xml gives each reason."
        yield Finding(kind="invalid", label="INVALID", tone="bad", sentence=text, cells=rest)


def run_cases(summary: Summary) -> Iterator[Case]:
    def sentences(kind: str) -> Iterator[str]:
        return (finding.sentence for finding in summary.findings if finding.kind == kind)

    names = {cell.cell: cell_name(cell.cell, cell.settings) for cell in summary.cells}
    capacities, comparisons = sentences("capacity"), sentences("servers")
    for checked, status in run_checks(summary):
        match checked:
            case CellSummary(cell=number, problems=problems, window_s=window_s):
                yield Case(names[number], "was measured", status, "; ".join(p.message for p in problems), window_s)
            case GateResult():
                probe = "a step of the capacity search: " * (status == "skipped")
                yield Case(names[checked.cell], checked.gate, status, probe + gate_reason(checked))
            case Capacity():
                name = f"some value of {checked.key} meets the gates"
                answer = " ".join([next(capacities), *sentences("limit"), *sentences("next")])
                yield Case(f"search {settings_text(checked.settings)}", name, status, answer)
            case ServerComparison():
                yield Case(names[checked.new_cell], f"against cell {checked.base_cell}", status, next(comparisons))
            case _:
                name, kind = _OF_THE_RUN[checked]
                yield Case("run", name, status, " ".join(sentences(kind)))
