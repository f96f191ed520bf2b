"""Episodes in which requests waited for a slot, and in which every slot was taken while they did."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from slothound.ledger.slot_time import Bounded
from slothound.ledger.watched.episodes import EpisodeList
from slothound.ledger.watched.model import Episode, Source
from slothound.ledger.watched.stays import ServerObservation, Stay
from slothound.ledger.watched.totals import PeriodTotals

QUEUEING_S = 3
SATURATION_S = 10
FULL_S = 60  # of saturation where the queue cannot be seen: one long answer also fills a server with one slot


def add_crowding(
    polls: tuple[ServerObservation, ServerObservation],
    seconds: float,
    running: Collection[Stay],
    totals: PeriodTotals,
    episodes: EpisodeList,
) -> None:
    """Each bound takes the lesser or the greater of two polls, and so misses what came and went between them."""
    before, now = polls
    totals.full_s += seconds * (bool(before.full) + bool(now.full)) / 2
    queues = [each.waiting for each in polls if each.waiting is not None]
    part = Episode("queueing", before.at, now.at, client=_main_client(running), requests=max(queues, default=0))
    if queues:
        waited_s = Bounded(*(seconds * n for n in (min(queues), sum(queues) / len(queues), max(queues))))
        totals.waited_s = (totals.waited_s or 0) + waited_s.estimate
        totals.most_queued = max(totals.most_queued or 0, *queues)
        part = replace(part, cost_s=waited_s, evidence=("sockets" if now.queued is None else "gauge",))
    _go_on(part, QUEUEING_S, episodes, holds=bool(queues) and all(queues))

    full_s = seconds * totals.slots
    evidence: tuple[Source, ...] = ("slots", *part.evidence) if now.slots else part.evidence
    part = replace(part, kind="saturation", cost_s=Bounded(full_s, full_s, full_s), evidence=evidence)
    # A server that names no slots is full when it keeps requests waiting.
    full = all(each.full or (each.full is None and each.queued) for each in polls)
    _go_on(part, SATURATION_S if queues else FULL_S, episodes, holds=full and all(queues))


def _go_on(part: Episode, least_s: float, episodes: EpisodeList, *, holds: bool) -> None:
    if holds:
        start_at = episodes.open.get((part.kind, None), part).start_at
        episodes.extend(replace(part, ongoing=part.end_at - start_at >= least_s))
    else:
        episodes.close(part.kind)


def _main_client(running: Collection[Stay]) -> str | None:
    """The one that has more than half of the running requests."""
    counts = Counter(stay.client for stay in running)
    return next((client for client, count in counts.items() if 2 * count > len(running)), None)
