"""The experiment behind the two slow-reader checks: does the slot come free while its reader is far behind?

Socket buffers take a short answer whole, and then even a server that waits for its readers frees the slot. So a pass
needs an answer that is larger than the buffers. A shorter one can still prove a failure.
"""

import math
import sys

from slothound.audit import remedies
from slothound.audit.experiments.calibration import require_full_length
from slothound.audit.experiments.concurrency import has_one_slot, measure_concurrency
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at
from slothound.audit.experiments.sizing import GRACE_S, max_output
from slothound.audit.model import Conclusion, Skipped, Unknown
from slothound.formatting import seconds, size

# To a reader with a 4 KiB buffer, Linux blocks a write after about 105 kB. macOS may grow the buffer to 512 KiB.
FILL_BYTES = 160_000 if sys.platform == "linux" else 700_000
_SENDER_BYTES = 150_000  # allowed for the server's own send buffer, on top of what the reader's was measured to take
QUICK_S = 15  # without --thorough, the longest that an answer may take
SHORT_TOKENS = 120
SLOWDOWN = 3  # an answer that takes this many times its measured time was held up
SMALL_BUFFERS = "Run the audit from another machine, over the network, where socket buffers hide less"


def fill_tokens(audit: AuditContext) -> int:
    return math.ceil(max(FILL_BYTES, audit.options.hidden_bytes + _SENDER_BYTES) / audit.sizing.bytes_per_token)


def require_room_to_fill(audit: AuditContext) -> None:
    tokens, context = fill_tokens(audit), audit.sizing.slot_context
    if tokens > (most := max_output(context)):
        raise Unknown(
            f"filling a socket's buffers takes {tokens:,} tokens, and the audit can ask for only {most:,}",
            "Give each slot more context" if context else "Audit a server that tells its context in /props",
        )


def check_slow_reader(audit: AuditContext, kind: str) -> Conclusion:
    sizing, rate = audit.sizing, audit.sizing.tokens_per_s
    if not audit.evidence.polled:  # the reader then shares the server with the evidence's own requests
        rate = min(rate, measure_concurrency(audit).tokens_per_s)
    fill = fill_tokens(audit)
    quick = audit.options.thorough or fill / rate <= QUICK_S
    slow = f"filling a socket's buffers takes {seconds(fill / rate)} at this speed. Use --thorough"
    if not quick and SHORT_TOKENS / rate > QUICK_S:
        raise Skipped(slow)
    tokens = min(fill if quick else SHORT_TOKENS, max_output(sizing.slot_context))
    due_s = sizing.startup_s() + SLOWDOWN * tokens / rate + GRACE_S
    result = _run(audit, kind, tokens, due_s)
    reader = result.expect(kind, "cut", "completed", "truncated")[0]
    if not audit.evidence.per_request:
        audit.require_no_other_traffic(result)
    slot = audit.evidence.read_slow_reader(result, reader, due_s)
    who = "A reader that stopped" if kind == "stalled" else f"A reader of {_pace(audit):.2g} tokens/s"
    read = {"answer_bytes": round(tokens * sizing.bytes_per_token), "tokens_read": reader.frames}
    slot = slot._replace(figures={**slot.figures, **read})
    if slot.free_at is None:
        return audit.conclude(slot, f"{who} {slot.clause}", *remedies.SLOW_READER)
    answer = size(tokens * sizing.bytes_per_token)
    if tokens < fill:
        require_room_to_fill(audit)
        raise Skipped(f"the slot came free with an answer of {answer}, but buffers can hide that much, and {slow}")
    require_full_length(audit, tokens)
    if not reader.backpressure or closed_at(reader) < slot.free_at:
        raise Unknown("the reader's receive window never closed, so nothing pressed on the server", SMALL_BUFFERS)
    return audit.conclude(slot, f"{who} {slot.clause}. It had read {reader.frames:,} of {tokens:,} tokens ({answer})")


def _pace(audit: AuditContext) -> float:
    return min(2, audit.sizing.tokens_per_s / 20)


def _run(audit: AuditContext, kind: str, tokens: int, due_s: float) -> ExperimentResult:
    together = audit.evidence.per_request and not has_one_slot(audit)
    due_s *= 2 if together else 1  # they share the server's speed
    keys = {"timeouts": {"total": due_s + 30}, "users": audit.evidence.requests_needed()}
    readers = {
        "lazy": one_request("lazy", tokens, None, tokens_per_s=_pace(audit), **keys),
        "stalled": one_request("stalled", tokens, None, after_tokens=1, **keys),
    }
    name, clients = ("slow-readers", readers) if together else (f"{kind}-reader", {kind: readers[kind]})
    observers, duration_s, stop_when = audit.evidence.observe_slow_readers(due_s)
    reused = name in audit.results
    result = audit.run(Experiment(name, clients | observers, duration_s, stop_when, patience_s=due_s))
    if not reused:
        audit.evidence.wait_for_idle(result)
    return result
