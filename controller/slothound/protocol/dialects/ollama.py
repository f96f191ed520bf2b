"""Ollama's own chat API: lines of JSON, with the sampling fields under `options`. It cannot force a length."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from slothound.protocol.answer import JsonAnswer, error_message, first_count, seconds
from slothound.protocol.dialects.base import Dialect, WireMessage, image_url, parts_of, text_of, tool_calls
from slothound.protocol.errors import ProtocolError
from slothound.protocol.ndjson import NdjsonFramer
from slothound.protocol.sse import Event
from slothound.text import one_line

_NOT_OPTIONS = (
    "model",
    "stream",
    "tools",
    "format",
    "think",
    "keep_alive",
    "logprobs",
    "top_logprobs",
    "truncate",
    "shift",
)


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Raw] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None  # cached ones included
    prompt_eval_cached_count: int | None = None
    eval_count: int | None = None
    prompt_eval_duration: float | None = None  # nanoseconds
    eval_duration: float | None = None
    error: Any = None


class OllamaAnswer(JsonAnswer):
    schema = msgspec.json.Decoder(_Line)

    def take_frame(self, frame: _Line, event: Event) -> bool:
        if frame.error:
            raise ProtocolError(error_message(event.data))
        if frame.done:
            self._take_end(frame)
        if (message := frame.message) is None:
            return False
        if message.content:
            self.add_text(message.content)
        if message.tool_calls:
            self.add_tool_call(sum(map(len, message.tool_calls)))
        if message.thinking:  # last, since a line that also has text is the answer's first
            self.add_reasoning(message.thinking)
        return bool(message.content or message.tool_calls or message.thinking)

    def _take_end(self, line: _Line) -> None:
        self.finish(line.done_reason or "stop")
        self.done = True
        self.prompt_tokens, self.output_tokens = first_count(line.prompt_eval_count), first_count(line.eval_count)
        self.cached_tokens = first_count(line.prompt_eval_cached_count)
        durations = line.prompt_eval_duration, line.eval_duration
        self.prefill_s, self.decode_s = (seconds(each / 1e6) if each else None for each in durations)

    def take_whole(self, body: str) -> None:
        """It may be a stream that a proxy gave another content type. Without `done`, it was cut short."""
        if body.count('"done"') > 1:
            *lines, body = body.strip().split("\n")
            for line in lines:
                self.take(Event(line, len(line)))
        self.take(Event(body, len(body)))
        if not (self.done or self.chars):
            raise ProtocolError(f"not the JSON of an answer: {one_line(body, 80)}")


def _message(message: WireMessage, tool_names: dict[str, str]) -> WireMessage:
    calls = tool_calls(message)
    tool_names |= {call.id: call.name for call in calls}
    urls = filter(None, map(image_url, parts_of(message)))
    optional = {
        "images": [url.rpartition(";base64,")[2] for url in urls],
        "tool_calls": [
            {"id": call.id, "function": {"name": call.name, "arguments": call.parsed_arguments}} for call in calls
        ],
        "tool_call_id": message.get("tool_call_id"),
        "tool_name": tool_names.get(str(message.get("tool_call_id"))),
    }
    role = "system" if message["role"] == "developer" else message["role"]
    return {"role": role, "content": text_of(message)} | {key: value for key, value in optional.items() if value}


class OllamaDialect(Dialect):
    path = "/api/chat"
    decoder, framer = OllamaAnswer, NdjsonFramer
    prompt_field = "messages"
    takes_messages = True
    limit_fields = ("num_predict",)
    id_field = "seed"

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        tool_names: dict[str, str] = {}
        return {
            "messages": [_message(message, tool_names) for message in messages],
            "options": {name: value for name, value in fields.items() if name not in _NOT_OPTIONS},
            **{name: value for name, value in fields.items() if name in _NOT_OPTIONS},
        }

    def flat(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(options := fields.get("options"), dict):
            return fields
        return options | {name: value for name, value in fields.items() if name != "options"}
