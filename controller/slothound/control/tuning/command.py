"""A whole tuning on the one controller, from the adapter's proposal to the capacities."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.model import TuningPlan
from slothound.analysis.tuning.result import steps_of
from slothound.control.controller import Controller
from slothound.control.search.capacity import search_steps
from slothound.control.tuning import notes
from slothound.control.tuning.baseline import tuning_cell
from slothound.control.tuning.moves import movable_keys
from slothound.control.tuning.runs import TuningRuns
from slothound.control.tuning.tuner import Settings, Tuner
from slothound.errors import BadInput
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.model import Search
from slothound.servers.manager import check_target
from slothound.servers.tuning import propose
from slothound.servers.tuning.memory import MemoryGuard


def tune(controller: Controller, baseline: Sweep, plan: TuningPlan, options: dict[str, Any] | None) -> None:
    """`options` go into the run.json of a new tuning. With None, it is resumed."""
    scenario, manager, began_s = baseline.base, controller.manager, controller.budget.spent_s()
    for key, values in plan.given.items():  # a flag that the server lacks is bad input, and no result
        for value in values:
            check_target(tuning_cell(baseline, 0, "search", {key: value}, {}).scenario, manager.target)
    with MemoryGuard(lambda: manager.server):
        proposal = propose(scenario, manager, controller.prompt_files, plan.given, trade_quality=plan.trade_quality)
        launch_s = controller.budget.spent_s() - began_s
        if not (keys := movable_keys(proposal.settings, waits_count=Aims.of(scenario).count_waits)):
            raise BadInput(notes.nothing_to_tune(proposal.pinned))
        if options is not None:
            risky = [each.key for each in proposal.settings if each.trades_quality]
            plan = replace(
                plan, keys=keys, pinned=proposal.pinned, on_request=proposal.on_request, trades_quality=risky
            )
            controller.begin(baseline, "tune", options | {"tuning": msgspec.to_builtins(plan)})
        for note in notes.opening(scenario, plan):
            controller.say(note)
        sides = Tuner(controller, baseline, proposal, launch_s).run()
        if scenario.search:
            _find_capacities(controller, TuningRuns(controller, baseline), scenario.search, sides)


def _find_capacities(controller: Controller, runs: TuningRuns, search: Search, sides: list[Settings]) -> None:
    """Step by step in turn, so that drift favours neither. They take what is left of the budget, if need be."""

    def steps(settings: Settings) -> Iterator[AttemptAnalysis]:
        done = steps_of(runs.attempts, search, settings)
        return search_steps(controller, search, lambda load: runs.cell("capacity", settings, load, {}), done)

    controller.say(notes.CAPACITIES)
    list(zip_longest(*map(steps, sides)))
