"""The findings that a run can have, and `worded`, through which a summary gets its sentences on the way out."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from slothound.analysis.model import Capacity, CapacityLimit, CommonFigures, Diagnosis, Finding, GateResult, Summary
from slothound.analysis.reasons import MissingFigure
from slothound.ledger.reasons import VerdictReason
from slothound.records.types import RunInfo
from slothound.report.findings import (
    cache_wording,
    diagnosis_wording,
    leak_wording,
    run_wording,
    sweep_wording,
    workload_wording,
)
from slothound.report.findings.capacity.answer import capacities, is_aside
from slothound.report.findings.caution_wording import cautions
from slothound.report.findings.evidence_wording import probes
from slothound.report.findings.freeze_wording import freezes
from slothound.report.findings.gate_wording import gate_reason, met_gates, unmet_gates
from slothound.report.findings.grouping import per_cell
from slothound.report.findings.reason_wording import explain
from slothound.report.findings.run_wording import FindingSource
from slothound.report.findings.server_wording import server_comparisons
from slothound.scenario.model import Search

# The weightiest first. Every report shows them in this order.
FINDINGS: list[Callable[[FindingSource], Iterable[Finding]]] = [
    run_wording.no_cells,
    server_comparisons,
    leak_wording.leaks,
    partial(per_cell, diagnosis_wording.harm_from_hang_ups),
    run_wording.nothing_served,
    run_wording.problems,
    unmet_gates,
    run_wording.unfinished,
    # A search overloads the server on purpose, so its answer comes before the failures that it caused.
    capacities,
    cache_wording.sweeps,
    workload_wording.neighbours,
    freezes,
    partial(per_cell, partial(diagnosis_wording.diagnoses, "failures")),
    cache_wording.losses,
    workload_wording.bursts_and_jobs,
    partial(per_cell, diagnosis_wording.wrong_answers),
    met_gates,
    sweep_wording.streaming_costs,
    sweep_wording.timeouts,
    workload_wording.abandonment,
    partial(leak_wording.other_verdicts, with_hang_ups=True),
    sweep_wording.settings,
    partial(per_cell, partial(diagnosis_wording.diagnoses, "timed_out")),
    partial(per_cell, partial(diagnosis_wording.diagnoses, "diagnosis")),
    # Where nobody hung up, the run was not about leaks, and a clean verdict is its least news.
    partial(leak_wording.other_verdicts, with_hang_ups=False),
    partial(per_cell, cautions),
    probes,
]


def worded(summary: Summary, info: RunInfo) -> Summary:
    """The summary as summary.json has it: with its findings, and with a clause in place of each typed reason."""
    plain: Summary = with_clauses(summary)
    until_stop = info.command == "ui"
    figures = asdict(with_clauses(summary, until_stop) if until_stop else plain)
    search = Search.model_validate(info.scenario.get("search") or {})
    source = FindingSource(**figures, until_stop=until_stop, server_facts=info.server, search=search)
    findings = (finding for find in FINDINGS for finding in find(source))
    return replace(plain, findings=[finding for finding in findings if not is_aside(finding, plain)])


def with_clauses(part: Any, until_stop: bool = False) -> Any:
    match part:
        case VerdictReason() | MissingFigure():
            return explain(part, until_stop)
        case GateResult():
            return replace(part, reason=gate_reason(part, until_stop))
        case Diagnosis():
            return replace(part, evidence=diagnosis_wording.evidence_of(part))
        case Summary() | CommonFigures() | Capacity() | CapacityLimit():
            return replace(part, **with_clauses(asdict(part), until_stop))
        case dict():
            return {key: with_clauses(each, until_stop) for key, each in part.items()}
    return [with_clauses(each, until_stop) for each in part] if isinstance(part, list) else part
