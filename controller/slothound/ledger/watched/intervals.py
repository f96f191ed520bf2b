"""Accounts for the time from one observation to the next: by state, and what of it was leaked, with bounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from slothound.ledger.slot_time import State
from slothound.ledger.watched.connections import ConnectionTable
from slothound.ledger.watched.model import WatchCode
from slothound.ledger.watched.owners import with_closed_socket, without_connection
from slothound.ledger.watched.stays import ServerObservation, Stay

_NEIGHBOURS_PACE = 5  # tokens a second; a slot that made none beside such a one is stuck


@dataclass
class StayTime:
    stay: Stay
    state_s: dict[State, float] = field(default_factory=dict)
    leaked_s: float = 0  # an estimate
    proven_s: float = 0
    proof: WatchCode | None = None

    @property
    def busy_s(self) -> float:
        return sum(self.state_s.values())

    def scale(self, factor: float) -> None:
        self.state_s = {state: seconds * factor for state, seconds in self.state_s.items()}
        self.leaked_s, self.proven_s = self.leaked_s * factor, self.proven_s * factor


@dataclass(frozen=True)
class ObservedInterval:
    before: ServerObservation
    now: ServerObservation
    from_at: float  # later than `before` only if a period began in between
    grace_s: float
    stays: Sequence[Stay]

    def stay_times(self, table: ConnectionTable, *, leaking: bool, wedged: bool) -> list[StayTime]:
        """`leaking`: a leak was proven lately, so a request with no connection is most likely not just ending."""
        fastest = max((stay.tokens_per_s or 0 for stay in self.stays if not stay.end), default=0)
        times = {stay: StayTime(stay) for stay in self.stays}
        for (stay, time), (start_at, end_at) in zip(times.items(), self._stretches(), strict=True):
            left_at = stay.left_at if leaking or stay.has_left else None
            left_at = min(left_at or math.inf, stay.cancelled.estimate if stay.cancelled else math.inf)
            state = stay.state
            if wedged or (stay.tokens_per_s == 0 and fastest > _NEIGHBOURS_PACE and not stay.end):
                state = "stuck"
            orphaned_s = max(0, end_at - max(start_at, left_at))
            time.state_s = {state: end_at - start_at - orphaned_s, "orphaned": orphaned_s}
            time.leaked_s = max(0, end_at - max(start_at, max(left_at, stay.start.estimate) + self.grace_s))
        if any(stay.doubt or stay.cancelled for stay in self.stays):
            for stay, seconds, proof in self._proofs(table):
                times[stay].proven_s += seconds
                times[stay].proof = proof
        return list(times.values())

    def _stretches(self) -> Iterator[tuple[float, float]]:
        """Of each stay. Where the log dates only some of a slot's, the others give way."""
        for stay in self.stays:
            start_at, end_at = max(self.from_at, stay.start.estimate), stay.end.estimate if stay.end else self.now.at
            for other in self.stays if stay.slot is not None else ():
                if other.slot == stay.slot and other.end and other.start.estimate < stay.start.estimate:
                    start_at = max(start_at, other.end.estimate)
            yield min(start_at, end_at), end_at

    def _proofs(self, table: ConnectionTable) -> Iterator[tuple[Stay, float, WatchCode]]:
        """A request that was there at the last poll leaked at any moment if it had no client a grace period before."""
        from_at, until_at = self.before.sent_at - self.grace_s, self.now.sent_at - self.grace_s
        running = [stay for stay in self.stays if not stay.end]
        times = [stay.read_at for stay in running] + [stay.start.high for stay in running]
        times += [each.left.high for each in (*table.listed, *table.ended) if each.left]
        times += [each.running_since for each in table.listed if each.running_since]
        in_slots = self.now.direct and self.now.running is not None and all(stay.slot is not None for stay in running)
        by_sockets: list[tuple[Stay, float, WatchCode]] = []
        for at, next_at in pairwise([from_at, *sorted({at for at in times if from_at < at < until_at}), until_at]):
            closed, unconnected = (
                with_closed_socket(running, at),
                without_connection(running, table, at) if in_slots else [],
            )
            for stay in max(closed, unconnected, key=len):
                by_sockets.append((stay, next_at - at, "closed_socket" if stay in closed else "no_connection"))
        by_log: list[tuple[Stay, float, WatchCode]] = []
        for stay in self.stays:
            if stay.cancelled:
                since_at = max(self.before.sent_at, max(stay.cancelled.high, stay.start.high) + self.grace_s)
                by_log += [(stay, stay.seen_at - since_at, "cancel_ignored")] if stay.seen_at > since_at else []
        yield from max(by_sockets, by_log, key=lambda proofs: sum(seconds for _, seconds, _ in proofs))

    def hid_hang_up(self, table: ConnectionTable) -> bool:
        """Whether a closed socket outlasted the grace period while a long batch kept the poll from showing its slot."""
        if self.now.at - self.now.sent_at < self.grace_s:
            return False
        gone = (each for each in table.ended if each.hung_up and each.left and each.row.at > self.now.sent_at)
        return any(each.left and each.left.high + self.grace_s < each.row.at for each in gone)

    def most_leaked_s(self, doubted_since: Sequence[float], unsure_slots: int) -> float:
        """Within the grace period after an observation, only a request that had no known client then can leak.

        `doubted_since` has the earliest time of each one's hang-up. Later, any can in a slot with no known client now.
        """
        graced_at = min(self.now.at, self.before.sent_at + self.grace_s)
        early_s = sum(max(0, graced_at - max(self.from_at, at + self.grace_s)) for at in doubted_since)
        return early_s + unsure_slots * max(0, self.now.at - max(self.from_at, graced_at))
