"""Whether the server still generates: a fold over the workers' batches and the slot samples, with no I/O or clock.

Progress is a token that a client read, a whole answer, or a count in /slots that moved. Headers, pings, empty frames
and answers to GETs are none. Time counts against the server only while a client waits for it, or has given up on it.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from slothound.recording.server_health.expected_speeds import ExpectedSpeeds
from slothound.records.types import CLOSED_BY_US, Attempt, Request, SlotSample
from slothound.records.worker_messages import RecordBatch
from slothound.scenario.model import Scenario

NOTICEABLE_S = 1.0  # a shorter wait for a token raises no doubt
_TOGETHER_S = 2  # requests sent this soon after the last progress may all be sharing the server
_BATCH_S = 1  # a poll that took this long had to wait for a batch
_MAX_BACKLOG = 1000


class Standstill(NamedTuple):
    """Requests for which nothing is being generated."""

    scope: Literal["server", "requests"]  # `requests`: others, sent later, are served
    seconds: float
    allowed_s: float  # how much of that their own prompts and answers can explain
    requests: int
    example: Request


class _Wait(NamedTuple):
    request: Request
    since_at: float


class GenerationProgress:
    def __init__(self, attempt: Attempt, speeds: dict[str | None, ExpectedSpeeds]) -> None:
        """`speeds`, by model, may come from earlier attempts on this server, and is added to."""
        self.attempt, self._speeds = attempt, speeds
        self._clients = Scenario.model_validate(attempt.scenario).clients
        self._since_at = attempt.started_at  # nothing has been generated since, though something was wanted
        self._cleared_at = attempt.started_at
        self._held_at = -math.inf  # our own slow readers were last seen to hold every slot
        self._last_holder_at = -math.inf  # one more of them began to press
        self.given_up: Request | None = None  # the latest that ended with nothing, since the last progress
        self._waits: dict[object, list[_Wait]] = {}  # these four by worker
        self._holders: dict[object, set[int]] = {}
        self._frames: dict[object, int] = {}
        self._in_flight: dict[object, int] = {}
        self._backlog: deque[Request] = deque(maxlen=_MAX_BACKLOG)  # hang-ups that the server may still work on
        self._longest_prompts: dict[str, int] = {}
        self._newest_served: dict[str | None, float] = {}  # by model: when the last-sent of its served requests was
        self._served_at: dict[str | None, float] = {}
        self._slots: Sequence[SlotSample] = ()
        self._moved_at: dict[int | None, float] = {}  # by request id, for those in a slot
        self.our_ids = range(attempt.seed_base, attempt.seed_base)
        self._ids_echoed = False

    def add_batch(self, worker: object, batch: RecordBatch, in_flight: Mapping[int, Request], now: float) -> None:
        """`in_flight` is that worker's, by request id, with this batch applied."""
        wanted = self.given_up is not None or any(self._waits.values())
        company = sum(self._in_flight.values())
        self._in_flight[worker] = len(in_flight)
        self._waits[worker] = waits = [
            _Wait(request, now - waited_s) for id_, waited_s in batch.waiting.items() if (request := in_flight.get(id_))
        ]
        highest_id = max((each.seed for each in (*batch.started, *batch.ended)), default=0)
        self.our_ids = range(self.our_ids.start, max(self.our_ids.stop, highest_id + 1))
        for name, tokens in batch.longest_prompts.items():
            self._longest_prompts[name] = max(tokens, self._longest_prompts.get(name, 0))
        reading = [in_flight[id_] for id_ in in_flight.keys() - batch.waiting.keys()]
        holders = {each.seed for each in reading if each.backpressure}
        if holders - self._holders.get(worker, set()):
            self._last_holder_at = now
        self._holders[worker] = holders
        self._served_at |= {self._model(name): now for name in {each.client for each in reading if not each.paced}}
        if not wanted:
            unanswered = (each.sent_at or now for each in batch.ended if _unserved(each))
            self._since_at = max(self._cleared_at, min([now, *(each.since_at for each in waits), *unanswered]))
        whole = any(each.outcome == "completed" and not each.paced for each in batch.ended)
        if whole or batch.frames > self._frames.get(worker, 0):
            self.generated(now)
        self._frames[worker] = batch.frames
        self._add_ended(batch.ended, company)
        if self.held:
            self._held_at = now

    def _add_ended(self, ended: Iterable[Request], in_flight: int) -> None:
        for request in ended:
            model, workload = self._model(request.client), self._clients[request.client].workload
            if request.outcome == "completed" or request.frames:
                shares = request.reusable_tokens or workload.shared_prefix_tokens
                cacheable = request.turn > 1 or bool(shares) or not workload.unique
                self._speed(request).add(request, in_flight, cacheable=cacheable)
                self._newest_served[model] = max(self._newest_served.get(model, 0), request.sent_at or 0)
                served_at = request.last_token_at or request.closed_at or 0
                self._served_at[model] = max(self._served_at.get(model, 0), served_at)
            if unserved := _unserved(request):
                self.given_up = request
            if request.sent_at and (unserved or request.outcome in CLOSED_BY_US):
                self._backlog.append(request)

    def add_slots(self, slots: Sequence[SlotSample], now: float) -> None:
        if not slots:
            return
        before = {each.slot: each for each in self._slots}
        moved = [each for each in slots if _moved(before.get(each.slot, each), each)]
        self._slots = slots
        self._ids_echoed |= any(self._ours(each) for each in slots)
        self._moved_at = {each.seed: self._moved_at.get(each.seed, 0) for each in slots}
        self._moved_at |= {each.seed: now for each in moved}
        # Others' work explains our wait only while it leaves no slot free.
        room = self._ids_echoed and len(self.attempt.server.model_slots) < 2 and not all(each.busy for each in slots)
        if any(self._ours(each) or not room for each in moved):
            self.generated(now)
        for request in (*(wait.request for wait in self._all_waits()), *self._backlog):
            if self._moved_at.get(request.seed) == now:
                self._served_at[self._model(request.client)] = now

    def generated(self, now: float) -> None:
        self._since_at = self._cleared_at = now
        self.given_up = None

    def refused(self, now: float) -> None:
        """It turns requests away, which is no hang. Only those that still wait count against it."""
        self._since_at = self._cleared_at = max(self._since_at, now - self.longest_wait_s(now))
        self.given_up = None

    def forget(self, worker: object) -> None:
        for each in (self._waits, self._holders, self._in_flight):
            each.pop(worker, None)

    @property
    def held(self) -> bool:
        """Whether readers of ours with a closed window may be what keeps the server from working."""
        if not (holders := set[int]().union(*self._holders.values())):
            return False
        if self._ids_echoed:
            return all(each.busy and each.seed in holders for each in self._slots)
        # A request that was served since shows that they left room.
        return min(self._newest_served.values(), default=0) <= self._last_holder_at

    def quiet_s(self, now: float) -> float:
        """For how long clients have wanted tokens, and none was generated."""
        return max(0, now - self._since_at) if self.given_up or any(self._waits.values()) else 0

    def unexcused_s(self, now: float) -> float:
        return min(self.quiet_s(now), now - self._held_at)

    def longest_wait_s(self, now: float, sent_before_at: float = math.inf) -> float:
        waits = (each for each in self._all_waits() if (each.request.sent_at or 0) < sent_before_at)
        return now - min((each.since_at for each in waits), default=now)

    def standstill(self, now: float) -> Standstill | None:
        """The whole server's, however short."""
        waiting = [each.request for each in self._all_waits()]
        if (example := next(iter(waiting), self.given_up)) is None:
            return None
        # A server that has served a later request is not held up by an earlier hang-up.
        backlog = [each for each in self._backlog if (each.sent_at or 0) >= self._newest(each)]
        began_at = max(self._since_at, self._held_at)
        sharing = sum((each.sent_at or 0) < began_at + _TOGETHER_S for each in (*waiting, *backlog))
        sharing = min(sharing, len(self._slots) or sharing)
        counted = any(each.decoded is not None and (each.busy or self._ids_echoed) for each in self._slots)
        allowed = [self._allowed_s(each, sharing, silent=not counted and self._silent(each)) for each in waiting]
        allowed += [self._allowed_s(each, sharing, silent=not counted) for each in backlog]
        return Standstill("server", self.quiet_s(now), max(allowed, default=0), len(waiting), example)

    def passed_over(self, now: float, slack_s: float, sent_before_at: float = math.inf) -> Standstill | None:
        """Requests that have waited too long, while some that were sent `slack_s` after that were served.

        In a queue that moves, however long, the earlier request is served first.
        """
        newest_at, found = max(self._newest_served.values(), default=0), []
        for request, since_at in self._all_waits():
            if newest_at < since_at + slack_s or (request.sent_at or 0) >= sent_before_at:
                continue
            since_at = max(since_at, self._moved_at.get(request.seed, 0), self._held_at)
            allowed_s = self._allowed_s(request, None, silent=self._silent(request))
            # Another model has a queue of its own, so it proves something only while this one serves nobody.
            idle_since_at = max(since_at, self._served_at.get(self._model(request.client), 0))
            if max(self._newest(request) - since_at, newest_at - idle_since_at) > slack_s + allowed_s:
                found.append(Standstill("requests", now - since_at, allowed_s, 1, request))
        return max(found, key=lambda each: each.seconds)._replace(requests=len(found)) if found else None

    def _silent(self, request: Request) -> bool:
        """Whether nothing of its answer need show before all of it is generated."""
        joins = getattr(self._clients[request.client], "parser", None) == "join"
        return not request.frames and (joins or not request.stream or not self._speed(request).streams)

    def _allowed_s(self, request: Request, in_flight: int | None, *, silent: bool) -> float:
        prompt_tokens = request.asked_prompt_tokens or self._longest_prompts.get(request.client, 0)
        output_tokens = max(0, request.asked_tokens - request.frames) if silent else 0
        return self._speed(request).allowed_s(0 if request.frames else prompt_tokens, output_tokens, in_flight)

    def _all_waits(self) -> Iterable[_Wait]:
        return (wait for waits in self._waits.values() for wait in waits)

    def _ours(self, slot: SlotSample) -> bool:
        return slot.seed is not None and slot.seed in self.our_ids

    def _model(self, client: str) -> str | None:
        return self._clients[client].workload.model or self.attempt.server.model

    def _newest(self, request: Request) -> float:
        return self._newest_served.get(self._model(request.client), 0)

    def _speed(self, request: Request) -> ExpectedSpeeds:
        model = self._model(request.client)
        return self._speeds.get(model) or self._speeds.setdefault(model, ExpectedSpeeds())


def _moved(before: SlotSample, after: SlotSample) -> bool:
    """A wedged server may take new tasks too. So with the same count, only a batch that held the poll up shows work."""
    worked = after.task != before.task and after.answered_at - after.sent_at >= _BATCH_S
    return bool(after.decoded) and (after.decoded != before.decoded or worked)


def _unserved(request: Request) -> bool:
    """Whether it ended while it waited for a token: by its own limit, or by a gateway's."""
    if request.outcome in ("completed", "dropped", "connect_error") or request.closed_at is None:
        return False
    if request.sent_at is None:
        return request.outcome == "timed_out"
    if not request.frames and request.outcome in CLOSED_BY_US:
        return True
    resting = request.paced and request.frames and request.reason != "gap"
    return not resting and request.closed_at - (request.last_token_at or request.sent_at) >= NOTICEABLE_S / 2
