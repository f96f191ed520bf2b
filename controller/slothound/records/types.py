"""The raw records of a run. Every table, chart, gate and InfluxDB point derives from them.

A field that ends in `_at` is Unix time on the controller's clock, and one that ends in `_s` is seconds. None means
undefined. The pair (`cell`, `attempt`) names one execution of a cell: repeats and retries each take a new attempt.
"""

from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict, replace

from slothound.records.steps import StepPlan
from slothound.security.header_values import hidden
from slothound.security.secrets import redacted

FORMAT = 1

RunCommand = Literal["run", "audit", "ui", "probe", "watch", "tune"]
Phase = Literal["warmup", "measure", "drain"]
Purpose = Literal["turn", "side", "summary"]
Rewrite = Literal["prefix", "compaction", "other"]
_Failed = Literal["timed_out", "truncated", "rejected", "server_error", "connect_error"]
Outcome = Literal["completed", "abandoned", _Failed, "cut", "lost", "dropped"]
ServerProblem = Literal["server_down", "server_hung", "server_busy"]
ProblemKind = Literal["interrupted", "worker_lost", "generator_lag", ServerProblem, "no_answers", "not_started"]
HANG_UPS = ("abandoned", "timed_out")
CLOSED_BY_US = (*HANG_UPS, "cut")
FAILURES = (*get_args(_Failed), "dropped")


class Row(Struct, frozen=True, array_like=True, gc=False):
    """A line of a CSV file."""

    cell: int
    attempt: int


class Request(Row, frozen=True):
    """One request. While it is in flight, its outcome is `lost`: what it would be if nothing more were heard."""

    client: str
    kind: str
    worker: str
    phase: Phase  # by `due_at`
    seed: int  # the request id; unique in an attempt, and not sent if `attributable` is false
    outcome: Outcome
    due_at: float  # the user's input, or the scheduled arrival
    sent_at: float | None = None  # the request's write
    answered_at: float | None = None  # the headers' read
    first_token_at: float | None = None  # None for a request that was not streamed
    last_token_at: float | None = None
    closed_at: float | None = None
    # These run from S: the write or, under open-loop load or with a retrieval, the due time.
    ttft_s: float | None = None
    first_answer_s: float | None = None  # the first token that is not reasoning
    first_shown_s: float | None = None  # the consumer had acted on its first text: the whole answer, if buffered
    total_s: float | None = None
    tpot_s: float | None = None
    output_tokens: int | None = None  # N
    tokens_counted_by: Literal["server", "frames"] | None = None
    frames: int = 0  # token frames read
    asked_tokens: int = 0
    fixed_length: bool = True  # the server was told to generate all of `asked_tokens`
    prompt_tokens: int | None = None  # the server's count, cached ones included
    asked_prompt_tokens: int | None = None
    cached_tokens: int | None = None
    template_tokens: int = 0  # what any two prompts share, so finding that many cached is no hit
    status: int | None = None
    finish_reason: str | None = None
    reason: str | None = None  # what ended it early: a timeout's name, `patience`, `after_tokens`, `after`
    error: str | None = None
    stream: bool = True
    paced: bool = False  # its timestamps measure its own reading, not the server
    attributable: bool = True  # it carried its `seed` as a request id
    user: int = 0
    item: int = 0  # the user's input that it serves; (client, user, item) is shared by its retries
    turn: int = 1
    retry: int = 0
    start_lag_s: float = 0  # from when it could have started (due, plus retrieval) until it did
    # The worker's own part of that: from `due_at` until it got to the request, less what coalesced timers explain.
    late_s: float = 0
    retrieval_s: float = 0
    connect_s: float | None = None  # None on a reused connection
    server_prefill_s: float | None = None  # the server's own `timings`
    server_decode_s: float | None = None
    token_reads: int = 0  # reads that brought at least one token frame
    gap_max_s: float | None = None
    stalls: int = 0
    stalled_s: float = 0  # the sum of the gaps that were stalls
    paused_at: float | None = None  # a stalled reader's pause
    paused_frames: int | None = None
    resumed_at: float | None = None
    parse_wait_s: float = 0  # the longest that a token frame lay read and not parsed
    render_s: float = 0  # time spent rendering
    bytes_read: int = 0
    held_peak_bytes: int = 0
    unread_peak_bytes: int | None = None  # the kernel's, sampled whenever a paced reader goes back to its socket
    backpressure: bool | None = None  # what lay unread stopped growing, while the server had more to send
    compressed: bool = False
    traced: bool = False
    clock_error_s: float = 0  # how far its `_at` times may be off the controller's clock
    usual_gap_s: float | None = None  # the lower quartile of its time per token; 0 without two reads
    long_gaps: str | None = None  # see long_gaps.py
    branch: int = 0  # above 0 for what runs beside a conversation's own turns; each branch counts its turns from 1
    purpose: Purpose = "turn"
    rewrite: Rewrite | None = None  # why its prompt does not extend the one before
    reusable_tokens: int | None = None  # the server had read them before, so they could have come from its cache
    rewritten_tokens: int | None = None  # those of them that were lost to the `rewrite`
    lost_prefill_s: float | None = None  # spent on the reusable tokens that were not cached
    local_port: int | None = None  # of its connection, by which the server's sockets are tied to it


