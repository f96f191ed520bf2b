"""The result of an audit, which is audit.json, and the ways in which a check can end. See docs/audit.md."""

from collections.abc import Mapping
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from slothound.errors import CannotMeasure
from slothound.records.types import ServerFacts

FORMAT = 1
CLIENT_SOURCE = "client"  # a verdict that rests on our own clients' times, and on no evidence of a busy slot
RUN_AGAIN = "Run it again while the server and this machine are quiet"
RESTART = "Restart the server, and audit it again"
UNBUFFER = "Mend what makes stream-buffering fail, and audit it again"
WHEN_IDLE = "Audit the server while nobody else is using it"

CheckVerdict = Literal["pass", "fail", "unknown", "info", "skipped"]
CheckFigures = Mapping[str, float | None]  # a name carries its unit, by which it is formatted


class Remedy(Struct, frozen=True):
    text: str
    measured_here: bool = False  # the audit tried it on this server, as a control


class CheckResult(Struct, frozen=True, kw_only=True):
    id: str
    question: str  # what the check asks, the same in every audit
    verdict: CheckVerdict
    evidence: str  # a sentence with the numbers or, for `unknown` and `skipped`, the reason and what would settle it
    settled_by: str | None = None  # with `unknown`: that last part alone
    fault: str | None = None  # "harm", "stuck" or "lost_capacity": what a hang-up did, besides what was asked about
    applies: bool = True  # false: it was skipped, and no option would make it run on this server
    source: str | None = None  # `Evidence.source` or CLIENT_SOURCE; None where nothing was measured
    figures: CheckFigures = {}
    remedy: list[Remedy] = []  # only with `fail`
    cells: list[int] = []  # the run folder's cells behind it; of each, the last attempt counts
    known: bool = False  # it fails in the baseline too, so it does not set the exit code


class Measured(Struct, frozen=True, kw_only=True):
    """What the experiments were sized from."""

    tokens_per_s: float | None = None  # of one request alone
    slots: int | None = None  # the server's own number, or else the concurrency found from outside
    slot_context: int | None = None


class AuditResult(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    simulated: bool
    server: ServerFacts
    measured: Measured
    endpoint: str | UnsetType = UNSET  # the API that it went through; an old folder's result does not say
    thorough: bool
    baseline: str | None = None
    newer_than_baseline: list[str] | UnsetType = UNSET  # checks that it predates, whose failures count as `known`
    duration_s: float
    stopped: str | None = None  # why it ended before its last check
    exit_code: int
    unanswered: list[str] = []  # the checks whose missing verdicts leave the audit without an answer
    checks: list[CheckResult]


class Conclusion(Struct, frozen=True):
    """What a check returns."""

    verdict: CheckVerdict
    evidence: str
    figures: CheckFigures = {}
    remedy: tuple[Remedy, ...] = ()
    fault: str | None = None
    source: str = CLIENT_SOURCE


class Skipped(Exception):
    """The check was not allowed, or would take too long. The message says how to run it."""

    applies = True


class NotApplicable(Skipped):
    applies = False  # the check's question does not arise on this server


class Unknown(Exception):
    """The evidence settles nothing. The message says why."""

    def __init__(self, reason: str, settled_by: str = RUN_AGAIN) -> None:
        super().__init__(reason)
        self.settled_by = settled_by


class InvalidExperiment(Unknown):
    """The experiment did not go as planned, so a second try may do better."""


class ServerUnusable(CannotMeasure):
    """The server is in no state for another experiment."""

    def __init__(self, state: str) -> None:
        super().__init__(f"{state} {RESTART}.")
        self.state = state
