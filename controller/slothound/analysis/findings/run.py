"""The findings behind the exit code: what was not measured, and how the gates came out."""

from collections.abc import Iterator

from slothound.analysis.gates import VERBS, furthest_off, result_of, worst_first
from slothound.analysis.model import CellSummary, Finding, GateResult, Summary, Unfinished
from slothound.formatting import cells_text, count, listing, seconds, sentence
from slothound.records.types import Problem

PROBLEMS_NAMED = 4
_UNITS = {"cell": "cells", "search": "searches", "repeat": "repeats of its cells"}


def progress(left: Unfinished) -> str:
    return f"{count(left.begun)} of {count(left.planned)} {_UNITS[left.unit]}"


def unfinished(summary: Summary) -> Iterator[Finding]:
    if left := summary.unfinished:
        text = f"The run stopped after {progress(left)}, and says nothing of the rest. `slothound resume` runs them."
        yield Finding(kind="partial", label="PARTIAL", tone="warning", sentence=text)


def nothing_served(summary: Summary) -> Iterator[Finding]:
    if summary.nothing_served:
        cells = [cell for cell in summary.cells if cell.valid]
        totals = {name: sum(cell.outcomes[name] for cell in cells) for name in cells[0].outcomes}
        if ended := [f"{count(n)} {name}" for name, n in totals.items() if n]:
            text = f"No request was served ({listing(ended)}), so this run does not show what the server can do."
        else:
            text = "No request fell due inside the measured window, so nothing was measured: use a longer `duration`."
        numbers = [cell.cell for cell in cells]
        yield Finding(kind="unserved", label="NO DATA", tone="bad", sentence=text, cells=numbers)


def problems(cells: list[CellSummary]) -> Iterator[Finding]:
    """Cells share a finding only if the same thing, in the same words, happened to each."""
    groups: dict[tuple[Problem, str], list[CellSummary]] = {}
    for cell in cells:
        for problem in cell.problems:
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


def unmet_gates(summary: Summary) -> Iterator[Finding]:
    """Breaches first. Cells share a finding only if they share its reason, and the worst of them is quoted."""
    groups: dict[tuple[str, str | None, str], list[GateResult]] = {}
    for gate in worst_first([gate for gate in summary.gates if gate.binding and not gate.passed]):
        has_figure = gate.value is not None and gate.doubt in (None, "bound", "samples")
        groups.setdefault((gate.gate, gate.doubt, "" if has_figure else gate.reason), []).append(gate)
    for results in groups.values():
        worst = furthest_off(results)
        numbers = [gate.cell for gate in results]
        where = "" if len(summary.cells) == 1 else f" in {cells_text(numbers)}"
        if any(gate.reason != worst.reason for gate in results):
            where += f". The worst is cell {worst.cell}"
        text = sentence(f"The gate {worst.gate} {VERBS[result_of(worst)]}{where}: {worst.reason}")
        if worst.doubt in ("bound", "samples"):
            text += " That is no breach, and no pass: measure more requests to settle it."
        failed = worst.status == "fail"
        yield Finding(
            kind="gate",
            label="FAIL" if failed else "UNKNOWN",
            tone="bad" if failed else "warning",
            sentence=text,
            cells=list(dict.fromkeys([worst.cell, *numbers])),
        )


def met_gates(summary: Summary) -> Iterator[Finding]:
    """Only for a run that measured all that it planned."""
    gates = [gate for gate in summary.gates if gate.binding]
    whole = not (summary.unfinished or summary.nothing_served or any(cell.problems for cell in summary.cells))
    if gates and whole and all(gate.passed for gate in gates):
        n = len({gate.gate for gate in gates})
        text = "The gate holds" if n == 1 else f"All {n} gates hold"
        if len(summary.cells) > 1:
            everywhere = len(gates) == n * len(summary.cells)
            text += " in every cell" if everywhere else " in every cell that has the client concerned"
        yield Finding(kind="gate", label="PASS", tone="good", sentence=f"{text}.")
