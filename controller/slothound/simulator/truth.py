"""The ground truth: JSON Lines, each written as it happens, with unix times.

Every generation request gets one `received` line and one `ended` line, whatever becomes of it.
"""

from typing import BinaryIO, Literal

import msgspec

Ending = Literal["completed", "cancelled", "undelivered", "write_timeout", "capped", "rejected", "invalid", "shutdown"]


class Received(msgspec.Struct, frozen=True, tag_field="event", tag="received"):
    seed: int | None
    at: float


class Ended(msgspec.Struct, kw_only=True, tag_field="event", tag="ended"):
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
    ending: Ending | None = None


class TruthLog:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, line: Received | Ended) -> None:
        self._file.write(msgspec.json.encode(line) + b"\n")
