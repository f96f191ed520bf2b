"""junit.xml."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from msgspec import Struct

from slothound.analysis.checks import Status, run_checks
from slothound.analysis.model import Capacity, CellSummary, GateResult, Summary
from slothound.formatting import cell_name, settings_text
from slothound.report.findings.gate_wording import gate_reason
from slothound.report.table import plain

__all__ = ["Case", "Status", "junit_xml", "summary_junit"]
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


def junit_xml(name: str, cases: Sequence[Case], simulated: bool) -> str:
    name = plain(name) + (" (simulated)" if simulated else "")
    totals = {"name": name, "tests": str(len(cases)), "time": f"{sum(case.time_s for case in cases):.3f}"}
    for attribute, status in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        totals[attribute] = str(sum(case.status == status for case in cases))
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for case in cases:
        names = {"classname": f"{name}: {plain(case.group)}", "name": plain(case.name), "time": f"{case.time_s:.3f}"}
        element = ElementTree.SubElement(suite, "testcase", names)
        if case.status != "pass":
            ElementTree.SubElement(element, case.status, message=plain(case.message)).text = plain(case.message)
        elif case.message:
            ElementTree.SubElement(element, "system-out").text = plain(case.message)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def summary_junit(summary: Summary) -> str:
    return junit_xml(summary.name, list(_cases(summary)), summary.simulated)


def _cases(summary: Summary) -> Iterator[Case]:
    def sentences(kind: str) -> Iterator[str]:
        return (finding.sentence for finding in summary.findings if finding.kind == kind)

    names = {cell.cell: cell_name(cell.cell, cell.settings) for cell in summary.cells}
    capacities = sentences("capacity")
    for checked, status in run_checks(summary):
        match checked:
            case CellSummary(cell=number, problems=problems, window_s=window_s):
                yield Case(names[number], "was measured", status, "; ".join(p.message for p in problems), window_s)
            case GateResult():
                probe = "a probe of the capacity search: " * (status == "skipped")
                yield Case(names[checked.cell], checked.gate, status, probe + gate_reason(checked))
            case Capacity():
                name = f"some value of {checked.key} meets the gates"
                yield Case(f"search {settings_text(checked.settings)}", name, status, next(capacities))
            case _:
                name, kind = _OF_THE_RUN[checked]
                yield Case("run", name, status, " ".join(sentences(kind)))
