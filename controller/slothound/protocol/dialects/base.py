"""All that differs from one API to the next: where a request goes, what it holds, and how its answer is read."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from slothound.protocol.answer import Answer
from slothound.protocol.sse import Framer, SseFramer

WireMessage = dict[str, Any]


def plain_text(messages: Sequence[WireMessage]) -> str:
    """A conversation for an endpoint that takes no messages."""
    contents = (message.get("content") or "" for message in messages)
    return "\n".join(
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        for content in contents
    )


class Dialect:
    path: str
    decoder: type[Answer]
    framer: type[Framer] = SseFramer
    prompt_field = "prompt"
    takes_messages = False  # and not plain text, so the server applies its chat template
    limit_fields: tuple[str, ...] = ()  # names for the output limit; the first that is not left out is sent
    id_field: str | None = None  # carries the request id, where the server shows it in a slot
    force_length_field: str | None = None  # a flag that makes the server generate up to the limit
    stream_fields: ClassVar[Mapping[str, Any]] = {}  # added to a request that streams

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        """`fields` is flat, and holds everything but the prompt. An API that nests some of them overrides this."""
        return {self.prompt_field: messages if self.takes_messages else plain_text(messages)} | fields

    def auth_header(self, api_key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"}
