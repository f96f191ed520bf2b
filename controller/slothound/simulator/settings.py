"""What a simulated server is like: its size, its speed and how it treats clients that hang up or lag."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from slothound.errors import BadInput
from slothound.simulator import PROFILES, SimulatorProfile
from slothound.text import one_line

_Positive = Annotated[float, Meta(gt=0)]
_NotNegative = Annotated[float, Meta(ge=0)]


class SimulatorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    profile: SimulatorProfile = "llama-server"
    parallel: Annotated[int, Meta(ge=1, le=65536)] = 4
    ctx_size: Annotated[int, Meta(ge=1)] = 32768  # split across the slots
    tokens_per_s: _Positive = 100  # of one slot alone
    slowdown: _NotNegative = 0.1  # a slot's rate is tokens_per_s / (1 + slowdown × the other slots that decode)
    prefill_tokens_per_s: _Positive = 5000
    batch_size: Annotated[int, Meta(ge=1)] | None = None  # with one, each batch of a prefill blocks the other slots
    batch_cost_s: _NotNegative = 0  # added to each such batch, so that small ones slow a prefill
    memory_tokens: Annotated[int, Meta(ge=1)] | None = None  # with a larger ctx_size than this, it fails to start
    first_token_s: _NotNegative = 0  # added to every prefill
    timeout_s: _Positive = 600  # for one blocked write, as llama-server's --timeout
    cap_s: _Positive | None = None  # on a stream's duration, from the moment it gets a slot
    max_queue: Annotated[int, Meta(ge=0)] | None = None
    stall_every: Annotated[int, Meta(ge=1)] | None = None  # tokens between pauses of stall_s
    stall_s: _NotNegative = 0
    reasoning_tokens: Annotated[int, Meta(ge=0)] = 0  # at the start of each chat answer
    host_cache_tokens: Annotated[int, Meta(ge=0)] = 0  # of prompts that are kept outside the slots
    slots: bool = True
    metrics: bool = True

    @property
    def slot_ctx(self) -> int:
        return self.ctx_size // self.parallel


def checked_settings(values: Mapping[str, object]) -> SimulatorSettings:
    """Settings from a user's values. The constructor alone checks neither types nor ranges."""
    try:
        return msgspec.convert(values, SimulatorSettings)
    except msgspec.ValidationError as error:
        names = ", ".join(SimulatorSettings.__struct_fields__)
        raise BadInput(
            f"Simulator settings: {one_line(str(error))}. The settings are {names}; "
            f"the profiles are {', '.join(PROFILES)}."
        ) from error
