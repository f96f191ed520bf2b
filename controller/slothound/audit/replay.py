"""Reads an audit's verdicts anew from its run folder: the checks run again, on the recorded cells."""

from collections import defaultdict, deque
from pathlib import Path
from typing import TypeVar

import msgspec

from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.experiments.context import AuditContext, ExperimentSource
from slothound.audit.experiments.plan import Experiment
from slothound.audit.experiments.result import ExperimentResult, HealthProbe
from slothound.audit.model import AuditResult
from slothound.audit.options import AuditOptions
from slothound.audit.runner import run_checks
from slothound.errors import BadInput, CannotMeasure
from slothound.records.reader import RUN, RunFolder

EXPERIMENT_SETTING = "experiment"  # where an attempt stores the name of its experiment
HEALTH_FILE = "health-{cell}.json"
_T = TypeVar("_T")


def replay(folder: RunFolder, analyses: list[AttemptAnalysis]) -> AuditResult:
    try:
        options = msgspec.convert(folder.info.options.get("audit"), AuditOptions)
    except ValueError as error:
        raise BadInput(f"{folder.path / RUN} cannot be read: options.audit: {error}") from error
    audit = run_checks(AuditContext(_recorded(folder, analyses), folder.info.server, options), folder)
    if not (audit.stopped and (path := folder.path / "audit.json").exists()):
        return audit
    if (earlier := _read(path, AuditResult)).stopped:  # the records do not say why
        return msgspec.structs.replace(audit, stopped=earlier.stopped, exit_code=earlier.exit_code)
    raise BadInput(
        f"{folder.path} lacks a part of its audit, or another version of slothound made it. {audit.stopped} "
        "Its reports are untouched."
    )


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read: {error}.") from error


def _recorded(folder: RunFolder, analyses: list[AttemptAnalysis]) -> ExperimentSource:
    """A source that hands out each experiment's cells in the order in which they ran."""
    by_name: defaultdict[object, deque[AttemptAnalysis]] = defaultdict(deque)
    for last in {each.attempt.cell: each for each in analyses}.values():
        by_name[last.attempt.settings.get(EXPERIMENT_SETTING)].append(last)

    def source(experiment: Experiment) -> ExperimentResult:
        if not by_name[experiment.name]:
            raise CannotMeasure(f"The records end before the experiment {experiment.name}.")
        analysis = by_name[experiment.name].popleft()
        if any(problem.kind == "interrupted" for problem in analysis.attempt.problems):
            raise KeyboardInterrupt
        path = folder.path / HEALTH_FILE.format(cell=analysis.attempt.cell)
        return ExperimentResult(analysis, _read(path, list[HealthProbe]) if experiment.probe_health else [])

    return source
