"""The summary of a run, which is summary.json. docs/metrics.md defines each figure.

A figure is a plain number, or None where it is undefined. Its interval, and the reason for a None, are in its cell's
`bounds` and `unknown`, under its dotted path. Shares run from 0 to 1.
"""

from typing import Any, Literal, TypeVar, cast

from msgspec import Struct, defstruct, field

from slothound.analysis.reasons import GateReason, MissingFigure, Reason, Symptoms
from slothound.figure_table import FIGURES, figure_spec
from slothound.ledger.freezes import NOTICEABLE_TOTAL_S
from slothound.ledger.reasons import EvidenceKind
from slothound.ledger.slot_time import Verdict
from slothound.records.steps import IdleSpeed
from slothound.records.types import FAILURES, Problem, UnfitRequests

Interval = tuple[float, float | None]  # None: open above


class Percentiles(Struct, frozen=True, kw_only=True):
    """In seconds."""

    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None
    n: int = 0
    failures: int = 0
    too_few: list[str] = []  # the percentiles whose interval is open


class Cost(Struct, frozen=True, kw_only=True):
    prompt_tokens: int | None
    tokens_generated: int | None
    tokens_read: int | None
    unread_share: float | None
    price: float | None
    unread_price: float | None
    currency: str | None


class TimeSplit(Struct, frozen=True, kw_only=True):
    """Means over the `n` completed requests with server timings. They add up to the mean request."""

    n: int
    retrieval_s: float
    connect_s: float
    queue_s: float
    prefill_s: float
    decode_s: float
    delivery_s: float
    client_s: float


class TurnCache(Struct, frozen=True, kw_only=True):
    """Means over the `n` completed requests of one turn. Side requests and summaries are left out."""

    turn: int
    n: int
    prompt_tokens: float | None
    reusable_tokens: float | None
    cached_tokens: float | None
    lost_prefill_s: float | None
    wait_s: float | None  # for the first token, or for the whole of a buffered answer


class CacheLoss(Struct, frozen=True, kw_only=True):
    cause: Literal["evicted", "not_kept", "unshared", "prefix", "compaction"]
    requests: int
    lost_tokens: int
    lost_prefill_s: float | None
    between: list[str] = []  # for `evicted`: the clients whose requests usually came between the turns


class PromptCache(Struct, frozen=True, kw_only=True):
    """Sums over the `n` requests that had something to reuse. Only a client has `turns` and `losses`."""

    n: int
    reusable_tokens: int
    cached_tokens: int | None = None
    lost_tokens: int | None = None
    lost_share: float | None = None
    lost_prefill_s: float | None = None
    misses: int | None = None
    kept_turns: int | None = None
    later_wait_s: float | None = None  # the median `wait_s` of the turns after the first
    turns: list[TurnCache] = []
    losses: list[CacheLoss] = []


class FreezeTotals(Struct, frozen=True, kw_only=True):
    """The time for which streams stood still during long prefills."""

    longest_s: float  # at a stretch
    total_s: float  # summed over streams
    stalls: int  # the freezes that lasted longer than a stall
    share: float  # of the streams' time, from their first token on

    @property
    def noticeable(self) -> bool:
        return self.stalls > 0 or self.total_s > NOTICEABLE_TOTAL_S


class FirstTokenWait(Struct, frozen=True, kw_only=True):
    """Means over `n` requests. They add up to the mean time from the write to the first token."""

    n: int
    queue_s: float
    others_prefill_s: float
    own_prefill_s: float


class LongPrefills(Struct, frozen=True, kw_only=True):
    """A client's prefills that were seen to hold others up, in any phase. Sizes and times are means."""

    n: int
    prompt_tokens: float
    uncached_tokens: float
    mean_s: float
    hung_up: int  # before their first token


class Job(Struct, frozen=True, kw_only=True):
    items: int
    completed: int  # in the worst repeat
    completion_s: float | None
    items_per_s: float | None
    tokens_per_s: float | None


class Abandonment(Struct, frozen=True, kw_only=True):
    n: int
    left: int  # hung up before a first token
    left_share: float
    half_left_s: float | None
    bend_s: float | None
    curve: list[tuple[float, float]]  # steps of (wait in seconds, share who would have hung up by then)


Cause = Literal[
    "healthy",
    "failing",
    "hanging",
    "waiting",
    "timeouts",
    "queue",
    "prefill",
    "stalls",
    "proxy",
    "parser",
    "consumer",
    "incomplete",
    "unknown",
]


class Diagnosis(Struct, frozen=True, kw_only=True):
    cause: Cause
    evidence: Symptoms | str
    sign: str = ""  # which kind of evidence showed the cause
    severity: float = 0  # a time or a share, by which cells with the same `sign` are ranked


