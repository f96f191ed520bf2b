"""Builds a run's summary and reports from its raw records."""

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import Summary
from slothound.records.reader import SUMMARY, RunFolder
from slothound.report.files import json_text, write_text
from slothound.report.html.reported_run import ReportedRun
from slothound.report.html.run import write_run_html
from slothound.report.junit import summary_junit
from slothound.report.markdown import summary_markdown


def write_reports(folder: RunFolder, attempts: list[AttemptAnalysis] | None = None) -> Summary:
    run = ReportedRun.read(folder, attempts)
    summary = run.summary
    write_text(folder.path / SUMMARY, json_text(summary))
    write_text(folder.path / "report.md", summary_markdown(summary))
    write_text(folder.path / "junit.xml", summary_junit(summary))
    write_run_html(run)
    return summary
