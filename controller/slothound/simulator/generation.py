"""One request's life: queue, prefill, decode, delivery. The three profiles differ here and nowhere else.

`llama-server` has build 9222's mechanism, from which its leaks follow. A handler checks its socket when it has
something to write, and when a 1 s wait for a result times out. Any task's result restarts that wait.
`fixed` and `backpressure` notice a disconnect at once. Only `backpressure` keeps the slot during delivery.
"""

import asyncio
from collections.abc import Callable

import msgspec

from slothound.clock import now
from slothound.simulator.answers import AnswerTotals, AnswerWriter, answer_words, generation_settings
from slothound.simulator.connection import Connection
from slothound.simulator.engine import BatchMember, Engine
from slothound.simulator.request import GenerationBody
from slothound.simulator.slots import Slot
from slothound.simulator.truth import EndReason, RequestEnded

_RESULT_WAIT_S = 1.0


class Generation:
    _slot: Slot

    def __init__(
        self,
        engine: Engine,
        client: Connection,
        request: GenerationBody,
        prompt: list[str],
        writer: AnswerWriter,
        truth: RequestEnded,
    ) -> None:
        self._engine = engine
        self._settings = engine.settings
        self._client = client
        self._request = request
        self._prompt = prompt
        self._writer = writer
        self._truth = truth
        self._task = next(engine.task_ids)
        self._stream = bool(request.stream)
        room = self._settings.slot_ctx - len(prompt)
        self._length = room if request.limit < 0 else min(max(request.limit, 1), room)
        self._limit = request.limit
        self._cached_tokens = 0
        self._prefill_s = 0.0
        self._decoding = False
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._loop = asyncio.get_running_loop()

    def submit(self) -> None:
        self._client.listener = self
        self._engine.running[self._task] = lambda: self._end("shutdown")
        self._between_batches(lambda: self._engine.slots.request(self._task, self._prompt, self._start))

    def _between_batches(self, action: Callable[[], None]) -> None:
        self._engine.batches.between(lambda: action() if self._task in self._engine.running else None)

    def _cancel(self) -> None:
        self._between_batches(lambda: self._end("cancelled"))

    def on_disconnect(self, *, while_writing: bool) -> None:
        self._truth.disconnected_at = now()
        if self._truth.generated_at is not None:
            self._end("undelivered")
        elif while_writing or self._settings.profile != "llama-server":
            self._cancel()
        else:
            self._wait_for_silence()

    def on_write_timeout(self) -> None:
        self._end("write_timeout")

    def on_delivered(self) -> None:
        self._end("completed")

    def _wait_for_silence(self) -> None:
        """The handler's waits only matter once its client has gone, so they are worked out from then on."""
        last_result_at = self._engine.last_result_at
        waited_s = (now() - max(last_result_at, self._truth.received_at)) % _RESULT_WAIT_S

        def time_out() -> None:
            if self._engine.last_result_at == last_result_at:
                self._cancel()
            else:
                self._wait_for_silence()

        self._timers["wait"] = self._loop.call_later(_RESULT_WAIT_S - waited_s, time_out)

    def _start(self, slot: Slot) -> None:
        settings, truth = self._settings, self._truth
        if self._request.cache_prompt:  # the last token is always evaluated again, for its logits
            self._cached_tokens = min(slot.shared_prefix(self._prompt), len(self._prompt) - 1)
        self._slot = slot
        slot.task = self._task
        slot.params = msgspec.json.encode(generation_settings(self._request))
        slot.cache = self._prompt[: self._cached_tokens]
        truth.slot, truth.cached_tokens, truth.started_at = slot.id, self._cached_tokens, now()
        unread = len(self._prompt) - self._cached_tokens
        if settings.batch_size:
            self._engine.batches.add(self._task, BatchMember(truth, max(1, unread), self._first_token, self._token))
        else:
            prefill_s = settings.first_token_s + unread / settings.prefill_tokens_per_s
            self._timers["prefill"] = self._loop.call_later(prefill_s, self._first_token, truth.started_at)
        if self._stream and settings.cap_s is not None:
            self._timers["cap"] = self._loop.call_later(settings.cap_s, self._end, "capped")

    def _first_token(self, started_at: float) -> None:
        self._decoding = True
        self._engine.add_decoding(+1)
        if self._stream:
            self._client.open_stream(self._writer.opening(), tight=self._settings.profile == "backpressure")
        self._first_token_at = self._truth.first_token_at = now()
        self._prefill_s = self._first_token_at - started_at
        next_due = self._token(self._first_token_at)
        self._engine.prompt_tokens_total += len(self._prompt) - self._cached_tokens
        self._engine.prompt_total_s += self._prefill_s
        if next_due is not None:
            self._engine.pacer.add(next_due, self._token_unless_blocked if self._settings.batch_size else self._token)

    def _token_unless_blocked(self, due: float) -> float | None:
        if (ends_at := self._engine.batches.ends_at) is None or not self._decoding:
            return self._token(due)
        return max(ends_at, now()) + self._engine.token_gap_s  # the batch's end brings its token

    def _token(self, due: float) -> float | None:
        if not self._decoding:
            return None
        truth, slot = self._truth, self._slot
        index = truth.tokens
        slot.n_decoded = truth.tokens = count = index + 1
        slot.n_remain = self._limit - count if self._limit >= 0 else -1
        if self._stream:
            self._engine.last_result_at = due
            if truth.disconnected_at is not None:
                self._end("cancelled")
                return None
            self._client.write(self._engine.padding + self._writer.token(index))
        if count == self._length:
            self._finish()
            return None
        stall_every = self._settings.stall_every
        if stall_every and count % stall_every == 0:
            due += self._settings.stall_s
        return due + self._engine.token_gap_s

    def _finish(self) -> None:
        self._engine.last_result_at = finished_at = self._stop_decoding()
        totals = AnswerTotals(
            slot=self._slot.id,
            prompt_tokens=len(self._prompt),
            cached_tokens=self._cached_tokens,
            tokens=self._length,
            prefill_s=self._prefill_s,
            decode_s=finished_at - self._first_token_at,
        )
        self._engine.predicted_tokens_total += totals.tokens  # llama-server counts no answer that is cancelled
        self._engine.predicted_total_s += totals.decode_s
        if self._settings.profile != "backpressure":
            self._release()
        if self._truth.disconnected_at is not None:
            self._end("undelivered")
        elif self._stream:
            self._client.close_stream(self._writer.closing(totals))
        else:
            self._client.respond(200, msgspec.json.encode(self._writer.whole(totals)))

    def _stop_decoding(self) -> float:
        self._decoding = False
        self._engine.add_decoding(-1)
        self._engine.batches.members.pop(self._task, None)
        self._slot.cache = self._prompt + answer_words(0, self._truth.tokens - 1)  # the last was never evaluated
        self._truth.generated_at = now()
        return self._truth.generated_at

    def _stop_prefill(self, started_at: float) -> None:
        """What it has read stays in the cache, so a retry goes on from there."""
        if member := self._engine.batches.members.pop(self._task, None):
            read = len(self._prompt) - member.unread_tokens
        else:
            reading_s = max(0, now() - started_at - self._settings.first_token_s)
            read = self._cached_tokens + int(reading_s * self._settings.prefill_tokens_per_s)
        self._slot.cache = self._prompt[:read]

    def _release(self) -> None:
        if self._truth.started_at is not None and self._truth.released_at is None:
            self._truth.released_at = now()
            self._engine.slots.release(self._slot)

    def _end(self, ending: EndReason) -> None:
        del self._engine.running[self._task]
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        if self._decoding:
            self._stop_decoding()
        elif self._truth.started_at is not None and self._truth.first_token_at is None:
            self._stop_prefill(self._truth.started_at)
        self._engine.slots.queue.pop(self._task, None)
        self._release()
        self._truth.ending = ending
        self._engine.log_truth(self._truth)
        if ending != "completed":
            self._client.cut()
