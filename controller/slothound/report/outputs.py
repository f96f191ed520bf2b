"""Builds a run's summary and reports from its raw records. Comparisons and audits share its Markdown and JUnit."""

from collections.abc import Sequence
from xml.etree import ElementTree

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import Summary
from slothound.records.reader import SUMMARY, RunFolder
from slothound.report import views
from slothound.report.files import json_text, write_text
from slothound.report.findings.run_wording import Case, run_cases
from slothound.report.html.reported_run import ReportedRun
from slothound.report.html.run import write_run_html
from slothound.report.layout import document
from slothound.report.table import plain


def write_reports(folder: RunFolder, attempts: list[AttemptAnalysis] | None = None) -> Summary:
    run = ReportedRun.read(folder, attempts)
    summary = run.summary
    tables, details = views.main_tables(summary), views.detail_tables(summary)
    markdown = document(summary.name, views.subtitle(summary), summary.simulated, summary.findings, tables, details)
    write_text(folder.path / SUMMARY, json_text(summary))
    write_text(folder.path / "report.md", markdown)
    write_text(folder.path / "junit.xml", summary_junit(summary))
    write_run_html(run)
    return summary


def junit_xml(name: str, cases: Sequence[Case], simulated: bool, server: str | None = None) -> str:
    name = plain(name) + (" (simulated)" if simulated else "")
    totals = {"name": name, "tests": str(len(cases)), "time": f"{sum(case.time_s for case in cases):.3f}"}
    for attribute, status in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        totals[attribute] = str(sum(case.status == status for case in cases))
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    if server:
        ElementTree.SubElement(
            ElementTree.SubElement(suite, "properties"), "property", name="server", value=plain(server)
        )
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
    return junit_xml(summary.name, list(run_cases(summary)), summary.simulated, summary.server_title)
