"""One poll of a server's slots and queue. The sampler decides when."""

from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from msgspec.structs import replace

from slothound import clock
from slothound.host import ProcessUsage
from slothound.ledger.evidence import sockets
from slothound.records.tables import as_text
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.servers.adapters.base import Gauges, ServerAdapter, SlotFields
from slothound.servers.control_client import NoAnswer, Reply, Unreadable
from slothound.text import one_line

TOGETHER_S = 0.5  # gauges that are read further than this from the slots are of another moment


class PollResult(NamedTuple):
    poll: Poll
    slots: list[SlotSample]
    silent: bool = False  # no answer at all, not even a bad one

    @property
    def idle(self) -> bool:
        return not (self.poll.error or self.poll.queued or self.poll.running or any(slot.busy for slot in self.slots))

    def relabelled(self, cell: int, attempt: int) -> "PollResult":
        poll = replace(self.poll, cell=cell, attempt=attempt)
        return PollResult(poll, [replace(slot, cell=cell, attempt=attempt) for slot in self.slots], self.silent)


class _TimedReply(NamedTuple):
    reply: Reply
    at: float


class _Counts(NamedTuple):
    gauges: Gauges
    prefills: tuple[int, float] | None  # the counters of their tokens and of their seconds


class Poller:
    def __init__(self, adapter: ServerAdapter, facts: ServerFacts, usage: ProcessUsage | None) -> None:
        self.interval_s = adapter.poll_interval_s
        self._adapter, self._facts, self._usage = adapter, facts, usage
        self._models: list[str | None] = [*facts.model_slots] or [None]
        self._gauge_requests: list[Future[_TimedReply]] = []
        self._shows_queue = False
        self.resting: Collection[str | None] = ()  # a router's models that are known to be idle, and must not be asked

    @property
    def sees_server(self) -> bool:
        return self._facts.slots_off is None or self._facts.has_metrics

    def poll(self, cell: int, attempt: int, timeout_s: float, *, ask_server: bool = True) -> PollResult:
        """Sends all its requests at once, so that a server that answers only between batches answers them together."""
        samples: list[SlotSample] = []
        gauges: _Counts | None = None
        error = None
        silent = False
        sent_at = round(clock.now(), 6)
        try:
            if ask_server and self._facts.slots_off is None:
                samples, gauges = self._slots_and_gauges(cell, attempt, sent_at, timeout_s)
            elif ask_server and self._facts.has_metrics:
                gauges = self._gauges(_results(self._ask(self._adapter.gauges_path, timeout_s)))
        except NoAnswer as failure:
            error, silent = as_text(one_line(str(failure))), not isinstance(failure, Unreadable)
        answered_at = max((sample.answered_at for sample in samples), default=round(clock.now(), 6))
        (running, queued), prefills = gauges or ((None, None), None)
        usage = self._usage.sample() if self._usage else ()
        poll = Poll(cell, attempt, sent_at, answered_at, error, queued, running, *usage)
        if prefills:
            poll = replace(poll, prefilled_total=prefills[0], prefill_total_s=prefills[1])
        return PollResult(self._with_sockets(poll) if ask_server else poll, samples, silent)

    def _with_sockets(self, poll: Poll) -> Poll:
        """Only where there are no slots to read, and the load goes to the very process that is polled."""
        control = self._adapter.control
        if not (self._usage and self._facts.slots_off and self._facts.url == control.url):
            return poll
        return replace(poll, sockets=sockets.as_text(self._usage.connections(control.address.port)))

    def _slots_and_gauges(
        self, cell: int, attempt: int, sent_at: float, timeout_s: float
    ) -> tuple[list[SlotSample], _Counts | None]:
        """Every model's slots, numbered on from one to the next. If one model's cannot be read, none count."""
        asked = self._ask(self._adapter.slots_path, timeout_s)
        # Requests that the server has not answered must not pile up on its HTTP threads.
        with_gauges = self._facts.has_metrics and all(future.done() for future in self._gauge_requests)
        if with_gauges:
            self._gauge_requests = self._ask(self._adapter.gauges_path, timeout_s)
        replies = _results(asked)
        samples: list[SlotSample] = []
        answers = iter(replies)
        for model in self._models:
            first, rows = len(samples), list[SlotFields]()
            if model and model in self.resting:
                at, rows = replies[0].at, [(slot, False) for slot in range(self._facts.model_slots[model])]
            else:
                reply, at = next(answers)
                rows = self._adapter.read_slots(reply)
            samples += (SlotSample(cell, attempt, sent_at, at, first + fields[0], *fields[1:]) for fields in rows)
        return samples, self._gauges_beside(replies) if with_gauges else None

    def _gauges_beside(self, slots: list[_TimedReply]) -> _Counts | None:
        """None unless they show the same moment as the slots."""
        if wait(self._gauge_requests, TOGETHER_S).not_done:
            return None
        with suppress(NoAnswer):
            replies = _results(self._gauge_requests)
            if all(abs(one.at - other.at) <= TOGETHER_S for one, other in zip(replies, slots, strict=True)):
                return self._gauges(replies)
        return None

    def _gauges(self, replies: list[_TimedReply]) -> _Counts:
        running = queued = 0
        for timed in replies:
            found = self._adapter.read_gauges(timed.reply)
            if found is None or (found.queued is None and self._shows_queue):
                raise Unreadable(f"{self._adapter.gauges_path} did not give its counts of running and waiting requests")
            self._shows_queue = found.queued is not None
            running, queued = running + found.running, queued + (found.queued or 0)
        counters = [each for timed in replies if (each := self._adapter.read_prefill_counters(timed.reply))]
        prefills = sum(tokens for tokens, _ in counters), sum(time_s for _, time_s in counters)
        gauges = Gauges(running, queued if self._shows_queue else None)
        return _Counts(gauges, prefills if len(counters) == len(self._models) else None)

    def _ask(self, path: str, timeout_s: float) -> list[Future[_TimedReply]]:
        """One request for each model. An executor would keep the process from exiting while one hangs."""
        futures = {model: Future[_TimedReply]() for model in self._models if model not in self.resting}
        for model, future in futures.items():
            Thread(target=self._get, args=(path, model, timeout_s, future), daemon=True).start()
        return list(futures.values())

    def _get(self, path: str, model: str | None, timeout_s: float, future: Future[_TimedReply]) -> None:
        try:
            reply = self._adapter.control.request(path, params=self._adapter.poll_query(model), timeout_s=timeout_s)
            if reply.status != 200:
                raise Unreadable(f"{reply.complaint} (model {model})" if model else reply.complaint)
            future.set_result(_TimedReply(reply, round(clock.now(), 6)))
        except Exception as error:
            future.set_exception(error)


def _results(futures: list[Future[_TimedReply]]) -> list[_TimedReply]:
    wait(futures)
    return [future.result() for future in futures]
