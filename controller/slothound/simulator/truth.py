"""The ground truth: JSON Lines, each written as it happens, with unix times.

Every generation request gets one `received` line and one `ended` line, whatever becomes of it.
"""

from typing import Literal

import msgspec

EndReason = Literal[
    "completed", "cancelled", "undelivered", "write_timeout", "capped", "rejected", "invalid", "shutdown"
]


class RequestReceived(msgspec.Struct, frozen=True, tag_field="event", tag="received"):
    seed: int | None
    at: float


class RequestEnded(msgspec.Struct, kw_only=True, tag_field="event", tag="ended"):
    """Filled in while the request is in the server. What never happened stays null."""

    seed: int | None
    slot: int | None = None
    stream: bool | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    received_at: float
    started_at: float | None = None
    first_token_at: float | None = None
    generated_at: float | None = None
    disconnected_at: float | None = None
    released_at: float | None = None
    tokens: int = 0
    ending: EndReason | None = None
    # With a batch size: the time that went into its own prompt, and that for which other prompts, by seed, stopped it.
    prefill_s: float = 0
    blocked_by: dict[str, float] = {}
