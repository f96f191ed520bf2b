"""Takes an audit from the survey through its checks to an exit code. What was found survives an early end."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from slothound.analysis.wording import sentence
from slothound.audit.checks import CHECKS
from slothound.audit.crowd import slots_to_fill
from slothound.audit.lab import Lab
from slothound.audit.model import Audit, CheckResult, Measured
from slothound.audit.survey import survey
from slothound.audit.trial import Reading, Skipped, Spoiled, Unknown
from slothound.errors import EXIT_FAILED, EXIT_INTERRUPTED, CannotMeasure, SlothoundError
from slothound.results.folder import RunFolder

Found = TypeVar("Found")


def _twice(lab: Lab, step: Callable[[Lab], Found]) -> Found:
    with suppress(Spoiled):
        return step(lab)
    lab.forget_used()
    return step(lab)


def _prose(clause: object) -> str:
    text = str(clause)
    return sentence(text[:1].upper() + text[1:])


def _result(lab: Lab, name: str) -> CheckResult:
    result = partial(CheckResult, id=name, question=CHECKS[name].QUESTION)
    lab.take_cells()
    try:
        found: Reading = _twice(lab, CHECKS[name].check)
    except Skipped as reason:
        return result(verdict="skipped", evidence=_prose(reason), cells=lab.take_cells())
    except Unknown as reason:
        return result(verdict="unknown", evidence=_prose(reason), cells=lab.take_cells())
    failed = found.verdict == "fail"
    return result(
        verdict=found.verdict,
        evidence=_prose(found.evidence),
        source=found.source,
        figures={name: value if value is None else round(value, 4) for name, value in found.figures.items()},
        remedy=list(found.remedy) if failed else [],
        cells=lab.take_cells(),
        known=failed and name in lab.choices.known,
    )


def _measure(lab: Lab) -> Measured:
    try:
        lab.survey = _twice(lab, survey)
    except Unknown as reason:
        raise CannotMeasure(f"The server's speed could not be measured: {sentence(str(reason))}") from None
    slots = lab.facts.slots
    if slots is None:
        lab.take_cells()
        with suppress(Unknown):
            slots = _twice(lab, slots_to_fill)
    return Measured(tokens_per_s=round(lab.survey.tokens_per_s, 2), slots=slots, slot_context=lab.facts.slot_context)


def conduct(lab: Lab, folder: RunFolder, tell: Callable[[Measured | CheckResult], None] = lambda _: None) -> Audit:
    measured = Measured(slots=lab.facts.slots, slot_context=lab.facts.slot_context)
    results: list[CheckResult] = []
    stopped, early_exit = None, 0
    try:
        tell(measured := _measure(lab))
        for name in lab.choices.checks:
            results.append(_result(lab, name))
            tell(results[-1])
    except KeyboardInterrupt:
        stopped, early_exit = "The audit was interrupted.", EXIT_INTERRUPTED
    except SlothoundError as error:
        stopped, early_exit = str(error), error.exit_code
    results += [
        CheckResult(id=name, question=CHECKS[name].QUESTION, verdict="unknown", evidence="The audit ended before it.")
        for name in lab.choices.checks[len(results) :]
    ]
    info = folder.info
    ended_at = max((each.stopped_at or each.started_at for each in folder.attempts()), default=info.started_at)
    return Audit(
        id=info.id,
        simulated=info.simulated,
        server=info.server,
        measured=measured,
        thorough=lab.choices.thorough,
        baseline=lab.choices.baseline,
        duration_s=round(ended_at - info.started_at, 1),
        stopped=stopped,
        exit_code=_exit_code(results, early_exit),
        checks=results,
    )


def _exit_code(results: list[CheckResult], early_exit: int) -> int:
    if early_exit != EXIT_INTERRUPTED and any(each.verdict == "fail" and not each.known for each in results):
        return EXIT_FAILED
    return early_exit or (0 if any(each.source for each in results) else CannotMeasure.exit_code)