class TokenShortfall(Struct, frozen=True, kw_only=True):
    """`n` requests of which the server counted far fewer tokens than were asked for. The others are their means."""

    n: int
    asked_tokens: float | None
    counted_tokens: float | None


_Struct = TypeVar("_Struct", bound=type[Struct])


def _with_table_figures(struct: _Struct) -> _Struct:
    """Adds a field for each plain figure of the table that has none, so that a new one reaches summary.json."""
    plain = (name for name, figure in FIGURES.items() if "." not in name and figure.only is None)
    added = [(name, float | None, None) for name in plain if name not in struct.__struct_fields__]
    return cast(_Struct, defstruct(struct.__name__, added, bases=(struct,), module=__name__, kw_only=True))


@_with_table_figures
class CommonFigures(Struct, frozen=True, kw_only=True):
    """What a cell and each of its clients both have."""

    verdict: Verdict = "unknown"
    reason: Reason = ""
    evidence: EvidenceKind | None = None  # what the verdict rests on
    requests: int = 0
    outcomes: dict[str, int] = {}
    tokens_per_s: float | None = None
    requests_per_s: float | None = None
    goodput_tokens_per_s: float | None = None
    goodput_requests_per_s: float | None = None
    good_share: float | None = None
    error_share: float | None = None
    rejected_share: float | None = None
    ttft: Percentiles = field(default_factory=Percentiles)
    first_answer: Percentiles = field(default_factory=Percentiles)
    first_shown: Percentiles = field(default_factory=Percentiles)
    total: Percentiles = field(default_factory=Percentiles)
    tpot: Percentiles = field(default_factory=Percentiles)
    gap: Percentiles = field(default_factory=Percentiles)
    start_lag: Percentiles = field(default_factory=Percentiles)
    time_to_rejection: Percentiles = field(default_factory=Percentiles)
    stalls: int | None = None
    stalled_s: float | None = None
    late_starts: int | None = None
    dropped_starts: int | None = None
    retries: int | None = None
    cache_hits: int | None = None
    cached_share: float | None = None
    cache: PromptCache | None = None
    backpressure_share: float | None = None
    tokens_from_frames: bool = False  # some token counts are of frames, since the server gave none
    filtered_answers: int | None = None  # the server's content filter ended them
    short_answers: TokenShortfall | None = None
    cut_prompts: TokenShortfall | None = None
    cost: Cost | None = None
    time_split: TimeSplit | None = None
    first_token_wait: FirstTokenWait | None = None
    freeze: FreezeTotals | None = None
    states: dict[str, float] | None = None  # shares of all slot time; without `blocked` where that is unknown
    leaked_share: float | None = None
    leaked_s: float | None = None
    leaked_s_by_cause: dict[str, float] | None = None
    orphaned_share: float | None = None
    orphaned_prefill_s: float | None = None
    leaked_requests: int | None = None
    unproven_requests: int | None = None  # they may have leaked too, between two polls
    stuck_requests: int | None = None  # of the leaked ones
    hang_ups: int | None = None
    cancelled_requests: int | None = None  # hang-ups after which the server was seen to stop early
    release_lag: Percentiles = field(default_factory=Percentiles)
    tokens_for_nobody: float | None = None
    context_for_nobody: int | None = None

    @property
    def errors(self) -> int:
        """The failures, without the requests that a client gave up at its own timeouts."""
        return sum(self.outcomes[name] for name in FAILURES if name != "timed_out")

    @property
    def ended(self) -> int:
        return self.requests - self.outcomes["cut"] - self.outcomes["lost"]

    @property
    def known_leak(self) -> float | None:
        """`leaked_share`, where a verdict stands behind it. Without one, a zero would read as no leak."""
        return None if self.verdict == "unknown" else self.leaked_share


class Collateral(Struct, frozen=True, kw_only=True):
    """Of a client's `broken` answers, `followed` broke off just as the client `after` hung up."""

    after: str
    broken: int
    followed: int
    chance: float  # of as many, had the two nothing to do with each other


class Lockout(Struct, frozen=True, kw_only=True):
    """After `hang_ups`, the server refused every request to the end, though none of ours was in flight."""

    hang_ups: int
    refused: int
    for_s: float


class ClientSummary(CommonFigures, frozen=True, kw_only=True):
    kind: str
    stream: bool
    paced: bool  # its times measure its own reading
    users: int | None  # None under open-loop load
    stalled_by: dict[str, float] | None = None  # seconds, by the client whose prefill it was; the worst first
    long_prefills: LongPrefills | None = None
    diagnosis: Diagnosis | None = None
    collateral: Collateral | None = None
    job: Job | None = None
    abandonment: Abandonment | None = None


class Queue(Struct, frozen=True, kw_only=True):
    mean: float
    max: int


