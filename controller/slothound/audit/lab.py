"""Where checks run their experiments.

A check is a function of the lab, and of nothing else. The lab's source either runs a cell or hands out a recorded one,
so the code that made the verdicts also rebuilds them from a run folder. An experiment that two checks name runs once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from slothound.audit.choices import Choices
from slothound.audit.sizing import Survey
from slothound.audit.trial import Spoiled, Trial
from slothound.results.records import ServerFacts

if TYPE_CHECKING:
    from slothound.sweep.live import Live

Client = dict[str, Any]  # as in a scenario file


@dataclass(frozen=True)
class Experiment:
    name: str
    clients: dict[str, Client]
    duration_s: float | None = None  # None: until every client is done
    enough: "Callable[[Live], bool] | None" = None  # ends it sooner
    silence_s: tuple[float, float] | None = None  # between polls, in place of the sampler's safe pace
    knock: bool = False  # call /health throughout; a server that hangs is then a result, and no fault


class Lab:
    survey: Survey  # set once the first experiments have measured it

    def __init__(self, source: Callable[[Experiment], Trial], facts: ServerFacts, choices: Choices) -> None:
        self.facts, self.choices = facts, choices
        self._source = source
        self._trials: dict[str, Trial] = {}
        self._used: list[str] = []

    def has_run(self, name: str) -> bool:
        return name in self._trials

    def run(self, experiment: Experiment, *, again: bool = False) -> Trial:
        name = experiment.name
        if again or name not in self._trials:
            self._trials[name] = self._source(experiment)
            if hasattr(self, "survey"):
                self.survey = self.survey.after(self._trials[name])
        self._used.append(name)
        trial = self._trials[name]
        for problem in trial.analysis.attempt.problems:
            if not (experiment.knock and problem.kind == "server_hung"):
                raise Spoiled(problem.message)
        return trial

    def take_cells(self) -> list[int]:
        """The cells that were used since the last call."""
        used, self._used = self._used, []
        return sorted({self._trials[name].analysis.attempt.cell for name in used})

    def forget_used(self) -> None:
        """So that they run afresh."""
        while self._used:
            self._trials.pop(self._used.pop(), None)
