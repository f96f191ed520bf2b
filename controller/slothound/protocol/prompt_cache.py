"""What a prompt cache could have saved a request, and what it did save.

Counts are the server's own wherever it gave them. An answer that is sent back need not split into the tokens in which
it was made, so it counts as reusable only as far as the server did reuse it. A loss is therefore a lower bound.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, overload

if TYPE_CHECKING:
    import polars as pl

WHOLE_PROMPT = 2**31
# Caches that work in blocks read the last, partial one again, and some templates end a prompt in tokens of their own.
MISS_TOKENS = 128
MISS_SHARE = 0.1


@overload
def is_miss(lost_tokens: float, reusable_tokens: float) -> bool: ...
@overload
def is_miss(lost_tokens: "pl.Expr", reusable_tokens: "pl.Expr") -> "pl.Expr": ...
def is_miss(lost_tokens: Any, reusable_tokens: Any) -> Any:
    """Whether a request lost more than a working cache may."""
    return (lost_tokens > MISS_TOKENS) & (lost_tokens > MISS_SHARE * reusable_tokens)


class CacheUse(NamedTuple):
    """Of one request. `cached_tokens` is None where the server does not tell."""

    prompt_tokens: int
    reusable_tokens: int
    cached_tokens: int | None

    @classmethod
    def of(cls, prompt_tokens: int, read_before: int, cached_tokens: int | None) -> "CacheUse":
        """`read_before`: how many of its tokens the server has read already. For a conversation's next turn, that is
        the server's count of the turn before. The last token is always read again, since it gives the first output.
        """
        return cls(prompt_tokens, max(min(read_before, prompt_tokens - 1), cached_tokens or 0), cached_tokens)

    @property
    def lost_tokens(self) -> int | None:
        return None if self.cached_tokens is None else self.reusable_tokens - self.cached_tokens

    @property
    def read_tokens(self) -> int:
        """What the prefill had to read, at most."""
        return max(self.prompt_tokens - (self.cached_tokens or 0), 1)

    @property
    def missed(self) -> bool | None:
        lost = self.lost_tokens
        return None if lost is None else is_miss(lost, self.reusable_tokens)

    def lost_prefill_s(self, prefill_s: float | None) -> float | None:
        """The lost tokens' share of the request's prefill."""
        if not (lost := self.lost_tokens):
            return lost
        return None if prefill_s is None else prefill_s * lost / self.read_tokens
