"""One conversation: its turns with their retries, its pauses, and what runs beside it.

What it says is up to its script, a plain function that calls `ask`, `pause` and `beside`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from time import monotonic, time

import gevent
from gevent.pool import Group

from slothound.clients.cache_reuse import ReadPrompt
from slothound.clients.prompts import Prompt
from slothound.clients.request import ActiveRequest, ConcurrencyLimit, Reader, sleep_until
from slothound.clients.runtime import ClientRuntime
from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.retry_after import retry_after_s
from slothound.records.types import FAILURES, Purpose, Request, Rewrite
from slothound.scenario.distributions import draw

Script = Callable[["Conversation"], object]
MAX_RETRY_AFTER_S = 60


@dataclass(slots=True)
class Conversation:
    runtime: ClientRuntime
    reader: Reader
    user: int
    item: int
    entry: int  # picks the prompt file's entry
    due_at: float  # of the next turn
    limit: ConcurrencyLimit | None
    rng: Random
    branch: int = 0
    purpose: Purpose = "turn"
    turn: int = 0
    prompt: Prompt | None = None  # of the last turn
    last: Request | None = None
    retry_after_s: float = 0
    requests: int = 0  # with those of the branches that have ended
    exhausted: bool = False  # the cell wants no more requests
    _read: ReadPrompt | None = None
    _branch_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    _branches: Group | None = None
    _error: BaseException | None = None

    def run(self, script: Script) -> None:
        """Returns once its branches have ended too, and raises what they raised."""
        try:
            script(self)
            if self._branches is not None:
                self._branches.join()
        finally:
            if self._branches is not None:
                self._branches.kill()
        if self._error:
            raise self._error

    def ask(
        self, prompt_for: Callable[[int], Prompt], *, keep_text: bool = False, rewrite: Rewrite | None = None
    ) -> str | None:
        """One turn, with its retries. Returns the answer's text, if that is kept, or None if it did not complete.

        `prompt_for` gets the first try's request id. `rewrite` says why the prompt does not extend the last one.
        """
        runtime, retries = self.runtime, self.runtime.client.retries
        self.turn, prompt = self.turn + 1, None
        rewrite = rewrite or ("other" if self.turn > 1 else None)
        for retry in range(retries.max + 1):
            if (phase := runtime.attempt.admit(self.due_at)) is None:
                self.exhausted = True
                return None
            request_id = next(runtime.attempt.request_ids)
            self.prompt = prompt = prompt or prompt_for(request_id)
            request = ActiveRequest(
                *(runtime, request_id, phase, self.due_at, prompt, self.user, self.item, self.turn, retry, self.limit),
                keep_text=keep_text,
                branch=self.branch,
                purpose=self.purpose,
                reusable=runtime.cache_reuse.reusable(prompt, self._read, rewrite),
            )
            record, rewrite = self._send(request), request.reusable.rewrite
            if record.outcome not in FAILURES or record.outcome == "dropped" or retry == retries.max:
                break
            backoff_s = retries.backoff * retries.multiplier ** min(retry, 30)
            self.pause(max(backoff_s * (1 - retries.jitter * self.rng.random()), self.retry_after_s))
        self.due_at = monotonic()
        if record.outcome != "completed" or not request.stream:
            return None
        return "".join(request.stream.response.answer.text or ())

    def _send(self, request: ActiveRequest) -> Request:
        self.last = record = request.run(self.reader, self.rng)
        self.requests += 1
        wait_s = retry_after_s(request.stream.response.headers, time()) if request.stream else 0
        self.retry_after_s = min(wait_s, MAX_RETRY_AFTER_S)
        if record.frames or record.outcome == "completed":
            self._read = ReadPrompt(request.prompt, record.prompt_tokens or record.asked_prompt_tokens)
            self.runtime.cache_reuse.note_read(request.prompt)
        return record

    def pause(self, wait_s: float) -> None:
        self.wait_until(monotonic() + wait_s)

    def wait_until(self, due_at: float) -> None:
        """The next turn is due then, on the monotonic clock."""
        self.due_at = due_at
        if not self.exhausted:
            sleep_until(due_at)

    def beside(self, script: Script, purpose: Purpose = "side") -> "gevent.Greenlet[[], None]":
        """Starts a branch, which is due at once. It counts its own turns, and may go on from this one's last prompt."""
        number = next(self._branch_numbers)
        branch = replace(
            self,
            due_at=monotonic(),
            rng=self.runtime.rng(self.user, self.item, number),
            branch=number,
            purpose=purpose,
            turn=0,
            requests=0,
            _branches=None,
        )

        def run() -> None:
            try:
                branch.run(script)
            except (Exception, gevent.Timeout, SystemExit) as error:
                self._error = error
            self.requests += branch.requests

        if self._branches is None:
            self._branches = Group()
        return self._branches.spawn(run)


def plain_turns(conversation: Conversation) -> None:
    """Each turn sends the earlier ones again. It ends with the last, or with the first that does not complete."""
    runtime, rng = conversation.runtime, conversation.rng
    turns = runtime.client.workload.turns
    history: list[WireMessage] = []

    def next_prompt(request_id: int) -> Prompt:
        return runtime.prompts.next(history, conversation.entry * turns + conversation.turn - 1, rng, request_id)

    for turn in range(1, turns + 1):
        answer = conversation.ask(next_prompt, keep_text=turn < turns)
        if answer is None or turn == turns:
            return
        assert conversation.prompt
        history = [*conversation.prompt.messages, {"role": "assistant", "content": answer}]
        conversation.pause(draw(runtime.client.think_time, rng))
