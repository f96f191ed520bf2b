"""What to do about a leak, a freeze or a lost cache, in the same words for a run and a watch."""

import math

from slothound.ledger.reasons import LeakCause
from slothound.records.types import ServerFacts
from slothound.servers.adapters import remedies_for
from slothound.servers.remedies import for_lost_hang_up

_BATCH_S = 0.8
_LEAST_BATCH = 128  # below that, a prefill has been measured to take many times as long
_SMALLER_BATCHES = (
    "If the server can read a prompt in smaller batches, try that, or give long prompts a server of their own."
)
_MEASURE = "Smaller is not always better, so measure a few values."
STABLE_START = "Move what changes, such as the time, to the end of the prompt."


def for_leak(cause: LeakCause, facts: ServerFacts, *, stream: bool, cured: bool = False) -> list[str]:
    """What to try. Where a cell has measured a cure, only what would be better than that."""
    if cause == "stuck":
        return ["Such a slot does not come back: restart the server."]
    if cause == "generation":
        return for_lost_hang_up(facts, stream=stream, cured=cured)
    if cured:
        return []
    if cause == "reader":
        return ["Put a proxy in front that buffers the answer, or one that caps a request's time."]
    longer = ", or let the client wait for as long as a prefill takes" * (cause == "prefill")
    return [f"The server notices a hang-up only between two batches: try a smaller --batch-size{longer}."]


def for_freeze(facts: ServerFacts, longest_s: float, prefill_tokens_per_s: float | None) -> str:
    """It names a batch that would take half the longest freeze at most, so is smaller than today's, and under 1 s."""
    parts = [remedies_for(facts).prefill_freeze or _SMALLER_BATCHES]
    if prefill_tokens_per_s:
        tokens = max(_LEAST_BATCH, prefill_tokens_per_s * min(_BATCH_S, longest_s / 2))
        if 2 * tokens <= prefill_tokens_per_s * longest_s:
            parts.append(f"At this speed, start with {2 ** int(math.log2(tokens))} tokens.")
    return " ".join([*parts, _MEASURE])


def for_eviction(facts: ServerFacts) -> str:
    return remedies_for(facts).cache_evicted or "Give the server a larger prompt cache, or fewer sessions at once."
