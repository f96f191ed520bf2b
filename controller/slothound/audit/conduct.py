"""Takes an audit from the survey through its checks to an exit code. What was found survives an early end."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from slothound.audit.aftermath import in_doubt, need_service
from slothound.audit.checks import CHECKS, DISCONNECTS
from slothound.audit.choices import failure_name
from slothound.audit.crowd import slots_to_fill
from slothound.audit.lab import Lab
from slothound.audit.model import Audit, CheckResult, Measured
from slothound.audit.outcome import exit_code, unanswered
from slothound.audit.survey import survey
from slothound.audit.trial import Failed, NotApplicable, Reading, Skipped, Spoiled, Unknown, Unusable
from slothound.errors import EXIT_INTERRUPTED, CannotMeasure, SlothoundError
from slothound.formatting import sentence
from slothound.records.reader import RunFolder

Found = TypeVar("Found")


def _twice(lab: Lab, step: Callable[[Lab], Found]) -> Found:
    with suppress(Spoiled):
        return step(lab)
    lab.forget_used()
    return step(lab)


def _prose(clause: object) -> str:
    text = str(clause)
    return sentence(text[:1].upper() + text[1:])


def _unknown(name: str, reason: Unknown, cells: list[int]) -> CheckResult:
    settled_by = sentence(reason.settled_by)
    evidence = f"{_prose(reason)} {settled_by}"
    return CheckResult(
        id=name,
        question=CHECKS[name].QUESTION,
        verdict="unknown",
        evidence=evidence,
        settled_by=settled_by,
        cells=cells,
    )


def _judged(lab: Lab, name: str, found: Reading) -> CheckResult:
    failed = found.verdict == "fail"
    return CheckResult(
        id=name,
        question=CHECKS[name].QUESTION,
        verdict=found.verdict,
        evidence=_prose(found.evidence),
        fault=found.fault,
        source=found.source,
        figures={name: value if value is None else round(value, 4) for name, value in found.figures.items()},
        remedy=list(found.remedy) if failed else [],
        cells=lab.take_cells(),
        known=failed and failure_name(name, found.fault) in lab.choices.known,
    )


def _run_check(lab: Lab, name: str, results: dict[str, CheckResult]) -> None:
    """Adds its result. If it has left the server unfit for the next one, it then raises."""
    lab.take_cells()
    ran = len(lab.history)
    try:
        results[name] = _judged(lab, name, _twice(lab, CHECKS[name].check))
    except Skipped as reason:
        result = partial(CheckResult, id=name, question=CHECKS[name].QUESTION, evidence=_prose(reason))
        results[name] = result(verdict="skipped", applies=not isinstance(reason, NotApplicable), cells=lab.take_cells())
    except Unknown as reason:
        results[name] = _unknown(name, reason, lab.take_cells())
    except Failed as failed:
        results[name] = _judged(lab, name, failed.reading)
        if failed.lasting:
            raise Unusable(failed.lasting) from None
    if lab.choices.looks_for_harm and in_doubt(lab.history[ran:]):
        _check_service(lab, name, results)


def _check_service(lab: Lab, name: str, results: dict[str, CheckResult]) -> None:
    """A server that has stopped serving is not to be taken for one that is hard to read."""
    try:
        with suppress(Unknown):
            need_service(lab)
    except Unusable:
        if results[name].verdict == "unknown":  # this is the reason, and not the one that it gave
            del results[name]
        raise
    except Failed as failed:
        # The slots show nothing of a limit in front of them, so it may have been filling since the first hang-up.
        first = "stream-disconnect" in results and lab.survey.witness != "canary"
        if (blamed := "stream-disconnect" if first else name) not in DISCONNECTS:
            raise Unusable(_prose(failed)) from None
        results[blamed] = _judged(lab, blamed, failed.reading)
        raise Unusable(failed.lasting or "") from None


def _measure(lab: Lab) -> Measured:
    try:
        lab.survey = _twice(lab, survey)
    except Unknown as reason:
        raise CannotMeasure(
            f"The server's speed could not be measured: {sentence(str(reason))} {sentence(reason.settled_by)}"
        ) from None
    slots = lab.facts.slots
    if slots is None:
        lab.take_cells()
        with suppress(Unknown):
            slots = _twice(lab, slots_to_fill)
    return Measured(tokens_per_s=round(lab.survey.tokens_per_s, 2), slots=slots, slot_context=lab.facts.slot_context)


def conduct(lab: Lab, folder: RunFolder, tell: Callable[[Measured | CheckResult], None] = lambda _: None) -> Audit:
    measured = Measured(slots=lab.facts.slots, slot_context=lab.facts.slot_context)
    found: dict[str, CheckResult] = {}
    stopped, early_exit = None, 0
    try:
        tell(measured := _measure(lab))
        for name in lab.choices.checks:
            try:
                _run_check(lab, name, found)
            finally:
                if name in found:
                    tell(found[name])
    except KeyboardInterrupt:
        stopped, early_exit = "The audit was interrupted.", EXIT_INTERRUPTED
    except SlothoundError as error:
        stopped, early_exit = str(error), error.exit_code
    way_out = "Run it again" if early_exit == EXIT_INTERRUPTED else "Mend what stopped the audit, and run it again"
    not_run = Unknown("the audit ended before it", way_out)
    results = [found.get(name) or _unknown(name, not_run, []) for name in lab.choices.checks]
    info = folder.info
    polled = (poll.answered_at for trial in lab.history[-1:] for poll in trial.all_polls)
    ended_at = max([info.started_at, *polled, *(each.stopped_at or each.started_at for each in folder.attempts())])
    return Audit(
        id=info.id,
        simulated=info.simulated,
        server=info.server,
        measured=measured,
        thorough=lab.choices.thorough,
        baseline=lab.choices.baseline,
        duration_s=round(ended_at - info.started_at, 1),
        stopped=stopped,
        exit_code=exit_code(results, lab.choices, early_exit),
        unanswered=unanswered(results, lab.choices),
        checks=results,
    )
