"""Episodes in which requests waited for a slot, and in which every slot was taken while they did."""

from slothound.ledger.slot_time import Bounded
from slothound.ledger.watched.episodes import EpisodeList
from slothound.ledger.watched.model import Episode, EpisodeKind, Source
from slothound.ledger.watched.stays import Observation
from slothound.ledger.watched.totals import PeriodTotals

QUEUEING_S = 3
SATURATION_S = 10
FULL_S = 60  # of saturation where the queue cannot be seen: one long answer also fills a server with one slot


def add_crowding(
    before: Observation, now: Observation, seconds: float, totals: PeriodTotals, episodes: EpisodeList
) -> None:
    """Each bound takes the lesser or the greater of two polls, and so misses what came and went between them."""
    totals.full_s += seconds * (bool(before.full) + bool(now.full)) / 2
    queues = [each.waiting for each in (before, now) if each.waiting is not None]
    waited_s = (
        Bounded(min(queues) * seconds, sum(queues) / len(queues) * seconds, max(queues) * seconds) if queues else None
    )
    if waited_s:
        totals.waited_s = (totals.waited_s or 0) + waited_s.estimate
        totals.most_queued = max(totals.most_queued or 0, *queues)
    evidence: tuple[Source, ...] = () if not queues else ("sockets",) if now.queued is None else ("gauge",)

    def extend(kind: EpisodeKind, cost_s: Bounded | None, least_s: float, evidence: tuple[Source, ...]) -> None:
        if cost_s is None:
            return episodes.close(kind)
        start_at = episodes.open[kind, None].start_at if (kind, None) in episodes.open else before.at
        long_enough = now.at - start_at >= least_s
        episodes.extend(
            Episode(kind, start_at, now.at, cost_s, None, evidence, max(queues, default=0), None, long_enough)
        )
        return None

    extend("queueing", waited_s if queues and all(queues) else None, QUEUEING_S, evidence)
    full_s = seconds * totals.slots
    # A server that names no slots is full when it keeps requests waiting.
    saturated = all(queues) and all(each.full or (each.full is None and each.queued) for each in (before, now))
    cost_s = Bounded(full_s, full_s, full_s) if saturated else None
    extend("saturation", cost_s, SATURATION_S if queues else FULL_S, ("slots", *evidence) if now.slots else evidence)
