"""The result of `slothound tune`, which is tune.json. docs/tune.md describes it."""

from typing import Any, Literal

from msgspec import Struct, convert

from slothound.analysis.model import Capacity, Difference, GateResult, Interval
from slothound.records.types import RunInfo

STAGE = "stage"  # the setting by which each cell of a tuning says what it was for
TuningStage = Literal["sizing", "search", "capacity", "confirmation"]

# room: under the gates or, with none, the targets. users: the scenario has a `search`. speed: it has none of these.
TuningGoal = Literal["room", "users", "speed"]
TuningVerdict = Literal[
    "better",  # in the confirmation, beyond the noise
    "as_good",  # no candidate beat the baseline, or the challenger's gain is small and within the noise
    "unproven",  # the challenger's gain is within the noise, and is or may be large
    "unconfirmed",  # the run ended first. `best` is the best so far, and all figures are the search's
    "unknown",  # nothing was compared with the baseline
]
Bottleneck = Literal["freeze", "queue", "prefill", "decode", "context", "cache"]
CandidateOutcome = Literal[
    "measured",
    "dropped",  # stopped early, since it was already far behind
    "failed",  # it did not start, died or hung
    "skipped",  # not run: it would not fit in memory, or the workload would not fit its context
    "degraded",  # it cut prompts or answers short that the baseline did not
    "invalid",  # interrupted, or a fault of our own
]


class Launch(Struct, frozen=True, kw_only=True):
    """One way to start the server, and what it measured."""

    command: list[str]  # without host and port. With variables, it begins with `env`
    settings: dict[str, Any]  # what differs from the baseline, by scenario key
    figures: dict[str, float | None]  # by dotted path: those of `Tuning.aims` first, and then the headline figures
    bounds: dict[str, Interval] = {}
    gates: list[GateResult] = []
    room: float | None = None  # the share of its limit that the tightest aim leaves; negative for a breach
    capacity: Capacity | None = None
    cell: int | None = None
    slots: int | None = None
    slot_context: int | None = None  # as the server reports it


class Candidate(Struct, frozen=True, kw_only=True):
    """One measurement of the search. It is short, and the best of many is lucky, so it is no result."""

    cell: int
    settings: dict[str, Any]  # empty for the baseline
    load: float | None = None  # the value of `search.key`, where the goal is users
    outcome: CandidateOutcome
    problem: str | None = None
    figures: dict[str, float | None] = {}
    room: float | None = None
    cost: float | None = None  # what the search lowers: about the logarithm of the share of the limits that is used
    costs: list[float] = []  # of each measurement: a narrow win is measured twice
    causes: list[Bottleneck] = []  # what holds its tightest aims back, the weightiest first
    led: bool = False  # it was the best so far


class Gain(Struct, frozen=True):
    """How many times better the challenger did on the aims together, round by round. 1 is no change."""

    factor: float
    low: float
    high: float


class Tuning(Struct, frozen=True, kw_only=True):
    name: str
    simulated: bool
    goal: TuningGoal
    aims: list[str]  # the gates, or what stands in for them. For `speed`, they are paths alone
    verdict: TuningVerdict
    exit_code: int  # 0: `best` meets the gates, or there are none. 1: nothing did. 3: that is not known
    baseline: Launch
    best: Launch  # the challenger if it is `better`, is `unconfirmed`, or alone met the gates; else the baseline
    challenger: Launch | None = None  # the search's winner, where it is not the baseline
    gain: Gain | None = None
    changes: list[Difference] = []  # from the baseline to the challenger, in the confirmation: the aims first
    worse: list[str] = []  # the paths of those that got worse, beyond the noise
    maybe_worse: list[str] = []  # and of those that got much worse, within it
    rounds: int = 0  # of the confirmation; each launches both servers anew
    window_s: float | None = None  # of one of its runs
    load: dict[str, Any] = {}  # the values of the workload's swept or searched keys at which the figures hold
    pinned: list[str] = []  # the keys that the scenario sets, and that would otherwise have been tried
    cut_short: bool = False  # the budget ended the search while it had more to try
    untried: list[str] = []  # the keys for which the budget left no time
    on_request: list[str] = []  # the keys that were left out, since they may change the answers
    trades_quality: list[str] = []  # and those that were tried although they may
    candidates: list[Candidate] = []  # in the order in which they ran
    took_s: float = 0


class TuningPlan(Struct, frozen=True, kw_only=True):
    """What the command line asked for and the adapter proposed. run.json has it as `options.tuning`."""

    budget_s: float | None
    trade_quality: bool
    given: dict[str, list[Any]]  # the user's values for launch keys. One value pins a key
    load: dict[str, Any]  # the value that is taken of each swept key of the workload
    pinned: list[str] = []
    keys: list[str] = []  # that are tried whatever the diagnosis
    on_request: list[str] = []
    trades_quality: list[str] = []


def plan_of(info: RunInfo) -> TuningPlan:
    return convert(info.options["tuning"], TuningPlan)
