"""Every figure of a cell's summary, once: its name, unit, label and better direction.

Gates, `compare`, the reports and InfluxDB all read this table. It imports nothing of slothound, so that a scenario's
gates are checked without loading the analysis. To add a figure, give it a line here and a `@formula` of the same name
in analysis/figures/formulas.py.

A path is a figure's name, for the whole cell, or `clients.NAME.` and the name, for one client.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any, Final, Literal, NamedTuple, get_args

CONFIDENCE = 0.95
PERCENTILES = (50, 95, 99)

RateUnit = Literal["tokens/s", "requests/s", "per second"]
ShareUnit = Literal["share of requests", "share of slot time", "share of stream time", "share of tokens"]
FigureUnit = Literal["seconds", "bytes", "cores", "number", "verdict", RateUnit, ShareUnit]
FigureLevel = Literal["cell", "client"]
SLOT_SHARE: Final = "share of slot time"


class FigureSpec(NamedTuple):
    name: str
    unit: FigureUnit
    label: str = ""  # in a sentence; by default, the name
    better: Literal["lower", "higher"] = "lower"
    headline: FigureLevel | None = None  # cells are compared by it: as a whole, or client by client
    chart: str = ""  # the title under which a sweep draws a headline figure
    only: FigureLevel | None = None  # by default, a cell and each of its clients both have it
    needs_verdict: bool = False  # zero means nothing where a leak would not have shown
    by_cause: bool = False  # its name is followed by that of a client: `stalled_by.agent`

    @property
    def is_share(self) -> bool:
        return self.unit.startswith("share")

    @property
    def is_rate(self) -> bool:
        return self.unit in get_args(RateUnit)


def _each(names: str, unit: FigureUnit, under: str = "", **rest: Any) -> list[FigureSpec]:
    return [FigureSpec(under + name, unit, **rest) for name in names.split()]


_GOODPUT = "Goodput: tokens of answers delivered within any targets"
_FAILED = "Requests that failed or timed out"
_LOST = "Prompt tokens that could have come from the cache, and did not"
_TIMES = ("ttft", "first_answer", "first_shown", "total", "tpot", "gap", "start_lag", "time_to_rejection")
# Headline figures are reported in this order.
_LABELLED = [
    FigureSpec("leaked_share", SLOT_SHARE, "leaked slot time", "lower", "cell", "Leaked slot time", needs_verdict=True),
    FigureSpec("tokens_per_s", "tokens/s", "throughput", "higher", "cell", "Throughput"),
    FigureSpec("goodput_tokens_per_s", "tokens/s", "goodput", "higher", "cell", _GOODPUT),
    FigureSpec("inputs_per_s", "per second", "rate of inputs", "higher", "cell", "Inputs embedded or reranked"),
    FigureSpec("goodput_requests_per_s", "requests/s", "rate of good requests", "higher", "cell"),
    FigureSpec("error_share", "share of requests", "share failed or timed out", "lower", "cell", _FAILED),
    FigureSpec("recovery.time_s", "seconds", "time to recover", "lower", "cell", only="cell"),
    FigureSpec("good_share", "share of requests", "share of good requests", "higher", "cell"),
    FigureSpec("job.completion_s", "seconds", "job time", "lower", "client", only="client"),
    FigureSpec("ttft.p50", "seconds", "median TTFT", "lower", "client", "Median time to first token"),
    FigureSpec("ttft.p95", "seconds", "p95 TTFT", "lower", "client", "p95 time to first token"),
    FigureSpec("total.p50", "seconds", "median total time", "lower", "client", "Median time to the whole answer"),
    FigureSpec("total.p95", "seconds", "p95 total time", "lower", "client", "p95 time to the whole answer"),
    FigureSpec("tpot.p50", "seconds", "median time per token", "lower", "client"),
    FigureSpec("cache.lost_share", "share of tokens", "share of reusable tokens read again", "lower", "client", _LOST),
    FigureSpec("freeze.longest_s", "seconds", "longest freeze", "lower", "client", "Longest freeze during a prefill"),
    FigureSpec("stalled_by", "seconds", "time stalled by", only="client", by_cause=True),
    FigureSpec("tpot.p95", "seconds", "p95 time per token"),
    FigureSpec("gap.max", "seconds", "longest gap"),
]
_UNLABELLED = [
    FigureSpec("requests_per_s", "per second", better="higher"),
    FigureSpec("stalled_s", "seconds"),
    *_each("requests stalls late_starts dropped_starts retries cache_hits hang_ups filtered_answers", "number"),
    *_each("rejected_share backpressure_share", "share of requests"),
    *_each("cached_share cost.unread_share", "share of tokens"),
    *_each("n reusable_tokens lost_tokens misses", "number", "cache."),
    *_each("cached_tokens kept_turns", "number", "cache.", better="higher"),
    *_each("lost_prefill_s later_wait_s", "seconds", "cache."),
    *(figure for time in _TIMES for figure in _each("p50 p95 p99 max", "seconds", f"{time}.")),
    *(figure for time in _TIMES for figure in _each("n failures", "number", f"{time}.")),
    *_each("completed abandoned timed_out truncated rejected", "number", "outcomes."),
    *_each("server_error connect_error cut lost dropped", "number", "outcomes."),
    *_each("n asked_tokens counted_tokens", "number", "short_answers."),
    *_each("n asked_tokens counted_tokens", "number", "cut_prompts."),
    *_each("prompt_tokens tokens_generated tokens_read price unread_price", "number", "cost."),
    *_each("retrieval_s connect_s queue_s prefill_s decode_s delivery_s client_s", "seconds", "time_split."),
    *_each("queue_s others_prefill_s own_prefill_s", "seconds", "first_token_wait."),
    *_each("time_split.n first_token_wait.n freeze.stalls", "number"),
    FigureSpec("freeze.total_s", "seconds"),
    FigureSpec("freeze.share", "share of stream time"),
    *_each("serving blocked foreign idle unobserved", SLOT_SHARE, "states."),
    FigureSpec("verdict", "verdict", needs_verdict=True),
    *_each("orphaned_share states.orphaned states.pinned states.stuck", SLOT_SHARE, needs_verdict=True),
    *_each("leaked_s orphaned_prefill_s", "seconds", needs_verdict=True),
    *_each("leaked_requests unproven_requests stuck_requests cancelled_requests", "number", needs_verdict=True),
    *_each("tokens_for_nobody context_for_nobody release_lag.n release_lag.failures", "number", needs_verdict=True),
    *_each("p50 p95 p99 max", "seconds", "release_lag.", needs_verdict=True),
    FigureSpec("job.tokens_per_s", "tokens/s", better="higher", only="client"),
    FigureSpec("job.items_per_s", "per second", better="higher", only="client"),
    *_each("job.items job.completed abandonment.n abandonment.left", "number", only="client"),
    *_each("n prompt_tokens uncached_tokens hung_up", "number", "long_prefills.", only="client"),
    FigureSpec("long_prefills.mean_s", "seconds", only="client"),
    FigureSpec("abandonment.left_share", "share of requests", only="client"),
    *_each("half_left_s bend_s", "seconds", "abandonment.", only="client"),
    *_each("queue.mean queue.max generator.workers", "number", only="cell"),
    *_each("server.cpu_mean generator.cpu_peak", "cores", only="cell"),
    *_each("time_to_idle_s recovery.observed_s", "seconds", only="cell"),
    *_each("loop_delay_mean_s loop_delay_max_s", "seconds", "generator.", only="cell"),
    *_each("server.rss_peak_bytes server.free_min_bytes generator.rss_peak_bytes", "bytes", only="cell"),
]
FIGURES = {figure.name: figure for figure in _LABELLED}
FIGURES |= {figure.name: figure for figure in _UNLABELLED if figure.name not in FIGURES}


def split_path(path: str) -> tuple[str | None, str]:
    """The client, or None for the whole cell, and the figure's name."""
    if not path.startswith("clients."):
        return None, path
    client, _, name = path.removeprefix("clients.").partition(".")
    return client, name


