"""Joins the polls and the log into requests, and takes from them freezes, lost caches and the trace."""

import math
from collections import deque
from collections.abc import Callable

from slothound.ledger.long_batches import SLACK_S
from slothound.ledger.watched.model import Episode
from slothound.ledger.watched.prefills.freezes import FreezeFinder
from slothound.ledger.watched.prefills.lost_caches import LostCaches
from slothound.ledger.watched.prefills.polls import PolledSlots
from slothound.ledger.watched.prefills.requests import WatchedRequest, caused
from slothound.ledger.watched.prefills.trace import TraceRows
from slothound.records.trace_file import TracedRequest
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watched import LoggedEvent
from slothound.scenario.model import STALL_S
from slothound.scenario.prompts.log_lines import LogEvent
from slothound.scenario.prompts.logged_tasks import LoggedTasks

ClientOf = Callable[[int | None, int | None], str | None]  # by slot and task
_NEXT_POLL_S = 2.5
_TIMINGS_S = 30  # for so long a freeze waits for its prefill's timings, which are logged only at the request's end
_LONGEST_WAIT_S = 600
_MOST_KEPT = 1000
_BETWEEN_BATCHES = ("launched", "cached", "progress", "released")


class _ModelPrefills:
    """Each model of a router is a server of its own."""

    def __init__(self, first_slot: int, client_of: ClientOf) -> None:
        self.first_slot, self._client_of = first_slot, client_of
        self.slots = PolledSlots(lambda sample: self.request(sample.slot, sample.task or 0))
        self.requests: dict[tuple[int, int], WatchedRequest] = {}
        self._last_retired: dict[int, WatchedRequest] = {}  # by slot
        self.logged_at: deque[float] = deque(maxlen=_MOST_KEPT)
        self._freezes, self._trace = FreezeFinder(self.slots), TraceRows()

    def request(self, slot: int, task: int) -> WatchedRequest:
        if (last := self._last_retired.get(slot)) and last.task == task:  # one source may tell of it long after another
            return last
        return self.requests.setdefault((slot, task), WatchedRequest(slot, task))

    def freezes(self, at: float, from_at: float) -> list[Episode]:
        """Of the prefills of which all is known by `at`. Nothing was watched before `from_at`."""
        found, requests = [], self.requests.values()
        for request in requests:
            if not request.retired:
                request.client = self._client_of(request.slot, request.task) or request.client
                request.unread = request.unread or self._ended_in_its_first_batch(request)
        for request in requests:
            if request.judged or (end_at := request.prefill_end_at) is None:
                continue
            if at < (end_at if request.polled else request.end_at or end_at) + _NEXT_POLL_S:
                continue
            if request.prefill_s > STALL_S and at < end_at + _LONGEST_WAIT_S:
                untimed = request.logged and not request.logged.over and at < end_at + _TIMINGS_S
                if untimed or any(each.start_at < end_at and each.prefill_end_at is None for each in requests):
                    continue
            request.judged = True
            found.append(self._freezes.episode(request, requests, self.logged_at, from_at))
        return list(filter(None, found))

    def _ended_in_its_first_batch(self, request: WatchedRequest) -> bool:
        if not request.logged or request.timed or len(self.slots.polls) < 2 or (end_at := request.end_at) is None:
            return False
        poll, near_s = self.slots.polls[-1], SLACK_S + request.log_error_s
        if not poll.waited_s or abs(poll.at - end_at) > near_s:
            return False
        between = (
            request.start_at + near_s < at < end_at - near_s for at in (*self.logged_at, self.slots.polls[-2].at)
        )
        return not any(between)

    def retire(self, at: float, caches: LostCaches) -> list[TracedRequest]:
        """Those that have ended. Each is kept for as long as it may be another's victim."""
        requests, rows = self.requests.values(), []
        ended = [each for each in requests if not each.retired and (each.end_at or math.inf) + _NEXT_POLL_S < at]
        for request in sorted(ended, key=lambda each: each.end_at or 0):
            request.retired, self._last_retired[request.slot] = True, request
            if not (request.logged and request.logged.failed):
                caches.add(request)
                rows.append(self._trace.row(request, self.slots.least_token_s, own_prefill=caused(request, requests)))
        needed_from = min((each.start_at for each in requests if not each.judged), default=at - _NEXT_POLL_S)
        for key, request in list(self.requests.items()):
            crowded = len(self.requests) > _MOST_KEPT
            if request.retired and (crowded or (request.judged and (request.end_at or 0) < needed_from)):
                del self.requests[key]
        return rows


