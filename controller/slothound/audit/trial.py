"""One experiment's records, in the form in which checks read them, and the ways in which a check can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.model import Remedy, Source, Verdict
from slothound.results.records import Poll, Request, SlotSample


class Skipped(Exception):
    """The check does not apply, or was not allowed. The message says why, and how to run it."""


class Unknown(Exception):
    """The evidence settles nothing. The message says why, and what would settle it."""


class Spoiled(Unknown):
    """The experiment did not go as staged, so a second try may do better."""


@dataclass(frozen=True)
class Reading:
    """What a check found."""

    verdict: Verdict
    evidence: str
    source: Source
    figures: Mapping[str, float | None] = field(default_factory=dict)
    remedy: tuple[Remedy, ...] = ()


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

    def requests(self, client: str, *planned: str) -> list[Request]:
        """A client's requests, each of which must have ended in one of the `planned` ways."""
        found = [request for request in self.all_requests if request.client == client]
        if not found:
            raise Spoiled(f"the {client} client sent nothing in time")
        for request in found:
            if request.outcome not in planned:
                cause = request.error or request.reason
                raise Spoiled(
                    f"a request of the {client} client ended as {request.outcome}{f' ({cause})' * bool(cause)}"
                )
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


def sent_at(request: Request) -> float:
    return request.sent_at or request.due_at


def closed_at(request: Request) -> float:
    return request.closed_at or float("inf")
