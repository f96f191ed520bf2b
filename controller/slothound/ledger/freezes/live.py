"""Freezes while the load is on. Only the latest requests are read again, so time and memory stay flat."""

from collections import Counter, defaultdict

import polars as pl

from slothound.ledger.freezes.blame import Freezes, find_freezes
from slothound.records.tables import schema_of
from slothound.records.types import Attempt, Request

REVISED_S = 60  # for how long after its end a freeze may still change its cause
MOST_REQUESTS = 5000


class LiveFreezes:
    """`add` records in any order, those of requests in flight too, and `advance` now and then."""

    def __init__(self, attempt: Attempt) -> None:
        self.recent = Freezes()
        self._attempt = attempt
        self._requests = pl.DataFrame(schema=schema_of(Request))
        self._settled_until = 0.0
        self._settled: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._longest_s: dict[str, float] = {}

    def add(self, requests: pl.DataFrame) -> None:
        """A later row of the same request replaces an earlier one."""
        latest = pl.concat([self._requests, requests]).unique("seed", keep="last", maintain_order=True)
        # A culprit outlives its prefill, and its victims may end long before it does.
        kept = pl.col("closed_at").fill_null(float("inf")) > self._settled_until - REVISED_S
        self._requests = latest.filter(kept).sort("closed_at", nulls_last=True).tail(MOST_REQUESTS)

    def advance(self, now: float) -> None:
        until_at = now - REVISED_S
        for freeze in self.recent.freezes:
            if self._settled_until < freeze.end_at <= until_at:
                self._settled[freeze.client].update(freeze.by)
                self._longest_s[freeze.client] = max(freeze.seconds, self._longest_s.get(freeze.client, 0))
        self._settled_until = until_at
        self.recent = find_freezes(self._attempt, self._requests)
        self.recent.freezes = [freeze for freeze in self.recent.freezes if freeze.end_at > until_at]

    def stalled_by(self, client: str) -> dict[str, float]:
        """So far, the worst first."""
        return dict((self._settled[client] + Counter(self.recent.stalled_by(client))).most_common())

    def longest_s(self, client: str) -> float:
        return max(self._longest_s.get(client, 0), self.recent.longest_s(client))
