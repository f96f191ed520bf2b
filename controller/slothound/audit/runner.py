"""Takes an audit from its calibration through its checks to an exit code. What was found survives an early end."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict, replace

from slothound.audit import duration
from slothound.audit.checks import CHECKS, DISCONNECT_CHECKS
from slothound.audit.evidence import EVIDENCE_KINDS
from slothound.audit.experiments.calibration import calibrate
from slothound.audit.experiments.concurrency import slots_to_fill
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.faults import FaultFound, require_service
from slothound.audit.model import AuditResult, CheckResult, Conclusion, Measured, ServerUnusable, Skipped, Unknown
from slothound.audit.options import AuditOptions, failure_name
from slothound.errors import EXIT_FAILED, EXIT_INTERRUPTED, CannotMeasure, SlothoundError
from slothound.formatting import capitalized, number, sentence
from slothound.records.reader import RunFolder


def _result(audit: AuditContext, name: str, evidence: object, **fields: Any) -> CheckResult:
    text = sentence(capitalized(str(evidence)))
    return CheckResult(id=name, question=CHECKS[name].question, evidence=text, cells=audit.take_cells(), **fields)


def _unknown(audit: AuditContext, name: str, reason: Unknown) -> CheckResult:
    settled_by = sentence(reason.settled_by)
    return _result(audit, name, f"{sentence(str(reason))} {settled_by}", verdict="unknown", settled_by=settled_by)


def _concluded(audit: AuditContext, name: str, conclusion: Conclusion) -> CheckResult:
    fields, failed = asdict(conclusion), conclusion.verdict == "fail"
    fields["figures"] = {figure: value and round(value, 4) for figure, value in conclusion.figures.items()}
    fields["remedy"] = list(conclusion.remedy) if failed else []
    known = failure_name(name, conclusion.fault) in audit.options.known or name in audit.options.newer_than_baseline
    return _result(audit, name, known=failed and known, **fields)


def _run_check(audit: AuditContext, name: str, results: dict[str, CheckResult]) -> None:
    """Adds its result. If it has left the server unfit for the next one, it then raises."""
    audit.take_cells()
    ran = len(audit.history)
    try:
        results[name] = _concluded(audit, name, audit.with_retry(CHECKS[name].run))
    except Skipped as reason:
        results[name] = _result(audit, name, reason, verdict="skipped", applies=reason.applies)
    except Unknown as reason:
        results[name] = _unknown(audit, name, reason)
    except FaultFound as found:
        results[name] = _concluded(audit, name, found.conclusion)
        if found.ends_audit:
            raise ServerUnusable(found.ends_audit) from None
    if audit.options.tests_harm and len(audit.history) > ran:
        _check_service(audit, name, results)


def _check_service(audit: AuditContext, name: str, results: dict[str, CheckResult]) -> None:
    """A server that has stopped serving is not to be taken for one that is hard to read."""
    try:
        with suppress(Unknown):
            require_service(audit)
    except ServerUnusable:
        if results[name].verdict == "unknown":  # this is the reason, and not the one that it gave
            del results[name]
        raise
    except FaultFound as found:
        # The slots show nothing of a limit in front of them, so it may have been filling since the first hang-up.
        first = "stream-disconnect" in results and audit.evidence.polled
        if (blamed := "stream-disconnect" if first else name) not in DISCONNECT_CHECKS:
            raise ServerUnusable(sentence(capitalized(found.conclusion.evidence))) from None
        results[blamed] = _concluded(audit, blamed, found.conclusion)
        raise ServerUnusable(found.ends_audit) from None


def _measure(audit: AuditContext) -> tuple[float, int | None]:
    """Returns the server's speed and its slots."""
    try:
        result, stream = audit.with_retry(calibrate)
    except Unknown as reason:
        why = f"{sentence(str(reason))} {sentence(reason.settled_by)}"
        raise CannotMeasure(f"The server's speed could not be measured: {why}") from None
    audit.evidence = next(each for kind in EVIDENCE_KINDS if (each := kind(audit)).is_available(result, stream))
    if (slots := audit.facts.slots) is None:
        audit.take_cells()
        with suppress(Unknown):
            slots = audit.with_retry(slots_to_fill)
    return round(audit.sizing.tokens_per_s, 2), slots


def run_checks(audit: AuditContext, folder: RunFolder, say: Callable[[str], None] = lambda _: None) -> AuditResult:
    options, tokens_per_s, slots = audit.options, None, audit.facts.slots
    audit.facts = replace(audit.facts, slot_context=options.context or audit.facts.slot_context)
    done: dict[str, CheckResult] = {}
    stopped, early_exit = None, 0
    try:
        tokens_per_s, slots = _measure(audit)
        plan, began_at = duration.planned_s(audit, slots), audit.history[-1].stopped_at
        say(
            f"It makes {number(tokens_per_s)} tokens/s, and the experiments are sized from that. "
            f"They will take about {duration.roughly(sum(plan.values()))}"
        )
        for position, name in enumerate(options.checks, 1):
            try:
                _run_check(audit, name, done)
            finally:
                if name in done:
                    left_s = duration.left_s(plan, position, audit.history[-1].stopped_at - began_at)
                    left = f"; about {duration.roughly(left_s)} left" if left_s else ""
                    say(f"[{position}/{len(options.checks)}] {name}: {done[name].verdict}{left}")
    except KeyboardInterrupt:
        stopped, early_exit = "The audit was interrupted.", EXIT_INTERRUPTED
    except SlothoundError as error:
        stopped, early_exit = str(error), error.exit_code
    advice = "Run it again" if early_exit == EXIT_INTERRUPTED else "Mend what stopped the audit, and run it again"
    audit.take_cells()
    not_run = Unknown("the audit ended before it", advice)
    results = [done.get(name) or _unknown(audit, name, not_run) for name in options.checks]
    info = folder.info
    polled = (poll.answered_at for result in audit.history[-1:] for poll in result.polls)
    ended_at = max([info.started_at, *polled, *(each.stopped_at or each.started_at for each in folder.attempts())])
    return AuditResult(
        id=info.id,
        simulated=info.simulated,
        server=info.server,
        measured=Measured(tokens_per_s=tokens_per_s, slots=slots, slot_context=audit.facts.slot_context),
        endpoint=info.scenario["workload"]["endpoint"] if options.revision else UNSET,
        thorough=options.thorough,
        baseline=options.baseline,
        newer_than_baseline=options.newer_than_baseline or UNSET,
        duration_s=round(ended_at - info.started_at, 1),
        stopped=stopped,
        exit_code=exit_code(results, options, early_exit),
        unanswered=unanswered(results, options),
        checks=results,
    )


def unanswered(results: list[CheckResult], options: AuditOptions) -> list[str]:
    """The checks without whose verdicts the audit has no answer.

    A whole audit needs one disconnect check. With --only it needs every check that applies to the server.
    """
    needed = [each for each in results if each.applies and (options.named or each.id in DISCONNECT_CHECKS)] or results
    unsettled = [each.id for each in needed if each.verdict in ("unknown", "skipped")]
    return unsettled if options.named or len(unsettled) == len(needed) else []


def exit_code(results: list[CheckResult], options: AuditOptions, early_exit: int) -> int:
    """0 means that what was asked has been answered, and that the answer was good."""
    if early_exit != EXIT_INTERRUPTED and any(each.verdict == "fail" and not each.known for each in results):
        return EXIT_FAILED
    return early_exit or (CannotMeasure.exit_code if unanswered(results, options) else 0)
