"""All that differs from one API to the next: where a request goes, what it holds, and how its answer is read.

Conversations and tools come in the shape of OpenAI's chat API, and each dialect translates them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from slothound.protocol.answer import Answer
from slothound.protocol.sse import Framer, SseFramer

WireMessage = dict[str, Any]
Tool = dict[str, Any]
NO_PARAMETERS = {"type": "object", "properties": {}}


def parts_of(message: WireMessage) -> list[dict[str, Any]]:
    """Its content as a list. A prompt file may hold anything there, and a part that is no object is taken as text."""
    content = message.get("content") or []
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else {"type": "text", "text": str(part)} for part in parts]


def text_of(message: WireMessage) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else "".join(str(part.get("text") or "") for part in parts_of(message))


def plain_text(messages: Sequence[WireMessage]) -> str:
    """A conversation for an endpoint that takes no messages."""
    return "\n".join(map(text_of, messages))


def image_url(part: dict[str, Any]) -> str | None:
    """None for a part of a message's content that is no image."""
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    return url if isinstance(url, str) else None


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str

    @property
    def parsed_arguments(self) -> dict[str, Any]:
        """For an API that takes an object. A model may have written anything, which is then kept as one text."""
        try:
            return msgspec.json.decode(self.arguments or "{}", type=dict)
        except (msgspec.DecodeError, RecursionError):
            return {"arguments": self.arguments}


def function_of(tool_or_call: object) -> dict[str, Any]:
    """Empty for anything but a function's definition or call."""
    function = tool_or_call.get("function") if isinstance(tool_or_call, dict) else None
    return function if isinstance(function, dict) else {}


def tool_calls(message: WireMessage) -> list[ToolCall]:
    found, calls = [], message.get("tool_calls")
    for call in filter(function_of, calls) if isinstance(calls, list) else ():
        name, arguments = call["function"].get("name") or "", call["function"].get("arguments") or "{}"
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        found.append(ToolCall(str(call.get("id") or ""), name, text))
    return found


class Dialect:
    path: str
    decoder: type[Answer]
    framer: type[Framer] = SseFramer
    generates = True  # it answers with tokens, and so can stream
    prompt_field = "prompt"
    takes_messages = False  # and tools, and not plain text, so the server applies its chat template
    limit_fields: tuple[str, ...] = ()  # names for the output limit; the first that is not left out is sent
    id_field: str | None = None  # carries the request id, where the server shows it in a slot
    force_length_field: str | None = None  # a flag that makes the server generate up to the limit
    takes_sampling_ids = False  # where `id_field` is missing or dropped; see protocol/sampling_ids.py
    extended = False  # those two fields are llama-server's additions to it, which others drop without a word
    stream_fields: ClassVar[Mapping[str, Any]] = {}  # added to a request that streams
    fixed_headers: ClassVar[Mapping[str, str]] = {}

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        """`fields` is flat, and holds everything but the prompt. An API that nests some of them overrides this."""
        return {self.prompt_field: messages if self.takes_messages else plain_text(messages)} | fields

    def flat(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """A scenario's own fields, without the nesting that `body` adds."""
        return fields

    def tool(self, tool: Tool) -> Tool:
        return tool

    def auth_header(self, api_key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"}

    def headers(self, api_key: str) -> dict[str, str]:
        return {**self.fixed_headers, **(self.auth_header(api_key) if api_key else {})}

    def read(self, body: bytes) -> tuple[Answer, int]:
        """The answer in a body that was read to its end, and its token frames if it streamed. Raises ProtocolError."""
        answer = self.decoder()
        if body.lstrip()[:1] in (b"{", b"[") and b"}\n{" not in body:  # which would be lines of JSON
            answer.take_whole(body.decode("utf-8", "replace"))
            return answer, 0
        return answer, sum(answer.take(event) for event in self.framer().feed(body))
