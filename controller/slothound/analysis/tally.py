"""Boils an attempt's measured requests down to sums and samples, which add up across clients and repeats.

Every rule about a single request is a column expression here or in anatomy.py, so no Python loop meets a request.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slothound.analysis import anatomy
from slothound.results.records import FAILURES, HANG_UPS, Outcome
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
    return c("client").is_in(pl.Series(names, dtype=pl.String).implode())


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
    "cache_hits": c("cached_tokens") > 0,
    "cached_tokens": c("cached_tokens"),
    "cacheable_tokens": pl.when(c("cached_tokens").is_not_null()).then("prompt_tokens"),
    "pressure_known": c("backpressure").is_not_null(),
    "pressure": c("backpressure"),
    "from_frames": COMPLETED & (c("tokens_counted_by") == "frames"),
    "prompt_tokens": pl.when(_REACHED_MODEL).then(pl.coalesce("prompt_tokens", "asked_prompt_tokens")),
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
    "start_lag": pl.when(c("outcome") != "dropped").then("start_lag_s"),
    "time_to_rejection": pl.when(c("outcome") == "rejected").then(_LASTED_S),
    "left_after": pl.when(_LEFT_WAITING & c("reason").ne_missing("after_tokens")).then(_LASTED_S),
    "stayed_for": pl.when(~_LEFT_WAITING).then(pl.coalesce(_FIRST_TEXT_S, _LASTED_S)),
}


@dataclass(frozen=True)
class Tally:
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    pieces: defaultdict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))

    def count(self, name: str) -> int:
        return int(self.sums[name])

    def sample(self, *names: str) -> Floats:
        return np.concatenate([np.empty(0), *(piece for name in names for piece in self.pieces[name])])


def pool(tallies: Iterable[Tally]) -> Tally:
    pooled = Tally()
    for tally in tallies:
        for name, value in tally.sums.items():
            pooled.sums[name] += value
        for name, pieces in tally.pieces.items():
            pooled.pieces[name] += pieces
    return pooled


def tally_requests(requests: pl.DataFrame, scenario: Scenario) -> dict[tuple[str, bool], Tally]:
    """A tally for each client, with its paced requests apart: the key is (client, paced)."""
    too_slow = missed(scenario.targets)
    jobs = [name for name, client in scenario.clients.items() if client.batch]  # their items wait their turn by design
    sums = _SUMS | {
        "good": COMPLETED & ~too_slow,
        "judged": COMPLETED | FAILED | _OUT_OF_PATIENCE | too_slow,
        "late": (c("start_lag_s") > LATE_S) & (c("outcome") != "dropped") & ~of_clients(jobs),
    }
    tallies: defaultdict[tuple[str, bool], Tally] = defaultdict(Tally)
    for part in requests.iter_slices(SLICE_ROWS):
        measured = anatomy.with_split(part.filter(c("phase") == "measure"))
        columns = measured.select("client", "paced", **sums, **_SAMPLES)
        for key, rows in columns.partition_by("client", "paced", as_dict=True, include_key=False).items():
            tally = tallies[str(key[0]), bool(key[1])]
            for name in sums:
                tally.sums[name] += rows[name].sum()  # type: ignore[operator]
            for name in _SAMPLES:
                tally.pieces[name].append(rows[name].drop_nulls().to_numpy())
    return dict(tallies)
