"""A period's totals, and its verdict.

`leak` needs a proof, which for the end of a leak may lie in the period before. `clean` needs the requests to have
been seen with their clients.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from slothound.ledger.slot_time import STATES, ZERO, Bounded, State, Verdict
from slothound.ledger.verdicts import MAX_HIDDEN
from slothound.ledger.watched.episodes import in_order
from slothound.ledger.watched.intervals import StayTime
from slothound.ledger.watched.model import (
    MAX_CLIENTS,
    OTHER_CLIENTS,
    Source,
    WatchCode,
    WatchedClient,
    WatchReason,
)

_EDGES_S = 2.5  # before a period's first poll, and after its last
_NO_SECONDS = 0.01


@dataclass
class _ClientTotals:
    busy_s: float = 0
    orphaned_s: float = 0
    leaked_s: Bounded = ZERO
    requests: int = 0
    leaked_requests: int = 0


@dataclass
class PeriodTotals:
    start_at: float
    slots: int  # 1 if the server names none
    until_at: float  # all is accounted for up to then
    state_s: dict[State, float] = field(default_factory=lambda: dict.fromkeys(STATES, 0.0))
    leaked_s: Bounded = ZERO
    clients: dict[str, _ClientTotals] = field(default_factory=dict)
    evidence: dict[Source, None] = field(default_factory=dict)
    proofs_s: dict[WatchCode, float] = field(default_factory=lambda: defaultdict(float))
    doubts_s: dict[WatchCode, float] = field(default_factory=lambda: defaultdict(float))  # that outlasted the grace
    proxy: str | None = None
    requests: int = 0
    connected_requests: int = 0
    leaked_requests: int = 0
    hidden_s: float = 0  # of the upper bound: what may hide behind a request that seems to have its client
    uncleared_s: float = 0  # the part of that since the CPU last rested, or beside a queue that no gauge showed
    tokens_for_nobody: float | None = None
    waited_s: float | None = None
    most_queued: int | None = None
    full_s: float = 0
    gap_s: float = 0
    down_s: float = 0

    def client(self, name: str | None) -> _ClientTotals:
        if name is None:
            return _ClientTotals()
        return self.clients.setdefault(self.bounded_name(name), _ClientTotals())

    def bounded_name(self, name: str, *, leaks: bool = False) -> str:
        """Half the names are kept for clients that leak, which may come late."""
        room = MAX_CLIENTS - 1 if leaks else MAX_CLIENTS // 2
        return name if name in self.clients or len(self.clients) < room else OTHER_CLIENTS

    def add_stay(self, time: StayTime, client: str | None) -> None:
        if client and (time.leaked_s or time.proven_s):
            self.clients.setdefault(self.bounded_name(client, leaks=True), _ClientTotals())
        account, leaked_s = self.client(client), Bounded(time.proven_s, time.leaked_s, 0)
        for state, seconds in time.state_s.items():
            self.state_s[state] += seconds
        account.busy_s += time.busy_s
        account.orphaned_s += time.state_s.get("orphaned", 0)
        account.leaked_s, self.leaked_s = account.leaked_s.plus(leaked_s), self.leaked_s.plus(leaked_s)
        if proof := time.proof or (time.stay.proof if time.leaked_s else None):
            self.proofs_s[proof] += time.proven_s

    def add_most_leaked(self, seconds: float) -> None:
        """Any client that leaked at all may have leaked all of it."""
        high = Bounded(0, 0, seconds)
        self.leaked_s = self.leaked_s.plus(high)
        for account in self.clients.values() if seconds else ():
            account.leaked_s = account.leaked_s.plus(high) if any(account.leaked_s) else account.leaked_s

    def block(self, seconds: float) -> None:
        """A freeze is known only once it is over, and its time was counted as work."""
        for state in ("serving", "foreign"):
            moved_s = min(seconds, self.state_s[state])
            self.state_s[state] -= moved_s
            self.state_s["blocked"] += moved_s
            seconds -= moved_s

    def skip(self, until_at: float) -> float:
        """Returns the seconds that it has made unobserved."""
        seconds = max(0, until_at - self.until_at)
        self.state_s["unobserved"] += seconds * self.slots
        self.until_at += seconds
        return seconds

    def watched_clients(self) -> dict[str, WatchedClient]:
        return {
            name: WatchedClient(
                each.busy_s, each.orphaned_s, in_order(each.leaked_s), each.requests, each.leaked_requests
            )
            for name, each in self.clients.items()
        }

    def judge(self) -> tuple[Verdict, WatchReason]:
        slot_s, leaked_s = sum(self.state_s.values()), self.leaked_s
        observed_s = slot_s - self.state_s["unobserved"]
        worst = max(self.clients, key=lambda name: self.clients[name].leaked_s, default=None)
        worst = worst if worst and any(self.clients[worst].leaked_s[:2]) else None
        doubt = max(self.doubts_s, key=self.doubts_s.__getitem__, default=None)
        if self.proofs_s:
            return "leak", WatchReason(max(self.proofs_s, key=self.proofs_s.__getitem__), self.leaked_requests, worst)
        if doubt or leaked_s.estimate > 0:
            return "unknown", WatchReason(doubt or "too_brief", client=worst)
        if self.state_s["unobserved"] >= min(observed_s, max(_EDGES_S * self.slots, MAX_HIDDEN * slot_s)):
            return "unknown", WatchReason("unobserved")
        if observed_s - self.state_s["idle"] < _NO_SECONDS:  # any request was over before the next poll
            return "clean", WatchReason("all_connected" if self.requests else "idle")
        if self.proxy:
            return "unknown", WatchReason("proxy", client=self.proxy)
        if "sockets" not in self.evidence:
            return "unknown", WatchReason("no_sockets")
        if self.uncleared_s > MAX_HIDDEN * slot_s:
            return "unknown", WatchReason("hidden")
        if leaked_s.high - self.hidden_s > MAX_HIDDEN * slot_s:
            return "unknown", WatchReason("too_brief")
        return "clean", WatchReason("all_connected", self.connected_requests)
