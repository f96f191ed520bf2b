"""The one request loop: the turns of a conversation, each with its retries."""

from random import Random
from time import monotonic
from typing import NamedTuple

from slothound.results.records import FAILURES, Request
from slothound.scenario.distributions import draw
from slothound.users.call import Call, Lanes, Reader, sleep_until
from slothound.users.role import Role
from slothound.wire.request import Message

MAX_RETRY_AFTER_S = 60


class Parting(NamedTuple):
    """How a conversation ended."""

    last: Request
    requests: int
    retry_after_s: float


def converse(
    role: Role, reader: Reader, user: int, item: int, entry: int, due_at: float, lanes: Lanes | None = None
) -> Parting | None:
    """Ends with the last turn, or the first that does not complete. None if the cell wants no more requests."""
    shift, client = role.shift, role.client
    retries, turns = client.retries, client.workload.turns
    # A generator of its own, so that what happens to one conversation never changes what the next one draws.
    rng = role.rng(user, item)
    history: list[Message] = []
    parting, sent = None, 0
    for turn in range(1, turns + 1):
        prompt = None
        for retry in range(retries.max + 1):
            if (phase := shift.admit(due_at)) is None:
                return None
            seed = next(shift.seeds)
            prompt = prompt or role.prompts.next(history, entry * turns + turn - 1, rng, seed)
            call = Call(role, seed, phase, due_at, prompt, user, item, turn, retry, lanes)
            record, sent = call.run(reader, rng), sent + 1
            parting = Parting(record, sent, min(call.stream.retry_after_s, MAX_RETRY_AFTER_S) if call.stream else 0)
            if record.outcome not in FAILURES or record.outcome == "dropped" or retry == retries.max:
                break
            backoff_s = retries.backoff * retries.multiplier ** min(retry, 30) * (1 - retries.jitter * rng.random())
            due_at = monotonic() + max(backoff_s, parting.retry_after_s)
            sleep_until(due_at)
        if record.outcome != "completed" or turn == turns:
            break
        assert prompt
        assert call.stream
        history = [*prompt.messages, {"role": "assistant", "content": "".join(call.stream.answer.text or ())}]
        due_at = monotonic() + draw(client.think_time, rng)
        sleep_until(due_at)
    return parting


def breather_s(parting: Parting, failures_in_a_row: int, rng: Random) -> float:
    """The least that a user waits before it asks again, so that a server that refuses everything is not hammered."""
    last = parting.last
    if last.outcome == "completed":
        return 0
    if last.outcome in ("abandoned", "timed_out"):
        return 0.1 - (last.total_s or 0)
    return max(parting.retry_after_s, min(0.1 * 2.0 ** min(failures_in_a_row, 8), 2.0) * rng.uniform(0.5, 1))
