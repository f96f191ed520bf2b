"""Where checks run their experiments.

A check is a function of the lab, and of nothing else. The lab's source either runs a cell or hands out a recorded one,
so the code that made the verdicts also rebuilds them from a run folder. An experiment that two checks name runs once.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from slothound.analysis.attempt import analyse
from slothound.audit.choices import Choices
from slothound.audit.sizing import Survey
from slothound.audit.trial import Knock, Spoiled, Trial
from slothound.errors import BadInput, CannotMeasure
from slothound.results.folder import Records, RunFolder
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


def knocks_path(folder: RunFolder, cell: int) -> Path:
    return folder.path / f"health-{cell}.json"


def recorded(folder: RunFolder) -> Callable[[Experiment], Trial]:
    """A source that hands out each experiment's cells in the order in which they ran."""
    last_attempts = {attempt.cell: attempt for attempt in folder.attempts()}
    by_name: defaultdict[object, deque[Records]] = defaultdict(deque)
    for records in folder.records(list(last_attempts.values())):
        by_name[records.attempt.settings.get("experiment")].append(records)

    def source(experiment: Experiment) -> Trial:
        if not by_name[experiment.name]:
            raise CannotMeasure(f"The audit ended before its experiment {experiment.name}.")
        records = by_name[experiment.name].popleft()
        if any(problem.kind == "interrupted" for problem in records.attempt.problems):
            raise KeyboardInterrupt
        path = knocks_path(folder, records.attempt.cell)
        try:
            knocks = msgspec.json.decode(path.read_bytes(), type=list[Knock]) if experiment.knock else []
        except (OSError, ValueError) as error:
            raise BadInput(f"{path} cannot be read: {error}") from error
        return Trial(analyse(records), knocks)

    return source
