"""Ranks episodes, adds them up, and joins the parts of one that outlasted a period."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from slothound.analysis.watched.model import EpisodeTotals
from slothound.ledger.watched.model import Episode, EpisodeKind

KINDS: tuple[EpisodeKind, ...] = ("wedged", "leak", "freeze", "restart", "lost_cache", "queueing", "saturation")
OF_LOAD: tuple[EpisodeKind, ...] = ("queueing", "saturation")  # their cost is no slot time that was lost
TotalsByKind = dict[EpisodeKind, EpisodeTotals]


def severity(kind: EpisodeKind, cost_s: float) -> tuple[bool, bool, float]:
    """Lost slot time comes before waits, and waits before a server that was merely full."""
    return kind not in OF_LOAD, kind != "saturation", cost_s


def worst_episodes(episodes: Iterable[Episode], each_kind: int, since_at: float | None = None) -> list[Episode]:
    """The worst first. With `since_at`, the parts of those that span several periods are all kept."""
    kept, taken = [], Counter[str]()
    for episode in sorted(episodes, key=lambda each: severity(each.kind, each.cost_s.estimate), reverse=True):
        taken[episode.kind] += 1
        if taken[episode.kind] <= each_kind or (since_at and (episode.ongoing or episode.start_at < since_at)):
            kept.append(episode)
    return kept


def varied(ranked: Sequence[Episode], limit: int) -> list[Episode]:
    """The worst of each kind, then the second worst, and so on: one kind must not hide the others. The order stays."""
    taken = Counter[str]()
    turns = []
    for index, episode in enumerate(ranked):
        taken[episode.kind] += 1
        turns.append((taken[episode.kind], index))
    return [ranked[index] for index in sorted(index for _, index in sorted(turns)[:limit])]


def identity(episode: Episode) -> tuple[EpisodeKind, float, str | None]:
    return episode.kind, episode.start_at, episode.client


def from_their_start(episodes: Iterable[Episode], before: Iterable[Episode]) -> list[Episode]:
    """A period's episodes, each with what it had cost in the periods `before`."""
    return carried_over(list(episodes), before)[0]


def carried_over(episodes: Sequence[Episode], before: Iterable[Episode]) -> tuple[list[Episode], list[Episode]]:
    """The episodes from their start, and those of `before` that are over."""
    whole, over = list(episodes), list(before)
    for same_name in (True, False):  # a client may get a fuller name while its episode goes on
        for first in [each for each in over if each.ongoing]:
            for index, rest in enumerate(episodes):
                alike = (rest.kind, rest.start_at, rest.client == first.client) == (
                    first.kind,
                    first.start_at,
                    same_name,
                )
                if alike and whole[index] is rest:
                    whole[index] = _joined(first, rest)
                    over.remove(first)
                    break
    return whole, [replace(each, ongoing=False) for each in over]


def _joined(first: Episode, rest: Episode) -> Episode:
    return replace(
        rest,
        cost_s=first.cost_s.plus(rest.cost_s),
        evidence=tuple(dict.fromkeys(first.evidence + rest.evidence)),
        requests=max(first.requests, rest.requests) if rest.kind in OF_LOAD else first.requests + rest.requests,
        tokens=None if first.tokens is rest.tokens is None else (first.tokens or 0) + (rest.tokens or 0),
    )


def longest_s(episode: Episode) -> float:
    """A freeze may have several standstills."""
    return episode.longest_s.estimate if episode.longest_s else episode.end_at - episode.start_at


def added_totals(first: TotalsByKind, second: Mapping[EpisodeKind, EpisodeTotals]) -> TotalsByKind:
    totals = dict(first)
    for kind, more in second.items():
        own = totals.get(kind, EpisodeTotals())
        longest_s, at_least = max(own.longest_s, more.longest_s), own.at_least or more.at_least
        totals[kind] = EpisodeTotals(
            own.n + more.n, own.cost_s + more.cost_s, longest_s, own.tokens + more.tokens, at_least
        )
    return totals


def lost_s(totals: TotalsByKind) -> float:
    return sum(each.cost_s for kind, each in totals.items() if kind not in OF_LOAD)
