"""What experiments ask of the evidence: whether a request still occupies the server. The kinds are in audit/evidence/.

A kind is made with the audit's context. The defaults suit one that polls the server, and adds no load of its own.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from slothound.audit.experiments.plan import ClientSettings, HangUpPlan, StopCondition
from slothound.audit.experiments.result import ExperimentResult
from slothound.audit.model import CheckFigures
from slothound.ledger.evidence.reading import POLL_S
from slothound.recording.observer import LiveAttempt
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

SLACK_S = 0.5
NO_POLL = "no poll was answered at the time that mattered"
NEVER_RAN = "the request was never seen in a slot"


class HangUpResult(NamedTuple):
    """A hang-up that went as planned."""

    plan: HangUpPlan
    result: ExperimentResult
    requests: list[Request]  # those that hung up
    event: str  # the close or, for a queued request, its turn
    event_at: float
    due_at: float  # by when the server had every chance to free the slot


class SlotOutcome(NamedTuple):
    free_at: float | None  # None: the slot was held beyond the grace period
    clause: str  # follows the name of the request, and names the evidence
    figures: CheckFigures
    cancelled: bool = False  # the server's own count shows that the answer was cut short
    source: str | None = None  # where other evidence than the audit's own decided it

    @property
    def held(self) -> bool:
        return self.free_at is None


class Observation(NamedTuple):
    """What an experiment needs so that the evidence can read it."""

    clients: dict[str, ClientSettings]
    duration_s: float
    stop_when: StopCondition


class Evidence(ABC):
    source: ClassVar[str]  # in audit.json
    label: ClassVar[str]  # in reports
    polled: ClassVar[bool] = True  # polls show it; otherwise only our own requests do
    per_request: ClassVar[bool] = False  # it tells each request from the others, and how far it got

    @abstractmethod
    def is_available(self, result: ExperimentResult, stream: Request) -> bool:
        """Whether it followed `stream`, which ran alone on the server."""

    @abstractmethod
    def read_hang_up(self, hang_up: HangUpResult) -> SlotOutcome: ...

    @abstractmethod
    def read_slow_reader(self, result: ExperimentResult, reader: Request, due_s: float) -> SlotOutcome:
        """Without the reader holding it up, the answer would have been made `due_s` after the request."""

    def saw_running(self, hang_up: HangUpResult) -> bool:
        """For a request that got no token. A kind that cannot tell says yes."""
        return True

    def require_recovery(self, result: ExperimentResult, what: str, *, reused: bool) -> None:  # noqa: B027
        """Raises if the hang-ups left a slot stuck, or capacity lost. `reused`: an earlier check ran them."""

    def shows_recovery(self) -> bool:
        return True

    def wait_for_idle(self, result: ExperimentResult) -> None:  # noqa: B027
        """After slow readers. Where polls show the slots, the controller has already waited."""

    def idle_timeout_s(self, tokens: int) -> float | None:
        """How long the controller waits after hang-ups that asked for so many tokens. None: as the scenario says."""
        return None

    def requests_needed(self, neighbours: int = 0) -> int:
        """How many must hang up or read slowly, beside so many other streams, for a held slot to show."""
        return 1

    def sized(self, client: ClientSettings, due_s: float) -> ClientSettings:
        """The client that hangs up. Where many do, a shorter answer lasts as long, and leaves less behind."""
        return client

    def observe_hang_up(self, due_s: float, earliest_end_s: float, neighbours: int) -> Observation:
        def freed(live: LiveAttempt) -> bool:
            latest = live.last_poll
            if not latest or latest.poll.error or latest.poll.sent_at < live.attempt.started_at + earliest_end_s:
                return False
            busy = sum(slot.busy for slot in latest.slots) if latest.slots else latest.poll.running or 0
            return busy <= neighbours and not latest.poll.queued

        return Observation({}, due_s + GRACE_S + SLACK_S + POLL_S, freed)

    def observe_slow_readers(self, due_s: float) -> Observation:
        frozen = slots_frozen()

        def settled(live: LiveAttempt) -> bool:
            latest = live.last_poll
            return bool(latest and latest.idle and latest.poll.sent_at > live.attempt.started_at) or frozen(live)

        return Observation({}, due_s + POLL_S + SLACK_S, settled)


def slots_frozen() -> StopCondition:
    """Tells when the busy slots have made no token for some polls."""
    since: dict[object, float] = {}

    def frozen(live: LiveAttempt) -> bool:
        if not (latest := live.last_poll):
            return False
        busy = tuple((slot.seed, slot.decoded) for slot in latest.slots if slot.busy)
        return bool(busy) and latest.poll.sent_at - since.setdefault(busy, latest.poll.sent_at) > 2 * POLL_S

    return frozen
