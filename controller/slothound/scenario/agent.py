"""What a coding agent's session is like. A length that is left out is sized from the server before the load."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from slothound.scenario.base import Block
from slothound.scenario.distributions import Distribution, Length, SizedLength, Time
from slothound.scenario.units import Flag, Seconds, TokenSize, amount, number

AGENT_DEFAULTS = {"turns": 12, "output_tokens": 100}  # of the workload's own keys
_SHARING = "an agent makes its own prompts. With unique: false, its sessions share their system prompt."
_CONFLICTS = {
    "prompts": "a file is replayed as it is. Make it two clients.",
    "shared_prefix_tokens": _SHARING,
    "text_seed": _SHARING,
}


class Agent(Block):
    """`turns` is a session's length, `prompt_tokens` its task, and `output_tokens` each answer."""

    system_tokens: SizedLength | None = None
    """The system prompt with the tool definitions. {lasting: 4s} is as many as the server reads in that time."""
    tools: Annotated[int, Field(ge=1, le=128), BeforeValidator(number)] | None = None
    """How many tools are defined. By default they fill half of `system_tokens`."""
    native_tools: Flag | None = None
    """Send tools in the API's own fields, and not as text. By default, wherever the model takes them."""
    tool_result_tokens: Length | None = None
    """What each tool call adds to the history. By default, a fifth of `system_tokens`."""
    tool_time: Time = Field(default=Distribution[Seconds](dist="lognormal", median=1, p95=5, max=30))
    """The pause while a tool runs."""
    side_requests: Annotated[float, Field(ge=0, le=16), BeforeValidator(amount)] = 0.25
    """Short requests for each turn, such as for a title, which run beside it."""
    context: TokenSize | None = None
    """The history is compacted before it outgrows this. By default, a slot's context."""
    changing_prefix: Flag = False
    """The system prompt's first line changes at every turn, as one with the time of day does."""


def agent_block(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


def agent_conflict(workload: Mapping[str, Any], generates: bool) -> str | None:
    """What else in its workload an agent cannot go with."""
    if not generates:
        return f"needs an endpoint that generates text, which {workload['endpoint']} does not."
    key = next((key for key in _CONFLICTS if workload[key]), None)
    return key and f"cannot stand beside {key}: {_CONFLICTS[key]}"
