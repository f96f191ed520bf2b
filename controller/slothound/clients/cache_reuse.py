"""Keeps what the server has read of one client's prompts, and so tells what each new one could take from a cache."""

import math
from collections.abc import Hashable
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from slothound.clients.prompts import Prompt
from slothound.protocol.prompt_cache import WHOLE_PROMPT, CacheUse
from slothound.records.types import Request, Rewrite


class ReadPrompt(NamedTuple):
    prompt: Prompt
    tokens: int | None  # the server's count, if it got as far as telling


class Reusable(NamedTuple):
    """What the server had read of a prompt when it was sent."""

    tokens: int = 0
    rewrite: Rewrite | None = None
    unchanged_tokens: int = WHOLE_PROMPT  # what lies before the client's own change


def _extends(prompt: Prompt, earlier: Prompt) -> bool:
    return prompt.tools == earlier.tools and prompt.messages[: len(earlier.messages)] == earlier.messages


class CacheReuse:
    # Some servers and gateways fill in 0 where they keep no count. These have shown a real one, in any cell.
    _counting: ClassVar[set[str]] = set()

    def __init__(self, url: str) -> None:
        self._url = url
        self._read_prefixes: set[Hashable] = set()
        self._least_s_per_token = math.inf

    def reusable(self, prompt: Prompt, earlier: ReadPrompt | None, rewrite: Rewrite | None) -> Reusable:
        """`earlier` is the conversation's last prompt that was read, and `rewrite` what the client did to it since."""
        shared = next((tokens for key, tokens in reversed(prompt.prefixes) if key in self._read_prefixes), 0)
        if earlier is None:
            return Reusable(shared)
        if (prompt.messages, prompt.tools) == (earlier.prompt.messages, earlier.prompt.tools):
            return Reusable(WHOLE_PROMPT, rewrite)
        if _extends(prompt, earlier.prompt):
            return Reusable(max(shared, earlier.tokens or 0))
        if rewrite in (None, "other"):
            return Reusable(shared, rewrite)
        return Reusable(max(shared, earlier.tokens or 0), rewrite, shared)

    def note_read(self, prompt: Prompt) -> None:
        self._read_prefixes.update(key for key, _ in prompt.prefixes)

    def with_figures(self, record: Request, reusable: Reusable) -> Request:
        if record.cached_tokens or (record.cached_tokens == 0 and record.server_prefill_s is not None):
            self._counting.add(self._url)
        if self._url not in self._counting and reusable.tokens:
            record = replace(record, cached_tokens=None)
        if not (prompt_tokens := record.prompt_tokens or record.asked_prompt_tokens):
            return record if reusable.tokens == WHOLE_PROMPT else replace(record, reusable_tokens=reusable.tokens)
        use = CacheUse.of(prompt_tokens, reusable.tokens, record.cached_tokens)
        lost_s = use.lost_prefill_s(self._prefill_s(use, record))
        return replace(
            record,
            reusable_tokens=use.reusable_tokens,
            rewritten_tokens=max(use.reusable_tokens - max(reusable.unchanged_tokens, use.cached_tokens or 0), 0),
            lost_prefill_s=None if lost_s is None else round(lost_s, 6),
        )

    def _prefill_s(self, use: CacheUse, record: Request) -> float | None:
        """The server's own timing. A wait for the first token may hold queueing, so only the quickest one counts."""
        if record.server_prefill_s is not None or use.cached_tokens is None:
            return record.server_prefill_s
        if record.first_token_at is None or record.sent_at is None:
            return None
        s_per_token = (record.first_token_at - record.sent_at) / use.read_tokens
        self._least_s_per_token = min(self._least_s_per_token, s_per_token)
        return self._least_s_per_token * use.read_tokens
