"""Takes one attempt's records from the workers and the sampler to the run folder, and to all that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from gevent.event import Event as Signal

from slothound import clock
from slothound.errors import BadInput, SlothoundError
from slothound.results import tables
from slothound.results.messages import Batch
from slothound.results.records import Request
from slothound.results.writer import RunWriter
from slothound.server.monitor import Look
from slothound.sweep.fleet import Member
from slothound.sweep.live import Live
from slothound.sweep.observer import Observer
from slothound.sweep.progress import Progress
from slothound.sweep.server_watch import ServerWatch
from slothound.sweep.speeds import Speeds
from slothound.sweep.validity import Strain


@dataclass
class Post:
    """What is known of one worker."""

    strain: Strain
    heard_at: float = field(default_factory=monotonic)
    last: Batch | None = None
    in_flight: dict[int, Request] = field(default_factory=dict)
    skipped: bool = False  # a batch went missing
    admitted: bool = False  # the server took one of its requests
    turned_away: str | None = None  # why it did not take another: the key, or the network


def _state(reader: Request) -> tuple[object, ...]:
    """What someone who follows the folder needs in order to see a pinned slot."""
    return reader.backpressure, reader.paused_at, reader.resumed_at, reader.first_token_at


class Intake:
    def __init__(
        self,
        writer: RunWriter,
        members: list[Member],
        live: Live,
        server: ServerWatch,
        observers: Sequence[Observer],
        speeds: dict[str | None, Speeds] | None = None,
    ) -> None:
        """`speeds`, by model, holds what earlier attempts measured on this server, and is added to."""
        self.live = live
        self.progress = Progress(live.attempt, {} if speeds is None else speeds)
        self.posts = {member: Post(Strain(live.attempt.window_start_at)) for member in members}
        self.news = Signal()
        self.failure: SlothoundError | None = None  # raised by the controller's loop, not in Locust's listener
        self.last_closed_at = 0.0  # of a measured request
        self.highest_seed = live.attempt.seed_base
        self._writer, self._server, self._observers = writer, server, observers

    def add_batch(self, member: Member, batch: Batch) -> None:
        attempt, post = self.live.attempt, self.posts.get(member)
        if post is None or (batch.cell, batch.attempt) != (attempt.cell, attempt.attempt):
            return
        for rows in (batch.ended, batch.health, batch.gaps):
            self._writer.add(rows)
        changed = [each for each in batch.reading if _state(each) != _state(post.in_flight.get(each.seed, each))]
        self._writer.add([*batch.started, *changed], tables.IN_FLIGHT)
        for seed, text in batch.traces.items():
            self._writer.add_trace(batch.cell, batch.attempt, seed, text)
        if batch.error:
            self.failure = BadInput(f"A user class on worker {member} raised {batch.error}")
        if batch.frames > (post.last.frames if post.last else 0):
            self._server.heard_at = monotonic()
        self._update(post, batch)
        self.progress.add_batch(member, batch, post.in_flight, clock.now())
        self._server.add_requests(batch.started, batch.ended)
        self.live.add_requests(batch.ended, (*batch.started, *batch.reading))
        self.live.in_flight = sum(len(each.in_flight) for each in self.posts.values())
        self.news.set()
        for observer in self._observers:
            observer.requests_ended(batch.ended)

    def _update(self, post: Post, batch: Batch) -> None:
        post.skipped |= batch.sequence != (post.last.sequence + 1 if post.last else 0)
        post.heard_at, post.last = monotonic(), batch
        post.strain.add(batch)
        post.in_flight |= {request.seed: request for request in (*batch.started, *batch.reading)}
        self.highest_seed = max([self.highest_seed, *(each.seed for each in (*batch.started, *batch.ended))])
        for request in batch.ended:
            post.in_flight.pop(request.seed, None)
            if request.phase == "measure" and request.outcome != "cut":
                self.last_closed_at = max(self.last_closed_at, request.closed_at or 0)
            if request.outcome == "connect_error" or request.status in (401, 403):
                post.turned_away = request.error
            else:
                post.admitted |= request.status is not None

    def add_look(self, look: Look) -> None:
        self._writer.add([look.poll])
        self._writer.add(look.slots)
        self._server.add_look(look)
        self.progress.add_slots(look.slots, clock.now())
        self.live.add_look(look)

    def write_off(self, member: Member) -> None:
        """Its requests in flight become `lost`, and nothing more from it is taken."""
        lost = list(self.posts.pop(member).in_flight.values())
        self.progress.forget(member)
        self._writer.add(lost)
        for observer in self._observers:
            observer.requests_ended(lost)
