"""A period's summary, from the ledger's snapshot of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from msgspec.structs import replace

from slothound.analysis.model import Queue
from slothound.analysis.watched.episodes import TotalsByKind, added_totals, longest_s, lost_s, worst_episodes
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
from slothound.ledger.watched.model import WatchedClient, WatchSnapshot
from slothound.records.server_title import server_title
from slothound.records.watch_folder import WatchPeriod
from slothound.records.watched import WatchGap

_ROUNDING_S = 0.001


def summarise_period(
    period: WatchPeriod, snapshot: WatchSnapshot, gaps: Iterable[WatchGap] = (), *, partial: bool = False
) -> PeriodSummary:
    facts, window_s = period.server, snapshot.end_at - snapshot.start_at
    observed_s, caused = window_s - snapshot.unobserved_s, _totals_by_client(snapshot)
    listed: TotalsByKind = reduce(added_totals, caused.values(), TotalsByKind())
    totals = {kind: replace(own, n=snapshot.episode_counts.get(kind, 0)) for kind, own in listed.items()}
    figures = shared_figures(snapshot.verdict, snapshot.slot_s, snapshot.state_s, snapshot.leaked_s, totals)
    figures |= prefill_figures(totals, freezes=snapshot.sees_freezes, lost_caches=snapshot.sees_lost_caches)
    known = figures["leaked_s"] is not None
    clients = {
        name: _client(snapshot.clients.get(name, WatchedClient()), caused.get(name, {}), snapshot.slot_s)
        for name in filter(None, [*snapshot.clients, *caused])
    }
    return PeriodSummary(
        cell=period.cell,
        valid=observed_s > _ROUNDING_S,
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
        clients=by_harm(clients),
        **figures,
    )


def shared_figures(
    verdict: Verdict, slot_s: float, state_s: Mapping[State, float], leaked_s: Bounded, totals: TotalsByKind
) -> dict[str, Any]:
    """Those that follow from the seconds in the same way for a period and for the whole watch."""
    whole_s, known = slot_s or 1, verdict != "unknown" or leaked_s.estimate > 0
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
        "episode_totals": totals,
    }


def prefill_figures(totals: TotalsByKind, *, freezes: bool, lost_caches: bool) -> dict[str, Any]:
    """`freezes` and `lost_caches` say whether the evidence would have shown them."""
    frozen, lost = (totals.get(kind, EpisodeTotals()) for kind in ("freeze", "lost_cache"))
    return {
        "freeze": WatchedFreezes(frozen.longest_s, frozen.cost_s) if freezes or "freeze" in totals else None,
        "cache": WatchedCache(lost.tokens, lost.cost_s) if lost_caches or "lost_cache" in totals else None,
    }


def queue_of(waited_s: float | None, observed_s: float, most: int | None) -> Queue | None:
    return None if waited_s is None or observed_s <= _ROUNDING_S else Queue(mean=waited_s / observed_s, max=most or 0)


def longest_gaps(gaps: Iterable[UnwatchedSpan], limit: int) -> list[UnwatchedSpan]:
    return sorted(gaps, key=lambda gap: gap.start_at - gap.end_at)[:limit]


def by_harm(clients: Mapping[str, WatchClientSummary]) -> dict[str, WatchClientSummary]:
    return dict(sorted(clients.items(), key=lambda item: (-lost_s(item[1].episode_totals), -item[1].busy_s)))


def _totals_by_client(snapshot: WatchSnapshot) -> dict[str | None, TotalsByKind]:
    """The ledger counts an episode in the period that proves it, which may be the one after its start."""
    totals: dict[str | None, TotalsByKind] = {}
    listed, counts = Counter(each.kind for each in snapshot.episodes), snapshot.episode_counts
    to_count = Counter(counts)
    for each in sorted(snapshot.episodes, key=lambda each: -each.start_at):
        new, to_count[each.kind] = to_count[each.kind] > 0, to_count[each.kind] - 1
        if new or each.cost_s.estimate:
            cut_short = counts.get(each.kind, 0) > listed[each.kind]
            own = EpisodeTotals(int(new), each.cost_s.estimate, longest_s(each), each.tokens or 0, cut_short)
            totals[each.client] = added_totals(totals.get(each.client, {}), {each.kind: own})
    return totals


def _client(seen: WatchedClient, totals: TotalsByKind, slot_s: float) -> WatchClientSummary:
    return WatchClientSummary(
        requests=seen.requests,
        busy_s=seen.busy_s,
        leaked_s=seen.leaked_s.estimate,
        leaked_share=seen.leaked_s.estimate / (slot_s or 1),
        leaked_requests=seen.leaked_requests,
        episode_totals=totals,
    )
