"""Takes one attempt's records from the workers to the run folder, and keeps what tells how the attempt is going."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from gevent.event import Event as Signal

from slothound.errors import BadInput, SlothoundError
from slothound.results import tables
from slothound.results.folder import RunFolder
from slothound.results.messages import Batch
from slothound.results.records import Health, Request
from slothound.results.writer import RunWriter
from slothound.server.monitor import Look
from slothound.sweep.fleet import Member
from slothound.sweep.live import Live
from slothound.sweep.observer import Observer

_ERRORS = ("server_error", "connect_error")


@dataclass
class Post:
    """What is known of one worker."""

    heard_at: float = field(default_factory=monotonic)
    last: Batch | None = None
    in_flight: dict[int, Request] = field(default_factory=dict)
    health: list[Health] = field(default_factory=list)
    skipped: bool = False  # a batch went missing


class Intake:
    def __init__(
        self, writer: RunWriter, folder: RunFolder, members: list[Member], live: Live, observers: Sequence[Observer]
    ) -> None:
        self._observers = observers
        self.live = live
        self.posts = {member: Post() for member in members}
        self.news = Signal()
        self.failure: SlothoundError | None = None  # raised by the controller's loop, not in Locust's listener
        self.progress_at = monotonic()  # the server last sent a client anything
        self.last_closed_at = 0.0  # of a measured request
        self.errors: Counter[str] = Counter()
        self.answered = False
        self.refused = False
        self.restarted = False
        self._writer, self._folder = writer, folder
        self._newest_task = -1

    def add_batch(self, member: Member, batch: Batch) -> None:
        attempt, post = self.live.attempt, self.posts.get(member)
        if post is None or (batch.cell, batch.attempt) != (attempt.cell, attempt.attempt):
            return
        post.skipped |= batch.sequence != (post.last.sequence + 1 if post.last else 0)
        if batch.frames > (post.last.frames if post.last else 0) or any(request.status for request in batch.ended):
            self.progress_at = monotonic()
        post.heard_at, post.last = monotonic(), batch
        post.health += batch.health
        post.in_flight |= {request.seed: request for request in (*batch.started, *batch.reading)}
        for request in batch.ended:
            post.in_flight.pop(request.seed, None)
            self._count(request)
        self.live.add_requests(batch.ended, (*batch.started, *batch.reading))
        self.live.in_flight = sum(len(each.in_flight) for each in self.posts.values())
        for observer in self._observers:
            observer.requests_ended(batch.ended)
        if batch.error:
            self.failure = BadInput(f"A user class on worker {member.name} raised {batch.error}")
        try:
            for rows in (batch.ended, batch.health, batch.gaps):
                self._writer.add(rows)
            self._writer.add(batch.started, tables.IN_FLIGHT)
            for seed, text in batch.traces.items():
                self._writer.add_trace(self._folder.trace_path(batch.cell, batch.attempt, seed), text)
        except SlothoundError as error:
            self.failure = error
        self.news.set()

    def _count(self, request: Request) -> None:
        if request.phase == "measure" and request.outcome != "cut":
            self.last_closed_at = max(self.last_closed_at, request.closed_at or 0)
        if request.outcome not in _ERRORS:
            self.answered |= request.outcome != "cut" or bool(request.frames)
        elif len(self.errors) < 100 or request.error in self.errors:
            self.errors[request.error or request.outcome] += 1
        self.refused |= request.outcome == "connect_error" and "refused" in (request.error or "").lower()

    def add_look(self, look: Look) -> None:
        if look.slots:
            newest = max(-1 if slot.task is None else slot.task for slot in look.slots)
            self.restarted |= newest < self._newest_task
            self._newest_task = newest
        self.live.add_look(look)
        try:
            self._writer.add([look.poll])
            self._writer.add(look.slots)
        except SlothoundError as error:
            self.failure = error

    def write_off(self, member: Member) -> None:
        """Its requests in flight become `lost`, and nothing more from it is taken."""
        self._writer.add(list(self.posts.pop(member).in_flight.values()))
