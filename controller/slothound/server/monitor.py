"""One look at a server's slots and queue. When to look is the sampler's business."""

from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slothound import clock
from slothound.results.records import Poll, ServerFacts, SlotSample
from slothound.results.tables import as_text
from slothound.server.control import Control, NoAnswer, Reply
from slothound.server.gauges import Gauges, read_gauges
from slothound.server.machine import Usage
from slothound.text import one_line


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


class Look(NamedTuple):
    poll: Poll
    slots: list[SlotSample]
    silent: bool = False  # no answer at all, not even a bad one

    @property
    def idle(self) -> bool:
        return not (self.poll.error or self.poll.queued or self.poll.running or any(slot.busy for slot in self.slots))

    def relabelled(self, cell: int, attempt: int) -> "Look":
        poll = replace(self.poll, cell=cell, attempt=attempt)
        return Look(poll, [replace(slot, cell=cell, attempt=attempt) for slot in self.slots], self.silent)


class Monitor:
    def __init__(self, control: Control, facts: ServerFacts, usage: Usage | None) -> None:
        self._control, self._facts, self._usage = control, facts, usage
        # One for each server that is watched. A poll must never make a router load a model.
        self._queries: list[dict[str, str]] = [{"model": name, "autoload": "false"} for name in facts.model_slots] or [
            {}
        ]
        self._shows_queue = False

    @property
    def sees_server(self) -> bool:
        return self._facts.slots_off is None or self._facts.has_metrics

    def look(self, cell: int, attempt: int, timeout_s: float, *, ask_server: bool = True) -> Look:
        """/slots and /metrics in one burst, since each call restarts the wait in which the server notices a close."""
        slots: list[_Slot] = []
        queued = running = error = None
        silent = False
        sent_at = answered_at = clock.now()
        try:
            if ask_server and self._facts.slots_off is None:
                slots = self._slots(timeout_s)
                answered_at = clock.now()
            if ask_server and self._facts.has_metrics:
                running, queued = self._gauges(timeout_s)
        except NoAnswer as failure:
            error = None if slots else as_text(one_line(str(failure)))
            silent = not (slots or isinstance(failure, _Unreadable))
        sent_at, answered_at = round(sent_at, 6), round(answered_at if slots else clock.now(), 6)
        poll = Poll(
            cell, attempt, sent_at, answered_at, error, queued, running, *(self._usage.sample() if self._usage else ())
        )
        return Look(
            poll,
            [
                SlotSample(
                    cell,
                    attempt,
                    sent_at,
                    answered_at,
                    slot.id,
                    slot.is_processing,
                    slot.params.seed if slot.params else None,
                    slot.id_task,
                    slot.decoded,
                )
                for slot in slots
            ],
            silent,
        )

    def _slots(self, timeout_s: float) -> list[_Slot]:
        """Those of every model, numbered on from one to the next. If one model's cannot be read, none count."""
        slots: list[_Slot] = []
        for query in self._queries:
            try:
                found = _decode_slots(self._get("/slots", query, timeout_s).body)
            except (ValueError, RecursionError) as error:
                raise _Unreadable(f"/slots is not a list of slots: {error}") from None
            if not found:
                raise _Unreadable("/slots lists no slots")
            slots += [replace(slot, id=len(slots) + slot.id) for slot in found]
        return slots

    def _gauges(self, timeout_s: float) -> Gauges:
        running = queued = 0
        for query in self._queries:
            found = read_gauges(self._get("/metrics", query, timeout_s))
            if found is None or (found.queued is None and self._shows_queue):
                raise _Unreadable("/metrics did not give its counts of running and waiting requests")
            self._shows_queue = found.queued is not None
            running, queued = running + found.running, queued + (found.queued or 0)
        return Gauges(running, queued if self._shows_queue else None)

    def _get(self, path: str, query: dict[str, str], timeout_s: float) -> Reply:
        reply = self._control.call(path, params=query, timeout_s=timeout_s)
        if reply.status != 200:
            raise _Unreadable(f"{reply.complaint} (model {query['model']})" if query else reply.complaint)
        return reply
