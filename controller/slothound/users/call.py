"""One request, from when it falls due until it has its one record."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random
from time import monotonic
from typing import Any

import gevent
from gevent.lock import Semaphore

from slothound.results.records import Phase, Request
from slothound.scenario.distributions import Time, draw
from slothound.users import figures
from slothound.users.prompts import Prompt
from slothound.users.role import Role
from slothound.users.stream import Stream, Terms
from slothound.users.timers import SLACK_S
from slothound.wire.words import OWN_WORDS

Reader = Callable[[Stream, Random], None]
_BYTES_PER_PROMPT_TOKEN = 3  # prose takes about four


def sleep_until(at: float) -> None:
    while (left_s := at - monotonic()) > 0:
        gevent.sleep(left_s)


@dataclass(frozen=True)
class Lanes:
    """Bounds how many requests of a schedule are under way at once."""

    sending: Semaphore
    max_wait_s: float | None = None
    retrieving: Semaphore | None = None


@dataclass(slots=True)
class Call:
    role: Role
    seed: int
    phase: Phase
    due_at: float
    prompt: Prompt
    user: int
    item: int
    turn: int
    retry: int
    lanes: Lanes | None
    stream: Stream | None = None
    retrieval_s: float = 0
    late_s: float = 0
    slack_s: float = 0  # the system woke the worker this late on purpose, which is no part of any latency
    reported: bool = False
    reported_tokens: bool = False

    @property
    def awaited(self) -> bool:
        """Whether the drain waits for it. A paced reader takes its tokens evenly, so cutting it biases nothing."""
        return self.phase != "drain" and not self.role.paced

    def run(self, reader: Reader, rng: Random) -> Request:
        shift, lanes = self.role.shift, self.lanes
        late_s = max(0, monotonic() - self.due_at)
        self.slack_s = min(late_s, SLACK_S)
        self.late_s = late_s - self.slack_s
        shift.begin(self)
        admitted = dropped = False
        try:
            terms = self._terms(rng)
            self._retrieve(rng)
            admitted = lanes is None or lanes.sending.acquire(timeout=lanes.max_wait_s)
            dropped = not admitted
            if admitted:
                self._exchange(terms, reader, rng)
        finally:  # also when the cell ends and the greenlet is killed
            if admitted and lanes:
                lanes.sending.release()
            record = self._last_record(dropped=dropped)
            shift.finish(self, record)
        return record

    def _terms(self, rng: Random) -> Terms:
        role = self.role
        client = role.client

        def patience_s(limit: Time | None) -> float:
            return math.inf if limit is None else max(draw(limit, rng), 1e-3)

        return Terms(
            asked_tokens=self.prompt.output_tokens,
            timeouts=client.timeouts,
            leave_at=self.due_at + self.slack_s + patience_s(client.patience.first_token),
            patience_gap_s=patience_s(client.patience.gap),
            render=role.render,
            joins=role.parser == "join" or not role.streams,
            paced=role.paced,
            reset=client.close == "rst",
            keep_alive=client.keep_alive,
            keep_text=self.turn < client.workload.turns,
            traced=role.shift.trace_next(role.name, self.phase),
        )

    def _retrieve(self, rng: Random) -> None:
        if self.retry or not (wanted_s := draw(self.role.client.retrieval, rng)):
            return
        with (self.lanes and self.lanes.retrieving) or nullcontext():
            began_at = monotonic()
            sleep_until(began_at + wanted_s)
            self.retrieval_s = monotonic() - began_at

    def _exchange(self, terms: Terms, reader: Reader, rng: Random) -> None:
        body = self.role.dialect.body(self.prompt.messages, self.prompt.output_tokens, self.seed)
        self.role.shift.add_prompt(self.role.name, self.prompt.prompt_tokens or len(body) // _BYTES_PER_PROMPT_TOKEN)
        self.stream = stream = self.role.stream(terms)
        try:
            if monotonic() >= terms.leave_at:
                stream.hang_up("patience")
            else:
                stream.open(body)
            if stream.ending is None:
                reader(stream, rng)
                stream.hang_up()  # where a reader returns early
        finally:
            stream.end("cut")
            stream.close()

    def _last_record(self, *, dropped: bool) -> Request:
        role, stream = self.role, self.stream
        shift = role.shift
        if stream is None:
            closed_at = round(monotonic() - shift.zero_at, 6)
            return self._record({"outcome": "dropped" if dropped else "cut", "closed_at": closed_at})
        from_due = role.client.arrivals is not None or self.retrieval_s > 0
        origin = self.due_at + self.slack_s if from_due else stream.sent_at or stream.began_at
        histogram = shift.gaps[role.name] if self.phase == "measure" else None
        found = figures.final(stream, shift.zero_at, origin, shift.scenario.stall, histogram)
        if role.client.kind == "buffered":  # it acts on the whole answer, however that arrived
            found["first_shown_s"] = found["total_s"] if found["outcome"] == "completed" else None
        if stream.probe:
            shift.traces[self.seed] = stream.probe.csv()
        return self._record(found)

    def in_flight(self) -> Request:
        assert self.stream
        self.reported, self.reported_tokens = True, bool(self.stream.tokens)
        return self._record(figures.progress(self.stream, self.role.shift.zero_at) | {"outcome": "lost"})

    def _record(self, found: dict[str, Any]) -> Request:
        role = self.role
        plan = role.shift.plan
        began_at = self.stream.began_at if self.stream else monotonic()
        return Request(
            plan.cell,
            plan.attempt,
            role.name,
            role.client.kind,
            plan.worker,
            self.phase,
            self.seed,
            due_at=round(self.due_at - role.shift.zero_at, 6),
            asked_tokens=self.prompt.output_tokens,
            asked_prompt_tokens=self.prompt.prompt_tokens,
            template_tokens=plan.lexicons[role.name].overhead_tokens + OWN_WORDS // 2,
            fixed_length=role.fixed_length,
            stream=role.streams,
            paced=role.paced,
            attributable=role.attributable,
            user=self.user,
            item=self.item,
            turn=self.turn,
            retry=self.retry,
            start_lag_s=round(max(0, began_at - self.due_at - self.slack_s - self.retrieval_s), 6),
            late_s=round(self.late_s, 6),
            retrieval_s=round(self.retrieval_s, 6),
            clock_error_s=plan.clock_error_s,
            **found,
        )
