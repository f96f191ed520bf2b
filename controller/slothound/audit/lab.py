"""Where checks run their experiments.

A check is a function of the lab, and of nothing else. The lab's source either runs a cell or hands out a recorded one,
so the code that made the verdicts also rebuilds them from a run folder. An experiment that two checks name runs once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from slothound.audit.choices import Choices
from slothound.audit.sizing import Survey
from slothound.audit.trial import Hung, Spoiled, Trial, way_out
from slothound.formatting import sentence
from slothound.records.types import ServerFacts

if TYPE_CHECKING:
    from slothound.recording.live import LiveAttempt

Client = dict[str, Any]  # as in a scenario file


@dataclass(frozen=True)
class Experiment:
    name: str
    clients: dict[str, Client]
    duration_s: float | None = None  # None: until every client is done
    enough: "Callable[[LiveAttempt], bool] | None" = None  # ends it sooner
    silence_s: tuple[float, float] | None = None  # between polls, in place of the sampler's safe pace
    knock: bool = False  # call /health throughout; a server that hangs is then a result, and no fault
    patience_s: float = 0  # for so long, a sound server may make no token for us
    idle_s: float | None = None  # the longest wait for the server to go idle afterwards
    may_be_refused: bool = False  # a server that refuses all of it is a result too


class Lab:
    survey: Survey  # set once the first experiments have measured it

    def __init__(self, source: Callable[[Experiment], Trial], facts: ServerFacts, choices: Choices) -> None:
        self.facts, self.choices = facts, choices
        self._source = source
        self._trials: dict[str, Trial] = {}
        self._used: list[str] = []
        self.history: list[Trial] = []  # every experiment, in the order in which they ran

    @property
    def hang_ups(self) -> int:
        return sum(len(trial.closed_early) for trial in self.history)

    def has_run(self, name: str) -> bool:
        return name in self._trials

    def run(self, experiment: Experiment, *, again: bool = False) -> Trial:
        name = experiment.name
        if again or name not in self._trials:
            self._trials[name] = self._source(replace(experiment, patience_s=experiment.patience_s + self._backlog_s()))
            self.history.append(self._trials[name])
            if hasattr(self, "survey"):
                self.survey = self.survey.after(self._trials[name])
        self._used.append(name)
        trial = self._trials[name]
        for problem in trial.analysis.attempt.problems:
            if problem.kind == "server_hung":
                if not experiment.knock:
                    raise Hung(f"In the experiment {name}, {sentence(problem.message)}", trial)
            elif not (experiment.may_be_refused and problem.kind == "no_answers"):
                raise Spoiled(problem.message, way_out(trial.all_requests if problem.kind == "no_answers" else []))
        return trial

    def _backlog_s(self) -> float:
        """From outside, nothing shows whether the server is still working on what the last experiment left."""
        if not hasattr(self, "survey") or self.survey.witness != "canary":
            return 0
        return self.history[-1].unfinished_tokens / self.survey.tokens_per_s

    def take_cells(self) -> list[int]:
        """The cells that were used since the last call."""
        used, self._used = self._used, []
        return sorted({self._trials[name].analysis.attempt.cell for name in used})

    def forget_used(self) -> None:
        """So that they run afresh."""
        while self._used:
            self._trials.pop(self._used.pop(), None)
