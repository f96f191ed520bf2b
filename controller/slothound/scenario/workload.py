"""What a client asks for."""

from typing import Literal

from pydantic import JsonValue

from slothound.scenario.base import Block
from slothound.scenario.distributions import Length
from slothound.scenario.units import Count, Size

Endpoint = Literal["chat", "completions", "completion"]


class Workload(Block):
    prompt_tokens: Length = 128
    """The prompt's length as the server counts it, chat template included. In a conversation, each user turn's."""
    output_tokens: Length = 256
    prompts: str | None = None
    """A file of your own prompts (text, JSON Lines or CSV), used in place of generated ones."""
    unique: bool = True
    """Start every conversation with words of its own, so that the prompt cache cannot flatter the result."""
    shared_prefix_tokens: Count = 0
    """How many of `prompt_tokens` are the same in every request, like a system prompt."""
    turns: Size = 1
    """Requests per conversation. Each one sends the earlier turns and answers again."""
    ignore_eos: bool = True
    """Make the server generate all of `output_tokens`."""
    endpoint: Endpoint = "chat"
    """/v1/chat/completions, /v1/completions or llama-server's /completion."""
    model: str | None = None
    """The model's name in requests. By default the server is asked."""
    headers: dict[str, str] = {}
    """Extra headers. `${SLOTHOUND_NAME}` in a value is read from the worker's environment."""
    body: dict[str, JsonValue] = {}
    """Extra fields of the request body."""
