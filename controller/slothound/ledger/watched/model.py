"""What the ledger of a watched server hands out.

Slot time has the states of slot_time.py. A busy slot is `serving` or `orphaned` where the sockets or the log tell, and
otherwise `foreign`. Time that no poll covered is `unobserved`. A server that names no slots counts as one slot, which
its running requests share evenly.
"""

from typing import Literal

from msgspec import Struct

from slothound.ledger.slot_time import ZERO, Bounded, State, Verdict

EpisodeKind = Literal["leak", "freeze", "lost_cache", "queueing", "saturation", "restart", "wedged"]
Source = Literal["slots", "gauge", "sockets", "log", "cpu", "health", "lengths"]  # `lengths`: of successive prompts
MAX_CLIENTS = 20  # names in a period; the rest share `OTHER_CLIENTS`
OTHER_CLIENTS = "others"
MAX_EPISODES = 50  # ended ones of each kind in a period, the costliest; `episode_counts` has them all

WatchCode = Literal[
    # For `leak`, how it is known that the client had gone.
    "closed_socket",  # the server worked on while it held the socket that its client had closed
    "no_connection",  # it worked on for a request that no open connection can have sent
    "cancel_ignored",  # its log has the cancel, and the slot stayed busy
    # For `clean`.
    "all_connected",  # every request had a connected client, or ended within the grace period
    "idle",  # the server was seen to have no work
    # For `unknown`, each with what would settle it.
    "unobserved",  # too much of the period had no answered poll: watch for longer, or see the gaps
    "no_sockets",  # watch on the server's own machine, at its own port
    "no_occupancy",  # sockets, but neither slots, a gauge nor CPU: turn on /slots, or watch as the server's user
    "forwarded",  # what listens at the URL may not be the server: watch the server's own port
    "proxy",  # `client` passes on others' requests, and may keep theirs open: audit through it
    "hidden",  # idle connections may have hidden requests with no client: watch on Linux, or audit
    "half_closed",  # a client closed its sending side, and may still have been reading: audit
    "maybe_queued",  # a closed socket's request may only have been queued: watch for longer, or audit
    "unmatched",  # more requests ran than connections explain, but one may send several: /slots or the log, or audit
    "too_brief",  # a request may have outlasted the grace period, by less than polls can prove: name the log, or audit
]


class WatchReason(Struct, frozen=True, tag=True):
    code: WatchCode
    requests: int = 0  # that are proven to have leaked, or that were seen to have a client
    client: str | None = None  # the one that leaked most, or the proxy


class Episode(Struct, frozen=True):
    """One stretch of trouble. One that outlasts a period goes on in the next, where its figures begin from zero."""

    kind: EpisodeKind
    start_at: float  # with `kind` and `client`, the same in every period that it touches
    end_at: float  # so far, while it is `ongoing`
    # Slot-seconds that were leaked, frozen, spent on a prompt again, full, down or wedged. Of queueing, seconds waited.
    cost_s: Bounded = ZERO
    client: str | None = None  # who caused it, as `address` or `address (process)`; text from outside
    evidence: tuple[Source, ...] = ()
    requests: int = 0  # that leaked, stood still or were cut; of queueing and saturation, the longest queue
    tokens: int | None = None  # generated for nobody; of a freeze or a lost cache, those of the prompt that were read
    ongoing: bool = False
    longest_s: Bounded | None = None  # of a freeze: the longest time for which its streams got no token


class WatchedClient(Struct, frozen=True):
    busy_s: float = 0  # an estimate, since a slot does not tell whose request it has
    orphaned_s: float = 0
    leaked_s: Bounded = ZERO
    requests: int = 0  # that a poll or the log showed
    leaked_requests: int = 0


class WatchedSlot(Struct, frozen=True):
    state: State
    client: str | None = None
    since_at: float | None = None  # its request's start
    decoded: int | None = None


class ServerMoment(Struct, frozen=True):
    """As of the last answered poll."""

    at: float
    running: int
    queued: int | None
    orphans: int | None  # running for nobody; None where nothing tells
    connections: int | None
    slots: tuple[WatchedSlot, ...] = ()  # only with /slots


class WatchSnapshot(Struct, frozen=True):
    """One period, so far. Seconds only grow within it, but a freeze that ends turns some busy ones to `blocked`."""

    start_at: float
    end_at: float
    slots: int | None  # None if the server names none
    slot_s: float  # the states sum to it
    state_s: dict[State, float]  # with every state
    leaked_s: Bounded  # orphaned beyond the grace period. Alarm on `low`; `high` includes all that could not be seen
    verdict: Verdict
    reason: WatchReason
    evidence: tuple[Source, ...] = ()  # the sources that gave anything
    clients: dict[str, WatchedClient] = {}  # those that could be named
    episodes: list[Episode] = []  # by `start_at`
    episode_counts: dict[EpisodeKind, int] = {}  # of those that began in this period
    requests: int = 0  # that a poll or the log showed; without the log, short ones are missed
    leaked_requests: int = 0
    tokens_for_nobody: int | None = None  # an estimate; None without /slots
    waited_s: float | None = None  # by queued requests, in all; None without a gauge of the queue
    most_queued: int | None = None
    full_s: float | None = None  # every slot was busy; None if the server names no slots
    unobserved_s: float = 0  # of the clock, and not of slots
    gap_s: float = 0  # the part of that in which the watch itself did not run
    down_s: float = 0  # and the part in which the server was down, loading, or answered not even /health
    last: ServerMoment | None = None  # None if the last poll failed
    sees_freezes: bool = False  # if not, it says nothing that there are none
    sees_lost_caches: bool = False
