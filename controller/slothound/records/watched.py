"""The raw rows that watching adds to polls and slot samples. None holds text from the log or from /slots.

`cell` is the period's number, and `attempt` is always 1. A new field goes last, with a default.
"""

from typing import Literal

from slothound.records.types import Poll, Row, SlotSample
from slothound.scenario.prompts.log_lines import EventKind

ServerState = Literal[
    "up",
    "resting",  # idle at the last poll and with no activity since, so it is not polled: that would keep it awake
    "sleeping",  # by its own word, or a router with no model loaded
    "loading",
    "down",
]
GapCause = Literal["not_running", "suspended", "clock", "disk"]


class ServerStatus(Row, frozen=True):
    """What is known without a poll. There is one every few seconds, except while polls succeed."""

    at: float
    state: ServerState
    healthy: bool | None = None  # /health was green; None if it was not asked
    pid: int | None = None  # of the process that listens, where that can be seen
    started_at: float | None = None  # that process's
    slots: int | None = None
    model: str | None = None


class SocketSample(Row, frozen=True):
    """One reading of the server's sockets. Its connections' rows have the same `at`, and come before it."""

    at: float
    connections: int  # with fewer rows than this, there were too many to keep
    direct: bool = True  # what listens is the server itself, so no request reaches it any other way
    cpu_s: float | None = None  # a counter: the server's, with its children's


class ClientSocket(Row, frozen=True):
    """The server's end of a client's connection. The watch's own are left out."""

    at: float
    state: str  # ESTABLISHED or CLOSE_WAIT
    address: str
    port: int
    process: str | None = None  # the client's, where that can be seen: its name or its script's, never its arguments
    proxy: bool = False  # that process has clients of its own
    client_open: bool | None = None  # in CLOSE_WAIT: the client still holds its end; None on another machine
    received_ago_s: float | None = None  # since the last data from the client; from here on, only on Linux
    sent_ago_s: float | None = None
    heard_ago_s: float | None = None  # since its last packet of any kind, such as its FIN
    received_bytes: int | None = None
    sent_bytes: int | None = None
    unread_bytes: int | None = None


class LoggedEvent(Row, frozen=True):
    """A line of the server's log, as `LogEvent` has it, but on the watch's clock."""

    at: float
    kind: EventKind
    process: str = ""
    slot: int | None = None
    task: int | None = None
    value: float = 0
    clock_error_s: float = 0  # how far `at` may be off
    took_s: float = 0
    similarity: float = 0


class WatchGap(Row, frozen=True):
    """Time that was not watched. After a clock was set back, it has no length. It lies within its period."""

    at: float
    end_at: float
    cause: GapCause


WatchedRow = Poll | SlotSample | ServerStatus | SocketSample | ClientSocket | LoggedEvent | WatchGap
WATCHED_FILES: dict[type[Row], str] = {
    Poll: "polls.csv",
    SlotSample: "slots.csv",
    ServerStatus: "server.csv",
    ClientSocket: "connections.csv",
    SocketSample: "sockets.csv",
    LoggedEvent: "log.csv",
    WatchGap: "unwatched.csv",
}


def time_of(row: WatchedRow) -> float:
    return row.answered_at if isinstance(row, Poll | SlotSample) else row.at
