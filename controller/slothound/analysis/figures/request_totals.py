"""Boils an attempt's measured requests down to sums and samples, which add up across clients and repeats.

Every rule about a single request is a column expression here or in anatomy.py and answers.py, so no Python
loop meets a request.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slothound.analysis.figures import bad_answers as answers
from slothound.analysis.figures import time_split as anatomy
from slothound.records.types import FAILURES, HANG_UPS, Outcome
from slothound.scenario.model import Scenario, Targets

Floats = NDArray[np.float64]
OUTCOMES: tuple[str, ...] = get_args(Outcome)
LATE_S = 0.1
SLICE_ROWS = 100_000  # bounds the memory of intermediate columns

c = pl.col
COMPLETED = c("outcome") == "completed"
FAILED = c("outcome").is_in(FAILURES)
UNFINISHED = c("outcome").is_in(["cut", "lost"])
_ABANDONED = c("outcome") == "abandoned"
_OUT_OF_PATIENCE = _ABANDONED & c("reason").eq_missing("patience")
_LASTED_S = pl.coalesce("total_s", c("closed_at") - c("due_at"))
_FIRST_TEXT_S = pl.when("stream").then("ttft_s").otherwise("first_shown_s")
_SERVED = COMPLETED | (c("frames") > 0) | _FIRST_TEXT_S.is_not_null()
_LEFT_WAITING = _ABANDONED & ~_SERVED
_EVERY = c("seed").is_not_null()

# name -> (the time, the requests that should have one, those that left without it)
LATENCIES = {
    "ttft": (c("ttft_s"), c("stream"), _LEFT_WAITING),
    "first_answer": (c("first_answer_s"), c("stream"), _LEFT_WAITING),
    "first_shown": (c("first_shown_s"), _EVERY, _LEFT_WAITING),
    "total": (pl.when(COMPLETED).then("total_s"), _EVERY, _OUT_OF_PATIENCE),
    "tpot": (c("tpot_s"), c("stream"), _OUT_OF_PATIENCE),
}


def of_clients(names: list[str]) -> pl.Expr:
    return c("client").is_in(pl.lit(names, pl.List(pl.String)))


def missed(targets: Targets) -> pl.Expr:
    """Whether a request has broken a target. A paced reader sets its own speed, so only its first token is judged."""
    own_pace = pl.when(~c("paced"))
    times = [
        (targets.ttft, pl.coalesce(_FIRST_TEXT_S, pl.when(~_SERVED).then(_LASTED_S))),
        (targets.tpot, own_pace.then("tpot_s")),
        (targets.gap, own_pace.then("gap_max_s")),
        (targets.total, own_pace.then(_LASTED_S)),
    ]
    return pl.any_horizontal(pl.lit(False), *((time > limit).fill_null(False) for limit, time in times if limit))


_REACHED_MODEL = c("sent_at").is_not_null() & ~c("outcome").is_in(["rejected", "connect_error"])
_PROMPT_TOKENS = pl.when(_REACHED_MODEL).then(pl.coalesce("prompt_tokens", "asked_prompt_tokens"))
_SUMS = {
    "requests": _EVERY,
    **{outcome: c("outcome") == outcome for outcome in OUTCOMES},
    "failed": FAILED,
    "ended": ~UNFINISHED,
    "hung_up": c("outcome").is_in(HANG_UPS),
    "streamed": c("stream"),
    "stalls": c("stalls"),
    "stalled_s": c("stalled_s"),
    "retries": c("retry") > 0,
    "cache_known": c("cached_tokens").is_not_null(),
    "cache_hits": c("cached_tokens") > answers.TEMPLATE_TOKENS,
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
    **{f"{name}.left": due & left & time.is_null() for name, (time, due, left) in LATENCIES.items()},
    **anatomy.SUMS,
}
_SAMPLES = {
    **{name: pl.when(~FAILED).then(time) for name, (time, _, _) in LATENCIES.items()},
    **{f"{name}.of_failed": pl.when(FAILED).then(time) for name, (time, _, _) in LATENCIES.items()},
    **{
        f"{name}.waiting": pl.when(due & UNFINISHED & time.is_null()).then(_LASTED_S)
        for name, (time, due, _) in LATENCIES.items()
        if name != "tpot"
    },
    "longest_stall": pl.when((c("stalls") > 0) & ~c("paced")).then("gap_max_s"),
    "start_lag": pl.when(c("outcome") != "dropped").then("start_lag_s"),
    "time_to_rejection": pl.when(c("outcome") == "rejected").then(_LASTED_S),
    "left_after": pl.when(_LEFT_WAITING & c("reason").ne_missing("after_tokens")).then(_LASTED_S),
    "stayed_for": pl.when(~_LEFT_WAITING).then(pl.coalesce(_FIRST_TEXT_S, _LASTED_S)),
}


@dataclass(frozen=True)
class RequestTotals:
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    pieces: defaultdict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))

    def count(self, name: str) -> int:
        return int(self.sums[name])

    def sample(self, *names: str) -> Floats:
        return np.concatenate([np.empty(0), *(piece for name in names for piece in self.pieces[name])])


def pool(parts: Iterable[RequestTotals]) -> RequestTotals:
    client_totals = list(parts)
    if len(client_totals) == 1:
        return client_totals[0]
    pooled = RequestTotals()
    for totals in client_totals:
        for name, value in totals.sums.items():
            pooled.sums[name] += value
        for name, pieces in totals.pieces.items():
            pooled.pieces[name] += pieces
    return pooled


TotalsByClient = dict[tuple[str, bool], RequestTotals]  # by (client, paced)


def total_requests(attempts: Sequence[tuple[pl.DataFrame, Scenario]]) -> list[TotalsByClient]:
    """For each attempt, a tally for each client, with its paced requests apart.

    Attempts with the same rules go through together: on a small one, setting the expressions up is the whole cost.
    """
    alike: dict[str, list[int]] = {}
    for index, (_, scenario) in enumerate(attempts):
        rules = (scenario.targets, _jobs(scenario), answers.full_length_clients(scenario))
        alike.setdefault(repr(rules), []).append(index)
    found: list[TotalsByClient] = [{} for _ in attempts]
    for indexes in alike.values():
        frames = [attempts[index][0] for index in indexes]
        owners = pl.Series("owner", np.repeat(np.array(indexes, np.int32), [frame.height for frame in frames]))
        sums = _sums(attempts[indexes[0]][1])
        for part in pl.concat(frames).with_columns(owners).iter_slices(SLICE_ROWS):
            measured = answers.with_earlier_prompts(part.rechunk()).filter(c("phase") == "measure")
            _add(found, anatomy.with_split(measured), sums)
    return found


def _jobs(scenario: Scenario) -> list[str]:
    return [name for name, client in scenario.clients.items() if client.batch]


def _sums(scenario: Scenario) -> dict[str, pl.Expr]:
    too_slow = missed(scenario.targets)
    return _SUMS | {
        **answers.sums(of_clients(answers.full_length_clients(scenario))),
        "good": COMPLETED & ~too_slow & ~answers.FILTERED,
        "judged": COMPLETED | FAILED | _OUT_OF_PATIENCE | too_slow,
        # A job's items wait their turn by design.
        "late": (c("start_lag_s") > LATE_S) & (c("outcome") != "dropped") & ~of_clients(_jobs(scenario)),
    }


def _add(found: list[TotalsByClient], measured: pl.DataFrame, sums: dict[str, pl.Expr]) -> None:
    keys = ("owner", "client", "paced")
    groups = measured.select(*keys, **sums, **_SAMPLES).group_by(keys, maintain_order=True)
    table = groups.agg(c(list(sums)).sum(), c(list(_SAMPLES)).drop_nulls())
    client_totals = [
        found[owner].setdefault((name, paced), RequestTotals()) for owner, name, paced in table.select(keys).rows()
    ]
    for name in sums:
        for totals, value in zip(client_totals, table[name].to_list(), strict=True):
            totals.sums[name] += value
    for name in _SAMPLES:
        values, ends = table[name].explode().drop_nulls().to_numpy(), table[name].list.len().cum_sum().to_list()
        for totals, (start, end) in zip(client_totals, pairwise([0, *ends]), strict=True):
            totals.pieces[name].append(values[start:end])
