"""OpenAI's text completions."""

from typing import Any, ClassVar

from slothound.protocol.dialects.base import Dialect
from slothound.protocol.dialects.openai_decoder import OpenAiAnswer


class CompletionsDialect(Dialect):
    path = "/v1/completions"
    decoder = OpenAiAnswer
    limit_fields = ("max_tokens", "max_completion_tokens")
    id_field = "seed"
    force_length_field = "ignore_eos"
    stream_fields: ClassVar[dict[str, Any]] = {"stream_options": {"include_usage": True}}
