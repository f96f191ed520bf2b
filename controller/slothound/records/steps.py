"""What a capacity search knew when it began a step. It is kept with the step's attempt."""

import re

from msgspec import Struct

CONTEXT_ERROR = re.compile(r"context (?:size|length|window)|kv cache|exceed_context", re.IGNORECASE)


class IdleSpeed(Struct, frozen=True):
    """Measured on the idle server, before the search."""

    slots: int | None  # as the server reports them, or else as many requests as it was seen to serve at once
    prefill: list[tuple[int, float]]  # a prompt's tokens, and the seconds to its first token; the shortest first
    decode: list[tuple[int, float]]  # requests at once, and the seconds per token of each; the fewest first
    prefills_block: bool | None = None  # two prompts at once take about as long as one after the other
    server_prefill: list[tuple[int, float]] = []  # by the server's own timings, so without our delays or the network's


class AloneTrial(Struct, frozen=True):
    """In place of the workload, the step sends one of its longer requests a few times, one at a time."""

    figure: str  # ttft, tpot or total
    limit_s: float
    longer_share: float  # of the workload's prompts, those that are at least as long


class StepPlan(Struct, frozen=True):
    speed: IdleSpeed | None = None  # None where the searched key is not the load, or the measurement failed
    alone: AloneTrial | None = None

    def load_explains(self, error: str) -> bool:
        """Requests that each fit alone can overflow a shared context together. That is a limit, and no fault."""
        return bool(self.speed and not self.alone and CONTEXT_ERROR.search(error))
