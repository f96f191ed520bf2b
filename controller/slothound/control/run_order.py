"""The order in which a sweep's cells run: repeats interleaved, or a capacity search. Finished work is never redone."""

import json
from typing import Any

from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
from slothound.records.types import Attempt
from slothound.scenario.loading.sweep import Cell, Sweep
from slothound.scenario.model import Search
from slothound.security.header_values import hidden


def interleaved(sweep: Sweep) -> list[tuple[Cell, int]]:
    """Every cell once, then every cell again in reverse, so that drift favours none.

    Within a round, cells that share a server stand together, so that it is launched as seldom as can be.
    """
    groups: dict[str, list[Cell]] = {}
    for cell in sweep.cells:
        groups.setdefault(cell.scenario.model_dump_json(include={"server", "simulator"}), []).append(cell)
    cells = [cell for group in groups.values() for cell in group]
    return [(cell, repeat) for repeat in range(1, sweep.base.repeats + 1) for cell in cells[:: 1 if repeat % 2 else -1]]


def run_sweep(controller: Controller, sweep: Sweep) -> None:
    earlier = controller.folder.attempts()
    if search := sweep.base.search:
        numbers = {_key(attempt.settings): attempt.cell for attempt in earlier}
        for cell in sweep.cells:
            unset = {search.key: None}
            own = [each for each in earlier if _key(each.settings | unset) == _key(cell.settings | unset)]
            _search(controller, sweep, cell, search, numbers, own)
        return
    done = {(attempt.cell, attempt.repeat) for attempt in earlier if attempt.valid}
    for cell, repeat in interleaved(sweep):
        if (cell.number, repeat) not in done:
            controller.run_cell(AttemptSpec(cell, repeat))


def _key(settings: dict[str, Any]) -> str:
    return json.dumps(hidden(settings), sort_keys=True)


def _search(
    controller: Controller, sweep: Sweep, base: Cell, search: Search, numbers: dict[str, int], earlier: list[Attempt]
) -> None:
    """`earlier` are this search's attempts from before it was resumed."""
    # Only a search needs the analysis before its first cell, which these imports hold up.
    from slothound.analysis.summary import probe_history, probe_result
    from slothound.analysis.sweeps.capacity import next_probe

    probes = [controller.recorder.analysis(attempt) for attempt in earlier if attempt.valid]
    history = probe_history(search, probes)
    while (value := next_probe(search, history)) is not None:
        settings = sweep.variant(base, search.key, value, 0).settings
        cell = sweep.variant(base, search.key, value, numbers.setdefault(_key(settings), len(numbers) + 1))
        repeats = [each for each in probes if each.attempt.cell == cell.number]
        probes.append(controller.run_cell(AttemptSpec(cell, 1 + len(repeats))))
        if not probes[-1].attempt.valid:  # our own trouble is no evidence of the server's limit
            return
        history.append(probe_result(search, [*repeats, probes[-1]]))
