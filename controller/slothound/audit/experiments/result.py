"""An experiment's records, in the form in which checks read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.model import RUN_AGAIN, InvalidExperiment
from slothound.ledger.evidence.reading import answer_length
from slothound.records.types import HANG_UPS, Poll, Request, SlotSample


class HealthProbe(NamedTuple):
    sent_at: float
    answered: bool


@dataclass(frozen=True)
class ExperimentResult:
    analysis: AttemptAnalysis
    health_probes: list[HealthProbe]

    @property
    def stopped_at(self) -> float:
        return self.analysis.attempt.stopped_at or self.analysis.attempt.started_at

    @cached_property
    def requests(self) -> list[Request]:
        return [Request(**row) for row in self.analysis.records.requests.sort("due_at").iter_rows(named=True)]

    @cached_property
    def slot_samples(self) -> list[SlotSample]:
        return [SlotSample(**row) for row in self.analysis.records.slots.iter_rows(named=True)]

    @cached_property
    def polls(self) -> list[Poll]:
        """Those that were answered, with the ones before and after the load."""
        return [Poll(**row) for row in self.analysis.records.polls.iter_rows(named=True) if not row["error"]]

    @property
    def polls_under_load(self) -> list[Poll]:
        """Later ones show our own teardown."""
        return [poll for poll in self.polls if self.analysis.attempt.started_at < poll.sent_at < self.stopped_at]

    @property
    def closed_early(self) -> list[Request]:
        """The requests that we hung up on, or that the end of the experiment cut."""
        return [request for request in self.requests if request.outcome in (*HANG_UPS, "cut")]

    @property
    def unfinished_tokens(self) -> int:
        """What a server that never cancels would still have to make."""
        return sum(max(0, request.asked_tokens - request.frames) for request in self.closed_early)

    def requests_of(self, *clients: str) -> list[Request]:
        return [request for request in self.requests if request.client in clients]

    def expect(self, client: str, *outcomes: str) -> list[Request]:
        """A client's requests, each of which must have ended in one of these ways."""
        if not (requests := self.requests_of(client)):
            raise InvalidExperiment(f"the {client} client sent nothing in time")
        for request in requests:
            if request.outcome not in outcomes:
                cause = request.error or request.reason
                how = f"{request.outcome}{f' ({cause})' * bool(cause)}"
                raise InvalidExperiment(f"a request of the {client} client ended as {how}", advice_for([request]))
        return requests

    def samples_of(self, request: Request) -> list[SlotSample]:
        """An idle slot still shows its last request."""
        return [sample for sample in self.slot_samples if sample.seed == request.seed]

    @property
    def has_other_traffic(self) -> bool:
        """Whether the polls show the server working for someone else."""
        ours, samples = {request.seed for request in self.requests}, self.slot_samples
        if any(sample.seed in ours for sample in samples):
            before = {(each.slot, each.task) for each in samples if each.sent_at == samples[0].sent_at}
            return any(each.busy or (each.slot, each.task) not in before for each in samples if each.seed not in ours)
        return any(
            (poll.running or 0) + (poll.queued or 0) > sum(each.due_at < poll.answered_at for each in self.requests)
            for poll in self.polls
        )


def advice_for(requests: list[Request]) -> str:
    """What would let an experiment go as planned, in which these requests did not."""
    outcomes = {request.outcome for request in requests}
    if outcomes & {"server_error", "truncated", "connect_error"}:
        return "Find in the server's log why it failed, mend that, and audit it again"
    return "Raise the limit for which it was refused, and audit it again" if "rejected" in outcomes else RUN_AGAIN


def tokens_made(request: Request) -> int:
    """Where the server gives no count, one frame may hold several tokens. An answer that hit its limit had them all."""
    uncounted = request.tokens_counted_by != "server" and request.finish_reason in ("length", "limit")
    return request.asked_tokens if uncounted else request.output_tokens or 0


def natural_tokens(request: Request) -> int | None:
    """The length of an answer that ended by itself, short of what was asked."""
    return request.output_tokens if answer_length(request).ended else None


def sent_at(request: Request) -> float:
    return request.sent_at or request.due_at


def closed_at(request: Request) -> float:
    return request.closed_at or float("inf")


def elapsed_s(request: Request) -> float:
    return closed_at(request) - sent_at(request)
