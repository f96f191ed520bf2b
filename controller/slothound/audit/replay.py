"""Reads an audit's verdicts anew from its run folder: the checks run again, on the recorded cells."""

from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from slothound.analysis.attempt import analyse
from slothound.audit.choices import Choices
from slothound.audit.conduct import conduct
from slothound.audit.lab import Experiment, Lab
from slothound.audit.model import Audit
from slothound.audit.trial import Knock, Trial
from slothound.errors import BadInput, CannotMeasure
from slothound.records.reader import RUN, AttemptRecords, RunFolder

Document = TypeVar("Document")


def knocks_path(folder: RunFolder, cell: int) -> Path:
    return folder.path / f"health-{cell}.json"


def replay(folder: RunFolder) -> Audit:
    try:
        choices = msgspec.convert(folder.info.options.get("audit"), Choices)
    except ValueError as error:
        raise BadInput(f"{folder.path / RUN} cannot be read: options.audit: {error}") from error
    audit = conduct(Lab(_recorded(folder), folder.info.server, choices), folder)
    if not (audit.stopped and (path := folder.path / "audit.json").exists()):
        return audit
    if (earlier := _read(path, Audit)).stopped:  # the records do not say why
        return msgspec.structs.replace(audit, stopped=earlier.stopped, exit_code=earlier.exit_code)
    raise BadInput(
        f"{folder.path} lacks a part of its audit, or another version of slothound made it. {audit.stopped} "
        "Its reports are untouched."
    )


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read: {error}.") from error


def _recorded(folder: RunFolder) -> Callable[[Experiment], Trial]:
    """A source that hands out each experiment's cells in the order in which they ran."""
    last_attempts = {attempt.cell: attempt for attempt in folder.attempts()}
    by_name: defaultdict[object, deque[AttemptRecords]] = defaultdict(deque)
    for records in folder.records(list(last_attempts.values())):
        by_name[records.attempt.settings.get("experiment")].append(records)

    def source(experiment: Experiment) -> Trial:
        if not by_name[experiment.name]:
            raise CannotMeasure(f"The records end before the experiment {experiment.name}.")
        records = by_name[experiment.name].popleft()
        if any(problem.kind == "interrupted" for problem in records.attempt.problems):
            raise KeyboardInterrupt
        knocks = _read(knocks_path(folder, records.attempt.cell), list[Knock]) if experiment.knock else []
        return Trial(analyse(records), knocks)

    return source
