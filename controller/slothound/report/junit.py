"""junit.xml."""

from collections.abc import Sequence
from xml.etree import ElementTree

from slothound.analysis.checks import Status
from slothound.analysis.model import Summary
from slothound.report.findings.run_wording import Case, run_cases
from slothound.report.table import plain

__all__ = ["Case", "Status", "junit_xml", "summary_junit"]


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
    return junit_xml(summary.name, list(run_cases(summary)), summary.simulated)
