"""One experiment's records, in the form in which checks read them, and the ways in which a check can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.model import Fault, Remedy, Source, Verdict
from slothound.errors import CannotMeasure
from slothound.records.types import HANG_UPS, Poll, Request, SlotSample

_AGAIN = "Run it again while the server and this machine are quiet"
RESTART = "Restart the server, and audit it again"
WHEN_IDLE = "Audit the server while nobody else is using it"


class Skipped(Exception):
    """The check was not allowed, or would take too long. The message says how to run it."""


class NotApplicable(Skipped):
    """The check's question does not arise on this server."""


class Unknown(Exception):
    """The evidence settles nothing. The message says why."""

    def __init__(self, reason: str, settled_by: str) -> None:
        super().__init__(reason)
        self.settled_by = settled_by


class Spoiled(Unknown):
    """The experiment did not go as staged, so a second try may do better."""

    def __init__(self, reason: str, settled_by: str = _AGAIN) -> None:
        super().__init__(reason, settled_by)


class Unusable(CannotMeasure):
    """The server is in no state for another experiment."""

    def __init__(self, state: str) -> None:
        super().__init__(f"{state} {RESTART}.")
        self.state = state


class Hung(Unusable):
    def __init__(self, state: str, trial: "Trial") -> None:
        super().__init__(state)
        self.trial = trial


@dataclass(frozen=True)
class Reading:
    """What a check found."""

    verdict: Verdict
    evidence: str
    source: Source
    figures: Mapping[str, float | None] = field(default_factory=dict)
    remedy: tuple[Remedy, ...] = ()
    fault: Fault | None = None


class Failed(Exception):
    """An experiment showed a fault that fails its check, whatever became of the slot."""

    def __init__(self, reading: Reading, lasting: str | None = None) -> None:
        """`lasting` says why no experiment can follow."""
        super().__init__(reading.evidence)
        self.reading, self.lasting = reading, lasting


class Knock(NamedTuple):
    """One call to /health."""

    sent_at: float
    answered: bool


@dataclass(frozen=True)
class Trial:
    analysis: AttemptAnalysis
    knocks: list[Knock]

    @property
    def stopped_at(self) -> float:
        return self.analysis.attempt.stopped_at or self.analysis.attempt.started_at

    @cached_property
    def all_requests(self) -> list[Request]:
        return [Request(**row) for row in self.analysis.records.requests.sort("due_at").iter_rows(named=True)]

    @cached_property
    def samples(self) -> list[SlotSample]:
        return [SlotSample(**row) for row in self.analysis.records.slots.iter_rows(named=True)]

    @cached_property
    def all_polls(self) -> list[Poll]:
        """Those that were answered, with the ones before and after the load."""
        polls = (Poll(**row) for row in self.analysis.records.polls.iter_rows(named=True))
        return [poll for poll in polls if not poll.error]

    @property
    def polls(self) -> list[Poll]:
        """Those under load. Later ones show our own teardown."""
        return [poll for poll in self.all_polls if self.analysis.attempt.started_at < poll.sent_at < self.stopped_at]

    @property
    def closed_early(self) -> list[Request]:
        """The requests that we hung up on, or that the end of the experiment cut."""
        return [request for request in self.all_requests if request.outcome in (*HANG_UPS, "cut")]

    @property
    def unfinished_tokens(self) -> int:
        """What a server that never cancels would still have to make."""
        return sum(max(0, request.asked_tokens - request.frames) for request in self.closed_early)

    def requests(self, client: str, *planned: str) -> list[Request]:
        """A client's requests, each of which must have ended in one of the `planned` ways."""
        found = [request for request in self.all_requests if request.client == client]
        if not found:
            raise Spoiled(f"the {client} client sent nothing in time")
        for request in found:
            if request.outcome not in planned:
                cause = request.error or request.reason
                how = f"{request.outcome}{f' ({cause})' * bool(cause)}"
                raise Spoiled(f"a request of the {client} client ended as {how}", way_out([request]))
        return found

    def sightings(self, request: Request) -> list[SlotSample]:
        """An idle slot still shows its last request."""
        return [sample for sample in self.samples if sample.seed == request.seed]

    @property
    def foreign(self) -> bool:
        """Whether the server was seen to work for someone else."""
        ours = {request.seed for request in self.all_requests}
        if any(sample.seed in ours for sample in self.samples):
            before = {(each.slot, each.task) for each in self.samples if each.sent_at == self.samples[0].sent_at}
            strange = (each for each in self.samples if each.seed not in ours)
            return any(each.busy or (each.slot, each.task) not in before for each in strange)
        return any(
            (poll.running or 0) + (poll.queued or 0) > sum(each.due_at < poll.answered_at for each in self.all_requests)
            for poll in self.all_polls
        )


def way_out(requests: list[Request]) -> str:
    """What would let an experiment go as staged, in which these requests did not."""
    outcomes = {request.outcome for request in requests}
    if outcomes & {"server_error", "truncated", "connect_error"}:
        return "Find in the server's log why it failed, mend that, and audit it again"
    return "Raise the limit for which it was refused, and audit it again" if "rejected" in outcomes else _AGAIN


def tokens_made(request: Request) -> int:
    """Where the server gives no count, one frame may hold several tokens. An answer that hit its limit had them all."""
    uncounted = request.tokens_counted_by != "server" and request.finish_reason in ("length", "limit")
    return request.asked_tokens if uncounted else request.output_tokens or 0


def sent_at(request: Request) -> float:
    return request.sent_at or request.due_at


def closed_at(request: Request) -> float:
    return request.closed_at or float("inf")
