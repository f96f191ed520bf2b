"""What a check is given: a way to run experiments, and what is known of the server.

A check is a function of this context, and of nothing else. Its source either runs a cell or hands out a recorded one,
so the code that made the verdicts also rebuilds them from a run folder. An experiment that two checks name runs once.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from slothound.audit.experiments.evidence_interface import Evidence, SlotOutcome
from slothound.audit.experiments.plan import Experiment
from slothound.audit.experiments.result import ExperimentResult, advice_for
from slothound.audit.experiments.sizing import Sizing
from slothound.audit.model import WHEN_IDLE, Conclusion, InvalidExperiment, Remedy, ServerUnusable, Unknown
from slothound.audit.options import AuditOptions
from slothound.formatting import sentence
from slothound.records.types import ServerFacts

_T = TypeVar("_T")
ExperimentSource = Callable[[Experiment], ExperimentResult]


class AuditContext:
    sizing: Sizing  # these two are set after the first experiments
    evidence: Evidence

    def __init__(self, source: ExperimentSource, facts: ServerFacts, options: AuditOptions) -> None:
        self.facts, self.options = facts, options
        self.results: dict[str, ExperimentResult] = {}  # by the experiment's name
        self.history: list[ExperimentResult] = []  # of every experiment, in the order in which they ran
        self._source = source
        self._used: list[str] = []

    def run(self, experiment: Experiment, *, again: bool = False) -> ExperimentResult:
        name, calibrated = experiment.name, hasattr(self, "evidence")
        if again or name not in self.results:
            if calibrated and not self.evidence.polled:  # the server may still work on what the last one abandoned
                backlog_s = self.history[-1].unfinished_tokens / self.sizing.tokens_per_s
                experiment = replace(experiment, patience_s=experiment.patience_s + backlog_s)
            if calibrated:
                experiment = replace(experiment, text_seed=self.sizing.text_seed)
            self.results[name] = self._source(experiment)
            self.history.append(self.results[name])
            if calibrated:
                self.sizing = self.sizing.updated(self.results[name])
        self._used.append(name)
        result = self.results[name]
        for problem in result.analysis.attempt.problems:
            no_answers = problem.kind == "no_answers"
            if problem.kind == "server_hung":
                if not experiment.probe_health:
                    raise ServerUnusable(f"In the experiment {name}, {sentence(problem.message)}")
            elif not (experiment.may_be_refused and no_answers):
                raise InvalidExperiment(problem.message, advice_for(result.requests if no_answers else []))
        return result

    def require_no_other_traffic(self, result: ExperimentResult) -> None:
        if result.has_other_traffic:
            ending = Unknown if self.options.shared else InvalidExperiment  # a second try would only add to the load
            raise ending("other people's requests reached the server meanwhile", WHEN_IDLE)
        if self.options.shared and not self.evidence.per_request:
            raise Unknown("others use this server, and without /slots their requests look like ours", WHEN_IDLE)

    def conclude(self, slot: SlotOutcome, evidence: str, *remedy: Remedy) -> Conclusion:
        """For a check that fails when the slot was held."""
        source = slot.source or self.evidence.source
        return Conclusion("fail" if slot.held else "pass", evidence, slot.figures, remedy, source=source)

    def take_cells(self) -> list[int]:
        """The cells that were used since the last call."""
        used, self._used = self._used, []
        return sorted({self.results[name].analysis.attempt.cell for name in used})

    def with_retry(self, step: "Callable[[AuditContext], _T]") -> _T:
        """After an invalid experiment, all those that the step used run afresh."""
        with suppress(InvalidExperiment):
            return step(self)
        while self._used:
            self.results.pop(self._used.pop(), None)
        return step(self)


class AuditCheck(NamedTuple):
    question: str
    run: Callable[[AuditContext], Conclusion]


def asks(question: str) -> Callable[[Callable[[AuditContext], Conclusion]], AuditCheck]:
    return lambda run: AuditCheck(question, run)