def figure_spec(path: str) -> FigureSpec:
    """Raises KeyError for a name that the table lacks."""
    name = split_path(path)[1]
    mapped = FIGURES.get(name.partition(".")[0])
    return mapped if mapped and mapped.by_cause else FIGURES[name]


def figure_label(path: str) -> str:
    client, name = split_path(path)
    spec = figure_spec(path)
    cause = f" {name.partition('.')[2]}" if spec.by_cause else ""
    return ("" if client is None else f"{client}'s ") + (spec.label or name) + cause


def headline_figures(level: FigureLevel) -> list[FigureSpec]:
    return [figure for figure in FIGURES.values() if figure.headline == level]


def figure_paths(clients: Iterable[str], causes: Collection[str] = ()) -> set[str]:
    """`causes` are the clients that a figure `by_cause` may name."""
    of_cell = {name for name, figure in FIGURES.items() if figure.only != "client"}
    own = [name for name, figure in FIGURES.items() if figure.only != "cell" and not figure.by_cause]
    own += [f"{name}.{cause}" for name, figure in FIGURES.items() if figure.by_cause for cause in causes]
    return of_cell | {f"clients.{each}.{name}" for each in clients for name in own}


def samples_needed(percentile: float) -> int:
    """The fewest samples at which the percentile's confidence interval closes: 6 for p50, 72 for p95, 368 for p99."""
    share = max(percentile, 100 - percentile) / 100
    return math.ceil(math.log((1 - CONFIDENCE) / 2) / math.log(share))
