"""The summaries of a watch: periods/NNNNNN.json, and summary.json. A figure that a run has too bears the same name."""

from typing import Any

from msgspec import Struct

from slothound.analysis.model import Finding, Queue
from slothound.ledger.slot_time import State, Verdict
from slothound.ledger.watched.model import Episode, EpisodeKind, Source, WatchReason
from slothound.records.watched import GapCause

PERIOD_EPISODES = 10  # of each kind, the costliest
WATCH_EPISODES = 20
PERIOD_GAPS = 5  # the longest
WATCH_GAPS = 20
WATCH_CLIENTS = 50


class EpisodeTotals(Struct, frozen=True):
    """Of one kind, also those that are not listed."""

    n: int = 0  # that began in this time
    cost_s: float = 0
    longest_s: float = 0
    tokens: int = 0
    at_least: bool = False  # a period had more episodes than the ledger keeps, so the cheapest are not added in


class WatchedFreezes(Struct, frozen=True):
    longest_s: float
    total_s: float  # summed over slots


class WatchedCache(Struct, frozen=True):
    lost_tokens: int
    lost_prefill_s: float


class UnwatchedSpan(Struct, frozen=True):
    start_at: float
    end_at: float
    cause: GapCause


class WatchClientSummary(Struct, frozen=True, kw_only=True):
    requests: int = 0
    busy_s: float = 0
    leaked_s: float = 0
    leaked_share: float = 0  # of all slot time
    leaked_requests: int = 0
    episode_totals: dict[EpisodeKind, EpisodeTotals] = {}  # of those that it caused


class WatchFigures(Struct, frozen=True, kw_only=True):
    """What a period and the whole watch both have."""

    start_at: float
    end_at: float
    window_s: float
    verdict: Verdict  # on leaks
    reason: WatchReason | str  # worded in summary.json
    evidence: tuple[Source, ...] = ()
    simulated: bool = False
    server_title: str | None = None
    server_name: str | None = None  # these two choose the remedies
    gateway: str | None = None
    model: str | None = None
    slots: int | None = None  # a server that names none counts as one
    slot_s: float = 0
    states: dict[State, float] = {}  # shares of `slot_s`
    leaked_share: float | None = None  # these four are None where a zero would rest on nothing
    leaked_s: float | None = None
    orphaned_share: float | None = None
    leaked_requests: int | None = None
    tokens_for_nobody: int | None = None
    requests: int = 0  # that were seen
    queue: Queue | None = None
    waited_s: float | None = None
    full_s: float | None = None
    freeze: WatchedFreezes | None = None  # these two are None where the evidence would not have shown one
    cache: WatchedCache | None = None
    unobserved_s: float = 0  # of the clock; it includes the next two
    gap_s: float = 0  # the watch itself did not run
    down_s: float = 0
    bounds: dict[str, tuple[float, float]] = {}
    episode_totals: dict[EpisodeKind, EpisodeTotals] = {}
    episodes: list[Episode] = []  # the worst first
    gaps: list[UnwatchedSpan] = []  # the longest first
    clients: dict[str, WatchClientSummary] = {}  # the most harmful first


class PeriodSummary(WatchFigures, frozen=True, kw_only=True):
    cell: int
    settings: dict[str, Any] = {}
    valid: bool = True  # some of it was observed
    partial: bool = False  # it has not ended


class WatchSummary(WatchFigures, frozen=True, kw_only=True):
    format: int
    id: str
    name: str
    command: str = "watch"
    started_at: float
    exit_code: int = 0
    periods: dict[Verdict, int] = {}
    findings: list[Finding] = []  # the most important first
    cells: list[PeriodSummary] = []  # without their episodes, which their own files have
