"""The order in which a sweep's cells run: repeats interleaved, or a capacity search. Finished work is never redone."""

import dataclasses
import json
from typing import Any

from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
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
    if search := sweep.base.search:
        for cell in sweep.cells:
            _search(controller, sweep, cell, search)
        return
    done = {(attempt.cell, attempt.repeat) for attempt in controller.folder.attempts() if attempt.valid}
    for cell, repeat in interleaved(sweep):
        if (cell.number, repeat) not in done:
            controller.run_cell(AttemptSpec(cell, repeat))


def _key(settings: dict[str, Any]) -> str:
    return json.dumps(hidden(settings), sort_keys=True)


def _search(controller: Controller, sweep: Sweep, base: Cell, search: Search) -> None:
    # Only a search needs the analysis before its first cell, which this import holds up.
    from slothound.control.search.capacity import search_steps

    def cell_at(value: float) -> Cell:
        """Cells are numbered as they first run."""
        numbers = {_key(attempt.settings): attempt.cell for attempt in controller.folder.attempts()}
        cell = sweep.variant(base, search.key, value, 0)
        return dataclasses.replace(cell, number=numbers.get(_key(cell.settings), len(numbers) + 1))

    unset = {search.key: None}
    own = [each for each in controller.folder.attempts() if _key(each.settings | unset) == _key(base.settings | unset)]
    for _ in search_steps(
        controller, search, cell_at, [controller.recorder.analysis(each) for each in own if each.valid]
    ):
        pass