class Recovery(Struct, frozen=True, kw_only=True):
    time_s: float | None  # None: not within `observed_s`
    observed_s: float


class ServerLoad(Struct, frozen=True, kw_only=True):
    rss_peak_bytes: int | None
    cpu_mean: float | None  # cores
    free_min_bytes: int | None
    swapped: bool | None


class GeneratorHealth(Struct, frozen=True, kw_only=True):
    workers: int
    cpu_peak: float  # cores, of the busiest worker
    loop_delay_mean_s: float
    loop_delay_max_s: float
    rss_peak_bytes: int


# Why a gate is `unknown`. `bound`: the figure meets the limit, and its unfavourable bound does not.
GateDoubt = Literal["bound", "samples", "no_figure", "no_verdict", "invalid"]


class GateResult(Struct, frozen=True, kw_only=True):
    gate: str
    cell: int
    status: Literal["pass", "fail", "unknown"]
    value: float | None
    judged_on: float | None  # the unfavourable bound; None where that is infinite or unknown
    reason: GateReason | str
    binding: bool = True  # false for a capacity search's probe, which is meant to fail at some point
    doubt: GateDoubt | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"


class CellSummary(CommonFigures, frozen=True, kw_only=True):
    cell: int
    settings: dict[str, Any]
    targets: dict[str, float] = {}  # the scenario's, in seconds
    simulated: bool
    server_title: str | None = None  # its name and version
    server_name: str | None = None  # these two choose the remedies
    gateway: str | None = None
    valid: bool
    partial: bool  # interrupted: the figures are over what there is of the window
    problems: list[Problem]
    attempts: list[int]  # those behind the figures
    failed_repeats: int  # still invalid after their retry
    window_s: float  # summed over repeats
    slots: int | None
    served: bool = True  # some request got its answer, or as much of it as it stayed for
    throughput_interval: Literal["repeats", "batch means"] | None = None
    queue: Queue | None = None
    time_to_idle_s: float | None = None
    recovery: Recovery | None = None
    lockout: Lockout | None = None  # in the worst repeat
    left_out: dict[str, str] = {}  # request fields that the server refuses, each with what follows from that
    unfit: dict[str, UnfitRequests] = {}  # by client
    server: ServerLoad | None = None
    generator: GeneratorHealth | None = None
    clients: dict[str, ClientSummary]
    gates: list[GateResult] = []
    bounds: dict[str, Interval] = {}
    unknown: dict[str, Reason] = {}

    def figure(self, path: str) -> float | None:
        """The number at a dotted path, such as `clients.chat.ttft.p95`. Raises KeyError if that names no figure."""
        absent = 0.0 if figure_spec(path).by_cause else None
        node: object = self
        for name in path.split("."):
            node = node.get(name, absent) if isinstance(node, dict) else getattr(node, name, None)
        return node if isinstance(node, int | float) else None

    def why_unknown(self, path: str) -> Reason:
        while path and path not in self.unknown:
            path = path.rpartition(".")[0]
        return self.unknown.get(path, MissingFigure("not_measured"))


class Difference(Struct, frozen=True, kw_only=True):
    """`new` minus `base`, in the figure's unit. A side of the interval is None where it is open."""

    path: str
    base: float
    new: float
    low: float | None
    high: float | None
    change_low: float | None = None  # the interval of `change`
    change_high: float | None = None

    @property
    def change(self) -> float | None:
        """As a share of `base`."""
        return (self.new - self.base) / self.base if self.base else None

    @property
    def beyond_noise(self) -> bool:
        return (self.low is not None and self.low > 0) or (self.high is not None and self.high < 0)


class CapacityStep(Struct, frozen=True, kw_only=True):
    """One attempt of a search. `result` and `settled` are over all the attempts of its value up to then."""

    value: float
    cell: int
    result: Literal["pass", "fail", "not proven", "unknown"]
    settled: bool  # by the sequential test; otherwise its gates were judged as those of a plain cell
    requests: int
    took_s: float


LimitCause = Literal["queueing", "prefill", "decode", "context", "errors", "unknown"]


class CapacityLimit(Struct, frozen=True, kw_only=True):
    """The gate that breaks first, and why. The times are means over the `requests` that missed its limit."""

    gate: GateResult
    cause: LimitCause
    requests: int = 0
    queue_s: float | None = None  # waiting for a slot
    prefill_s: float | None = None  # the request's own prompt
    others_prefill_s: float | None = None  # held up by the prompts of others
    decode_s: float | None = None
    error: str | None = None  # the commonest, for `context` and `errors`


