"""The summary of a run: its cells, what they show together, and its exit code."""

import math
from collections import defaultdict

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.capacity.result import capacity_of
from slothound.analysis.cell import summarize_cell
from slothound.analysis.checks import exit_code, run_checks
from slothound.analysis.figures.outside import probe_load
from slothound.analysis.model import Summary, Unfinished
from slothound.analysis.statistics.differences import families
from slothound.analysis.sweeps.servers import server_comparisons
from slothound.analysis.sweeps.streaming import streaming_costs
from slothound.analysis.sweeps.timeouts import timeout_advice
from slothound.records.server_title import server_title
from slothound.records.types import FORMAT, RunInfo


def summarize(info: RunInfo, attempts: list[AttemptAnalysis]) -> Summary:
    """`attempts` are in the order in which they ran. `report.findings.registry.worded` adds the sentences."""
    by_cell = defaultdict(list)
    for each in attempts:
        by_cell[each.attempt.cell].append(each)
    cells = [summarize_cell(by_cell[number]) for number in sorted(by_cell)]
    search = attempts[0].scenario.search if attempts and info.command == "run" else None
    searches = [{cell.cell for cell in family} for family in families(cells, search.key)] if search else []
    capacity = [
        capacity_of(search, [each for each in attempts if each.attempt.cell in own]) for own in searches if search
    ]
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
        spent_budget_s=attempts[-1].attempt.spent_budget_s if attempts else None,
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
