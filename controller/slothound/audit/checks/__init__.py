"""The checks, in the order in which they run. Each is a function of the context, marked with `@asks`."""

from slothound.audit.checks.buffered_disconnect import when_busy, when_polled_fast, when_quiet
from slothound.audit.checks.concurrency import concurrency
from slothound.audit.checks.context_overcommit import context_overcommit
from slothound.audit.checks.duration_cap import duration_cap
from slothound.audit.checks.prefill_freeze import prefill_blocks_streams
from slothound.audit.checks.prefill_retry import retry_during_prefill
from slothound.audit.checks.prompt_cache import prompt_cache
from slothound.audit.checks.prompt_truncation import prompt_truncation
from slothound.audit.checks.queued_disconnect import queued_disconnect
from slothound.audit.checks.slow_readers import lazy_reader, stalled_reader, thread_exhaustion
from slothound.audit.checks.stream_buffering import stream_buffering
from slothound.audit.checks.stream_disconnect import prefill_disconnect, stream_disconnect

DISCONNECT_CHECKS = {  # a whole audit needs a verdict from one of these
    "stream-disconnect": stream_disconnect,
    "prefill-disconnect": prefill_disconnect,
    "queued-disconnect": queued_disconnect,
    "buffered-disconnect-quiet": when_quiet,
    "buffered-disconnect-busy": when_busy,
    "monitoring-starves-cancel": when_polled_fast,
}
LOAD_CHECKS = {  # of long prompts and many requests; an old baseline lacks them all
    "prompt-cache": prompt_cache,
    "retry-during-prefill": retry_during_prefill,
    "concurrency": concurrency,
    "prompt-truncation": prompt_truncation,
    "prefill-blocks-streams": prefill_blocks_streams,
    "context-overcommit": context_overcommit,  # last, since it may bring the server down
}
CHECKS = DISCONNECT_CHECKS | {
    "lazy-reader": lazy_reader,
    "stalled-reader": stalled_reader,
    "stream-buffering": stream_buffering,
    "thread-exhaustion": thread_exhaustion,
    "duration-cap": duration_cap,
    **LOAD_CHECKS,
}
