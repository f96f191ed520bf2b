"""One worker's part in one attempt: its clock, its request ids, its quota, and the records on their way out."""

import math
from itertools import count
from time import monotonic
from typing import Protocol

from gevent.event import Event as Signal

from slothound import clock
from slothound.clients.request_record import GapHistogram
from slothound.clients.stream import Stream
from slothound.protocol.request import Address
from slothound.records.types import GapCount, Phase, Request
from slothound.records.worker_messages import AttemptPlan, StartLoad
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.security.tls import tls_context


class RequestInFlight(Protocol):
    """What the attempt, and the batches that the worker sends, need of a request that has not ended."""

    request_id: int
    stream: Stream | None
    reported: bool
    reported_token: bool
    reported_silence_s: int  # whole seconds

    @property
    def awaited(self) -> bool: ...

    def in_flight(self) -> Request: ...


class WorkerAttempt:
    """Its own times are on the monotonic clock."""

    def __init__(self, plan: AttemptPlan, prompt_files: dict[str, list[PromptEntry]]) -> None:
        self.plan = plan
        self.scenario = Scenario.model_validate(plan.scenario)
        self.prompt_files = prompt_files
        self.address = Address.parse(plan.url)
        self.tls = tls_context(plan.certificates) if self.address.tls else None
        self.zero_at = -(clock.EPOCH_S + plan.clock_offset_s)  # the controller's Unix time 0
        self.started = Signal()
        self.manual = False  # Locust's dispatcher starts the closed-loop users
        self.started_at = self.window_start_at = self.window_end_at = math.inf
        self.request_ids = count(plan.seed_base + plan.index, plan.workers)
        self.in_flight: dict[int, RequestInFlight] = {}
        self.ended: list[Request] = []
        self.frames = 0  # that the server was seen to send
        self.longest_prompts: dict[str, int] = {}  # by client
        self.traces: dict[int, str] = {}
        self.gaps = {name: GapHistogram() for name in self.scenario.clients}
        self.batch_due = Signal()  # the controller is waiting for what has just happened
        self._quota = math.inf if plan.quota is None else plan.quota
        self._traces_left = {name: share.traces for name, share in plan.shares.items()}
        self._awaited = 0

    def start(self, order: StartLoad) -> None:
        self.started_at = order.started_at + self.zero_at
        self.window_start_at = order.window_start_at + self.zero_at
        self.window_end_at = (order.window_end_at or math.inf) + self.zero_at
        self.manual = not order.spawn
        self.started.set()

    @property
    def exhausted(self) -> bool:
        return self._quota <= 0 and monotonic() >= self.window_start_at

    def admit(self, due_at: float) -> Phase | None:
        """None once the cell has all its requests."""
        if due_at < self.window_start_at:
            return "warmup"
        if due_at >= self.window_end_at:
            return "drain"
        self._quota -= 1
        return "measure" if self._quota >= 0 else None

    def trace_next(self, client: str, phase: Phase) -> bool:
        if phase != "measure" or not self._traces_left.get(client):
            return False
        self._traces_left[client] -= 1
        return True

    def begin(self, request: RequestInFlight) -> None:
        self.in_flight[request.request_id] = request
        self._awaited += request.awaited

    def finish(self, request: RequestInFlight, record: Request) -> None:
        self.frames += request.stream.take_progress() if request.stream else 0
        del self.in_flight[request.request_id]
        self._awaited -= request.awaited
        self.ended.append(record)
        if (request.awaited and self.drained) or (not self.in_flight and self.exhausted):
            self.batch_due.set()

    @property
    def drained(self) -> bool:
        return not self._awaited and monotonic() >= self.window_end_at

    def take_gaps(self) -> list[GapCount]:
        key = (self.plan.cell, self.plan.attempt)
        return [GapCount(*key, name, *row) for name, histogram in self.gaps.items() for row in histogram.take()]
