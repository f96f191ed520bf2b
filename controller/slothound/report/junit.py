"""junit.xml. A breach is a failure; what could not be measured is an error, since it must not pass either."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from slothound.analysis.model import Summary
from slothound.analysis.wording import cell_name, settings_text
from slothound.report.table import plain

Status = Literal["pass", "failure", "error", "skipped"]
_GATE_STATUS: dict[str, Status] = {"pass": "pass", "fail": "failure", "unknown": "error"}


class Case(NamedTuple):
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
    """One for each cell, one for each of its gates, and one for each capacity search."""
    if not summary.cells:
        yield Case("run", "was measured", "error", summary.findings[0].sentence)
    for cell in summary.cells:
        group = cell_name(cell.cell, cell.settings)
        status: Status = "error" if cell.failed_repeats else "pass" if cell.valid else "skipped"
        yield Case(group, "was measured", status, "; ".join(each.message for each in cell.problems), cell.window_s)
        for gate in cell.gates:
            if gate.passed or gate.binding:
                yield Case(group, gate.gate, _GATE_STATUS[gate.status], gate.reason)
            else:
                yield Case(group, gate.gate, "skipped", f"a probe of the capacity search: {gate.reason}")
    sentences = (finding.sentence for finding in summary.findings if finding.kind == "capacity")
    for search, said in zip(summary.capacity, sentences, strict=True):
        name = f"some value of {search.key} meets the gates"
        yield Case(
            f"search {settings_text(search.settings)}", name, "failure" if search.value is None else "pass", said
        )
