"""Which requests are running, on a server that gives only a count of them, or nothing but its use of the CPU."""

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


def running_requests(
    table: ConnectionTable, now: ServerObservation, since_at: float
) -> dict[Hashable, SocketRequest | None]:
    """One that no connection explains is keyed by a number."""
    present = [each for each in table.listed if each.held or each.active(since_at)] if now.read_at else []
    if now.running is None:
        if now.cores is not None and now.cores < WORKING_CORES:
            present = [each for each in present if each.progress in ("waiting", "answered") and not each.held]
        count = len(present) or int((now.cores or 0) >= WORKING_CORES)
        in_all = count
    else:
        count, in_all = now.running, now.running + (now.queued or 0)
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


class _Pace(NamedTuple):
    bytes_per_core_s: float  # so that other work on the machine does not count
    behind: int  # requests that came after the stream


class SeenConcurrency:
    """How many requests the server was seen to work on at once. No socket tells a running request from a queued one."""

    def __init__(self) -> None:
        self.at_least = 1
        self._held: list[SocketRequest] = []
        self._stream: SocketRequest | None = None
        self._sent_bytes = 0
        self._paces: deque[_Pace] = deque(maxlen=10)

    def add(self, table: ConnectionTable, now: ServerObservation, seconds: float, grace_s: float) -> None:
        waiting = [each for each in table.listed if each.held or (each.left is None and each.progress == "waiting")]
        flowing = [each for each in table.listed if _flowing(each, now)]
        # The queue is taken in order, so whatever came before a request that was served had its turn too.
        ended = (each for each in self._held if not each.listed)
        for served in (*flowing, *(each for each in ended if each.left and each.left.high + grace_s < each.row.at)):
            beside = [each for each in flowing if each.sent_at > min(served.answered_by, now.at - _JUST_NOW_S)]
            older = sum(each.asked.high < served.asked.low for each in (*waiting, *beside))
            self.at_least = max(self.at_least, older + 1)
        self._held = [each for each in waiting if each.held]
        stream = min(flowing, key=lambda each: each.asked.estimate, default=None)
        if self._was_slowed(stream, len(waiting), (now.cores or 0) * seconds):
            self.at_least = max(self.at_least, len(flowing) + 1)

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
