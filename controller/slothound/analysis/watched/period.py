"""A period's summary, from the ledger's snapshot of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from slothound.analysis.model import Queue
from slothound.analysis.watched.episodes import TotalsByKind, lost_s, totals_of, worst_episodes
from slothound.analysis.watched.model import (
    PERIOD_EPISODES,
    PERIOD_GAPS,
    EpisodeTotals,
    PeriodSummary,
    UnwatchedSpan,
    WatchClientSummary,
    WatchedCache,
    WatchedFreezes,
)
from slothound.ledger.slot_time import STATES, Bounded, State, Verdict
from slothound.ledger.watched.model import EpisodeKind, WatchedClient, WatchSnapshot
from slothound.records.server_title import server_title
from slothound.records.watch_folder import WatchPeriod
from slothound.records.watched import WatchGap


def summarise_period(
    period: WatchPeriod, snapshot: WatchSnapshot, gaps: Iterable[WatchGap] = (), *, partial: bool = False
) -> PeriodSummary:
    facts, window_s = period.server, snapshot.end_at - snapshot.start_at
    observed_s, totals = window_s - snapshot.unobserved_s, _episode_totals(snapshot)
    figures = shared_figures(snapshot.verdict, snapshot.slot_s, snapshot.state_s, snapshot.leaked_s, totals)
    known = figures["leaked_s"] is not None
    names = dict.fromkeys([*snapshot.clients, *(each.client for each in snapshot.episodes if each.client)])
    return PeriodSummary(
        cell=period.cell,
        valid=observed_s > 0,
        partial=partial,
        start_at=snapshot.start_at,
        end_at=snapshot.end_at,
        window_s=window_s,
        reason=snapshot.reason,
        evidence=snapshot.evidence,
        simulated=facts.simulated,
        server_title=server_title(facts),
        server_name=facts.name,
        gateway=facts.gateway,
        model=facts.models,
        slots=snapshot.slots,
        leaked_requests=snapshot.leaked_requests if known else None,
        tokens_for_nobody=snapshot.tokens_for_nobody if known else None,
        requests=snapshot.requests,
        queue=queue_of(snapshot.waited_s, observed_s, snapshot.most_queued),
        waited_s=snapshot.waited_s,
        full_s=snapshot.full_s,
        unobserved_s=snapshot.unobserved_s,
        gap_s=snapshot.gap_s,
        down_s=snapshot.down_s,
        episodes=worst_episodes(snapshot.episodes, PERIOD_EPISODES, snapshot.start_at),
        gaps=longest_gaps((UnwatchedSpan(gap.at, gap.end_at, gap.cause) for gap in gaps), PERIOD_GAPS),
        clients=by_harm({name: _client(name, snapshot, totals) for name in names}),
        **figures,
    )


def shared_figures(
    verdict: Verdict, slot_s: float, state_s: Mapping[State, float], leaked_s: Bounded, totals: TotalsByKind
) -> dict[str, Any]:
    """Those that follow from the seconds in the same way for a period and for the whole watch."""
    whole_s, known = slot_s or 1, verdict != "unknown" or leaked_s.estimate > 0
    freezes, caches = totals.get("freeze"), totals.get("lost_cache")
    return {
        "verdict": verdict,
        "slot_s": slot_s,
        "states": {state: state_s.get(state, 0) / whole_s for state in STATES},
        "leaked_s": leaked_s.estimate if known else None,
        "leaked_share": leaked_s.estimate / whole_s if known else None,
        "orphaned_share": state_s.get("orphaned", 0) / whole_s if known else None,
        "bounds": {
            "leaked_s": (leaked_s.low, leaked_s.high),
            "leaked_share": (leaked_s.low / whole_s, leaked_s.high / whole_s),
        },
        "freeze": freezes and WatchedFreezes(freezes.longest_s, freezes.cost_s),
        "cache": caches and WatchedCache(caches.tokens, caches.cost_s),
        "episode_totals": totals,
    }


def queue_of(waited_s: float | None, observed_s: float, most: int | None) -> Queue | None:
    return None if waited_s is None or observed_s <= 0 else Queue(mean=waited_s / observed_s, max=most or 0)


def longest_gaps(gaps: Iterable[UnwatchedSpan], limit: int) -> list[UnwatchedSpan]:
    return sorted(gaps, key=lambda gap: gap.start_at - gap.end_at)[:limit]


def by_harm(clients: Mapping[str, WatchClientSummary]) -> dict[str, WatchClientSummary]:
    return dict(sorted(clients.items(), key=lambda item: (-lost_s(item[1].episode_totals), -item[1].busy_s)))


def _episode_totals(snapshot: WatchSnapshot) -> TotalsByKind:
    totals = totals_of(snapshot.episodes, snapshot.start_at)
    listed = Counter(each.kind for each in snapshot.episodes)
    for kind, n in snapshot.episode_counts.items():
        if n:
            totals[kind] = replace(totals.get(kind, EpisodeTotals()), n=n, at_least=n > listed[kind])
    return totals


def _client(name: str, snapshot: WatchSnapshot, of_all: TotalsByKind) -> WatchClientSummary:
    seen = snapshot.clients.get(name, WatchedClient())
    own = totals_of((each for each in snapshot.episodes if each.client == name), snapshot.start_at)
    totals: dict[EpisodeKind, EpisodeTotals] = {
        kind: replace(each, at_least=of_all[kind].at_least) for kind, each in own.items()
    }
    return WatchClientSummary(
        requests=seen.requests,
        busy_s=seen.busy_s,
        leaked_s=seen.leaked_s.estimate,
        leaked_share=seen.leaked_s.estimate / (snapshot.slot_s or 1),
        leaked_requests=seen.leaked_requests,
        episode_totals=totals,
    )
