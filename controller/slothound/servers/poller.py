"""One look at a server's slots and queue. When to look is the sampler's business."""

from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slothound import clock
from slothound.host import ProcessUsage
from slothound.records.tables import as_text
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.servers.control_client import ControlClient, NoAnswer, Reply
from slothound.servers.gauges import Gauges, read_gauges
from slothound.text import one_line

TOGETHER_S = 0.5  # gauges that are read further than this from the slots are of another moment


class _Unreadable(NoAnswer):
    """It answered, but not with its slots or its gauges."""


class _Params(Struct):
    seed: int | None = None


class _NextToken(Struct):
    n_decoded: int | None = None


class _Slot(Struct):
    id: int
    is_processing: bool
    id_task: int | None = None
    params: _Params | None = None
    next_token: _NextToken | list[_NextToken] | None = None  # a list in newer builds

    @property
    def decoded(self) -> int | None:
        found = self.next_token[0] if self.next_token and isinstance(self.next_token, list) else self.next_token
        return found.n_decoded if isinstance(found, _NextToken) else None


_decode_slots = msgspec.json.Decoder(list[_Slot]).decode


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


class _Answer(NamedTuple):
    reply: Reply
    at: float


class Poller:
    def __init__(self, control: ControlClient, facts: ServerFacts, usage: ProcessUsage | None) -> None:
        self._control, self._facts, self._usage = control, facts, usage
        self._models: list[str | None] = [*facts.model_slots] or [None]
        self._metrics: list[Future[_Answer]] = []
        self._shows_queue = False
        self.interval_s = (1.5, 2.0)

    @property
    def sees_server(self) -> bool:
        return self._facts.slots_off is None or self._facts.has_metrics

    def poll(self, cell: int, attempt: int, timeout_s: float, *, ask_server: bool = True) -> PollResult:
        """Makes all its calls at once, so that a server that answers only between batches answers them together."""
        samples: list[SlotSample] = []
        gauges = error = None
        silent = False
        sent_at = round(clock.now(), 6)
        try:
            if ask_server and self._facts.slots_off is None:
                samples, gauges = self._slots_and_gauges(cell, attempt, sent_at, timeout_s)
            elif ask_server and self._facts.has_metrics:
                gauges = self._gauges(_results(self._ask("/metrics", timeout_s)))
        except NoAnswer as failure:
            error, silent = as_text(one_line(str(failure))), not isinstance(failure, _Unreadable)
        answered_at = max((sample.answered_at for sample in samples), default=round(clock.now(), 6))
        running, queued = gauges or (None, None)
        usage = self._usage.sample() if self._usage else ()
        return PollResult(Poll(cell, attempt, sent_at, answered_at, error, queued, running, *usage), samples, silent)

    def _slots_and_gauges(
        self, cell: int, attempt: int, sent_at: float, timeout_s: float
    ) -> tuple[list[SlotSample], Gauges | None]:
        """Every model's slots, numbered on from one to the next. If one model's cannot be read, none count."""
        asked = self._ask("/slots", timeout_s)
        # Calls that the server has not answered must not pile up on its HTTP threads.
        with_gauges = self._facts.has_metrics and all(call.done() for call in self._metrics)
        if with_gauges:
            self._metrics = self._ask("/metrics", timeout_s)
        answers = _results(asked)
        samples: list[SlotSample] = []
        for answer in answers:
            first = len(samples)
            samples += [
                SlotSample(
                    cell,
                    attempt,
                    sent_at,
                    answer.at,
                    first + slot.id,
                    slot.is_processing,
                    slot.params.seed if slot.params else None,
                    slot.id_task,
                    slot.decoded,
                )
                for slot in _slots(answer.reply)
            ]
        return samples, self._gauges_beside(answers) if with_gauges else None

    def _gauges_beside(self, slots: list[_Answer]) -> Gauges | None:
        """None unless they show the same moment as the slots."""
        if wait(self._metrics, TOGETHER_S).not_done:
            return None
        with suppress(NoAnswer):
            answers = _results(self._metrics)
            if all(abs(one.at - other.at) <= TOGETHER_S for one, other in zip(answers, slots, strict=True)):
                return self._gauges(answers)
        return None

    def _gauges(self, answers: list[_Answer]) -> Gauges:
        running = queued = 0
        for answer in answers:
            found = read_gauges(answer.reply)
            if found is None or (found.queued is None and self._shows_queue):
                raise _Unreadable("/metrics did not give its counts of running and waiting requests")
            self._shows_queue = found.queued is not None
            running, queued = running + found.running, queued + (found.queued or 0)
        return Gauges(running, queued if self._shows_queue else None)

    def _ask(self, path: str, timeout_s: float) -> list[Future[_Answer]]:
        """One call for each model. An executor would keep the process from exiting while a call hangs."""
        calls: list[Future[_Answer]] = [Future() for _ in self._models]
        for model, call in zip(self._models, calls, strict=True):
            Thread(target=self._get, args=(path, model, timeout_s, call), daemon=True).start()
        return calls

    def _get(self, path: str, model: str | None, timeout_s: float, call: Future[_Answer]) -> None:
        query = {"model": model, "autoload": "false"} if model else None  # a poll must never load a model
        try:
            reply = self._control.request(path, params=query, timeout_s=timeout_s)
            if reply.status != 200:
                raise _Unreadable(f"{reply.complaint} (model {model})" if model else reply.complaint)
            call.set_result(_Answer(reply, round(clock.now(), 6)))
        except Exception as error:
            call.set_exception(error)


def _results(calls: list[Future[_Answer]]) -> list[_Answer]:
    wait(calls)
    return [call.result() for call in calls]


def _slots(reply: Reply) -> list[_Slot]:
    try:
        slots = _decode_slots(reply.body)
    except (ValueError, RecursionError) as error:
        raise _Unreadable(f"/slots is not a list of slots: {error}") from None
    if not slots:
        raise _Unreadable("/slots lists no slots")
    return slots
