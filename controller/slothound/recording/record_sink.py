"""Takes one attempt's records from the workers and the sampler to the run folder, and to all that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from gevent.event import Event as Signal

from slothound import clock
from slothound.control.workers.pool import Worker
from slothound.errors import BadInput, SlothoundError
from slothound.recording.live import LiveAttempt
from slothound.recording.observer import Observer
from slothound.recording.server_health.availability import AvailabilityCheck
from slothound.recording.server_health.expected_speeds import ExpectedSpeeds
from slothound.recording.server_health.generation_progress import GenerationProgress
from slothound.recording.worker_lag import WorkerLag
from slothound.records import tables
from slothound.records.types import Request
from slothound.records.worker_messages import RecordBatch
from slothound.records.writer import RunWriter
from slothound.servers.poller import PollResult


@dataclass
class WorkerState:
    """What is known of one worker."""

    worker_lag: WorkerLag
    heard_at: float = field(default_factory=monotonic)
    last: RecordBatch | None = None
    in_flight: dict[int, Request] = field(default_factory=dict)
    skipped: bool = False  # a batch went missing
    admitted: bool = False  # the server took one of its requests
    turned_away: str | None = None  # why it did not take another: the key, or the network


def _state(reader: Request) -> tuple[object, ...]:
    """What someone who follows the folder needs in order to see a pinned slot."""
    return reader.backpressure, reader.paused_at, reader.resumed_at, reader.first_token_at


class RecordSink:
    def __init__(
        self,
        writer: RunWriter,
        workers: list[Worker],
        live: LiveAttempt,
        server: AvailabilityCheck,
        observers: Sequence[Observer],
        speeds: dict[str | None, ExpectedSpeeds] | None = None,
    ) -> None:
        """`speeds`, by model, holds what earlier attempts measured on this server, and is added to."""
        self.live = live
        self.progress = GenerationProgress(live.attempt, {} if speeds is None else speeds)
        self.states = {worker: WorkerState(WorkerLag(live.attempt.window_start_at)) for worker in workers}
        self.news = Signal()
        self.failure: SlothoundError | None = None  # raised by the controller's loop, not in Locust's listener
        self.last_closed_at = 0.0  # of a measured request
        self.highest_seed = live.attempt.seed_base
        self._writer, self._server, self._observers = writer, server, observers

    def add_batch(self, worker: Worker, batch: RecordBatch) -> None:
        attempt, state = self.live.attempt, self.states.get(worker)
        if state is None or (batch.cell, batch.attempt) != (attempt.cell, attempt.attempt):
            return
        for rows in (batch.ended, batch.health, batch.gaps):
            self._writer.add(rows)
        changed = [each for each in batch.reading if _state(each) != _state(state.in_flight.get(each.seed, each))]
        self._writer.add([*batch.started, *changed], tables.IN_FLIGHT)
        for seed, text in batch.traces.items():
            self._writer.add_trace(batch.cell, batch.attempt, seed, text)
        if batch.error:
            self.failure = BadInput(f"A user class on worker {worker} raised {batch.error}")
        if batch.frames > (state.last.frames if state.last else 0):
            self._server.heard_at = monotonic()
        self._update(state, batch)
        self.progress.add_batch(worker, batch, state.in_flight, clock.now())
        self._server.add_requests(batch.started, batch.ended)
        self.live.add_requests(batch.ended, (*batch.started, *batch.reading))
        self.live.in_flight = sum(len(each.in_flight) for each in self.states.values())
        self.news.set()
        for observer in self._observers:
            observer.requests_ended(batch.ended)

    def _update(self, state: WorkerState, batch: RecordBatch) -> None:
        state.skipped |= batch.sequence != (state.last.sequence + 1 if state.last else 0)
        state.heard_at, state.last = monotonic(), batch
        state.worker_lag.add(batch)
        state.in_flight |= {request.seed: request for request in (*batch.started, *batch.reading)}
        self.highest_seed = max([self.highest_seed, *(each.seed for each in (*batch.started, *batch.ended))])
        for request in batch.ended:
            state.in_flight.pop(request.seed, None)
            if request.phase == "measure" and request.outcome != "cut":
                self.last_closed_at = max(self.last_closed_at, request.closed_at or 0)
            if request.outcome == "connect_error" or request.status in (401, 403):
                state.turned_away = request.error
            else:
                state.admitted |= request.status is not None

    def add_poll_result(self, look: PollResult) -> None:
        self._writer.add([look.poll])
        self._writer.add(look.slots)
        self._server.add_poll_result(look)
        self.progress.add_slots(look.slots, clock.now())
        self.live.add_poll_result(look)

    def write_off(self, worker: Worker) -> None:
        """Its requests in flight become `lost`, and nothing more from it is taken."""
        lost = list(self.states.pop(worker).in_flight.values())
        self.progress.forget(worker)
        self._writer.add(lost)
        for observer in self._observers:
            observer.requests_ended(lost)
