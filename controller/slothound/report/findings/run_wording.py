"""The findings behind the exit code: what was not measured, and why."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, Finding, Summary, Unfinished
from slothound.formatting import cells_text, count, listing, seconds, sentence
from slothound.records.types import Problem
from slothound.report.findings.reason_wording import run_longer

PROBLEMS_NAMED = 4
_UNITS = {"cell": "cells", "search": "searches", "repeat": "repeats of its cells"}


class Subject(Summary, frozen=True, kw_only=True):
    """What the findings are made from."""

    until_stop: bool  # the run lasted until Stop was pressed in the web UI


def progress(left: Unfinished) -> str:
    return f"{count(left.begun)} of {count(left.planned)} {_UNITS[left.unit]}"


def no_cells(summary: Summary) -> Iterator[Finding]:
    if not summary.cells:
        yield Finding(kind="invalid", label="NO DATA", tone="bad", sentence="The run ended before any cell began.")


def unfinished(summary: Summary) -> Iterator[Finding]:
    if left := summary.unfinished:
        text = f"The run stopped after {progress(left)}, and says nothing of the rest. `slothound resume` runs them."
        yield Finding(kind="partial", label="PARTIAL", tone="warning", sentence=text)


def nothing_served(summary: Subject) -> Iterator[Finding]:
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
