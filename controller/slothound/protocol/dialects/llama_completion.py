"""llama-server's own API, which sends its counts unasked."""

from slothound.protocol.dialects.base import Dialect
from slothound.protocol.dialects.openai_decoder import OpenAiAnswer


class LlamaCompletionDialect(Dialect):
    path = "/completion"
    decoder = OpenAiAnswer
    limit_fields = ("n_predict",)
    id_field = "seed"
    force_length_field = "ignore_eos"
