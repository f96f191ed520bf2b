"""An audit's reports: the terminal, audit.json, junit.xml, report.md and report.html."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.checks import Status
from slothound.analysis.model import Finding
from slothound.audit.evidence import EVIDENCE_KINDS
from slothound.audit.model import CLIENT_SOURCE, AuditResult
from slothound.audit.remedies import StreamInstead
from slothound.errors import EXIT_FAILED, EXIT_INTERRUPTED
from slothound.formatting import MISSING, count, format_by_suffix, listing, number, plural, seconds
from slothound.records.reader import RunFolder
from slothound.records.server_title import server_title
from slothound.records.types import RunInfo
from slothound.report.files import json_text, write_text
from slothound.report.findings.run_wording import Case
from slothound.report.html.run import write_audit_html
from slothound.report.layout import document, print_findings, print_heading, print_table
from slothound.report.outputs import junit_xml
from slothound.report.table import Column, Table, plain

_STATUS: dict[str, Status] = {"pass": "pass", "info": "pass", "fail": "failure"}


def publish_audit(folder: RunFolder, audit: AuditResult, analyses: list[AttemptAnalysis]) -> int:
    """Writes the files, prints the result, and returns the exit code."""
    subtitle, headlines, remedies = _subtitle(audit), list(_headlines(audit)), list(_remedies(audit))
    checks, figures, facts = _checks(audit), _figures(audit), _server_facts(audit, folder.info)
    markdown = document("audit", subtitle, audit.simulated, [*headlines, *remedies], [checks, facts], [figures])
    write_text(folder.path / "audit.json", json_text(audit))
    write_text(folder.path / "report.md", markdown)
    write_text(
        folder.path / "junit.xml", junit_xml("audit", list(_cases(audit)), audit.simulated, server_title(audit.server))
    )
    failures = [
        Finding(kind="check", label="FAIL", tone="bad", sentence=f"{check.id}: {check.evidence}", cells=check.cells)
        for check in audit.checks
        if check.verdict == "fail"
    ]
    write_audit_html(folder, subtitle, [*headlines, *failures, *remedies], [checks, figures], analyses)

    console = Console()
    print_heading("audit", subtitle, audit.simulated, console)
    print_findings(headlines, console)
    print_table(checks, console)
    if remedies:
        console.print()
        print_findings(remedies, console)
    console.print()
    console.out(plain(f"The reports are in {folder.path}"), highlight=False)
    return audit.exit_code


def _subtitle(audit: AuditResult) -> str:
    slots, speed = audit.measured.slots, audit.measured.tokens_per_s
    api = audit.endpoint and audit.endpoint != "chat" and f"{audit.endpoint} API"
    parts = [
        server_title(audit.server),
        audit.server.model,
        api,
        slots and plural(slots, "slot"),
        speed and f"{number(speed)} tokens/s",
    ]
    return ", ".join(str(part) for part in (*parts, seconds(audit.duration_s)) if part)


def _headlines(audit: AuditResult) -> Iterator[Finding]:
    def named(verdict: str, *, known: bool = False) -> list[str]:
        return [check.id for check in audit.checks if check.verdict == verdict and check.known == known]

    verdicts, total = Counter(check.verdict for check in audit.checks), plural(len(audit.checks), "check")
    if failed := named("fail"):
        what = "a fault that the baseline does not have" if audit.baseline else "a fault"
        sentence = f"{len(failed)} of {total} found {what}: {listing(failed)}."
        yield Finding(kind="audit", label="FAIL", tone="bad", sentence=sentence)
    elif audit.exit_code == 0 and (verdicts["pass"] or verdicts["fail"]):
        sentence = f"No {'new ' * bool(audit.baseline)}failure: {verdicts['pass']} of {total} passed."
        yield Finding(kind="audit", label="PASS", tone="good", sentence=sentence)
    newer = [name for name in named("fail", known=True) if name in (audit.newer_than_baseline or ())]
    if known := [name for name in named("fail", known=True) if name not in newer]:
        yield Finding(kind="audit", label="KNOWN", tone="warning", sentence=f"As in the baseline: {listing(known)}.")
    if audit.newer_than_baseline:
        failing = f"Of these, {listing(newer)} found a fault. " if newer else ""
        sentence = (
            f"The baseline is older than {plural(len(audit.newer_than_baseline), 'check')}, which do not set the exit "
            f"code yet. {failing}To make them count, keep this audit.json as the baseline."
        )
        yield Finding(kind="audit", label="NEW", tone="warning", sentence=sentence)
    if audit.stopped:
        yield Finding(kind="audit", label="STOPPED", tone="warning", sentence=audit.stopped)
    elif audit.unanswered and audit.exit_code != EXIT_FAILED:
        sentence = (
            f"The audit has no answer, since {listing(audit.unanswered)} could not be settled. "
            "The evidence below says what would settle each."
        )
        yield Finding(kind="audit", label="UNKNOWN", tone="warning", sentence=sentence)
    elif unknown := named("unknown"):
        sentence = f"{len(unknown)} of {total} could not be settled: {listing(unknown)}."
        yield Finding(kind="audit", label="UNKNOWN", tone="warning", sentence=sentence)


def _remedies(audit: AuditResult) -> Iterator[Finding]:
    """A remedy that serves several checks is said once."""
    served: dict[object, tuple[str, list[str]]] = {}
    for check in audit.checks:
        for remedy in check.remedy:
            key = StreamInstead if isinstance(remedy, StreamInstead) else remedy
            served.setdefault(key, (remedy.text, []))[1].append(check.id)
    for text, ids in served.values():
        yield Finding(kind="remedy", label="REMEDY", sentence=f"For {listing(ids)}. {text}")


def _checks(audit: AuditResult) -> Table:
    columns = [Column("check", False), Column("verdict", False), Column("source", False, 1), Column("evidence", False)]
    labels = {kind.source: kind.label for kind in EVIDENCE_KINDS} | {CLIENT_SOURCE: CLIENT_SOURCE, None: MISSING}
    rows = [[check.id, check.verdict, labels[check.source], check.evidence] for check in audit.checks]
    return Table("Checks", columns, rows)


def _server_facts(audit: AuditResult, info: RunInfo) -> Table:
    """What a bug report needs."""
    server, measured = audit.server, audit.measured
    facts = {
        "server": server_title(server),
        "model": server.model,
        "build": None if server.name else server.build,
        "API": audit.endpoint,
        "launched with": " ".join(server.command[1:]) if server.command and not audit.simulated else None,
        "slots": count(measured.slots),
        "context of a slot": count(measured.slot_context),
        "tokens/s, one request": number(measured.tokens_per_s),
        "/slots": server.slots_off or "on",
        "/metrics": "on" if server.has_metrics else "off",
        "audited from": ", ".join(str(info.host[key]) for key in ("system", "machine", "chip") if info.host.get(key)),
        "slothound": info.versions["slothound"] + ", --thorough" * audit.thorough,
    }
    rows = [[name, text] for name, text in facts.items() if text]
    return Table("Server", [Column("fact", False), Column("value", False)], rows)


def _figures(audit: AuditResult) -> Table:
    rows = [[each.id, key, format_by_suffix(key)(n)] for each in audit.checks for key, n in each.figures.items()]
    return Table("Figures", [Column("check", False), Column("figure", False), Column("value")], rows)


def _cases(audit: AuditResult) -> Iterator[Case]:
    """There are errors exactly when the exit code says that the audit could not be done."""
    incomplete = audit.exit_code not in (0, EXIT_FAILED, EXIT_INTERRUPTED)
    for check in audit.checks:
        message = " ".join([check.evidence, *(remedy.text for remedy in check.remedy)])
        if check.known:
            newer = check.id in (audit.newer_than_baseline or ())
            why = "It fails, but the baseline is older than this check" if newer else "It fails in the baseline too"
            yield Case("checks", check.id, "skipped", f"{why}. {message}")
        elif check.verdict == "unknown" or check.id in audit.unanswered:
            yield Case("checks", check.id, "error" if incomplete else "skipped", f"Not settled. {message}")
        else:
            yield Case("checks", check.id, _STATUS.get(check.verdict, "skipped"), message)
    if audit.stopped:
        yield Case("audit", "ran to its end", "error" if incomplete else "skipped", audit.stopped)
