"""How long an audit's checks will take, from the server's measured speed. It is only said, and decides nothing."""

from typing import NamedTuple

from slothound.audit.checks import slow_readers
from slothound.audit.checks.context_overcommit import FILL_ALL_S, OVERCOMMIT_LIMIT_S
from slothound.audit.checks.prompt_truncation import TRUNCATION_LIMIT_S
from slothound.audit.experiments.calibration import CAP_S, THOROUGH_CAP_S
from slothound.audit.experiments.context import AuditContext
from slothound.control.probes.pace_clients import PROMPT_TOKENS


class _Cost(NamedTuple):
    fixed_s: float
    prompts: float = 0  # the prefills that it waits for, counted in short prompts
    hang_ups: int = 0  # experiments after which, with no polls, the audit has to find out when the server is idle


_COSTS = {
    "stream-disconnect": _Cost(7.5, 13, 2),
    "prefill-disconnect": _Cost(10, 19, 2),
    "queued-disconnect": _Cost(15, 21, 2),
    "buffered-disconnect-quiet": _Cost(3.5, 3, 1),
    "buffered-disconnect-busy": _Cost(12, 14, 1),
    "monitoring-starves-cancel": _Cost(8, 6),
    "lazy-reader": _Cost(2, 1, 1),
    "stalled-reader": _Cost(0, 0, 1),
    "stream-buffering": _Cost(0),
    "thread-exhaustion": _Cost(0),
    "duration-cap": _Cost(0),
    "prompt-cache": _Cost(1, 30),
    "retry-during-prefill": _Cost(6, 6, 2),
    "concurrency": _Cost(1, 8),
    "prompt-truncation": _Cost(0.5, 1),
    "prefill-blocks-streams": _Cost(5.5, 4),
    "context-overcommit": _Cost(0),
}
_OTHER = _Cost(5)
_NEED_TWO_SLOTS = ("buffered-disconnect-busy", "prefill-blocks-streams", "context-overcommit")
_IDLE_WAIT_S = 5
_LONG_PROMPT_COST = 1.5  # of a token far into a prompt, against one at its start
_STEADYING_S = 60  # so much of the plan has to pass before its error counts half


def planned_s(audit: AuditContext, slots: int | None) -> dict[str, float]:
    """For each check that is to run."""
    prompt_s, polled = audit.sizing.first_token_s, audit.evidence.polled
    idle_wait_s = 0 if polled else _IDLE_WAIT_S + 3 * min(slots or 4, 4) * prompt_s
    long_s, plan = _long_parts_s(audit, slots or 4), {}
    for name in audit.options.checks:
        cost = _COSTS.get(name, _OTHER)
        applies = not (slots == 1 and name in _NEED_TWO_SLOTS) and (polled or name != "monitoring-starves-cancel")
        plan[name] = applies * (
            cost.fixed_s + cost.prompts * prompt_s + cost.hang_ups * idle_wait_s + long_s.get(name, 0)
        )
    return plan


def _long_parts_s(audit: AuditContext, slots: int) -> dict[str, float]:
    """What grows with the server's speed and context, and is left out where it would take too long."""
    sizing, facts, thorough = audit.sizing, audit.facts, audit.options.thorough

    def within(seconds: float, limit_s: float, otherwise_s: float = 0) -> float:
        return seconds if thorough or seconds <= limit_s else otherwise_s

    fill_s = slow_readers.fill_tokens(audit) / sizing.tokens_per_s
    short_s = within(slow_readers.SHORT_TOKENS / sizing.tokens_per_s, slow_readers.QUICK_S)
    reader_s = within(fill_s, slow_readers.QUICK_S, short_s)
    context_s = _LONG_PROMPT_COST * sizing.first_token_s * (sizing.slot_context or 4096) / PROMPT_TOKENS
    parts = {
        "lazy-reader": reader_s * (1 + audit.evidence.per_request),  # then the two share the server
        "stalled-reader": reader_s * (not audit.evidence.per_request),
        "duration-cap": THOROUGH_CAP_S if thorough else CAP_S,
        "prompt-truncation": 0 if audit.evidence.polled else within(context_s, TRUNCATION_LIMIT_S),
    }
    if facts.command or audit.options.disruptive:
        parts["thread-exhaustion"] = within((slots + 4) * fill_s, slow_readers.MANY_QUICK_S)
        parts["context-overcommit"] = within(slots * context_s, FILL_ALL_S, within(context_s, OVERCOMMIT_LIMIT_S))
    return parts


def left_s(plan: dict[str, float], done: int, spent_s: float) -> float:
    """After so many checks, which took `spent_s`: the rest of the plan, corrected by how it has held so far."""
    seconds = list(plan.values())
    return sum(seconds[done:]) * (spent_s + _STEADYING_S) / (sum(seconds[:done]) + _STEADYING_S)


def roughly(seconds: float) -> str:
    return f"{max(5, 5 * round(seconds / 5))} s" if seconds < 112 else f"{round(seconds / 30) / 2:g} min"
