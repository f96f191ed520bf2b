"""Follows a server's sockets from reading to reading, as the requests that they carry.

On Linux a socket tells when data last came and went. That dates a request and its hang-up, and tells a connection that
waits for an answer from an idle one. Elsewhere there is only its state, so any open connection may carry a request.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from slothound.ledger.evidence.sockets import HALF_CLOSED
from slothound.ledger.occupancy import between
from slothound.ledger.slot_time import Bounded
from slothound.records.watched import ClientSocket

_TICK_S = 0.02  # the kernel's clock is this coarse
_AT_ONCE_S = 0.25  # what is sent this soon may precede the answer, as the end of a TLS handshake does
_TLS_CLOSE_BYTES = 40
_STATUS_BYTES = 400  # a page such as /health is shorter, and a completion longer
_PROMPT_BYTES = 4096  # no request for such a page is this long

Progress = Literal[
    "untimed",  # the system does not tell
    "none",  # no request has come, or the server has not read it
    "waiting",  # nothing was sent since the request
    "unclear",  # data went both ways at one moment: a quick answer, or a request right after the last one's answer
    "status",  # the same, and so little that it was most likely a quick answer, or only headers
    "answered",  # in part or in full
]


@dataclass(eq=False)
class SocketRequest:
    """The latest request on one connection."""

    row: ClientSocket
    asked: Bounded
    progress: Progress
    answered_by: float = math.inf  # some of its answer had been sent by then
    left: Bounded | None = None  # when its client closed the connection, or sent the next request
    half_closed: bool = False  # its client sends no more, and may or may not be reading
    listed: bool = True  # the server still holds the socket
    over: bool = False  # it was seen to need no more work
    ahead: int | None = None  # an estimate of the requests that are before it in the queue
    next_since: float = math.inf  # of a hang-up: no connection has been in its way since then
    running_since: float | None = None  # of a hang-up: it has been out of the queue since then

    @property
    def client(self) -> str:
        return f"{self.row.address} ({self.row.process})" if self.row.process else self.row.address

    @property
    def asked_by(self) -> float:
        """Without times, a connection may have sent another request at any moment until it closed."""
        return self.left.high if self.left and self.progress == "untimed" else self.asked.high

    @property
    def sent_at(self) -> float:
        return self.row.at - (self.row.sent_ago_s or 0)

    @property
    def held(self) -> bool:
        """Its client has gone, and the server has not closed its end."""
        return self.listed and self.left is not None and not self.over and self.progress != "none"

    @property
    def hung_up(self) -> bool:
        """Its connection closed while it waited, unless the whole answer came between two readings."""
        return self.left is not None and not self.over and self.progress in ("waiting", "untimed")

    def active(self, since_at: float) -> bool:
        """Whether its client is there, and is most likely not done."""
        if self.left or self.over or self.progress in ("none", "status"):
            return False
        return self.progress != "answered" or self.sent_at >= since_at


class ConnectionTable:
    def __init__(self) -> None:
        self.read_at: float | None = None
        self._listed: dict[tuple[str, int], SocketRequest] = {}
        self.ended: list[SocketRequest] = []  # no longer listed, and not yet forgotten

    @property
    def listed(self) -> list[SocketRequest]:
        return list(self._listed.values())

    def add(self, at: float, rows: Iterable[ClientSocket]) -> None:
        before_at = -math.inf if self.read_at is None else self.read_at
        since = Bounded(before_at, at if self.read_at is None else (before_at + at) / 2, at)
        earlier, self._listed, self.read_at = self._listed, {}, at
        for row in rows:
            key, was = (row.address, row.port), earlier.get((row.address, row.port))
            last = was.row if was else None
            if was and _same_request(was, row):
                request = earlier.pop(key)
                if last and row.received_bytes == last.received_bytes:
                    request.progress = _progress(row, last, was.progress)
            else:
                request = SocketRequest(row, _asked(row, since), _progress(row, last))
            request.row, self._listed[key] = row, request
            if request.progress == "answered":
                request.answered_by = min(request.answered_by, request.sent_at + _TICK_S)
            if row.state == HALF_CLOSED and request.left is None:
                _note_close(request, last if request is was else None, since)
        for key, request in earlier.items():
            request.listed, request.over = False, request.over or key in self._listed
            # An answer that was under way most likely went on to its end.
            request.left = request.left or (since._replace(estimate=at) if request.progress == "answered" else since)
            self.ended.append(request)

    def forget(self, until_at: float) -> None:
        self.ended = [each for each in self.ended if each.left and max(each.left.high, each.row.at) > until_at]


def _same_request(was: SocketRequest, row: ClientSocket) -> bool:
    new_bytes = (row.received_bytes or 0) - (was.row.received_bytes or 0)
    if new_bytes < 0 or (was.row.state == HALF_CLOSED and row.state != HALF_CLOSED):  # the port is in use again
        return False
    if was.progress == "none":
        return False
    # What the server leaves unread waits behind the request that it is working on.
    return not new_bytes or bool(row.unread_bytes) or (row.state == HALF_CLOSED and new_bytes <= _TLS_CLOSE_BYTES)


def _asked(row: ClientSocket, since: Bounded) -> Bounded:
    if row.received_ago_s is None:
        return since
    at = row.at - row.received_ago_s
    return Bounded(-math.inf if row.unread_bytes else at - _TICK_S, at, at + _TICK_S)


def _progress(row: ClientSocket, last: ClientSocket | None, was: Progress | None = None) -> Progress:
    if row.received_ago_s is None or row.sent_ago_s is None:
        return "untimed"
    if (row.received_bytes or 0) <= (row.unread_bytes or 0):
        return "none"
    sent_bytes = (row.sent_bytes or 0) - ((last.sent_bytes or 0) if last else 0)
    lead_s = row.received_ago_s - row.sent_ago_s
    if lead_s > _AT_ONCE_S:
        return "answered"
    if was and not sent_bytes:
        return was
    received_bytes = (row.received_bytes or 0) - ((last.received_bytes or 0) if last else 0)
    if lead_s < -_TICK_S or not sent_bytes or (received_bytes > _PROMPT_BYTES and lead_s < _TICK_S):
        return "waiting"
    at_once = lead_s <= _TICK_S or row.sent_ago_s > _AT_ONCE_S  # or else a stream may just have begun
    return "status" if sent_bytes < _STATUS_BYTES and at_once and not was else "unclear"


def _note_close(request: SocketRequest, last: ClientSocket | None, since: Bounded) -> None:
    """A client that still reads sends its FIN with its request. One that gives up sends it later."""
    row = request.row
    later = (row.received_ago_s or 0) - (row.heard_ago_s or 0) > _AT_ONCE_S and request.progress == "waiting"
    seen_open = last is not None and last.state != HALF_CLOSED
    if row.client_open is None and (request.half_closed or not (later or seen_open)):
        request.half_closed = True
    elif not row.client_open:
        at = since.estimate if row.heard_ago_s is None else row.at - row.heard_ago_s
        exact = Bounded(at - _TICK_S, at, min(row.at, at + _TICK_S))
        request.left = exact if later else between(since.low, at, since.high)
