"""A server that works in batches as llama-server does, on virtual time: its polls, its log, and each stream's gaps."""

from dataclasses import dataclass, field
from itertools import count, pairwise

from msgspec.structs import replace

from slothound.ledger.watched.prefills.fold import PrefillFold
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watched import LoggedEvent

ZERO_AT = 1_800_000_000
TOKEN_S, PROMPT_TOKEN_S = 0.02, 0.004
EVERY_SOURCE = ["slots", "slots metrics", "slots log", "slots verbose log", "log", "verbose log"]


@dataclass
class Asked:
    at: float
    prompt: int = 30
    output: int = 20
    cached: int = 0
    similarity: float = 0
    cancel_at: float = float("inf")
    client: str = "chat"
    task: int = 0
    read: int = 0
    started_at: float = 0
    token_times: list = field(default_factory=list)

    @property
    def longest_gap_s(self):
        return max(b - a for a, b in pairwise(self.token_times))


class BatchServer:
    def __init__(self, asked, *, batch=2048, slots=4, first_poll_at=0.0):
        self.asked, self.rows, self.now = asked, [], 0.0
        self._batch, self._slots, self._last = batch, [None] * slots, [(None, None)] * slots
        self._counters, tasks, poll_at = [0, 0.0], count(1), first_poll_at
        coming, queue, end_at = sorted(asked, key=lambda each: each.at), [], 0
        while coming or queue or any(self._slots) or self.now < end_at:
            while coming and coming[0].at <= self.now:
                queue.append(coming.pop(0))
                self._log("arrived", at=queue[-1].at)
            for slot, request in enumerate(self._slots):
                if request and request.cancel_at <= self.now:
                    self._log("cancelled", task=request.task, at=request.cancel_at)
                    self._release(slot)
            free = [slot for slot, request in enumerate(self._slots) if not request]
            for slot in sorted(free, key=lambda slot: self._last[slot][0] or 0)[: len(queue)]:
                self._launch(slot, queue.pop(0), next(tasks))
            if poll_at <= self.now:
                self._poll(poll_at)
                poll_at = self.now + 1.75
            if any(self._slots):
                self._step()
                end_at = self.now + 6
            else:
                self.now = min(poll_at, coming[0].at if coming else poll_at)
        self.rows.sort(key=lambda row: row.at if isinstance(row, LoggedEvent) else row[0].answered_at)

    def _log(self, kind, slot=None, task=None, value=0, at=None, **more):
        at = ZERO_AT + (self.now if at is None else at)
        self.rows.append(LoggedEvent(1, 1, at, kind, "", slot, task, value, 0.02, **more))

    def _launch(self, slot, request, task):
        request.task, request.started_at, self._slots[slot] = task, self.now, request
        self._log("similar", similarity=request.similarity)
        self._log("launched", slot, task)
        self._log("prompt", slot, task, request.prompt)

    def _release(self, slot):
        request, self._slots[slot] = self._slots[slot], None
        self._last[slot] = request.task, len(request.token_times) or self._last[slot][1]
        held = request.cached + request.read + max(0, len(request.token_times) - 1)
        self._log("released", slot, request.task, held)

    def _step(self):
        busy, room = [(slot, each) for slot, each in enumerate(self._slots) if each], self._batch
        for slot, request in busy:
            if room and (part := min(room, request.prompt - request.cached - request.read)):
                self._log("cached", slot, request.task, request.cached + request.read)
                if self.now - request.started_at > 3:
                    self._log("progress", slot, request.task, request.read)
                request.read, room = request.read + part, room - part
        self.now += TOKEN_S + (self._batch - room) * PROMPT_TOKEN_S
        for slot, request in busy:
            if request.cached + request.read == request.prompt:
                request.token_times.append(self.now)
                prefill_s = request.token_times[0] - request.started_at
                if len(request.token_times) == 1:
                    self._counters = [self._counters[0] + request.read, self._counters[1] + prefill_s]
                if len(request.token_times) == request.output:
                    self._log("prefilled", slot, request.task, request.read, took_s=prefill_s)
                    self._log("generated", slot, request.task, request.output, took_s=self.now - request.token_times[0])
                    self._release(slot)

    def _poll(self, sent_at):
        times, samples = (1, 1, ZERO_AT + sent_at, ZERO_AT + self.now + 0.001), []
        for slot, (request, (task, decoded)) in enumerate(zip(self._slots, self._last, strict=True)):
            stale = bool(request and not request.token_times and decoded)
            if request:
                task, decoded = request.task, len(request.token_times) or decoded or 0
            samples.append(SlotSample(*times, slot, bool(request), None, task, decoded, prefilling=stale))
        tokens, seconds = self._counters
        self.rows.append((Poll(*times, prefilled_total=tokens, prefill_total_s=seconds), samples))

    def watched(self, sources, rows=None, **facts):
        """The episodes and the trace. A row that is a function is called with the fold."""
        clients = {each.task: each.client for each in self.asked}
        fold, episodes = PrefillFold(ServerFacts("http://made.up", **facts), lambda slot, task: clients.get(task)), []
        unlogged = ("progress",) if "verbose" in sources else ("prompt", "cached")
        for row in rows or self.rows:
            if callable(row):
                row(fold)
            elif isinstance(row, LoggedEvent):
                if "log" in sources and row.kind not in unlogged:
                    fold.event(row)
                    fold.advance(row.at)
            elif "slots" in sources:
                if row[0].answered_at > row[0].sent_at + 2 and "stopped" not in sources:
                    fold.healthy(row[0].sent_at + 2)
                fold.poll(row[0] if "metrics" in sources else replace(row[0], prefilled_total=None), row[1])
                fold.advance(row[0].answered_at)
            episodes += fold.take()
        fold.restart()
        return episodes + fold.take(period_ends=True), sorted(fold.take_traced())
