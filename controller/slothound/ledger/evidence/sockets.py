"""The server's sockets, on its own machine.

A server that has not closed its end of a connection that the client closed holds it in CLOSE_WAIT, under the client's
port. That names the request, but it need not mean work. A socket that is gone proves no cancel either: a reset removes
it, and a gateway may close it while its backend works on.
"""

from collections.abc import Sequence

from slothound.records.types import Poll

OPEN, HALF_CLOSED = "ESTABLISHED", "CLOSE_WAIT"
_NONE = "none"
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
