"""The server's sockets, on its own machine.

A server that has not closed its end of a connection that the client closed holds it in CLOSE_WAIT, under the client's
port. That names the request, but it need not mean work. A socket that is gone proves no cancel either: a reset removes
it, and a gateway may close it while its backend works on.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from slothound.ledger.evidence.reading import AnyRequest, closed_at
from slothound.records.types import Poll

OPEN, HALF_CLOSED = "ESTABLISHED", "CLOSE_WAIT"
_NONE = "none"
_READ_S = 0.1
_MOST = 1024  # more would swell the run folder


def as_text(connections: Sequence[tuple[str, str]] | None) -> str | None:
    """`Poll.sockets`, from each socket's state and peer: `CLOSE_WAIT=127.0.0.1:50312 ESTABLISHED=...`."""
    if connections is None or len(connections) > _MOST:
        return None
    return " ".join(f"{state}={peer}" for state, peer in connections if state in (OPEN, HALF_CLOSED)) or _NONE


def peers(poll: Poll, state: str) -> list[str]:
    """As `address:port`."""
    pairs = (each.partition("=") for each in (poll.sockets or "").split())
    return [peer for found, _, peer in pairs if found == state]


def ports(poll: Poll, state: str) -> set[int]:
    return {int(port) for peer in peers(poll, state) if (port := peer.rpartition(":")[2]).isdecimal()}


class SocketSpan(NamedTuple):
    seen_at: float | None  # the last poll that showed the socket in that state
    gone_at: float  # the first after it that did not; infinite if there was none


class Sockets:
    """The polls of one attempt that read the server's sockets."""

    def __init__(self, polls: Sequence[Poll]) -> None:
        self.polls = [poll for poll in polls if poll.sockets]
        self._times = [poll.sent_at for poll in self.polls]
        self._ports = {state: [ports(poll, state) for poll in self.polls] for state in (OPEN, HALF_CLOSED)}

    def span(self, request: AnyRequest, state: str, from_at: float) -> SocketSpan:
        """For how long the request's socket stayed in that state."""
        first = index = bisect_right(self._times, from_at)
        while index < len(self.polls) and request.local_port in self._ports[state][index]:
            index += 1
        known = index < len(self.polls) and request.local_port is not None
        # The sockets are read last of all, a moment after `answered_at`.
        gone_at = self.polls[index].answered_at + _READ_S if known else math.inf
        return SocketSpan(self._times[index - 1] if index > first else None, gone_at)

    def held_until(self, requests: Sequence[AnyRequest], after_at: float) -> float | None:
        """Until when the server kept the sockets of all these, which hung up, if that is later than `after_at`."""
        times = (self.span(request, HALF_CLOSED, closed_at(request) + _READ_S).seen_at or 0 for request in requests)
        return at if (at := min(times, default=0)) > after_at else None

    def shows_any(self, requests: Sequence[AnyRequest]) -> bool:
        """If not, something on the way changes the ports, and a socket that is not there says nothing."""
        shown = {port for by_poll in self._ports.values() for ports in by_poll for port in ports}
        return any(request.local_port in shown for request in requests)

    def most_at_once(self) -> int:
        return max((len(one) + len(other) for one, other in zip(*self._ports.values(), strict=True)), default=0)
