"""What a run had to show, check by check. The exit code and junit.xml are both made from these, so they agree.

A breach is a failure. What could not be measured or judged is an error, since it must not pass either.
"""

from collections.abc import Collection, Iterator
from typing import Literal

from slothound.analysis.model import Capacity, CellSummary, GateResult, ServerComparison, Summary
from slothound.errors import EXIT_FAILED, CannotMeasure
from slothound.records.types import OUT_OF_TIME

Status = Literal["pass", "failure", "error", "skipped"]
Checked = Literal["no_cells", "unfinished", "nothing_served"] | CellSummary | GateResult | Capacity | ServerComparison
_GATE_STATUS: dict[str, Status] = {"pass": "pass", "fail": "failure", "unknown": "error"}


def exit_code(statuses: Collection[Status]) -> int:
    """A failure is an answer, whatever else stayed open."""
    return EXIT_FAILED if "failure" in statuses else CannotMeasure.exit_code if "error" in statuses else 0


def search_status(search: Capacity, *, out_of_time: bool = False) -> Status:
    """Where the user's own budget ended it, a range with a proven lower end is the answer that was asked for."""
    if (search.finished or out_of_time) and search.value is not None:
        return "pass"
    return "failure" if search.finished and search.unproven_at is None else "error"


def run_checks(summary: Summary) -> Iterator[tuple[Checked, Status]]:
    """One for whatever the whole run lacks, and one for each cell, each of its gates and each capacity search."""
    if not summary.cells:
        yield "no_cells", "error"
    if summary.unfinished:
        yield "unfinished", "error"
    if summary.nothing_served:
        yield "nothing_served", "error"
    for cell in summary.cells:
        cut_step = summary.capacity and cell.problems == [OUT_OF_TIME]
        yield cell, "skipped" if cut_step else "error" if cell.problems or not cell.valid else "pass"
        for gate in cell.gates:
            yield gate, _GATE_STATUS[gate.status] if gate.passed or gate.binding else "skipped"
    for search in summary.capacity:
        yield search, search_status(search, out_of_time=summary.spent_budget_s is not None)
    for pair in summary.server_comparisons:
        yield pair, "failure" if pair.regression else "skipped" if "unknown" in (pair.speed, pair.leaks) else "pass"
