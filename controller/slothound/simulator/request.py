"""The body of a generation request, as chat or as a completion. Unknown fields are ignored, as llama-server does."""

from typing import Any

import msgspec

from slothound.simulator import tokenizer

RANDOM_SEED = 2**32 - 1


class _TextPart(msgspec.Struct, frozen=True):
    text: str = ""


class _ChatTurn(msgspec.Struct, frozen=True):
    role: str
    content: str | list[_TextPart] | None = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content or ())


class _StreamOptions(msgspec.Struct, frozen=True):
    include_usage: bool = False


class GenerationBody(msgspec.Struct, frozen=True):
    messages: list[_ChatTurn] | None = None
    tools: list[dict[str, Any]] | None = None
    prompt: str | list[int | str] | None = None
    n_predict: int | None = None
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    cache_prompt: bool = True
    ignore_eos: bool = False

    @property
    def wire_seed(self) -> int:
        """As /slots echoes it: a uint32."""
        return RANDOM_SEED if self.seed is None else self.seed % 2**32

    @property
    def limit(self) -> int:
        """The tokens asked for; negative for no limit."""
        limits = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return next((limit for limit in limits if limit is not None), -1)

    def chat_prompt(self) -> str:
        if self.messages is None:
            raise ValueError("'messages' is required")
        tools = [("tool_definition", msgspec.json.encode(tool).decode()) for tool in self.tools or ()]
        return tokenizer.chat_prompt([*tools, *((message.role, message.text) for message in self.messages)])

    def pieces(self, vocabulary: tokenizer.Vocabulary, *, chat: bool) -> list[str]:
        prompt = self.chat_prompt() if chat else self.prompt
        if prompt is None:
            raise ValueError("'prompt' is required")
        pieces: list[str] = []
        for part in [prompt] if isinstance(prompt, str) else prompt:
            pieces += tokenizer.split(part, bos=not pieces) if isinstance(part, str) else [vocabulary.piece(part)]
        if not pieces:
            raise ValueError("'prompt' must not be empty")
        return pieces


class _Seed(msgspec.Struct, frozen=True):
    seed: int | None = None


def seed_of(body: bytes) -> int | None:
    """The seed of a body that may be wrong in any other way, for the truth log."""
    try:
        return msgspec.json.decode(body, type=_Seed).seed
    except (ValueError, RecursionError):
        return None
