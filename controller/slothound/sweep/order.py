"""The order in which a sweep's cells run: repeats interleaved, or a capacity search. Finished work is never redone."""

import json

from slothound.analysis.capacity import History, next_probe
from slothound.results.records import Attempt
from slothound.scenario.model import Search
from slothound.scenario.sweep import Cell, Sweep
from slothound.sweep.controller import Controller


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
    done = {(attempt.cell, attempt.repeat): attempt for attempt in earlier if attempt.valid}
    if search := sweep.base.search:
        numbers = {_key(attempt.settings): attempt.cell for attempt in earlier}
        for cell in sweep.cells:
            _search(controller, sweep, cell, search, numbers, done)
        return
    for cell, repeat in interleaved(sweep):
        if (cell.number, repeat) not in done:
            controller.run_cell(cell, repeat)


def _key(settings: object) -> str:
    return json.dumps(settings, sort_keys=True)


def _search(
    controller: Controller,
    sweep: Sweep,
    base: Cell,
    search: Search,
    numbers: dict[str, int],
    done: dict[tuple[int, int], Attempt],
) -> None:
    history: History = []
    while (value := next_probe(search, history)) is not None:
        settings = sweep.variant(base, search.key, value, 0).settings
        cell = sweep.variant(base, search.key, value, numbers.setdefault(_key(settings), len(numbers) + 1))
        repeat = 1 + sum(probed == value for probed, _ in history)
        earlier = done.get((cell.number, repeat))
        analysis = controller.analysed(earlier) if earlier else controller.run_cell(cell, repeat)
        if not analysis.attempt.valid:  # our own trouble is no evidence of the server's limit
            return
        from slothound.analysis.summary import gates_pass  # not before the first cell, which it would hold up

        history.append((value, gates_pass(analysis)))