class AloneBreach(Struct, frozen=True, kw_only=True):
    """One request at a time, on the idle server, broke a gate's limit in each of `requests` tries."""

    gate: str
    cell: int
    figure: str  # ttft, tpot, total, ...
    measured_s: float  # the quickest try
    limit_s: float
    requests: int
    prompt_tokens: int
    output_tokens: int
    longer_share: float  # of the workload's prompts, those that are at least as long
    fits_prompt_tokens: int | None = None  # the longest prompt that was measured within the limit
    fits_s: float | None = None  # what that one took


class Capacity(Struct, frozen=True, kw_only=True):
    key: str
    settings: dict[str, Any]  # the other swept keys
    value: float | None  # the highest that is proven to meet the gates
    cell: int | None
    fails_at: float | None  # the lowest with a breach; None: no probe had one
    failed_gates: list[GateResult]  # at `fails_at`
    unproven_at: float | None = None  # the highest between those two: it has no breach, and no proof either
    unproven_gates: list[GateResult] = []
    finished: bool
    confirmed: bool
    probes: list[tuple[float, bool]]  # each value as it was measured, and whether it was proven by then
    steps: list[CapacityStep] = []  # in the order in which they ran
    limit: CapacityLimit | None = None  # at `fails_at`
    alone: AloneBreach | None = None
    speed: IdleSpeed | None = None
    needs_s: float | None = None  # an estimate of the further time that would close the range; None once it is closed


class Unfinished(Struct, frozen=True, kw_only=True):
    """What a run planned and never measured."""

    unit: Literal["cell", "search", "repeat"]
    begun: int
    planned: int


class StreamingCost(Struct, frozen=True, kw_only=True):
    """Two cells that differ only in one client's `stream`."""

    client: str
    settings: dict[str, Any]  # the other swept keys
    users: int | None
    buffered_cell: int
    streamed_cell: int
    buffered_tokens_per_s: float | None
    streamed_tokens_per_s: float | None
    ttft_s: float | None
    buffered_total_s: float | None
    streamed_total_s: float | None
    cost: float | None  # the share of the buffered throughput that streaming loses
    cost_bounds: tuple[float, float] | None


class TimeoutSetting(Struct, frozen=True, kw_only=True):
    value: Any
    cell: int
    killed: int
    killed_share: float | None  # beyond what fails under the loosest setting
    freed_share: float | None  # the fall in `leaked_share` from the loosest setting
    held_share: float | None  # of all slot time, by the client whose timeout it is, or else by all
    goodput_tokens_per_s: float | None


class TimeoutAdvice(Struct, frozen=True, kw_only=True):
    key: str
    settings: dict[str, Any]  # the other swept keys
    measured: list[TimeoutSetting]  # the tightest first
    best_cell: int | None  # None: it changed nothing


SpeedAnswer = Literal["faster", "slower", "mixed", "no difference shown", "unknown", "fails"]
LeakAnswer = Literal["new leak", "cured", "both leak", "neither leaks", "unknown"]


class ServerComparison(Struct, frozen=True, kw_only=True):
    """Two cells that differ only in their server. The answers are about the new one."""

    key: str
    base_cell: int
    new_cell: int
    speed: SpeedAnswer
    leaks: LeakAnswer
    changes: list[Difference]
    leak_change: Difference | None  # of `leaked_share`, where both cells measured it
    shown: list[str]  # the paths of those that are beyond the noise and the tolerance
    regression: bool  # another build of llama-server, and worse


Tone = Literal["bad", "warning", "good", "info"]


class Finding(Struct, frozen=True, kw_only=True):
    kind: str  # leak, clean, unknown, invalid, gate, capacity, streaming, timeout, setting, recovery, job, ...
    label: str
    sentence: str
    tone: Tone = "info"
    cells: list[int] = []


class ProbeLoad(Struct, frozen=True, kw_only=True):
    """What was sent outside the measured windows, to try each kind of hang-up on a server that shows no slots."""

    probes: int
    requests: int
    hang_ups: int
    asked_tokens: int
    duration_s: float


class Summary(Struct, frozen=True, kw_only=True):
    format: int
    id: str
    name: str
    simulated: bool
    model: str | None
    server_title: str | None = None  # of every server in the run
    build: str | None = None
    started_at: float | None = None
    exit_code: int
    unfinished: Unfinished | None = None
    spent_budget_s: float | None = None  # the `--budget` that ended the run
    findings: list[Finding] = []  # the most important first
    gates: list[GateResult] = []
    capacity: list[Capacity] = []
    streaming: list[StreamingCost] = []
    timeouts: list[TimeoutAdvice] = []
    server_comparisons: list[ServerComparison] = []
    probes: ProbeLoad | None = None
    cells: list[CellSummary]

    @property
    def nothing_served(self) -> bool:
        valid = [cell for cell in self.cells if cell.valid]
        return bool(valid) and not any(cell.served for cell in valid)
