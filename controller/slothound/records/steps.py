"""What a capacity search knew when it began a step. It is kept with the step's attempt."""

from msgspec import Struct


class ServerSpeed(Struct, frozen=True):
    """Measured on the idle server, before the search."""

    slots: int | None  # as the server reports them, or else as many requests as it was seen to serve at once
    prefill: list[tuple[int, float]]  # a prompt's tokens, and the seconds to its first token; the shortest first
    decode: list[tuple[int, float]]  # requests at once, and the seconds per token of each; the fewest first


class StepPlan(Struct, frozen=True):
    speed: ServerSpeed | None = None  # None where the searched key is not the load, or the measurement failed
    alone: str | None = None  # the gate that this step tries with one request at a time, in place of the workload