class PrefillFold:
    """Give it polls and log events in the order of their times, and `advance` it now and then."""

    def __init__(self, server: ServerFacts, client_of: ClientOf) -> None:
        self.sees_freezes = self.sees_lost_caches = False
        self._server, self._client_of = server, client_of
        self._caches, self._freezes = LostCaches(), list[Episode]()
        self._traced: deque[TracedRequest] = deque(maxlen=100 * _MOST_KEPT)
        self._at = self._watched_from = -math.inf
        self._meet_server()

    def _meet_server(self) -> None:
        counts = [*self._server.model_slots.values()] or [0]
        self._models = [_ModelPrefills(sum(counts[:index]), self._client_of) for index in range(len(counts))]
        self._tasks, self._model_of = LoggedTasks(), dict[str, _ModelPrefills]()

    def poll(self, poll: Poll, samples: list[SlotSample]) -> None:
        """One that was answered, with its samples in the order of their slots."""
        counters = None
        if len(self._models) == 1 and poll.prefilled_total is not None and poll.prefill_total_s is not None:
            counters = poll.prefilled_total, poll.prefill_total_s
        ends = [*(model.first_slot for model in self._models[1:]), math.inf]
        for model, end in zip(self._models, ends, strict=True):
            if own := [sample for sample in samples if model.first_slot <= sample.slot < end]:
                model.slots.add(own, counters, disturbed=poll.sent_at < self._watched_from)
                self.sees_freezes |= any(each.decoded is not None or not each.busy for each in own)
                self.sees_lost_caches |= counters is not None or own[0].cached is not None

    def event(self, event: LoggedEvent) -> None:
        if event.kind == "started" and not event.process and self._models[0].logged_at:
            self.restart()
        self.sees_freezes = self.sees_lost_caches = True
        numbers = (event.slot, event.task, event.value, event.took_s, event.similarity)
        task = self._tasks.add(LogEvent(event.kind, event.at, event.process, *numbers))
        slot = task.said["launched"].slot if task else event.slot
        if slot is None or event.task is None or not (model := self._model(event.process, slot, event.task)):
            return
        if event.kind in _BETWEEN_BATCHES:
            model.logged_at.append(event.at)
        if task:
            request = model.request(model.first_slot + slot, event.task)
            request.logged, request.log_error_s = task, max(request.log_error_s, event.clock_error_s)

    def _model(self, process: str, slot: int, task: int) -> _ModelPrefills | None:
        """A router's log names only a child's port. A task that a poll showed tells which model that is."""
        if len(self._models) == 1:
            return self._models[0]
        if len(found := [each for each in self._models if (each.first_slot + slot, task) in each.requests]) == 1:
            self._model_of.setdefault(process, found[0])
        return self._model_of.get(process)

    def idle(self, at: float) -> None:
        """The server was seen to have no work, though it was not polled."""
        for model in self._models:
            model.slots.idle_at = at

    def healthy(self, at: float) -> None:
        """It answered /health, so a poll that is waiting does not wait for a process that has stopped."""
        for model in self._models:
            model.slots.healthy_at.append(at)

    def interrupt(self, until_at: float) -> None:
        """The watch, or the server, did not run until then."""
        for model in self._models:
            self._freezes += model.freezes(math.inf, self._watched_from)
            model.slots.interrupt()
        self._watched_from = max(self._watched_from, until_at)

    def restart(self) -> None:
        """Or the watch ends: whatever is still running counts as far as it was seen."""
        for model in self._models:
            model.slots.end_all()
            for request in model.requests.values():
                if request.logged and not request.logged.over:
                    request.logged.over, request.cut_at = True, self._at
        self._settle(math.inf)
        self._meet_server()

    def advance(self, at: float) -> None:
        self._at = max(self._at, at)
        self._settle(at)

    def _settle(self, at: float) -> None:
        for model in self._models:
            if model.requests:
                self._freezes += model.freezes(at, self._watched_from)
                self._traced += model.retire(at, self._caches)

    @property
    def ongoing(self) -> list[Episode]:
        return list(self._caches.ongoing.values())

    def take(self, *, period_ends: bool = False) -> list[Episode]:
        """The episodes that have ended since the last call."""
        if period_ends:
            self._settle(math.inf)
        taken, self._freezes = self._freezes, []
        return taken + self._caches.take(math.inf if period_ends else self._at)

    def take_traced(self) -> list[TracedRequest]:
        taken = list(self._traced)
        self._traced.clear()
        return taken
