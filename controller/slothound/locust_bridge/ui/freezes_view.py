"""What the web UI says of freezes: from the workers' records while the load is on, and from the analysis afterwards."""

from collections.abc import Sequence

import polars as pl
from msgspec.structs import astuple

from slothound import clock
from slothound.formatting import listing, seconds
from slothound.ledger.freezes import NOTICEABLE_TOTAL_S
from slothound.ledger.freezes.blame import Freezes
from slothound.ledger.freezes.live import MOST_REQUESTS, LiveFreezes
from slothound.records.tables import schema_of
from slothound.records.types import Attempt, Request

_EVERY_S = 1


class FreezesView:
    def __init__(self) -> None:
        self.latest = Freezes()
        self._live: LiveFreezes | None = None
        self._clients: list[str] = []
        self._stall_s = 0.0
        self._new: list[Request] = []
        self._advanced_at = 0.0

    def start(self, attempt: Attempt) -> None:
        self._live, self._clients = LiveFreezes(attempt), list(attempt.scenario["clients"])
        self._stall_s = attempt.scenario["stall"]

    def add(self, requests: Sequence[Request]) -> None:
        self._new += requests

    def advance(self) -> None:
        if self._live and self._new and (now := clock.now()) - self._advanced_at >= _EVERY_S:
            rows, self._new, self._advanced_at = list(map(astuple, self._new[-MOST_REQUESTS:])), [], now
            self._live.add(pl.DataFrame(rows, schema_of(Request), orient="row"))
            self._live.advance(now)
            self.latest = self._live.recent

    def end(self, freezes: Freezes) -> None:
        self.latest, self._live = freezes, None

    def _of(self, client: str) -> tuple[float, dict[str, float]]:
        """Its longest freeze, and `stalled_by`."""
        source = self._live or self.latest
        return source.longest_s(client), source.stalled_by(client) or {}

    def columns(self, client: str) -> dict[str, str]:
        longest_s, stalled_by = self._of(client)
        causes = ", ".join(f"{name} ({seconds(part_s)})" for name, part_s in stalled_by.items())
        return {"longest_freeze": seconds(longest_s), "stalled_by": causes} if stalled_by else {}

    def headline(self) -> dict[str, str] | None:
        """Of the client with the longest freeze."""
        if not self._clients:
            return None
        client = max(self._clients, key=lambda name: self._of(name)[0])
        longest_s, stalled_by = self._of(client)
        frozen = longest_s > self._stall_s
        if not (frozen or sum(stalled_by.values()) > NOTICEABLE_TOTAL_S):
            return None
        how = "stood still for" if frozen else "moved in steps of"
        sentence = f"{client}'s streams {how} up to {seconds(longest_s)} during the prefills of {listing(stalled_by)}."
        return {"label": "freeze" if frozen else "slowed", "sentence": sentence}
