"""The checks, in the order in which they run. Each module has a `QUESTION`, and a `check(audit)` that answers it."""

from typing import Protocol

from slothound.audit.checks import (
    buffered_disconnect_busy,
    buffered_disconnect_quiet,
    duration_cap,
    lazy_reader,
    monitoring_starves_cancel,
    prefill_disconnect,
    queued_disconnect,
    stalled_reader,
    stream_buffering,
    stream_disconnect,
    thread_exhaustion,
)
from slothound.audit.experiments.context import AuditContext
from slothound.audit.model import Conclusion


class AuditCheck(Protocol):
    QUESTION: str

    def check(self, audit: AuditContext) -> Conclusion: ...


DISCONNECT_CHECKS: dict[str, AuditCheck] = {  # a whole audit needs a verdict from one of these
    "stream-disconnect": stream_disconnect,
    "prefill-disconnect": prefill_disconnect,
    "queued-disconnect": queued_disconnect,
    "buffered-disconnect-quiet": buffered_disconnect_quiet,
    "buffered-disconnect-busy": buffered_disconnect_busy,
    "monitoring-starves-cancel": monitoring_starves_cancel,
}
CHECKS: dict[str, AuditCheck] = DISCONNECT_CHECKS | {
    "lazy-reader": lazy_reader,
    "stalled-reader": stalled_reader,
    "stream-buffering": stream_buffering,
    "thread-exhaustion": thread_exhaustion,
    "duration-cap": duration_cap,
}
