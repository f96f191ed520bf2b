"""OpenAI's Responses API. Each request holds its whole conversation, as local servers store none."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from slothound.protocol.answer import JsonAnswer, Timings, error_message, first_count
from slothound.protocol.dialects.base import (
    NO_PARAMETERS,
    Dialect,
    Tool,
    WireMessage,
    function_of,
    image_url,
    parts_of,
    text_of,
    tool_calls,
)
from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event

_ENDS = {"response.completed": "completed", "response.incomplete": "incomplete", "response.failed": "failed"}


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    content: list[_Part] | str | None = None
    summary: list[_Part] | None = None
    name: str | None = None
    arguments: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None  # cached ones included
    input_tokens_details: _Details | None = None
    output_tokens: int | None = None  # reasoning included


class _Frame(Struct, gc=False):
    """An event, or a whole response."""

    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: "_Frame | None" = None
    status: str | int | None = None
    incomplete_details: _Details | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    timings: Timings | None = None
    error: Any = None


class ResponsesAnswer(JsonAnswer):
    schema = msgspec.json.Decoder(_Frame)
    hides_limit = True

    def take_frame(self, frame: _Frame, event: Event) -> bool:
        kind, delta = frame.type, frame.delta
        if delta and isinstance(delta, str):
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self.add_text(delta)
            elif "reasoning" in kind:
                self.add_reasoning(delta)
            elif "_call" in kind:
                self.add_tool_call(len(delta))
            else:
                return False
            return True
        response = frame.response or frame
        if response.error or kind == "error":
            raise ProtocolError(
                error_message(msgspec.json.encode(response.error).decode() if kind in _ENDS else event.data)
            )
        if kind == "response.output_item.added" and frame.item and frame.item.name:
            self.add_tool_call(len(frame.item.name))
            return True
        if kind in _ENDS or (not kind and frame.output is not None):
            self.add_timings(frame.timings or response.timings)
            return self._take_end(response, _ENDS.get(kind, "completed"))
        return False

    def _take_end(self, response: _Frame, status: str) -> bool:
        """The end repeats the output, which counts only if no delta has brought it."""
        reason = response.incomplete_details and response.incomplete_details.reason
        status = status if status != "completed" else str(response.status or status)
        if status in ("queued", "in_progress"):
            raise ProtocolError(f"the response is only {status}; remove `background` from workload.body")
        called = status == "completed" and any(item.name for item in response.output or ())
        self.finish(reason or ("tool_calls" if called else status))
        self.done = True
        if usage := response.usage:
            self.prompt_tokens, self.output_tokens = first_count(usage.input_tokens), first_count(usage.output_tokens)
            self.cached_tokens = first_count((usage.input_tokens_details or _Details()).cached_tokens)
        if self.chars:
            return False
        for item in response.output or ():
            parts = [_Part(item.content)] if isinstance(item.content, str) else item.content or item.summary or []
            if item.name:
                self.add_tool_call(len(item.name) + len(str(item.arguments or "")))
            elif text := "".join(part.text or part.refusal or "" for part in parts):
                (self.add_reasoning if item.type == "reasoning" else self.add_text)(text)
        return self.chars > 0


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if url := image_url(part):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_text", "text": part["text"]} if "text" in part else part


def _items(message: WireMessage) -> Iterator[dict[str, Any]]:
    role, content, calls = message["role"], message.get("content") or "", tool_calls(message)
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message.get("tool_call_id", ""), "output": text_of(message)}
    elif content or not calls:
        parts = list(map(_part, parts_of(message))) if isinstance(content, list) and role != "assistant" else None
        yield {"type": "message", "role": role, "content": parts or text_of(message)}
    for call in calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


class ResponsesDialect(Dialect):
    path = "/v1/responses"
    decoder = ResponsesAnswer
    prompt_field = "input"
    takes_messages = True
    limit_fields = ("max_output_tokens",)
    id_field = "seed"
    force_length_field = "ignore_eos"
    takes_sampling_ids = extended = True

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        return {"input": [item for message in messages for item in _items(message)]} | fields

    def tool(self, tool: Tool) -> Tool:
        """Unlike chat, this API takes a tool to be strict unless it is told otherwise."""
        if not (function := function_of(tool)):
            return tool
        return {"type": "function", "parameters": NO_PARAMETERS, "strict": False, **function}
