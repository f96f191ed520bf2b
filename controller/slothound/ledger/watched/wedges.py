"""Decides when a server has work, makes no progress, and still says that it is healthy.

A long prefill also shows no progress, and may keep /slots from answering. So on top of the time that any server gets,
it gets what its requests' prompts could take on a slow machine.
"""

import math

from slothound.ledger.pinned_slots import SLOWEST_PREFILL
from slothound.ledger.watched.connections import ConnectionTable
from slothound.ledger.watched.stays import ServerObservation, Stay
from slothound.records.types import ServerFacts, SlotSample
from slothound.scenario.target import HANG_TIMEOUT_S

_USUAL_BATCH, _LONGEST_BATCH = 2048, 8192  # tokens; the first is llama-server's default
_UNKNOWN_CONTEXT = 32768
_IDLE_CORES, _WORKING_CORES = 0.02, 0.3
_BUSY_MARGIN = 4  # a CPU that is busy may be a slow one at work, or may spin
_QUICK_POLL_S = 0.25


class WedgeDetector:
    def __init__(self, server: ServerFacts) -> None:
        self._context = server.slot_context or _UNKNOWN_CONTEXT
        self.since_at = math.inf  # there has been work and no progress since then
        self._prompt_bytes = 0  # the most that the server has had in hand since then
        self._worked = False  # its CPU is known to show its work
        self._unseen_tokens = math.inf
        self._cpu_used = False
        self._in_prefill = True

    def progress(self, at: float) -> None:
        self.since_at, self._prompt_bytes, self._cpu_used = at, 0, False

    def add_sockets(self, table: ConnectionTable, cores: float | None, *, direct: bool) -> None:
        pending = (each for each in (*table.listed, *table.ended) if each.progress != "status" and not each.over)
        self._prompt_bytes = max(self._prompt_bytes, sum(each.row.received_bytes or 0 for each in pending))
        self._worked |= (cores or 0) >= _WORKING_CORES
        self._cpu_used |= (cores or 0) >= _WORKING_CORES
        # A request can still be there unseen: one that was reset at once, or that came another way.
        self._unseen_tokens = 0 if direct and not self._cpu_used else _USUAL_BATCH

    def add(
        self, before: ServerObservation | None, now: ServerObservation, stays: list[Stay], table: ConnectionTable
    ) -> None:
        idle_cpu = now.cores is not None and now.cores < _IDLE_CORES
        if not (stays or now.queued) or before is None:
            moved = True
        elif now.slots:
            moved = any(_moved(was, slot, idle_cpu) for was, slot in zip(before.slots, now.slots, strict=False))
            moved |= not before.slots or not (before.running or before.queued)
        else:  # only a CPU that has stopped tells a wedge from an answer that is sent at its end
            answering = (each.progress == "answered" and each.active(before.at) for each in table.listed)
            moved = not (idle_cpu and self._worked) or any(answering)
        # Quick answers show that no long batch is under way, and short ones would show in the CPU's use.
        stopped = now.at - now.sent_at < _QUICK_POLL_S and idle_cpu and bool(now.slots)
        self._in_prefill = not stopped and any(stay.tokens_per_s is None for stay in stays)
        if moved:
            self.progress(now.at)

    def wedged(self, at: float, *, blocked: bool) -> bool:
        """`blocked`: a poll has had no answer."""
        tokens = min(self._prompt_bytes or self._unseen_tokens, _LONGEST_BATCH if blocked else self._context)
        prefill_s = tokens / SLOWEST_PREFILL * (_BUSY_MARGIN if self._cpu_used else 1)
        return at - self.since_at > HANG_TIMEOUT_S + (prefill_s if blocked or self._in_prefill else 0)


def _moved(was: SlotSample, slot: SlotSample, idle_cpu: bool) -> bool:
    """A wedged server may take new tasks too, but an embedding never has a count."""
    counted = bool(slot.decoded or slot.prefilled) and (was.decoded, was.prefilled) != (slot.decoded, slot.prefilled)
    return counted or (was.task != slot.task and not idle_cpu)
