"""One request, from when it falls due until it has its one record."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random
from time import monotonic
from typing import Any, NamedTuple

import gevent
from gevent.lock import Semaphore

from slothound.clients import request_record
from slothound.clients.cache_reuse import Reusable
from slothound.clients.connection import local_port
from slothound.clients.prompts import Prompt
from slothound.clients.runtime import ClientRuntime
from slothound.clients.stream import Stream
from slothound.clients.timers import SLACK_S
from slothound.protocol.filler_words import OWN_WORDS
from slothound.protocol.response import ResponseState, TimeLimits
from slothound.records.long_gaps import latest_gap_fields
from slothound.records.types import Phase, Purpose, Request
from slothound.scenario.distributions import draw

Reader = Callable[[Stream, Random], None]
_BYTES_PER_PROMPT_TOKEN = 3  # prose takes about four


def sleep_until(at: float) -> None:
    while (left_s := at - monotonic()) > 0:
        gevent.sleep(left_s)


class ConcurrencyLimit(NamedTuple):
    """Bounds how many requests of a schedule are under way at once."""

    sending: Semaphore
    max_wait_s: float | None = None
    retrieving: Semaphore | None = None


@dataclass(slots=True)
class ActiveRequest:
    runtime: ClientRuntime
    request_id: int
    phase: Phase
    due_at: float
    prompt: Prompt
    user: int
    item: int
    turn: int
    retry: int
    limit: ConcurrencyLimit | None
    keep_text: bool
    branch: int
    purpose: Purpose
    reusable: Reusable
    stream: Stream | None = None
    local_port: int | None = None
    retrieval_s: float = 0
    late_s: float = 0
    slack_s: float = 0  # the system woke the worker this late on purpose, which is no part of any latency
    reported: bool = False
    reported_token: bool = False
    reported_silence_s: int = 0

    @property
    def awaited(self) -> bool:
        """Whether the drain waits for it. A paced reader takes its tokens evenly, so cutting it biases nothing."""
        return self.phase != "drain" and not self.runtime.options.paced

    def run(self, reader: Reader, rng: Random) -> Request:
        attempt, limit = self.runtime.attempt, self.limit
        late_s = max(0, monotonic() - self.due_at)
        self.slack_s = min(late_s, SLACK_S)
        self.late_s = late_s - self.slack_s
        attempt.begin(self)
        admitted = None  # until it has asked the limit
        try:
            limits, traced = self._limits(rng), attempt.trace_next(self.runtime.name, self.phase)
            self._retrieve(rng)
            admitted = limit is None or limit.sending.acquire(timeout=limit.max_wait_s)
            if admitted:
                self._exchange(limits, traced, reader, rng)
        finally:  # also when the cell ends and the greenlet is killed
            if admitted and limit:
                limit.sending.release()
            record = self._last_record(dropped=admitted is False)
            attempt.finish(self, record)
        return record

    def _limits(self, rng: Random) -> TimeLimits:
        timeouts, patience = self.runtime.client.timeouts, self.runtime.client.patience
        drawn = (patience.first_token, patience.gap)
        first_s, gap_s = (math.inf if each is None else max(draw(each, rng), 1e-3) for each in drawn)
        return TimeLimits(
            connect_s=timeouts.connect or math.inf,
            first_token_s=timeouts.first_token or math.inf,
            gap_s=timeouts.gap or math.inf,
            total_s=timeouts.total or math.inf,
            patience_ends_at=self.due_at + self.slack_s + first_s,
            patience_gap_s=gap_s,
        )

    def _retrieve(self, rng: Random) -> None:
        if self.retry or not (wanted_s := draw(self.runtime.client.retrieval, rng)):
            return
        with (self.limit and self.limit.retrieving) or nullcontext():
            began_at = monotonic()
            sleep_until(began_at + wanted_s)
            self.retrieval_s = monotonic() - began_at

    def _exchange(self, limits: TimeLimits, traced: bool, reader: Reader, rng: Random) -> None:
        runtime, prompt, builder = self.runtime, self.prompt, self.runtime.options.builder
        body = builder.body(prompt.messages, prompt.output_tokens, self.request_id, prompt.tools)
        tokens, longest = prompt.prompt_tokens or len(body) // _BYTES_PER_PROMPT_TOKEN, runtime.attempt.longest_prompts
        longest[runtime.name] = max(tokens, longest.get(runtime.name, 0))
        answer = builder.answer(prompt.messages, keep_text=self.keep_text)
        joins = runtime.parser == "join" or not runtime.client.streams
        response = ResponseState(builder.dialect.framer(), answer, prompt.output_tokens, limits, monotonic(), joins)
        self.stream = stream = runtime.stream(response)
        stream.traced = traced
        try:
            if monotonic() >= limits.patience_ends_at:
                stream.hang_up("patience")
            else:
                stream.open(body)
            if response.ending is None:
                reader(stream, rng)
                stream.hang_up()  # where a reader returns early
        finally:
            stream.end("cut")
            self.local_port = local_port(stream._socket)
            stream.close()

    def _last_record(self, *, dropped: bool) -> Request:
        runtime, stream = self.runtime, self.stream
        attempt = runtime.attempt
        if stream is None:
            closed_at = round(monotonic() - attempt.zero_at, 6)
            return self._record({"outcome": "dropped" if dropped else "cut", "closed_at": closed_at})
        from_due = runtime.client.arrivals is not None or self.retrieval_s > 0
        origin = self.due_at + self.slack_s if from_due else stream.response.sent_at or stream.response.began_at
        histogram = attempt.gaps[runtime.name] if self.phase == "measure" else None
        figures = request_record.final(stream, attempt.zero_at, origin, attempt.scenario.stall, histogram)
        if runtime.client.kind == "buffered":  # it acts on the whole answer, however that arrived
            figures["first_shown_s"] = figures["total_s"] if figures["outcome"] == "completed" else None
        if stream.probe:
            attempt.traces[self.request_id] = stream.probe.csv()
        return runtime.cache_reuse.with_figures(self._record(figures), self.reusable)

    def in_flight(self) -> Request:
        assert self.stream
        self.reported, response = True, self.stream.response
        self.reported_token = bool(response.token_times)
        figures = request_record.progress(response, self.runtime.attempt.zero_at)
        if response.token_times and not self.runtime.options.paced:
            figures |= latest_gap_fields(response.token_times, monotonic() if self.reported_silence_s else None)
        return self._record(figures | {"outcome": "lost"})

    def _record(self, figures: dict[str, Any]) -> Request:
        runtime = self.runtime
        plan = runtime.attempt.plan
        began_at = self.stream.response.began_at if self.stream else monotonic()
        return Request(
            plan.cell,
            plan.attempt,
            runtime.name,
            runtime.client.kind,
            plan.worker,
            self.phase,
            self.request_id,
            due_at=round(self.due_at - runtime.attempt.zero_at, 6),
            asked_tokens=self.prompt.output_tokens,
            asked_prompt_tokens=self.prompt.prompt_tokens,
            template_tokens=plan.calibrations[runtime.name].overhead_tokens + OWN_WORDS // 2,
            fixed_length=runtime.options.builder.fixes_length,
            stream=runtime.client.streams,
            paced=runtime.options.paced,
            attributable=runtime.options.builder.sends_id(self.request_id),
            user=self.user,
            item=self.item,
            turn=self.turn,
            retry=self.retry,
            branch=self.branch,
            purpose=self.purpose,
            rewrite=self.reusable.rewrite,
            start_lag_s=round(max(0, began_at - self.due_at - self.slack_s - self.retrieval_s), 6),
            late_s=round(self.late_s, 6),
            retrieval_s=round(self.retrieval_s, 6),
            clock_error_s=plan.clock_error_s,
            local_port=self.local_port,
            **figures,
        )