class Poll(Row, frozen=True):
    """One poll of the server. Its slots' rows have the same `sent_at`."""

    sent_at: float
    answered_at: float
    error: str | None = None  # why there are no slot rows
    queued: int | None = None  # from /metrics
    running: int | None = None
    server_rss_bytes: int | None = None  # these four only when the server is on the controller's machine
    server_cpu: float | None = None  # cores
    free_bytes: int | None = None
    swapped_out_bytes: int | None = None  # a counter; on macOS, the growth of the swap in use
    sockets: str | None = None  # the server's own, where it has no slots to show: see ledger/evidence/sockets.py
    prefilled_total: int | None = None  # counters from /metrics: the uncached tokens of the prefills that have ended,
    prefill_total_s: float | None = None  # and their time


class SlotSample(Row, frozen=True):
    sent_at: float
    answered_at: float
    slot: int
    busy: bool
    seed: int | None = None
    task: int | None = None
    decoded: int | None = None
    prefilled: int | None = None  # only in newer builds: the tokens of its prompt that were read so far,
    cached: int | None = None  # and those that came from the cache
    stream: bool | None = None  # whether its request asked for a stream
    prefilling: bool | None = None  # true where the slot shows that `decoded` is still its last task's


class Health(Row, frozen=True):
    """About a second of one worker."""

    worker: str
    at: float
    cpu: float  # cores
    loop_delay_mean_s: float  # how long an event waited for the worker
    loop_delay_max_s: float
    in_flight: int
    rss_bytes: int


class GapCount(Row, frozen=True):
    """A bin, 1% wide, of the chunk gaps of one client's measured requests. A bin may have many rows: add them."""

    client: str
    gap_s: float
    count: int


class Problem(Struct, frozen=True):
    """Why an attempt is not valid."""

    kind: ProblemKind
    message: str


INTERRUPTED = Problem("interrupted", "the run ended before this cell did")
OUT_OF_TIME = Problem("interrupted", "the time budget ran out")


class UnfitRequests(Struct, frozen=True):
    """What a slot cannot hold of a client's prompt file."""

    requests: int  # all that the file has
    shortened: int
    left_out: int
    context_tokens: int
    needed_tokens: int  # by the largest
    scale: float | None = None  # the `workload.scale` at which none would be shortened


