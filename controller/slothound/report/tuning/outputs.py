"""A tuning's summary.json, report.md, junit.xml and report.html."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import Summary
from slothound.analysis.tuning.model import Tuning
from slothound.errors import EXIT_FAILED, EXIT_INTERRUPTED
from slothound.records.reader import SUMMARY, RunFolder
from slothound.report.files import json_text, write_text
from slothound.report.findings.gate_wording import gate_reason
from slothound.report.findings.run_wording import Case
from slothound.report.html.reported_run import ReportedRun
from slothound.report.layout import MAX_ROWS, document
from slothound.report.outputs import junit_xml
from slothound.report.tuning.flags import flags_text, paste_line
from slothound.report.tuning.page import tuning_html
from slothound.report.tuning.tables import candidates_table, comparison_table, why_lost
from slothound.report.tuning.terminal import line_title, subtitle
from slothound.report.tuning.wording import tuning_findings


def write_tuning_reports(
    folder: RunFolder, attempts: Sequence[AttemptAnalysis], summary: Summary, tuning: Tuning
) -> None:
    summary = replace(summary, findings=tuning_findings(tuning))
    write_text(folder.path / SUMMARY, json_text(summary))
    write_text(folder.path / "report.md", tuning_markdown(tuning, summary))
    write_text(folder.path / "junit.xml", tuning_junit(tuning, summary))
    write_text(folder.path / "report.html", tuning_html(tuning, ReportedRun(folder, summary, attempts)))


def tuning_markdown(tuning: Tuning, summary: Summary) -> str:
    blocks = [document(f"tune {tuning.name}", subtitle(tuning, summary), tuning.simulated, tuning_findings(tuning), [])]
    if tuning.best.command:
        blocks.append(f"{line_title(tuning)}:\n\n    {paste_line(tuning.best.command)}\n")  # no text ends this block
    tables = (comparison_table(tuning), candidates_table(tuning))
    return "\n".join([*blocks, *(table.first(MAX_ROWS).markdown() + "\n" for table in tables if table.rows)])


def tuning_junit(tuning: Tuning, summary: Summary) -> str:
    return junit_xml(f"tune {tuning.name}", list(_cases(tuning)), tuning.simulated, summary.server_title)


def _cases(tuning: Tuning) -> Iterator[Case]:
    """There is a failure or an error exactly where the exit code has one. A candidate that fails is neither."""
    failed, unmeasured = tuning.exit_code == EXIT_FAILED, tuning.exit_code not in (0, EXIT_FAILED, EXIT_INTERRUPTED)
    confirmed = tuning.verdict not in ("unknown", "unconfirmed")
    message = " ".join([*(each.sentence for each in tuning_findings(tuning)), paste_line(tuning.best.command)])
    if failed or unmeasured:
        yield Case("tuning", "found a launch line", "failure" if failed else "error", message, tuning.took_s)
    else:
        yield Case("tuning", "found a launch line", "pass" if confirmed else "skipped", message, tuning.took_s)
    for gate in tuning.best.gates if confirmed else ():
        breach = failed and gate.status == "fail"
        yield Case("gates", gate.gate, "pass" if gate.passed else "failure" if breach else "skipped", gate_reason(gate))
    for each in tuning.candidates:
        if each.outcome != "measured":
            name = flags_text(each.settings) or "the baseline"
            yield Case("candidates", name, "skipped", f"{each.outcome}: {why_lost(each)}")
