"""What a run had to show, check by check. The exit code and junit.xml are both made from these, so they agree.

A breach is a failure. What could not be measured or judged is an error, since it must not pass either.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from slothound.analysis.model import Capacity, Summary
from slothound.errors import EXIT_FAILED, CannotMeasure
from slothound.formatting import cell_name, settings_text

Status = Literal["pass", "failure", "error", "skipped"]
GATE_STATUS: dict[str, Status] = {"pass": "pass", "fail": "failure", "unknown": "error"}


class Case(Struct, frozen=True):
    group: str
    name: str
    status: Status
    message: str = ""
    time_s: float = 0


def exit_code(cases: Iterable[Case]) -> int:
    """A failure is an answer, whatever else stayed open."""
    statuses = {case.status for case in cases}
    return EXIT_FAILED if "failure" in statuses else CannotMeasure.exit_code if "error" in statuses else 0


def search_status(search: Capacity) -> Status:
    if search.finished and search.value is not None:
        return "pass"
    return "failure" if search.finished and search.unproven_at is None else "error"


def run_cases(summary: Summary) -> Iterator[Case]:
    """One for each cell, each of its gates and each capacity search, and one for whatever the whole run lacks."""

    def said(kind: str) -> list[str]:
        return [finding.sentence for finding in summary.findings if finding.kind == kind]

    if not summary.cells:
        yield Case("run", "was measured", "error", " ".join(said("invalid")))
    if summary.unfinished:
        yield Case("run", "was finished", "error", " ".join(said("partial")))
    if summary.nothing_served:
        yield Case("run", "had a request served", "error", " ".join(said("unserved")))
    for cell in summary.cells:
        group = cell_name(cell.cell, cell.settings)
        status: Status = "error" if cell.problems or not cell.valid else "pass"
        yield Case(group, "was measured", status, "; ".join(each.message for each in cell.problems), cell.window_s)
        for gate in cell.gates:
            if gate.passed or gate.binding:
                yield Case(group, gate.gate, GATE_STATUS[gate.status], gate.reason)
            else:
                yield Case(group, gate.gate, "skipped", f"a probe of the capacity search: {gate.reason}")
    for search, sentence in zip(summary.capacity, said("capacity"), strict=True):
        name = f"some value of {search.key} meets the gates"
        yield Case(f"search {settings_text(search.settings)}", name, search_status(search), sentence)
