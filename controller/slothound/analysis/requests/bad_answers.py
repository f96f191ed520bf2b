"""Which requests did not bring the answer that they asked for, as sums for RequestTotals."""

import polars as pl

from slothound.records.types import HANG_UPS

SHORT_SHARE = 0.5  # of the tokens asked for
CUT_SHARE = 0.9  # of the prompt's tokens; without the server's tokenizer, its length is only known roughly
CUT_TOKENS = 32
SILENT_S = 10.0
MAX_TEMPLATE_TOKENS = 64

c = pl.col
_COMPLETED = c("outcome") == "completed"
FILTERED = _COMPLETED & c("finish_reason").eq_missing("content_filter")
UNCOUNTED = _COMPLETED & c("output_tokens").is_null()
# A frame may hold several tokens, so few frames prove nothing of an answer that ran to its limit.
_COUNT_IS_RELIABLE = (c("tokens_counted_by") == "server") | c("finish_reason").ne_missing("length")
_SHORT = _COMPLETED & ~FILTERED & _COUNT_IS_RELIABLE & (c("output_tokens") <= SHORT_SHARE * c("asked_tokens"))
_SHORT &= c("full_length")  # its client's answers are meant to be as long as was asked
_MISSING_TOKENS = c("asked_prompt_tokens") - c("prompt_tokens")
_CUT = (c("prompt_tokens") < CUT_SHARE * c("asked_prompt_tokens")) & (_MISSING_TOKENS > CUT_TOKENS)
_CUT = _COMPLETED & (_CUT | (c("prompt_tokens") <= c("earlier_prompt_tokens")).fill_null(False))
# Where the template could not be measured beforehand, it is what the server counts beyond the prompt that was sent.
TEMPLATE_TOKENS = c("template_tokens").fill_null(0) + (-_MISSING_TOKENS).clip(0, MAX_TEMPLATE_TOKENS).fill_null(0)

_SILENCE_S = c("closed_at") - pl.coalesce("last_token_at", "sent_at")
_SILENT_AT_END = (c("outcome") == "cut") & c("stream") & ~c("paced") & (_SILENCE_S > SILENT_S)
_GAVE_UP_ON_A_GAP = c("reason").is_in(["gap", "patience"]) & (c("frames") > 0)
WENT_SILENT = _GAVE_UP_ON_A_GAP.fill_null(False) | (_SILENT_AT_END & (c("frames") > 0))
"""Its stream stopped in mid-answer, and stayed open."""


def with_earlier_prompts(requests: pl.DataFrame) -> pl.DataFrame:
    """Adds the size of the turn before. Each turn sends all of that again and more, so its prompt must be larger."""
    earlier = pl.lit(None, pl.Int64)
    if (requests["turn"] > 1).any():
        counted = pl.when(_COMPLETED).then("prompt_tokens")
        earlier = counted.shift(1).forward_fill().over("owner", "client", "user", "item")
    return requests.with_columns(earlier_prompt_tokens=pl.when(c("turn") > 1).then(earlier))


SUMS = {
    "filtered": FILTERED,
    "uncounted": UNCOUNTED,
    "short": _SHORT,
    "short.asked": pl.when(_SHORT).then("asked_tokens"),
    "short.counted": pl.when(_SHORT).then("output_tokens"),
    "cut_prompt": _CUT,
    "cut_prompt.asked": pl.when(_CUT).then(pl.coalesce("asked_prompt_tokens", c("earlier_prompt_tokens") + 1)),
    "cut_prompt.counted": pl.when(_CUT).then("prompt_tokens"),
    "went_silent": WENT_SILENT,
    "went_silent.timed_out": WENT_SILENT & (c("outcome") == "timed_out"),
    "hung_up_while_served": c("outcome").is_in(HANG_UPS) & (c("frames") > 0) & ~WENT_SILENT,
    "never_began": _SILENT_AT_END & (c("frames") == 0),
    "silent_at_end": _SILENT_AT_END,
}
