"""Slots that divide one context between them, as llama-server's and the simulator's do."""

import math
from typing import NamedTuple

from slothound.servers.launch.llama_server import CONTEXT_STEP
from slothound.servers.tuning.demand import WorkloadDemand
from slothound.servers.tuning.settings import HIGHER, LOWER, TunableSetting, around, doublings

_LEAST_BATCH, _MOST_BATCH = 64, 8192  # some builds of llama-server raise a smaller one to 64
_USABLE_TOKENS = 2048  # that a slot keeps however short the workload's requests are, since real ones vary more


class SlotLayout(NamedTuple):
    slots: int
    context: int  # of all slots together
    shared: bool = False  # a request may use all of it, as far as the others leave it free

    @property
    def slot_context(self) -> int:
        return self.context if self.shared else self.context // self.slots

    def divides_like(self, other: "SlotLayout") -> bool:
        return (self.slots, self.shared) == (other.slots, other.shared)


def slots_setting(key: str, slots: int, demand: WorkloadDemand) -> TunableSetting:
    """More slots than requests would stay idle."""
    values = around(slots, [] if demand.slots else doublings(1, 2 * demand.requests - 1))
    return TunableSetting(key, slots, values, {"queue": HIGHER, "decode": LOWER})


def batch_setting(key: str, batch: int, tokens: int, demand: WorkloadDemand) -> TunableSetting:
    """A batch that holds the largest request, of `tokens`, reads it as any larger one does."""
    steps = doublings(_LEAST_BATCH, min(_MOST_BATCH, tokens if tokens < batch else 2 * tokens))
    values = around(batch, (step for step in steps if demand.generates or step >= tokens))
    return TunableSetting(key, batch, values, {"freeze": LOWER, "prefill": HIGHER})


def slot_tokens(baseline: SlotLayout, demand: WorkloadDemand) -> int:
    """What each slot must hold. No more than it does in the baseline, which would change the requests that are sent."""
    return min(demand.tokens, baseline.slot_context) if demand.tokens else baseline.context // baseline.slots


def with_room(wanted: SlotLayout, baseline: SlotLayout, demand: WorkloadDemand) -> SlotLayout:
    """Gives other slots than the baseline's the context in which each can hold the largest request at once."""
    if wanted.divides_like(baseline):
        return wanted
    tokens = slot_tokens(baseline, demand)
    if not demand.tokens or demand.tokens > tokens:  # the requests are sized from the context, so it must not grow
        return wanted._replace(context=wanted.slots * tokens)
    usable = min(baseline.context // baseline.slots, _USABLE_TOKENS)
    return wanted._replace(context=max(wanted.slots * max(padded(tokens), usable), wanted.context))


def padded(tokens: int) -> int:
    return math.ceil(tokens / CONTEXT_STEP) * CONTEXT_STEP


def too_small(layout: SlotLayout, baseline: SlotLayout, demand: WorkloadDemand) -> str | None:
    """For slots that divide a context which the user has fixed. A smaller one that the user asks for is tried."""
    needed = slot_tokens(baseline, demand)
    if layout.slot_context >= needed or layout.divides_like(baseline):
        return None
    return (
        f"each slot would hold {layout.slot_context:,} tokens of the pinned context, and the workload needs {needed:,}"
    )
