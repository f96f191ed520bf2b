"""Reduces an attempt's measured requests to sums and samples, which add up across clients and repeats.

Every rule about a single request is a column expression here or in time_split.py, so no Python loop meets a request.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import get_args

import numpy as np
import polars as pl

from slothound.analysis.requests import time_split
from slothound.analysis.statistics.intervals import Floats
from slothound.records.types import FAILURES, HANG_UPS, Outcome
from slothound.scenario.model import Scenario, Targets

OUTCOMES: tuple[str, ...] = get_args(Outcome)
LATE_S = 0.1
SHORT_SHARE = 0.5  # of the tokens asked for
CUT_SHARE = 0.9  # of the prompt's tokens; without the server's tokenizer, its length is only known roughly
CUT_TOKENS = 32
SILENT_S = 10.0
MAX_TEMPLATE_TOKENS = 64
SLICE_ROWS = 100_000  # bounds the memory of intermediate columns

c = pl.col
COMPLETED = c("outcome") == "completed"
FAILED = c("outcome").is_in(FAILURES)
UNFINISHED = c("outcome").is_in(["cut", "lost"])
_ABANDONED = c("outcome") == "abandoned"
OUT_OF_PATIENCE = _ABANDONED & c("reason").eq_missing("patience")
LASTED_S = pl.coalesce("total_s", c("closed_at") - c("due_at"))
_FIRST_TEXT_S = pl.when("stream").then("ttft_s").otherwise("first_shown_s")
_SERVED = COMPLETED | (c("frames") > 0) | _FIRST_TEXT_S.is_not_null()
_ABANDONED_UNSERVED = _ABANDONED & ~_SERVED
_EVERY = c("seed").is_not_null()

# Requests that did not bring the answer that they asked for.
FILTERED = COMPLETED & c("finish_reason").eq_missing("content_filter")
UNCOUNTED = COMPLETED & c("output_tokens").is_null() & (c("asked_tokens") > 0)
# A frame may hold several tokens, so few frames prove nothing of an answer that ran to its limit.
_COUNT_IS_RELIABLE = (c("tokens_counted_by") == "server") | c("finish_reason").ne_missing("length")
_SHORT = COMPLETED & ~FILTERED & _COUNT_IS_RELIABLE & (c("output_tokens") <= SHORT_SHARE * c("asked_tokens"))
_SHORT &= c("full_length")  # its client's answers are meant to be as long as was asked
_MISSING_TOKENS = c("asked_prompt_tokens") - c("prompt_tokens")
_CUT = (c("prompt_tokens") < CUT_SHARE * c("asked_prompt_tokens")) & (_MISSING_TOKENS > CUT_TOKENS)
_CUT = COMPLETED & (_CUT | (c("prompt_tokens") <= c("earlier_prompt_tokens")).fill_null(False))
# Where the template could not be measured beforehand, it is what the server counts beyond the prompt that was sent.
_TEMPLATE_TOKENS = c("template_tokens") + (-_MISSING_TOKENS).clip(0, MAX_TEMPLATE_TOKENS).fill_null(0)

_SILENCE_S = c("closed_at") - pl.coalesce("last_token_at", "sent_at")
_SILENT_AT_END = (c("outcome") == "cut") & c("stream") & ~c("paced") & (_SILENCE_S > SILENT_S)
_GAVE_UP_ON_A_GAP = c("reason").is_in(["gap", "patience"]) & (c("frames") > 0)
WENT_SILENT = _GAVE_UP_ON_A_GAP.fill_null(False) | (_SILENT_AT_END & (c("frames") > 0))
"""Its stream stopped in mid-answer, and stayed open."""

# name -> (the time, the requests that should have one, those that hung up without it)
LATENCIES = {
    "ttft": (c("ttft_s"), c("stream"), _ABANDONED_UNSERVED),
    "first_answer": (c("first_answer_s"), c("stream"), _ABANDONED_UNSERVED),
    "first_shown": (c("first_shown_s"), _EVERY, _ABANDONED_UNSERVED),
    "total": (pl.when(COMPLETED).then("total_s"), _EVERY, OUT_OF_PATIENCE),
    "tpot": (c("tpot_s"), c("stream"), OUT_OF_PATIENCE),
}


def of_clients(names: list[str]) -> pl.Expr:
    return c("client").is_in(pl.lit(names, pl.List(pl.String)))


def target_times(targets: Targets) -> list[tuple[float, pl.Expr]]:
    """Each limit, with its time. A paced reader sets its own speed, so only its first token is judged."""
    own_pace = pl.when(~c("paced"))
    times = [
        (targets.ttft, pl.coalesce(_FIRST_TEXT_S, pl.when(~_SERVED).then(LASTED_S))),
        (targets.tpot, own_pace.then("tpot_s")),
        (targets.gap, own_pace.then("gap_max_s")),
        (targets.total, own_pace.then(LASTED_S)),
    ]
    return [(limit, time) for limit, time in times if limit]


def missed_target(targets: Targets) -> pl.Expr:
    missed = ((time > limit).fill_null(False) for limit, time in target_times(targets))
    return pl.any_horizontal(pl.lit(False), *missed)


_REACHED_MODEL = c("sent_at").is_not_null() & ~c("outcome").is_in(["rejected", "connect_error"])
_PROMPT_TOKENS = pl.when(_REACHED_MODEL).then(pl.coalesce("prompt_tokens", "asked_prompt_tokens"))
_SUMS = {
    "requests": _EVERY,
    **{outcome: c("outcome") == outcome for outcome in OUTCOMES},
    "failed": FAILED,
    "ended": ~UNFINISHED,
    "hung_up": c("outcome").is_in(HANG_UPS),
    "stalls": c("stalls"),
    "stalled_s": c("stalled_s"),
    "buffered": ~c("stream"),
    "retries": c("retry") > 0,
    "cache_known": c("cached_tokens").is_not_null(),
    "cache_hits": c("cached_tokens") > _TEMPLATE_TOKENS,
    "cached_tokens": c("cached_tokens"),
    "cacheable_tokens": pl.when(c("cached_tokens").is_not_null()).then("prompt_tokens"),
    "cache_unknown_tokens": pl.when(c("cached_tokens").is_null()).then(_PROMPT_TOKENS),
    "unsized_prompts": _REACHED_MODEL & COMPLETED & _PROMPT_TOKENS.is_null(),
    "pressure_known": c("backpressure").is_not_null(),
    "pressure": c("backpressure"),
    "from_frames": COMPLETED & (c("tokens_counted_by") == "frames"),
    "prompt_tokens": _PROMPT_TOKENS,
    "tokens_read": c("output_tokens"),
    **{f"{name}.failed": due & FAILED for name, (_, due, _) in LATENCIES.items()},
    **{f"{name}.hung_up": due & hung_up & time.is_null() for name, (time, due, hung_up) in LATENCIES.items()},
    "good": COMPLETED & ~c("too_slow") & ~FILTERED,
    "judged": COMPLETED | FAILED | OUT_OF_PATIENCE | c("too_slow"),
    # A job's items wait their turn by design.
    "late": (c("start_lag_s") > LATE_S) & (c("outcome") != "dropped") & ~c("of_job"),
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
    **time_split.SUMS,
}
_SAMPLES = {
    **{name: pl.when(~FAILED).then(time) for name, (time, _, _) in LATENCIES.items()},
    **{f"{name}.of_failed": pl.when(FAILED).then(time) for name, (time, _, _) in LATENCIES.items()},
    **{
        # A wait says nothing of the time per token that would have followed.
        f"{name}.waiting": pl.when(due & UNFINISHED & time.is_null() & (name != "tpot")).then(LASTED_S)
        for name, (time, due, _) in LATENCIES.items()
    },
    "longest_stall": pl.when((c("stalls") > 0) & ~c("paced")).then("gap_max_s"),
    "start_lag": pl.when(c("outcome") != "dropped").then("start_lag_s"),
    "time_to_rejection": pl.when(c("outcome") == "rejected").then(LASTED_S),
    "hung_up_after": pl.when(_ABANDONED_UNSERVED & c("reason").ne_missing("after_tokens")).then(LASTED_S),
    "waited_for": pl.when(~_ABANDONED_UNSERVED).then(pl.coalesce(_FIRST_TEXT_S, LASTED_S)),
}


@dataclass(frozen=True)
class RequestTotals:
    """Holds every name of _SUMS and _SAMPLES from the start, so any other name is a KeyError."""

    sums: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_SUMS, 0.0))
    pieces: dict[str, list[Floats]] = field(default_factory=lambda: {name: [] for name in _SAMPLES})

    def count(self, name: str) -> int:
        return int(self.sums[name])

    def sample(self, *names: str) -> Floats:
        return np.concatenate([np.empty(0), *(piece for name in names for piece in self.pieces[name])])


def pool(totals: Iterable[RequestTotals]) -> RequestTotals:
    parts = list(totals)
    if len(parts) < 2:
        return parts[0] if parts else RequestTotals()
    sums = {name: sum(part.sums[name] for part in parts) for name in _SUMS}
    return RequestTotals(sums, {name: [piece for part in parts for piece in part.pieces[name]] for name in _SAMPLES})


TotalsByClient = dict[tuple[str, bool], RequestTotals]  # by (client, paced)


def total_requests(attempts: Sequence[tuple[pl.DataFrame, Scenario]]) -> list[TotalsByClient]:
    """For each attempt, the totals of each client, with its paced requests apart.

    The attempts go through together: on a small one, setting the expressions up is the whole cost.
    """
    found: list[TotalsByClient] = [{} for _ in attempts]
    frames = [
        requests.with_columns(
            owner=pl.lit(index),
            too_slow=missed_target(scenario.targets),
            of_job=of_clients([name for name, client in scenario.clients.items() if client.batch]),
            full_length=of_clients([name for name, client in scenario.clients.items() if client.workload.ignore_eos]),
        )
        for index, (requests, scenario) in enumerate(attempts)
    ]
    for part in pl.concat(frames).iter_slices(SLICE_ROWS) if frames else ():
        measured = _with_earlier_prompts(part.rechunk()).filter(c("phase") == "measure")
        _add(found, time_split.with_split(measured))
    return found


def _with_earlier_prompts(requests: pl.DataFrame) -> pl.DataFrame:
    """Adds the size of the turn before. A turn that sends all of that again and more must have a larger prompt."""
    earlier = pl.lit(None, pl.Int64)
    if (requests["turn"] > 1).any():
        counted = pl.when(COMPLETED).then("prompt_tokens")
        earlier = counted.shift(1).forward_fill().over("owner", "client", "user", "item", "branch")
    return requests.with_columns(earlier_prompt_tokens=pl.when((c("turn") > 1) & c("rewrite").is_null()).then(earlier))


def _add(found: list[TotalsByClient], measured: pl.DataFrame) -> None:
    keys = ("owner", "client", "paced")
    groups = measured.select(*keys, **_SUMS, **_SAMPLES).group_by(keys, maintain_order=True)
    table = groups.agg(c(list(_SUMS)).sum(), c(list(_SAMPLES)).drop_nulls())
    rows = [found[owner].setdefault((name, paced), RequestTotals()) for owner, name, paced in table.select(keys).rows()]
    for name in _SUMS:
        for totals, value in zip(rows, table[name].to_list(), strict=True):
            totals.sums[name] += value
    for name in _SAMPLES:
        values, ends = table[name].explode().drop_nulls().to_numpy(), table[name].list.len().cum_sum().to_list()
        for totals, (start, end) in zip(rows, pairwise([0, *ends]), strict=True):
            totals.pieces[name].append(values[start:end])
