"""The whole watch's summary. It takes one period at a time, and holds no more after a year than after a day."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce

from msgspec.structs import replace

from slothound.analysis.watched.episodes import (
    TotalsByKind,
    added_totals,
    carried_over,
    worst_episodes,
)
from slothound.analysis.watched.model import (
    WATCH_CLIENTS,
    WATCH_EPISODES,
    WATCH_GAPS,
    PeriodSummary,
    UnwatchedSpan,
    WatchClientSummary,
    WatchSummary,
)
from slothound.analysis.watched.period import by_harm, longest_gaps, prefill_figures, queue_of, shared_figures
from slothound.ledger.slot_time import ZERO, Bounded, State, Verdict
from slothound.ledger.verdicts import MAX_HIDDEN
from slothound.ledger.watched.model import OTHER_CLIENTS, Episode, Source, WatchCode, WatchReason
from slothound.records.server_title import server_title
from slothound.records.types import FORMAT, RunInfo

_SUMS = ("slot_s", "requests", "leaked_requests", "tokens_for_nobody", "waited_s", "full_s")
_CLOCK_SUMS = ("window_s", "unobserved_s", "gap_s", "down_s")
_TRACKED_CLIENTS = 500
_ADJACENT_S = 1


def summarise_watch(info: RunInfo, periods: Iterable[PeriodSummary]) -> WatchSummary:
    """It has neither findings nor cells yet."""
    tally = _WatchTally()
    for period in periods:
        tally.add(period)
    return tally.summary(info)


class _WatchTally:
    def __init__(self) -> None:
        self._start_at, self._end_at = math.inf, -math.inf  # a clock may have been set back
        self._last: PeriodSummary | None = None
        self._reached: PeriodSummary | None = None  # the last in which the server was seen
        self._sums: dict[str, float] = {}
        self._state_s: defaultdict[State, float] = defaultdict(float)
        self._leaked_s = ZERO
        self._most_queued, self._queue_seen_s = 0, 0.0
        self._evidence: dict[Source, None] = {}
        self._sees_freezes = self._sees_lost_caches = False
        self._verdicts = Counter[Verdict]()
        self._reason_s: defaultdict[tuple[Verdict, WatchCode], float] = defaultdict(float)
        self._reasons: dict[WatchCode, WatchReason] = {}
        self._totals: TotalsByKind = {}
        self._clients: dict[str, WatchClientSummary] = {}
        self._ended: list[Episode] = []
        self._recent: list[Episode] = []  # the last period's, which may go on
        self._gaps: list[UnwatchedSpan] = []
        self._last_gap: list[UnwatchedSpan] = []

    def add(self, period: PeriodSummary) -> None:
        self._start_at, self._end_at = min(self._start_at, period.start_at), max(self._end_at, period.end_at)
        if self._last and period.start_at > self._last.end_at + _ADJACENT_S:
            self._add_hole(self._last.end_at, period.start_at, self._last.slots or 1)
        self._last, self._reached = period, period if period.valid else self._reached
        self._add_sums({name: getattr(period, name) for name in (*_SUMS, *_CLOCK_SUMS)})
        for state, share in period.states.items():
            self._state_s[state] += share * period.slot_s
        low_s, high_s = period.bounds.get("leaked_s", (0, 0))
        self._leaked_s = self._leaked_s.plus(Bounded(low_s, period.leaked_s or 0, high_s))
        if period.queue:
            self._most_queued = max(self._most_queued, period.queue.max)
            self._queue_seen_s += period.window_s - period.unobserved_s
        self._sees_freezes |= period.freeze is not None
        self._sees_lost_caches |= period.cache is not None
        self._evidence |= dict.fromkeys(period.evidence)
        self._verdicts[period.verdict] += 1
        if period.valid and isinstance(period.reason, WatchReason):
            self._reason_s[period.verdict, period.reason.code] += period.window_s
            self._reasons[period.reason.code] = period.reason
        self._totals = added_totals(self._totals, period.episode_totals)
        for name, client in period.clients.items():
            self._clients[name] = _added(self._clients.get(name, WatchClientSummary()), client)
        if len(self._clients) > 2 * _TRACKED_CLIENTS:
            self._clients = _fewer(self._clients, _TRACKED_CLIENTS)
        self._add_episodes(period.episodes)
        for gap in sorted(period.gaps, key=lambda gap: gap.start_at):
            self._add_gap(gap)

    def _add_sums(self, figures: dict[str, float | None]) -> None:
        self._sums |= {name: self._sums.get(name, 0) + each for name, each in figures.items() if each is not None}

    def _add_hole(self, start_at: float, end_at: float, slots: int) -> None:
        """Time that no period covers."""
        time_s = end_at - start_at
        self._add_sums({"window_s": time_s, "unobserved_s": time_s, "gap_s": time_s, "slot_s": slots * time_s})
        self._state_s["unobserved"] += slots * time_s
        self._leaked_s = self._leaked_s.plus(Bounded(0, 0, slots * time_s))
        self._add_gap(UnwatchedSpan(start_at, end_at, "not_running"))

    def _add_episodes(self, episodes: list[Episode]) -> None:
        self._recent, ended = carried_over(episodes, self._recent)
        if ended:
            self._ended = worst_episodes(self._ended + ended, WATCH_EPISODES)

    def _add_gap(self, gap: UnwatchedSpan) -> None:
        for last in self._last_gap:
            if last.cause == gap.cause and abs(gap.start_at - last.end_at) <= _ADJACENT_S:
                gap = replace(gap, start_at=last.start_at)
            else:
                self._gaps = longest_gaps([*self._gaps, last], WATCH_GAPS)
        self._last_gap = [gap]

    def _verdict(self) -> tuple[Verdict, WatchReason]:
        """By the periods' verdicts. Those that were merely too little observed may be a fifth of the time."""
        longest = sorted(self._reason_s, key=self._reason_s.__getitem__, reverse=True)
        for verdict, code in longest:
            if verdict == "leak":
                leakers = [name for name, each in self._clients.items() if each.leaked_requests]
                worst = max(leakers, key=lambda name: self._clients[name].leaked_s, default=None)
                return verdict, WatchReason(code, int(self._sums.get("leaked_requests", 0)), worst)
        for verdict, code in longest:
            if verdict == "unknown" and code != "unobserved":
                return verdict, self._reasons[code]
        clean = [code for verdict, code in longest if verdict == "clean"]
        clean_s = sum(self._reason_s["clean", code] for code in clean)
        if not clean or clean_s < (1 - MAX_HIDDEN) * self._sums["window_s"]:
            return "unknown", WatchReason("unobserved")
        return "clean", WatchReason(min(clean, key="idle".__eq__), int(self._sums["requests"]))

    def summary(self, info: RunInfo) -> WatchSummary:
        sums, (verdict, reason), seen = self._sums, self._verdict(), self._reached
        slot_s = sums.get("slot_s", 0)
        figures = shared_figures(verdict, slot_s, self._state_s, self._leaked_s, self._totals)
        figures |= prefill_figures(self._totals, freezes=self._sees_freezes, lost_caches=self._sees_lost_caches)
        figures |= {name: sums.get(name, 0) for name in (*_CLOCK_SUMS, "requests")}
        figures |= {name: sums.get(name) for name in ("waited_s", "full_s")}
        if figures["leaked_s"] is not None:
            figures |= {name: sums.get(name) for name in ("leaked_requests", "tokens_for_nobody")}
        return WatchSummary(
            format=FORMAT,
            id=info.id,
            name=info.name,
            started_at=info.started_at,
            start_at=self._start_at if self._last else info.started_at,
            end_at=self._end_at if self._last else info.started_at,
            reason=reason,
            evidence=tuple(self._evidence),
            simulated=info.simulated,
            server_title=seen.server_title if seen else server_title(info.server),
            server_name=seen.server_name if seen else info.server.name,
            gateway=seen.gateway if seen else info.server.gateway,
            model=seen.model if seen else info.server.models,
            slots=seen.slots if seen else info.server.slots,
            periods=dict(self._verdicts),
            queue=queue_of(sums.get("waited_s"), self._queue_seen_s, self._most_queued),
            episodes=worst_episodes(self._ended + self._recent, WATCH_EPISODES),
            gaps=longest_gaps(self._gaps + self._last_gap, WATCH_GAPS),
            clients={
                name: replace(each, leaked_share=each.leaked_s / (slot_s or 1))
                for name, each in _fewer(self._clients, WATCH_CLIENTS).items()
            },
            **figures,
        )


def _added(first: WatchClientSummary, second: WatchClientSummary) -> WatchClientSummary:
    return WatchClientSummary(
        requests=first.requests + second.requests,
        busy_s=first.busy_s + second.busy_s,
        leaked_s=first.leaked_s + second.leaked_s,
        leaked_requests=first.leaked_requests + second.leaked_requests,
        episode_totals=added_totals(first.episode_totals, second.episode_totals),
    )


def _fewer(clients: dict[str, WatchClientSummary], limit: int) -> dict[str, WatchClientSummary]:
    """The most harmful by name, and then the rest as one."""
    named = [name for name in by_harm(clients) if name != OTHER_CLIENTS][:limit]
    kept = {name: clients[name] for name in named}
    rest = [each for name, each in clients.items() if name not in kept]
    return kept | ({OTHER_CLIENTS: reduce(_added, rest)} if rest else {})
