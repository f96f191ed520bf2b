"""Builds a run's summary and reports from its raw records."""

import os
from pathlib import Path

import msgspec

from slothound.analysis.summary import Summary, analyse, summarize
from slothound.errors import CannotMeasure
from slothound.report.junit import summary_junit
from slothound.report.markdown import summary_markdown
from slothound.results.folder import RunFolder


def write_reports(folder: RunFolder) -> Summary:
    attempts = [analyse(records) for records in folder.records()]
    summary = summarize(folder.info, attempts)
    write_text(folder.path / "summary.json", json_text(summary))
    write_text(folder.path / "report.md", summary_markdown(summary))
    write_text(folder.path / "junit.xml", summary_junit(summary))
    return summary


def json_text(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def write_text(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotMeasure(f"{path} cannot be written: {error.strerror}. The run's records are untouched.") from error
