"""Anthropic's Messages API. It has no seed, and no way to force an answer's length."""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from slothound.protocol.answer import JsonAnswer, Timings, error_message, first_count
from slothound.protocol.dialects.base import (
    NO_PARAMETERS,
    Dialect,
    Tool,
    WireMessage,
    function_of,
    image_url,
    parts_of,
    plain_text,
    text_of,
    tool_calls,
)
from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event

_SYSTEM_ROLES = ("system", "developer")


class _Block(Struct, gc=False):
    """A block of content, or a delta to one or to the message."""

    text: str | None = None
    thinking: str | None = None
    data: str | None = None  # redacted thinking
    name: str | None = None
    input: Raw = Raw()
    partial_json: str | None = None
    stop_reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None  # only those that were neither read from the cache nor written to it
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _Frame(Struct, gc=False):
    """An event, or a whole message."""

    type: str | None = None
    delta: _Block | None = None
    content_block: _Block | None = None
    message: "_Frame | str | None" = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    timings: Timings | None = None
    error: Any = None


class MessagesAnswer(JsonAnswer):
    schema = msgspec.json.Decoder(_Frame)
    hides_limit = True
    _uncached_tokens = _written_tokens = 0

    def take_frame(self, frame: _Frame, event: Event) -> bool:
        if frame.type == "content_block_delta" and frame.delta:
            return self._take_block(frame.delta)
        if frame.error or frame.type == "error":
            raise ProtocolError(error_message(event.data))
        message = frame.message if isinstance(frame.message, _Frame) else frame
        if reason := (frame.delta or frame).stop_reason:
            self.finish(reason)
        if message.usage:
            self._take_usage(message.usage, final=message is frame)
        self.add_timings(frame.timings)
        self.done = frame.type == "message_stop"
        blocks = [frame.content_block] if frame.content_block else message.content or []
        # A streamed tool call opens with its name and no input; the name is output too.
        return sum(map(self._take_block, blocks)) > 0

    def _take_block(self, block: _Block) -> bool:
        if block.text:
            self.add_text(block.text)
        elif reasoning := block.thinking or block.data:
            self.add_reasoning(reasoning)
        elif call := block.partial_json or block.name:
            self.add_tool_call(len(call) + len(block.input))
        else:
            return False
        return True

    def _take_usage(self, usage: _Usage, *, final: bool) -> None:
        """Counts are totals so far. Gateways open with zeros or estimates, so a later count replaces an earlier one."""
        if usage.input_tokens or usage.cache_read_input_tokens or usage.cache_creation_input_tokens:
            self._uncached_tokens = first_count(usage.input_tokens, self._uncached_tokens) or 0
            self._written_tokens = first_count(usage.cache_creation_input_tokens, self._written_tokens) or 0
            self.cached_tokens = first_count(usage.cache_read_input_tokens, self.cached_tokens)
            self.prompt_tokens = first_count(self._uncached_tokens + self._written_tokens + (self.cached_tokens or 0))
        if final:
            self.output_tokens = first_count(usage.output_tokens, self.output_tokens)


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if not (url := image_url(part)):
        return part
    head, is_inline, data = url.partition(";base64,")
    inline = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    return {"type": "image", "source": inline if is_inline else {"type": "url", "url": url}}


def _turn(message: WireMessage) -> WireMessage:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id", ""), "content": text_of(message)}
        return {"role": "user", "content": [result]}
    role = role if role == "assistant" else "user"
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed_arguments}
        for call in tool_calls(message)
    ]
    plain = isinstance(content, str) and not calls
    return {"role": role, "content": content if plain else [*map(_part, parts_of(message)), *calls]}


class MessagesDialect(Dialect):
    path = "/v1/messages"
    decoder = MessagesAnswer
    prompt_field = "messages"
    takes_messages = True
    limit_fields = ("max_tokens",)
    takes_sampling_ids = True
    fixed_headers: ClassVar[dict[str, str]] = {"Anthropic-Version": "2023-06-01"}

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        """Only the system messages at the start are the system prompt, so that a later one leaves the cache intact."""
        start = next((at for at, each in enumerate(messages) if each["role"] not in _SYSTEM_ROLES), 0)
        turns: list[WireMessage] = []
        for at in range(start, len(messages)):
            turn = _turn(messages[at])
            if at and messages[at]["role"] == messages[at - 1]["role"] == "tool":  # one turn answers all the calls
                turns[-1]["content"] += turn["content"]
            else:
                turns.append(turn)
        return ({"system": plain_text(messages[:start])} if start else {}) | {"messages": turns} | fields

    def tool(self, tool: Tool) -> Tool:
        if not (function := function_of(tool)):
            return tool
        described = {key: function[key] for key in ("name", "description") if key in function}
        return described | {"input_schema": function.get("parameters") or NO_PARAMETERS}

    def auth_header(self, api_key: str) -> dict[str, str]:
        """The API takes either header, while vLLM and most proxies know only the second."""
        return {"X-Api-Key": api_key} | super().auth_header(api_key)
