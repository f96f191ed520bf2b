"""Decodes OpenAI's chat and text completions and llama-server's /completion, streamed or not.

One schema covers all three, so a server may answer at any of these endpoints in the shape of another.
"""

from typing import Any

import msgspec
from msgspec import Struct

from slothound.protocol.answer import FAILED, Answer, Timings, error_message, first_count
from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Function | None = None


class _ContentPart(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    thinking: "str | list[_ContentPart] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_ContentPart | str] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    # Gateways turn a failure into `stop`, and keep the backend's own word: OpenRouter here, and LiteLLM in there.
    native_finish_reason: Any = None
    provider_specific_fields: Any = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    completion_tokens: int | None = None
    prompt_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: Timings | None = None
    error: Any = None
    content: str | None = None  # from here on, /completion
    stop: bool | None = None
    stop_type: str | None = None
    tokens_predicted: int | None = None
    tokens_evaluated: int | None = None


_decode = msgspec.json.Decoder(_Chunk).decode
_THINKING = ("thinking", "reasoning", "reasoning_text")


def _joined(parts: list[_ContentPart | str]) -> tuple[str, str]:
    """The text and the reasoning in content that is a list of parts."""
    text = reasoning = ""
    for part in parts:
        if isinstance(part, str):
            text += part
        elif part.type not in _THINKING:
            text += part.text or ""
        elif isinstance(part.thinking, list):
            reasoning += "".join(each.text or "" for each in part.thinking)
        else:
            reasoning += part.thinking or part.text or ""
    return text, reasoning


def _true_reason(reason: str, choice: _Choice) -> str:
    fields = choice.provider_specific_fields
    native = choice.native_finish_reason or (isinstance(fields, dict) and fields.get("native_finish_reason"))
    return native if reason == "stop" and isinstance(native, str) and FAILED.search(native) else reason


class OpenAiAnswer(Answer):
    _early_usage: _Chunk | None = None  # the last that came before the finish

    def take(self, event: Event) -> bool:
        if event.type != "message" or self.done:
            if event.type == "error":
                raise ProtocolError(error_message(event.data))
            return False
        try:
            chunk = _decode(event.data)
        except (msgspec.DecodeError, RecursionError) as error:
            return self.skip_undecoded(event, error)
        if chunk.error:
            raise ProtocolError(error_message(event.data))
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or choice.message
            text = choice.text if delta is None else delta.content
            if choice.finish_reason:
                self.finish(_true_reason(choice.finish_reason, choice))
        else:
            delta, text = None, chunk.content
            if chunk.stop:
                self.finish(chunk.stop_type or "stop")
                self.done = True
        if self.finish_reason:
            self._take_counts(chunk)
        elif chunk.usage is not None:
            self._early_usage = chunk
        if delta is not None and isinstance(text, list):
            text, reasoning = _joined(text)
            delta.reasoning = reasoning or delta.reasoning
        if text:
            self.add_text(text)  # type: ignore[arg-type]  # only a delta's content can be a list
            if self.blank and delta:
                self.blank = not (delta.reasoning_content or delta.reasoning or delta.tool_calls or delta.function_call)
            return True
        return delta is not None and self._take_other_text(delta)

    def _take_other_text(self, delta: _Delta) -> bool:
        if reasoning := delta.reasoning_content or delta.reasoning:
            self.add_reasoning(reasoning)
            self.blank = self.blank and not delta.tool_calls
            return True
        calls = [call for call in (delta.function_call, *(each.function for each in delta.tool_calls or ())) if call]
        if chars := sum(len(call.name or "") + len(str(call.arguments or "")) for call in calls):
            self.add_tool_call(chars)
        return bool(chars)

    def _take_counts(self, chunk: _Chunk) -> None:
        usage, timings = chunk.usage or _Usage(), chunk.timings or Timings()
        details = usage.prompt_tokens_details or _PromptDetails()
        counts = usage.completion_tokens, chunk.tokens_predicted, timings.predicted_n
        self.output_tokens = first_count(*counts, self.output_tokens)
        self.prompt_tokens = first_count(usage.prompt_tokens, chunk.tokens_evaluated, self.prompt_tokens)
        skipped = self.prompt_tokens - timings.prompt_n if self.prompt_tokens and timings.prompt_n else None
        self.cached_tokens = first_count(timings.cache_n, details.cached_tokens, skipped, self.cached_tokens)
        self.add_timings(chunk.timings)

    def conclude(self, asked_tokens: int, frames: int) -> None:
        if self._early_usage and self.output_tokens is None:
            self._take_counts(self._early_usage)
            if (self.output_tokens or 0) < frames:  # it was not the last word, or counted one frame alone
                self.output_tokens = None
        super().conclude(asked_tokens, frames)