class ServerFacts(Struct, frozen=True):
    """What the server said of itself before the load."""

    url: str
    model: str | None = None
    slots: int | None = None
    slot_context: int | None = None
    slots_off: str | None = None  # why /slots cannot be read, and how to turn it on
    has_metrics: bool = False
    simulated: bool = False
    router: bool = False
    exact_prompts: bool = False
    build: str | None = None  # its version, in its own words
    command: list[str] | None = None  # where slothound launched it
    left_out: dict[str, str] = {}  # request fields that it refuses, each with what follows from going without
    model_slots: dict[str, int] = {}  # on a router: each watched model's slots, numbered on from the last model's
    model_file: str | None = None  # the name and size of the file that llama-server loaded
    client_models: dict[str, str] = {}  # on a router: each client's key in `model_slots`, where that is known
    tokens_per_s: dict[str, float] = {}  # of one request alone, by the model that a client names; only for `lasting`
    prompt_tokens_per_s: dict[str, float] = {}  # the same for a prefill
    name: str | None = None  # its adapter's, such as Ollama; None in older folders
    gateway: str | None = None  # the name of what stands in front of it and does not just pass it on, such as LiteLLM
    gateway_build: str | None = None
    unfit: dict[str, UnfitRequests] = {}  # by client

    @property
    def models(self) -> str | None:
        """For a heading: on a router, every model in use."""
        return ", ".join(self.model_slots) if len(self.model_slots) > 1 else self.model

    def without_secrets(self) -> "ServerFacts":
        """All but its address is the server's own word, and may repeat one."""
        return replace(self, **{name: _redacted(value) for name, value in asdict(self).items() if name != "url"})


class Attempt(Struct, frozen=True):
    """One execution of a cell. It is written when it starts and again when it ends; the last line counts."""

    cell: int  # from 1
    attempt: int  # from 1
    repeat: int  # from 1
    settings: dict[str, Any]  # the swept keys, in base units
    scenario: dict[str, Any]  # the cell, resolved
    server: ServerFacts
    seed_base: int
    started_at: float
    window_start_at: float
    window_end_at: float | None = None
    stopped_at: float | None = None  # the load was torn down; None if the controller died first
    problems: list[Problem] = []
    offsets: dict[str, int] = {}  # where its rows begin in each CSV file, in bytes
    rows: dict[str, int] = {}  # how many it had written to each CSV file by then
    probes: dict[str, int] = {}  # NAME.streamed or NAME.buffered -> the cell of probes/ that tried such hang-ups
    spent_budget_s: float | None = None  # the `--budget` that ran out during it, or before another began
    step: StepPlan | None = None  # set where a sequential test may have ended it, and judges its gates
    launch_line: list[str] = []  # of a tuning's cell: its server's command, without host and port
    stopped_early: bool = False  # by a tuning, which had seen enough

    @property
    def key(self) -> tuple[int, int]:
        return self.cell, self.attempt

    @property
    def valid(self) -> bool:
        return self.stopped_at is not None and not self.problems

    def without_secrets(self) -> "Attempt":
        """As the folder keeps it: with no header's value, and no secret that the server repeated."""
        problems = [replace(problem, message=_redacted(problem.message)) for problem in self.problems]
        settings, scenario, server = hidden(self.settings), hidden(self.scenario), self.server.without_secrets()
        return replace(self, settings=settings, scenario=scenario, server=server, problems=problems)


class RunInfo(Struct, frozen=True):
    """run.json."""

    format: int
    id: str
    name: str
    command: RunCommand
    started_at: float
    scenario: dict[str, Any]  # resolved, with its `sweep`
    seed: int
    simulated: bool
    versions: dict[str, str]
    host: dict[str, Any]
    server: ServerFacts
    options: dict[str, Any] = {}  # what `resume` needs of the command line

    def without_secrets(self) -> "RunInfo":
        server = self.server.without_secrets()
        return replace(self, scenario=hidden(self.scenario), options=hidden(self.options), server=server)


def _redacted(node: Any) -> Any:
    if isinstance(node, dict):
        return {_redacted(key): _redacted(each) for key, each in node.items()}
    if isinstance(node, list):
        return list(map(_redacted, node))
    return redacted(node, headers=False) if isinstance(node, str) else node
