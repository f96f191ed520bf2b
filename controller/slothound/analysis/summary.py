"""The summary of a run: its cells, what they show together, and its exit code."""

import math
from collections import defaultdict

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, analyse, standing
from slothound.analysis.capacity import boundary, next_probe
from slothound.analysis.cell import summarize_cell
from slothound.analysis.contrasts import families, without
from slothound.analysis.findings import findings
from slothound.analysis.model import Capacity, CellSummary, ClientSummary, Finding, GateResult, Summary
from slothound.analysis.streaming import streaming_costs
from slothound.analysis.timeouts import timeout_advice
from slothound.errors import EXIT_FAILED, CannotMeasure
from slothound.results.records import FORMAT, RunInfo
from slothound.scenario.model import Search

__all__ = [
    "AttemptAnalysis",
    "CellSummary",
    "ClientSummary",
    "Finding",
    "Summary",
    "analyse",
    "gates_pass",
    "summarize",
    "summarize_cell",
]


def gates_pass(attempt: AttemptAnalysis) -> bool:
    """Whether one attempt, on its own, is valid and passes every gate."""
    return attempt.attempt.valid and all(gate.passed for gate in summarize_cell([attempt]).gates)


def summarize(info: RunInfo, attempts: list[AttemptAnalysis]) -> Summary:
    """`attempts` are in the order in which they ran."""
    by_cell = defaultdict(list)
    for each in attempts:
        by_cell[each.attempt.cell].append(each)
    cells = [summarize_cell(by_cell[number]) for number in sorted(by_cell)]
    search = attempts[0].scenario.search if attempts else None
    capacity = []
    if search:
        cells = [replace(cell, gates=_probe_gates(cell, by_cell[cell.cell])) for cell in cells]
        capacity = [_capacity(search, family, attempts) for family in families(cells, search.key)]
    gates = [gate for cell in cells for gate in cell.gates]
    if not cells or any(cell.failed_repeats for cell in cells):
        exit_code = CannotMeasure.exit_code
    elif any(gate.binding and not gate.passed for gate in gates) or any(each.value is None for each in capacity):
        exit_code = EXIT_FAILED
    else:
        exit_code = 0
    summary = Summary(
        format=FORMAT,
        id=info.id,
        name=info.name,
        simulated=info.simulated or any(cell.simulated for cell in cells),
        model=info.server.model,
        exit_code=exit_code,
        gates=gates,
        capacity=capacity,
        streaming=streaming_costs(cells),
        timeouts=timeout_advice(cells),
        cells=[replace(cell, simulated=True) for cell in cells] if info.simulated else cells,
    )
    return replace(summary, findings=findings(summary, info))


def _probe_gates(cell: CellSummary, attempts: list[AttemptAnalysis]) -> list[GateResult]:
    """The search judged each repeat on its own, so a probed cell shows the worst of those results."""
    repeats = [each for each in standing(attempts) if each.attempt.valid]
    judged = [summarize_cell([each]).gates for each in repeats] if len(repeats) > 1 else [cell.gates]
    return [replace(min(results, key=lambda gate: gate.passed), binding=False) for results in zip(*judged, strict=True)]


def _capacity(search: Search, family: list[CellSummary], attempts: list[AttemptAnalysis]) -> Capacity:
    values = {cell.cell: float(cell.settings[search.key]) for cell in family}
    probes = [each for each in standing(attempts) if each.attempt.cell in values and each.attempt.valid]
    history = [(values[each.attempt.cell], gates_pass(each)) for each in probes]
    passes, fails, confirmed = boundary(search, history)

    def at(value: float | None) -> list[CellSummary]:
        return [cell for cell in family if value is not None and math.isclose(values[cell.cell], value)]

    finished = next_probe(search, history) is None
    return Capacity(
        key=search.key,
        settings=without(family[0].settings, search.key),
        value=passes,
        cell=next((cell.cell for cell in at(passes)), None),
        fails_at=fails,
        failed_gates=[gate for cell in at(fails) for gate in cell.gates if not gate.passed],
        finished=finished,
        confirmed=finished and confirmed,
        probes=history,
    )
