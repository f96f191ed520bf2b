"""What a server's frames or whole body say: tokens, counts, timings, the finish, or an error.

One shape covers /v1/chat/completions, /v1/completions and llama-server's /completion, streamed or not. A token frame
has content, reasoning or tool-call text; role-only frames, progress frames and pings do not.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct

from slothound.text import one_line
from slothound.wire.errors import WireError
from slothound.wire.sse import Event


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    completion_tokens: int | None = None
    prompt_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Timings(Struct, gc=False):
    cache_n: int | None = None
    prompt_n: int | None = None
    prompt_ms: float | None = None
    predicted_n: int | None = None
    predicted_ms: float | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    error: Any = None
    content: str | None = None  # from here on, /completion
    stop: bool | None = None
    stop_type: str | None = None
    tokens_predicted: int | None = None
    tokens_evaluated: int | None = None


_decode = msgspec.json.Decoder(_Chunk).decode
_MAX_COUNT = 2**31


def _count(*candidates: int | None) -> int | None:
    return next((value for value in candidates if value is not None and 0 <= value < _MAX_COUNT), None)


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds is not None and 0 <= milliseconds < _MAX_COUNT else None


def error_message(body: str) -> str:
    """The message in an error's JSON, or else the body's own words without their HTML tags."""
    try:
        found = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return one_line(re.sub(r"<[^<>]*>", " ", body[:2000]))
    while isinstance(found, dict) and (inner := found.get("error") or found.get("message") or found.get("detail")):
        found = inner
    return one_line(found if isinstance(found, str) else body)


class Answer:
    def __init__(self, *, keep_text: bool = False) -> None:
        self.chars = 0
        self.reasoning_frames = 0  # before the first frame of the answer proper
        self.answering = False
        self.finish_reason: str | None = None
        self.done = False  # its last frame has come
        self.output_tokens: int | None = None
        self.prompt_tokens: int | None = None
        self.cached_tokens: int | None = None
        self.prefill_s: float | None = None
        self.decode_s: float | None = None
        self.text: list[str] | None = [] if keep_text else None

    def take(self, event: Event) -> bool:
        """Whether the event is a token frame. Raises WireError for an error, and for what is no part of an answer."""
        if event.type != "message" or self.done:
            if event.type == "error":
                raise WireError(error_message(event.data))
            return False
        try:
            chunk = _decode(event.data)
        except (msgspec.DecodeError, RecursionError) as error:
            if event.data.strip() not in ("[DONE]", ""):
                raise WireError(f"not the JSON of an answer ({error}): {one_line(event.data, 80)}") from None
            self.done = bool(event.data.strip())
            return False
        if chunk.error:
            raise WireError(error_message(event.data))
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or choice.message
            text = choice.text if delta is None else delta.content
            if choice.finish_reason:
                self.finish_reason = choice.finish_reason
        else:
            delta, text = None, chunk.content
            if chunk.stop:
                self.finish_reason, self.done = chunk.stop_type or "stop", True
        if self.finish_reason:
            self._take_counts(chunk)
        if text:
            self.chars += len(text)
            self.answering = True
            if self.text is not None:
                self.text.append(text)
            return True
        return delta is not None and self._take_other_text(delta)

    def _take_other_text(self, delta: _Delta) -> bool:
        if reasoning := delta.reasoning_content or delta.reasoning:
            self.chars += len(reasoning)
            self.reasoning_frames += not self.answering
            return True
        calls = [call.function for call in delta.tool_calls or () if call.function]
        chars = sum(len(call.name or "") + len(str(call.arguments or "")) for call in calls)
        self.chars += chars
        self.answering |= bool(chars)
        return bool(chars)

    def _take_counts(self, chunk: _Chunk) -> None:
        usage, timings = chunk.usage or _Usage(), chunk.timings or _Timings()
        details = usage.prompt_tokens_details or _PromptDetails()
        counted = _count(usage.completion_tokens, chunk.tokens_predicted, timings.predicted_n, self.output_tokens)
        self.output_tokens = counted
        self.prompt_tokens = _count(usage.prompt_tokens, chunk.tokens_evaluated, self.prompt_tokens)
        skipped = self.prompt_tokens - timings.prompt_n if self.prompt_tokens and timings.prompt_n else None
        self.cached_tokens = _count(timings.cache_n, details.cached_tokens, skipped, self.cached_tokens)
        if chunk.timings:
            self.prefill_s, self.decode_s = _seconds(timings.prompt_ms), _seconds(timings.predicted_ms)

    def take_whole(self, body: str) -> None:
        """A body that was not streamed."""
        self.take(Event(body, len(body)))
        if self.finish_reason is None and not self.chars:
            raise WireError(f"not the JSON of an answer: {one_line(body, 80)}")
        self.finish_reason, self.done = self.finish_reason or "stop", True
