"""The result of an audit, which is audit.json. docs/audit.md explains each check."""

from typing import Literal

from msgspec import Struct

from slothound.records.types import ServerFacts

FORMAT = 1

Verdict = Literal["pass", "fail", "unknown", "info", "skipped"]
Source = Literal["slots", "metrics", "canary", "client"]  # /slots, a gauge in /metrics, or our own clients' times
Fault = Literal["harm", "stuck", "lost_capacity"]  # what any hang-up can do, besides what its check asks about


class Remedy(Struct, frozen=True, kw_only=True):
    text: str
    measured_here: bool = False  # the audit tried it on this server, as a control


class CheckResult(Struct, frozen=True, kw_only=True):
    id: str
    question: str  # what the check asks, the same in every audit
    verdict: Verdict
    evidence: str  # a sentence with the numbers or, for `unknown` and `skipped`, the reason and what would settle it
    settled_by: str | None = None  # with `unknown`: that last part alone
    fault: Fault | None = None
    applies: bool = True  # false: it was skipped, and no option would make it run on this server
    source: Source | None = None  # None where nothing was measured
    figures: dict[str, float | None] = {}  # a name carries its unit: analysis.wording.format_for shows it
    remedy: list[Remedy] = []  # only with `fail`
    cells: list[int] = []  # the run folder's cells behind it; of each, the last attempt counts
    known: bool = False  # it fails in the baseline too, so it does not set the exit code


class Measured(Struct, frozen=True, kw_only=True):
    """What the experiments were sized from."""

    tokens_per_s: float | None = None  # of one request alone
    slots: int | None = None  # the server's own number, or else the concurrency found from outside
    slot_context: int | None = None


class Audit(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    simulated: bool
    server: ServerFacts
    measured: Measured
    thorough: bool
    baseline: str | None = None
    duration_s: float
    stopped: str | None = None  # why it ended before its last check
    exit_code: int
    unanswered: list[str] = []  # the checks whose missing verdicts leave the audit without an answer
    checks: list[CheckResult]
