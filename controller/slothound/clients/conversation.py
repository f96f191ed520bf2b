"""The one request loop: the turns of a conversation, each with its retries."""

from random import Random
from time import monotonic, time
from typing import NamedTuple

from slothound.clients.request import ActiveRequest, ConcurrencyLimit, Reader, sleep_until
from slothound.clients.runtime import ClientRuntime
from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.retry_after import retry_after_s
from slothound.records.types import FAILURES, Request
from slothound.scenario.distributions import draw

MAX_RETRY_AFTER_S = 60


class ConversationEnd(NamedTuple):
    last: Request
    requests: int
    retry_after_s: float


def run_conversation(
    runtime: ClientRuntime,
    reader: Reader,
    user: int,
    item: int,
    entry: int,
    due_at: float,
    limit: ConcurrencyLimit | None = None,
) -> ConversationEnd | None:
    """Ends with the last turn, or the first that does not complete. None if the cell wants no more requests."""
    attempt, client = runtime.attempt, runtime.client
    retries, turns = client.retries, client.workload.turns
    # A generator of its own, so that what happens to one conversation never changes what the next one draws.
    rng = runtime.rng(user, item)
    history: list[WireMessage] = []
    ending, sent = None, 0
    for turn in range(1, turns + 1):
        prompt = None
        for retry in range(retries.max + 1):
            if (phase := attempt.admit(due_at)) is None:
                return None
            request_id = next(attempt.request_ids)
            prompt = prompt or runtime.prompts.next(history, entry * turns + turn - 1, rng, request_id)
            request = ActiveRequest(runtime, request_id, phase, due_at, prompt, user, item, turn, retry, limit)
            record, sent = request.run(reader, rng), sent + 1
            wait_s = retry_after_s(request.stream.response.headers, time()) if request.stream else 0
            ending = ConversationEnd(record, sent, min(wait_s, MAX_RETRY_AFTER_S))
            if record.outcome not in FAILURES or record.outcome == "dropped" or retry == retries.max:
                break
            backoff_s = retries.backoff * retries.multiplier ** min(retry, 30) * (1 - retries.jitter * rng.random())
            due_at = monotonic() + max(backoff_s, ending.retry_after_s)
            sleep_until(due_at)
        if record.outcome != "completed" or turn == turns:
            break
        assert prompt
        assert request.stream
        answer = "".join(request.stream.response.answer.text or ())
        history = [*prompt.messages, {"role": "assistant", "content": answer}]
        due_at = monotonic() + draw(client.think_time, rng)
        sleep_until(due_at)
    return ending


def cooldown_s(ending: ConversationEnd, failures_in_a_row: int, rng: Random) -> float:
    """The least that a user waits before it asks again, so that a server that refuses everything is not hammered."""
    last = ending.last
    if last.outcome == "completed":
        return 0
    if last.outcome in ("abandoned", "timed_out"):
        return 0.1 - (last.total_s or 0)
    return max(ending.retry_after_s, min(0.1 * 2.0 ** min(failures_in_a_row, 8), 2.0) * rng.uniform(0.5, 1))
