"""A tuning's cells: it numbers and runs them, and knows those that the folder has."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.statistics.differences import settings_key
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.candidates import AttemptSummaries, candidates_of, cells_of
from slothound.analysis.tuning.model import STAGE, Candidate, TuningStage
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
from slothound.control.tuning.baseline import tuning_cell
from slothound.control.tuning.early_stop import RequestsSoFar, StopRule
from slothound.errors import SlothoundError
from slothound.recording.observer import LiveAttempt
from slothound.scenario.loading.sweep import Cell, Sweep
from slothound.servers.tuning.launch_line import launch_line

_OUR_OWN = ("generator_lag", "worker_lost")


class TuningRuns:
    def __init__(self, controller: Controller, baseline: Sweep) -> None:
        self._controller, self._baseline, self._search = controller, baseline, baseline.base.search
        self._requests, self._overheads_s = RequestsSoFar(), list[float]()
        self.aims, self.summaries = Aims.of(baseline.base), AttemptSummaries()
        controller.recorder.observers = (*controller.recorder.observers, self._requests)
        self.attempts: list[AttemptAnalysis] = []
        """Without those that were interrupted, which are yet to be run."""
        self.refresh()

    def refresh(self) -> None:
        attempts = map(self._controller.recorder.analysis, self._controller.folder.attempts())
        self.attempts = [each for each in attempts if not each.interrupted]

    def of_stage(self, stage: TuningStage) -> list[AttemptAnalysis]:
        return [each for own in cells_of(self.attempts, stage) for each in own]

    def of_cell(self, cell: int, repeat: int) -> list[AttemptAnalysis]:
        return [each for each in self.attempts if (each.attempt.cell, each.attempt.repeat) == (cell, repeat)]

    def candidates(self) -> list[Candidate]:
        return candidates_of(self.attempts, self.aims, self._search, self.summaries)

    def overhead_s(self, otherwise: float) -> float:
        """What a launch, a drain and an analysis add to a window."""
        return fmean(self._overheads_s) if self._overheads_s else otherwise

    def cell(self, stage: TuningStage, settings: Mapping[str, Any], load: float | None, keys: dict[str, Any]) -> Cell:
        """A new one has the next number until it has run."""
        if self._search and load is not None:
            settings = {**settings, self._search.key: int(load) if float(load).is_integer() else load}
        numbers = {settings_key(each.settings): each.cell for each in self._controller.folder.attempts()}
        number = numbers.get(settings_key({STAGE: stage, **settings}), len(numbers) + 1)
        return tuning_cell(self._baseline, number, stage, settings, keys)

    def skip(self, cell: Cell, reason: str) -> None:
        self._controller.skip(AttemptSpec(cell), reason)
        self.refresh()

    def measure(self, cell: Cell, repeat: int = 1, rule: StopRule | None = None) -> AttemptAnalysis:
        """A fault of the server is a result. After one of our own, it is tried once more."""

        def enough(live: LiveAttempt) -> bool:
            if stop := bool(rule and rule(self._requests)):
                live.attempt = replace(live.attempt, stopped_early=True)
            return stop

        line = launch_line(cell.scenario, self._controller.manager.target)
        spec = AttemptSpec(cell, repeat, enough=enough, launch_line=tuple(line))
        ended = self._run(spec)
        return self._run(spec) if any(problem.kind in _OUR_OWN for problem in ended.attempt.problems) else ended

    def _run(self, spec: AttemptSpec) -> AttemptAnalysis:
        controller, scenario, began_s = self._controller, spec.cell.scenario, self._controller.budget.spent_s()
        if self.attempts:
            controller.manager.reset()  # each launch has luck of its own, and begins with an empty cache
        try:
            ended = controller.run_attempt(spec)
        except SlothoundError as error:
            # A candidate may start and then fail the checks before its load. The controller has recorded that.
            last = controller.folder.attempts()[-1:]
            recorded = last and last[0].cell == spec.cell.number and not last[0].seed_base
            if not recorded or (scenario.server, scenario.simulator) == self._own_launch:
                raise
            controller.say(f"  {error}")
            ended = controller.recorder.analysis(last[0])
        self.attempts.append(ended)
        if ended.attempt.valid and not ended.attempt.stopped_early and spec.cell.settings[STAGE] != "sizing":
            self._overheads_s.append(controller.budget.spent_s() - began_s - scenario.warmup - ended.window_s)
        return ended

    @property
    def _own_launch(self) -> tuple[object, object]:
        return self._baseline.base.server, self._baseline.base.simulator
