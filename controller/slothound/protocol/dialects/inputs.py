"""OpenAI's embeddings, and reranking in the shape that Cohere and Jina share. Neither generates, so neither streams.

Each message of a prompt is one input, or one document.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from slothound.protocol.answer import JsonAnswer, error_message, first_count
from slothound.protocol.dialects.base import Dialect, WireMessage, text_of
from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event
from slothound.text import one_line

_QUERY = "What is this text about?"


class _Result(Struct, gc=False):
    embedding: Raw = Raw()  # its numbers are skipped, which is most of the work
    relevance_score: float | None = None
    score: float | None = None

    @property
    def filled(self) -> bool:
        return len(self.embedding) > len("null") or self.relevance_score is not None or self.score is not None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens: int | None = None


class _Meta(Struct, gc=False):
    tokens: _Usage | None = None


class _Results(Struct, gc=False):
    data: list[_Result] | None = None
    results: list[_Result] | None = None
    usage: _Usage | None = None
    meta: _Meta | None = None
    error: Any = None


class InputsAnswer(JsonAnswer):
    schema = msgspec.json.Decoder(_Results | list[_Result])
    results = 0

    def take_frame(self, frame: _Results | list[_Result], event: Event) -> bool:
        body = _Results(frame) if isinstance(frame, list) else frame
        if body.error:
            raise ProtocolError(error_message(event.data))
        self.results = sum(result.filled for result in body.data or body.results or ())
        if not self.results:
            raise ProtocolError(f"the answer holds no embedding and no score: {one_line(event.data, 80)}")
        usage = body.usage or (body.meta and body.meta.tokens) or _Usage()
        self.prompt_tokens = first_count(usage.prompt_tokens or usage.input_tokens or usage.total_tokens or None)
        self.finish_reason, self.done = "stop", True
        return False

    def conclude(self, asked_tokens: int, frames: int) -> None:
        if self.results < self.asked_results:
            raise ProtocolError(f"the answer has {self.results:,} of the {self.asked_results:,} results asked for")


class EmbeddingsDialect(Dialect):
    path = "/v1/embeddings"
    decoder = InputsAnswer
    generates = False
    prompt_field = "input"

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        return {self.prompt_field: list(map(text_of, messages))} | fields


class RerankDialect(EmbeddingsDialect):
    path = "/v1/rerank"
    prompt_field = "documents"

    def body(self, messages: Sequence[WireMessage], fields: dict[str, Any]) -> dict[str, Any]:
        return {"query": _QUERY} | super().body(messages, fields)
