"""The checks, in the order in which they run. Each is a function of the context, marked with `@asks`."""

from slothound.audit.checks.buffered_disconnect import when_busy, when_polled_fast, when_quiet
from slothound.audit.checks.duration_cap import duration_cap
from slothound.audit.checks.queued_disconnect import queued_disconnect
from slothound.audit.checks.slow_readers import lazy_reader, stalled_reader, thread_exhaustion
from slothound.audit.checks.stream_buffering import stream_buffering
from slothound.audit.checks.stream_disconnect import prefill_disconnect, stream_disconnect
from slothound.audit.experiments.context import AuditCheck

DISCONNECT_CHECKS = {  # a whole audit needs a verdict from one of these
    "stream-disconnect": stream_disconnect,
    "prefill-disconnect": prefill_disconnect,
    "queued-disconnect": queued_disconnect,
    "buffered-disconnect-quiet": when_quiet,
    "buffered-disconnect-busy": when_busy,
    "monitoring-starves-cancel": when_polled_fast,
}
LOAD_CHECKS: dict[str, AuditCheck] = {}
CHECKS = DISCONNECT_CHECKS | {
    "lazy-reader": lazy_reader,
    "stalled-reader": stalled_reader,
    "stream-buffering": stream_buffering,
    "thread-exhaustion": thread_exhaustion,
    "duration-cap": duration_cap,
}
