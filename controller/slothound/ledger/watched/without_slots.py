"""Which requests are running, on a server that gives only a count of them, or nothing but its use of the CPU."""

import math
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from slothound.ledger.watched.connections import ConnectionTable, SocketRequest
from slothound.ledger.watched.stays import ServerObservation

WORKING_CORES = 0.03  # answering our polls takes less
_FLOWING_S, _FLOWING_BYTES = 0.5, 1000
_JUST_NOW_S = 0.15
_SLOWED = 0.6  # of its earlier pace
_MOST_UNMATCHED = 256


def rested(now: ServerObservation) -> bool:
    return now.cores is not None and now.cores < WORKING_CORES


def running_requests(
    table: ConnectionTable, now: ServerObservation, since_at: float
) -> dict[Hashable, SocketRequest | None]:
    """One that no connection explains is keyed by a number."""
    present = [each for each in table.listed if each.held or each.active(since_at)] if now.read_at else []
    if now.running is None:
        if rested(now):
            present = [each for each in present if each.progress in ("waiting", "answered") and not each.held]
        count = len(present) or int((now.cores or 0) >= WORKING_CORES)
        in_all = count
    else:
        count, in_all = now.running, now.running + (now.queued or 0)
        present = [each for each in present if each.held or not _answered_at_once(each, now)]
        # Those that are too many are idle connections, or were answered in full a moment ago.
        present.sort(key=lambda each: (not each.held and each.progress != "waiting", -each.sent_at, -each.asked.high))
        del present[in_all:]
    answered = [each for each in present if each.progress == "answered"]
    others = sorted((each for each in present if each.progress != "answered"), key=lambda each: each.asked.estimate)
    # What is unexplained is taken to be ahead of the clients that wait, so that it is never overlooked.
    unexplained = range(min(in_all - len(present), _MOST_UNMATCHED))
    held = [each for each in others if each.held] if unexplained else []
    keys = list(dict.fromkeys([*answered, *held, *unexplained, *others]))[:count]
    return {key: key if isinstance(key, SocketRequest) else None for key in keys}


def _answered_at_once(request: SocketRequest, now: ServerObservation) -> bool:
    """All that was seen of its answer came before the poll, so it may be done, and must not stand in for a reset."""
    return request.progress == "answered" and request.sent_at < min(request.answered_by, now.sent_at - _JUST_NOW_S)


class _Pace(NamedTuple):
    bytes_per_core_s: float  # so that other work on the machine does not count
    behind: int  # requests that came after the stream


class SeenTurns:
    """Which requests were seen to have had their turn. No socket tells a running request from a queued one.

    Counting the connections ahead of one is not enough: a request that was reset has none, and one connection can take
    several slots.
    """

    def __init__(self, grace_s: float) -> None:
        self._grace_s = grace_s
        self._served_at = -math.inf  # the queue is taken in order, so whatever came before then has had its turn
        self._leave_room = 0  # so many of the oldest requests were seen to leave room for one more
        self._open: list[SocketRequest] = []
        self._held: list[SocketRequest] = []
        self._lost: deque[float] = deque(maxlen=_MOST_UNMATCHED)  # when those came that may have been reset
        self._stream: SocketRequest | None = None
        self._sent_bytes = 0
        self._paces: deque[_Pace] = deque(maxlen=10)

    def add(self, table: ConnectionTable, now: ServerObservation, seconds: float) -> None:
        waiting = [each for each in table.listed if each.held or (each.left is None and each.progress == "waiting")]
        flowing = [each for each in table.listed if _flowing(each, now)]
        gone = (each for each in self._held if not each.listed)
        ended = (each for each in gone if each.left and each.left.high + self._grace_s < each.row.at)
        rested_at = now.at - seconds if rested(now) else -math.inf
        self._served_at = max(self._served_at, rested_at, *(each.asked.low for each in (*flowing, *ended)))
        self._lost += (each.asked.low for each in self._open if not each.listed and each.hung_up)
        self._open = [each for each in table.listed if not each.held]
        self._held = [each for each in waiting if each.held]
        self._leave_room = sum(each.asked_by < self._served_at for each in (*waiting, *flowing))
        stream = min(flowing, key=lambda each: each.asked.estimate, default=None)
        if self._was_slowed(stream, len(waiting), (now.cores or 0) * seconds):
            self._leave_room = max(self._leave_room, len(flowing))

    def is_running(self, request: SocketRequest, ahead: int, now_at: float) -> bool:
        """Each one before it that may have been reset can keep it waiting for a grace period, and be no leak."""
        if ahead <= self._leave_room:
            request.next_since = min(request.next_since, now_at)
        lost = sum(self._served_at <= at < request.asked_by for at in self._lost)
        return request.asked_by < self._served_at or request.next_since + lost * self._grace_s <= now_at

    def _was_slowed(self, stream: SocketRequest | None, behind: int, core_s: float) -> bool:
        """A request in the queue costs a stream nothing, and one in its batch does."""
        sent_bytes = (stream.row.sent_bytes or 0) if stream else 0
        if stream is None or stream is not self._stream or not core_s:
            self._paces.clear()
        else:
            self._paces.append(_Pace((sent_bytes - self._sent_bytes) / core_s, behind))
        self._stream, self._sent_bytes = stream, sent_bytes
        earlier, latest = list(self._paces)[:-2], list(self._paces)[-2:]
        return any(
            all(pace.behind > old.behind and pace.bytes_per_core_s < _SLOWED * old.bytes_per_core_s for pace in latest)
            for old in earlier
        )


def _flowing(request: SocketRequest, now: ServerObservation) -> bool:
    enough = (request.row.sent_bytes or 0) >= _FLOWING_BYTES
    return request.progress == "answered" and enough and request.active(now.at - _FLOWING_S)
