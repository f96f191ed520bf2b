"""From a tuning's run folder to tune.json and its other reports."""

from msgspec.structs import asdict, replace
from rich.console import Console

from slothound.analysis.attempt import AttemptAnalysis, analyse_all
from slothound.analysis.model import Summary
from slothound.analysis.tuning.model import Tuning
from slothound.analysis.tuning.result import tuning_of, tuning_summary
from slothound.records.reader import RunFolder
from slothound.records.types import RunInfo
from slothound.report.files import json_text, write_text
from slothound.report.findings.registry import with_clauses
from slothound.report.tuning.outputs import write_tuning_reports
from slothound.report.tuning.terminal import print_tuning
from slothound.report.tuning.wording import tuning_findings

TUNING = "tune.json"


def worded_tuning(info: RunInfo, attempts: list[AttemptAnalysis]) -> tuple[Tuning, Summary]:
    """As tune.json and summary.json have them, with a clause in place of each typed reason."""
    tuning = tuning_of(info, attempts)
    summary = replace(with_clauses(tuning_summary(info, attempts, tuning)), findings=tuning_findings(tuning))
    sides = {"baseline": tuning.baseline, "best": tuning.best, "challenger": tuning.challenger}
    worded = {name: replace(each, **with_clauses(asdict(each))) for name, each in sides.items() if each}
    return replace(tuning, **worded), summary


def report_tuning(folder: RunFolder, attempts: list[AttemptAnalysis] | None) -> int:
    """`attempts` are all of the folder's, if they are analysed already."""
    attempts = analyse_all(folder.records()) if attempts is None else attempts
    tuning, summary = worded_tuning(folder.info, attempts)
    write_text(folder.path / TUNING, json_text(tuning))
    write_tuning_reports(folder, attempts, summary, tuning)
    print_tuning(tuning, summary, Console(), folder.path)
    return tuning.exit_code
