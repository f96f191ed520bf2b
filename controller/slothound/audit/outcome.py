"""An audit's exit code. 0 means that what was asked has been answered, and that the answer was good."""

from slothound.audit.checks import DISCONNECTS
from slothound.audit.choices import Choices
from slothound.audit.model import CheckResult
from slothound.errors import EXIT_FAILED, EXIT_INTERRUPTED, CannotMeasure

_SETTLED = ("pass", "fail", "info")


def unanswered(results: list[CheckResult], choices: Choices) -> list[str]:
    """The checks without whose verdicts the audit has no answer.

    A whole audit needs one disconnect check. With --only it needs every check that applies to the server.
    """
    needed = [each for each in results if each.applies and (choices.named or each.id in DISCONNECTS)] or results
    unsettled = [each.id for each in needed if each.verdict not in _SETTLED]
    return unsettled if choices.named or len(unsettled) == len(needed) else []


def exit_code(results: list[CheckResult], choices: Choices, early_exit: int) -> int:
    if early_exit != EXIT_INTERRUPTED and any(each.verdict == "fail" and not each.known for each in results):
        return EXIT_FAILED
    return early_exit or (CannotMeasure.exit_code if unanswered(results, choices) else 0)
