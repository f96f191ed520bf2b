"""Keeps a period's episodes, in bounded memory."""

from collections import Counter, deque

from msgspec.structs import replace

from slothound.ledger.slot_time import ZERO, Bounded
from slothound.ledger.watched.model import MAX_EPISODES, Episode, EpisodeKind

_MOST_UNTAKEN = 1000
_Key = tuple[EpisodeKind, str | None]


class EpisodeList:
    def __init__(self) -> None:
        self.open: dict[_Key, Episode] = {}  # one is `ongoing`, and is shown, only once there is evidence enough
        self.untaken: deque[Episode] = deque(maxlen=_MOST_UNTAKEN)
        self._ended: dict[EpisodeKind, list[Episode]] = {}
        self._counts: Counter[EpisodeKind] = Counter()
        self._counted: set[_Key] = set()

    def extend(self, part: Episode) -> Episode:
        """Adds to the open episode of its kind. Each client has a leak of its own."""
        leak = part.kind == "leak"
        key = part.kind, part.client if leak else None
        if whole := self.open.get(key):
            part = replace(
                whole,
                client=whole.client if whole.ongoing else part.client,
                end_at=max(whole.end_at, part.end_at),
                cost_s=whole.cost_s.plus(part.cost_s),
                evidence=tuple(dict.fromkeys(whole.evidence + part.evidence)),
                requests=whole.requests + part.requests if leak else max(whole.requests, part.requests),
                tokens=None if part.tokens is whole.tokens is None else (whole.tokens or 0) + (part.tokens or 0),
                ongoing=whole.ongoing or part.ongoing,
            )
        self.open[key] = part
        if part.ongoing and key not in self._counted:
            self._counted.add(key)
            self._counts[part.kind] += 1
        return part

    def rename(self, kind: EpisodeKind, client: str | None, name: str) -> None:
        self.open[kind, name] = replace(self.open.pop((kind, client)), client=name)
        if (kind, client) in self._counted:
            self._counted ^= {(kind, client), (kind, name)}

    def close(self, kind: EpisodeKind, client: str | None = None) -> None:
        self._counted.discard((kind, client))
        if (episode := self.open.pop((kind, client), None)) and episode.ongoing:
            self._keep(_in_order(replace(episode, ongoing=False)))

    def add_ended(self, episode: Episode) -> None:
        self._counts[episode.kind] += 1
        self._keep(episode)

    def _keep(self, episode: Episode) -> None:
        self.untaken.append(episode)
        kept = self._ended.setdefault(episode.kind, [])
        kept.append(episode)
        if len(kept) > MAX_EPISODES:
            kept.remove(min(kept, key=lambda each: each.cost_s.estimate))

    def shown(self, others: list[Episode]) -> list[Episode]:
        ongoing = [_in_order(each) for each in self.open.values() if each.ongoing]
        ended = [each for kept in self._ended.values() for each in kept]
        return sorted([*ended, *ongoing, *others], key=lambda each: each.start_at)

    def counts(self) -> dict[EpisodeKind, int]:
        return dict(self._counts)

    def next_period(self) -> None:
        self._ended, self._counts = {}, Counter()
        for key, episode in self.open.items():
            if episode.ongoing:
                self.open[key] = replace(episode, cost_s=ZERO, requests=0, tokens=episode.tokens and 0)


def in_order(seconds: Bounded) -> Bounded:
    """A proof may come later than the time that it is about, and the three are added up apart."""
    return Bounded(seconds.low, max(seconds[:2]), max(seconds))


def _in_order(episode: Episode) -> Episode:
    return replace(episode, cost_s=in_order(episode.cost_s))
