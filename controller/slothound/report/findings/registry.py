"""The findings that a run can have, and `worded`, through which a summary gets its sentences on the way out."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import asdict, replace

from slothound.analysis.model import CellSummary, ClientSummary, Finding, GateResult, Summary
from slothound.records.types import RunInfo
from slothound.report.findings import diagnosis_wording, leak_wording, run_wording, sweep_wording, workload_wording
from slothound.report.findings.caution_wording import cautions
from slothound.report.findings.gate_wording import gate_reason, met_gates, unmet_gates
from slothound.report.findings.grouping import per_cell
from slothound.report.findings.reason_wording import explain
from slothound.report.findings.run_wording import Subject
from slothound.report.findings.setting_wording import settings

# The weightiest first. Every report shows them in this order.
FINDINGS: list[Callable[[Subject], Iterable[Finding]]] = [
    run_wording.no_cells,
    leak_wording.leaks,
    per_cell(diagnosis_wording.harm_from_hang_ups),
    run_wording.nothing_served,
    run_wording.problems,
    unmet_gates,
    run_wording.unfinished,
    # A search overloads the server on purpose, so its answer comes before the failures that it caused.
    sweep_wording.capacities,
    per_cell(diagnosis_wording.missing_answers),
    workload_wording.bursts_and_jobs,
    per_cell(diagnosis_wording.wrong_answers),
    met_gates,
    sweep_wording.streaming_costs,
    sweep_wording.timeouts,
    workload_wording.abandonment,
    partial(leak_wording.other_verdicts, with_hang_ups=True),
    settings,
    per_cell(diagnosis_wording.own_timeouts),
    per_cell(diagnosis_wording.latency),
    # Where nobody hung up, the run was not about leaks, and a clean verdict is its least news.
    partial(leak_wording.other_verdicts, with_hang_ups=False),
    per_cell(cautions),
]


def worded(summary: Summary, info: RunInfo) -> Summary:
    """The summary as summary.json has it: with its findings, and with a clause in place of each typed reason."""
    plain, until_stop = _with_clauses(summary), info.command == "ui"
    subject = Subject(**asdict(_with_clauses(summary, until_stop) if until_stop else plain), until_stop=until_stop)
    return replace(plain, findings=[finding for find in FINDINGS for finding in find(subject)])


def worded_cell(cell: CellSummary, until_stop: bool = False) -> CellSummary:
    def client(each: ClientSummary) -> ClientSummary:
        diagnosis = each.diagnosis and replace(each.diagnosis, evidence=diagnosis_wording.evidence_of(each.diagnosis))
        return replace(each, reason=explain(each.reason, until_stop), diagnosis=diagnosis)

    return replace(
        cell,
        reason=explain(cell.reason, until_stop),
        unknown={path: explain(reason, until_stop) for path, reason in cell.unknown.items()},
        clients={name: client(each) for name, each in cell.clients.items()},
        gates=_gates(cell.gates, until_stop),
    )


def _with_clauses(summary: Summary, until_stop: bool = False) -> Summary:
    cells = [worded_cell(cell, until_stop) for cell in summary.cells]
    capacity = [
        replace(
            each,
            failed_gates=_gates(each.failed_gates, until_stop),
            unproven_gates=_gates(each.unproven_gates, until_stop),
        )
        for each in summary.capacity
    ]
    return replace(summary, cells=cells, capacity=capacity, gates=[gate for cell in cells for gate in cell.gates])


def _gates(gates: list[GateResult], until_stop: bool) -> list[GateResult]:
    return [replace(gate, reason=gate_reason(gate, until_stop)) for gate in gates]
