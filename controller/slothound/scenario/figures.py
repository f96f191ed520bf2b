"""The figures of a cell's summary that a gate may name, as dotted paths.

They are listed here so that a scenario can be checked without loading the analysis. A test ties them to its types.
"""

import math
from collections.abc import Iterable

CONFIDENCE = 0.95
PERCENTILES = (50, 95, 99)


def _under(parent: str, names: str) -> list[str]:
    return [f"{parent}.{name}" for name in names.split()]


_BLOCKS = "ttft first_answer first_shown total tpot gap start_lag time_to_rejection release_lag"
_SCALARS = """
    requests tokens_per_s requests_per_s goodput_tokens_per_s goodput_requests_per_s good_share error_share
    rejected_share stalls stalled_s late_starts dropped_starts retries cache_hits cached_share backpressure_share
    leaked_share leaked_s orphaned_share orphaned_prefill_s leaked_requests hang_ups tokens_for_nobody
    context_for_nobody unproven_requests stuck_requests cancelled_requests filtered_answers verdict
"""
_SHARED = (
    *_SCALARS.split(),
    *_under("short_answers", "n asked_tokens counted_tokens"),
    *_under("cut_prompts", "n asked_tokens counted_tokens"),
    *(path for block in _BLOCKS.split() for path in _under(block, "p50 p95 p99 max n failures")),
    *_under("outcomes", "completed abandoned timed_out truncated rejected server_error connect_error cut lost dropped"),
    *_under("states", "serving orphaned pinned stuck foreign idle unobserved"),
    *_under("cost", "prompt_tokens tokens_generated tokens_read unread_share price unread_price"),
    *_under("time_split", "n retrieval_s connect_s queue_s prefill_s decode_s delivery_s client_s"),
)
_CLIENT = (
    *_under("job", "items completed completion_s items_per_s tokens_per_s"),
    *_under("abandonment", "n left left_share half_left_s bend_s"),
)
_CELL = (
    "time_to_idle_s",
    *_under("queue", "mean max"),
    *_under("recovery", "time_s observed_s"),
    *_under("server", "rss_peak_bytes cpu_mean free_min_bytes"),
    *_under("generator", "workers cpu_peak loop_delay_mean_s loop_delay_max_s rss_peak_bytes"),
)


def figure_paths(clients: Iterable[str]) -> set[str]:
    return {*_SHARED, *_CELL, *(f"clients.{name}.{path}" for name in clients for path in (*_SHARED, *_CLIENT))}


def samples_needed(percentile: float) -> int:
    """The fewest samples at which the percentile's confidence interval closes: 6 for p50, 72 for p95, 368 for p99."""
    share = max(percentile, 100 - percentile) / 100
    return math.ceil(math.log((1 - CONFIDENCE) / 2) / math.log(share))
