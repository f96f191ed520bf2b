"""What the slot ledger hands out."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from slothound.ledger.reasons import LeakCause, VerdictReason

State = Literal["serving", "blocked", "orphaned", "pinned", "stuck", "foreign", "idle", "unobserved"]
STATES: tuple[State, ...] = ("serving", "blocked", "orphaned", "pinned", "stuck", "foreign", "idle", "unobserved")
Verdict = Literal["leak", "clean", "unknown"]


class Bounded(NamedTuple):
    """An estimate, and the bounds that the evidence allows."""

    low: float
    estimate: float
    high: float

    def plus(self, other: "Bounded") -> "Bounded":
        return Bounded(self.low + other.low, self.estimate + other.estimate, self.high + other.high)


ZERO = Bounded(0.0, 0.0, 0.0)


class Span(NamedTuple):
    """A stretch of one slot in one state, as estimated. A slot's spans cover the window with no overlap."""

    slot: int
    start_at: float
    end_at: float
    state: State
    client: str | None = None
    seed: int | None = None  # None with a client: requests that came and went between two polls
    leaked: bool = False  # held beyond the grace period for a client that had hung up or was behind
    prefill: bool = False
    blocked: bool = False  # the whole server was in one long batch
    proven: bool = True  # false where the request's leak is only an estimate

    @property
    def cause(self) -> LeakCause:
        if self.state != "orphaned":
            return "stuck" if self.state == "stuck" else "reader"
        return "prefill" if self.prefill else "neighbour" if self.blocked else "generation"


class HangUp(NamedTuple):
    """A request whose client hung up, and what the slots showed of it afterwards."""

    client: str
    seed: int
    closed_at: float
    slot: int | None  # None if no poll showed it
    release_lag_s: Bounded | None  # from the later of the close and the slot's start; None if never seen released
    tokens_for_nobody: Bounded  # generated after the close
    leaked: bool  # its lower bound is above zero
    cancelled: bool  # it was gone at a time when generation would still have been running
    stuck: bool = False  # its slot made no more tokens, and never came back


@dataclass
class ClientAccount:
    """One client's slot time inside the window."""

    state_s: dict[State, float] = field(default_factory=dict)
    leaked_s: Bounded = ZERO
    leaked_s_by_cause: dict[LeakCause, float] = field(default_factory=dict)
    orphaned_s: Bounded = ZERO  # with no grace
    orphaned_prefill_s: float = 0
    leaked_requests: int = 0  # proven to have leaked
    unproven_requests: int = 0  # estimated to have
    leaked_pins: int = 0  # those of the proven ones whose reader was behind
    stuck_requests: int = 0
    leaked_outside: bool = False  # a leak is proven or estimated outside the window
    polled: int = 0  # requests that a poll showed
    elsewhere: int = 0  # requests that cannot have been in the watched slots
    unwatched: int = 0  # requests that could have leaked while no poll was answered
    hang_ups: int = 0
    cancelled: int = 0
    released: int = 0  # requests that stayed connected, and gave their slot back on time
    tokens_for_nobody: Bounded = ZERO
    context_for_nobody: int = 0  # prompt and output tokens that leaked requests held
    tokens_unread: int = 0  # generated and never read, for requests that hung up or that a slow reader never finished
    verdict: Verdict = "unknown"
    reason: VerdictReason | str = ""  # text only where the run recorded why /slots is off
    in_doubt: bool = False  # the verdict is `unknown` for a reason that more of the same evidence would not outweigh


@dataclass(frozen=True)
class SlotAccount:
    """The ledger of one attempt, so far."""

    slots: int
    slot_s: float  # slots × the window; the states sum to it
    measurable: bool  # false: slots are off or never echo our seeds, so no share is defined
    state_s: dict[State, float]
    leaked_s: Bounded  # the upper bound includes unobserved time
    clients: dict[str, ClientAccount]
    verdict: Verdict
    reason: VerdictReason | str
    time_to_idle_s: Bounded | None  # after the load stopped, leaving out what the teardown cut
