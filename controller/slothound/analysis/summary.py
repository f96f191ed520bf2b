"""The summary of a run: its cells, what they show together, and its exit code."""

import math
from collections import defaultdict

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.cell import summarize_cell
from slothound.analysis.checks import exit_code, run_checks
from slothound.analysis.figures.outside import probe_load
from slothound.analysis.gates import Result, result_of, worst_first
from slothound.analysis.model import Capacity, CellSummary, Summary, Unfinished
from slothound.analysis.statistics.differences import families, without
from slothound.analysis.sweeps.capacity import History, boundary, next_probe
from slothound.analysis.sweeps.servers import server_comparisons
from slothound.analysis.sweeps.streaming import streaming_costs
from slothound.analysis.sweeps.timeouts import timeout_advice
from slothound.records.server_title import server_title
from slothound.records.types import FORMAT, RunInfo
from slothound.scenario.model import Search


def probe_history(search: Search, attempts: list[AttemptAnalysis]) -> History:
    """What steers one search. `attempts` are those of its cells, in the order in which they ran."""
    history: History = []
    repeats = defaultdict(list)
    for each in final_attempts(attempts):
        if each.attempt.valid:  # our own trouble is no evidence of the server's limit
            repeats[each.attempt.cell].append(each)
            history.append(probe_result(search, repeats[each.attempt.cell]))
    return history


def probe_result(search: Search, repeats: list[AttemptAnalysis]) -> tuple[float, Result]:
    """One value of a search, over its repeats so far."""
    cell = summarize_cell(repeats)
    result = result_of(*cell.gates)
    return float(cell.settings[search.key]), "unknown" if result == "pass" and not cell.served else result


def summarize(info: RunInfo, attempts: list[AttemptAnalysis]) -> Summary:
    """`attempts` are in the order in which they ran. `report.findings.registry.worded` adds the sentences."""
    by_cell = defaultdict(list)
    for each in attempts:
        by_cell[each.attempt.cell].append(each)
    cells = [summarize_cell(by_cell[number]) for number in sorted(by_cell)]
    search = attempts[0].scenario.search if attempts else None
    capacity = [_capacity(search, family, attempts) for family in families(cells, search.key)] if search else []
    titles = dict.fromkeys(cell.server_title for cell in cells if cell.server_title)
    summary = Summary(
        format=FORMAT,
        id=info.id,
        name=info.name,
        simulated=info.simulated or any(cell.simulated for cell in cells),
        model=info.server.models,
        server_title=" and ".join(titles) or server_title(info.server),
        build=info.server.build,
        started_at=info.started_at,
        exit_code=0,
        unfinished=_unfinished(info, attempts, len(capacity) if search else len(cells)),
        gates=[gate for cell in cells for gate in cell.gates],
        capacity=capacity,
        streaming=streaming_costs(cells),
        timeouts=timeout_advice(cells),
        server_comparisons=[] if search else list(server_comparisons(cells, by_cell)),
        probes=probe_load(attempts),
        cells=[replace(cell, simulated=True) for cell in cells] if info.simulated else cells,
    )
    return replace(summary, exit_code=exit_code({status for _, status in run_checks(summary)}))


def _unfinished(info: RunInfo, attempts: list[AttemptAnalysis], begun: int) -> Unfinished | None:
    """`begun` counts cells, or searches: each combination of the swept settings has one."""
    if info.command != "run" or not attempts:
        return None
    scenario, planned = attempts[0].scenario, math.prod(map(len, info.scenario.get("sweep", {}).values()))
    if begun < planned:
        return Unfinished(unit="search" if scenario.search else "cell", begun=begun, planned=planned)
    repeats = len(final_attempts(attempts))
    if not scenario.search and repeats < begun * scenario.repeats:
        return Unfinished(unit="repeat", begun=repeats, planned=begun * scenario.repeats)
    return None


def _capacity(search: Search, family: list[CellSummary], attempts: list[AttemptAnalysis]) -> Capacity:
    values = {cell.cell: float(cell.settings[search.key]) for cell in family}
    history = probe_history(search, [each for each in attempts if each.attempt.cell in values])
    found = boundary(search, history)

    def at(value: float | None) -> list[CellSummary]:
        return [cell for cell in family if value is not None and math.isclose(values[cell.cell], value)]

    finished = next_probe(search, history) is None
    return Capacity(
        key=search.key,
        settings=without(family[0].settings, search.key),
        value=found.passes,
        cell=next((cell.cell for cell in at(found.passes)), None),
        fails_at=found.fails,
        failed_gates=[gate for cell in at(found.fails) for gate in cell.gates if gate.status == "fail"],
        unproven_at=found.unproven,
        unproven_gates=worst_first([gate for cell in at(found.unproven) for gate in cell.gates if not gate.passed]),
        finished=finished,
        confirmed=finished and found.confirmed,
        probes=[(value, result == "pass") for value, result in history],
    )
