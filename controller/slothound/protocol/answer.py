"""What a server's frames or whole body say: tokens, counts, timings, the finish, or an error.

One shape covers /v1/chat/completions, /v1/completions and llama-server's /completion, streamed or not. A token frame
has content, reasoning or tool-call text; role-only frames, progress frames and pings do not.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct

from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event
from slothound.text import one_line


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Function | None = None


class _Part(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Part | str] | None = None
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
# vLLM and SGLang say `abort` or `error`. The rest are hosted models', which reach us through gateways.
_FAILED = re.compile(r"abort|error|fail|cancel|time_?d?_?out|insufficient|malformed|overload", re.IGNORECASE)
_AT_THE_LIMIT = ("length", "limit")
_THINKING = ("thinking", "reasoning", "reasoning_text")
# So few tokens may all be held back: the pieces of one character, or the tags that open reasoning or a tool call.
_TEXTLESS_TOKENS = 8


def _count(*candidates: int | None) -> int | None:
    return next((value for value in candidates if value is not None and 0 <= value < _MAX_COUNT), None)


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds is not None and 0 <= milliseconds < _MAX_COUNT else None


def _joined(parts: list[_Part | str]) -> tuple[str, str]:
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


def _says_more(delta: _Delta) -> bool:
    return bool(delta.reasoning_content or delta.reasoning or delta.tool_calls or delta.function_call)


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
        self._blank = True  # nothing but white space so far
        self._early_usage: _Chunk | None = None  # the last that came before the finish

    def take(self, event: Event) -> bool:
        """Whether the event is a token frame. Raises WireError for an error, and for what is no part of an answer."""
        if event.type != "message" or self.done:
            if event.type == "error":
                raise ProtocolError(error_message(event.data))
            return False
        try:
            chunk = _decode(event.data)
        except (msgspec.DecodeError, RecursionError) as error:
            if event.data.strip() not in ("[DONE]", ""):
                raise ProtocolError(f"not the JSON of an answer ({error}): {one_line(event.data, 80)}") from None
            self.done = bool(event.data.strip())
            return False
        if chunk.error:
            raise ProtocolError(error_message(event.data))
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or choice.message
            text = choice.text if delta is None else delta.content
            if choice.finish_reason:
                self._finish(choice.finish_reason, choice)
        else:
            delta, text = None, chunk.content
            if chunk.stop:
                self._finish(chunk.stop_type or "stop", _Choice())
                self.done = True
        if self.finish_reason:
            self._take_counts(chunk)
        elif chunk.usage is not None:
            self._early_usage = chunk
        if text:
            if isinstance(text, list):
                assert delta
                text, reasoning = _joined(text)
                delta.reasoning = reasoning or delta.reasoning
                if not text:
                    return self._take_other_text(delta)
            self.chars += len(text)
            self.answering = True
            if self._blank:
                self._blank = text.isspace() and not (delta and _says_more(delta))
            if self.text is not None:
                self.text.append(text)
            return True
        return delta is not None and self._take_other_text(delta)

    def _take_other_text(self, delta: _Delta) -> bool:
        if reasoning := delta.reasoning_content or delta.reasoning:
            self.chars += len(reasoning)
            self.reasoning_frames += not self.answering
            self._blank = self._blank and reasoning.isspace() and not delta.tool_calls
            return True
        calls = [call for call in (delta.function_call, *(each.function for each in delta.tool_calls or ())) if call]
        chars = sum(len(call.name or "") + len(str(call.arguments or "")) for call in calls)
        if chars:
            self.chars += chars
            self.answering, self._blank = True, False
        return bool(chars)

    def _finish(self, reason: str, choice: _Choice) -> None:
        fields = choice.provider_specific_fields
        native = choice.native_finish_reason or (isinstance(fields, dict) and fields.get("native_finish_reason"))
        self.finish_reason = (
            native if reason == "stop" and isinstance(native, str) and _FAILED.search(native) else reason
        )
        if _FAILED.search(self.finish_reason):
            raise ProtocolError(f"the server gave the answer up, with finish_reason {one_line(self.finish_reason, 80)}")

    def conclude(self, asked_tokens: int, frames: int) -> None:
        """Once the answer is whole. Raises WireError if there is nothing in it, whatever its usage claims."""
        if self._early_usage and self.output_tokens is None:
            self._take_counts(self._early_usage)
            if (self.output_tokens or 0) < frames:  # it was not the last word, or counted one frame alone
                self.output_tokens = None
        if self.chars and not self.output_tokens:  # gateways fill in zeros
            self.output_tokens = None
        self.prompt_tokens = self.prompt_tokens or None
        if not self._blank:
            return
        at_the_limit, counted = self.finish_reason in _AT_THE_LIMIT, self.output_tokens
        if asked_tokens <= _TEXTLESS_TOKENS and (counted or (at_the_limit and counted is None)):
            return
        if at_the_limit and self.chars >= asked_tokens / 2:  # a model that is made to write on may write blank lines
            return
        what = "nothing but white space" if self.chars else "no text, reasoning or tool call"
        raise ProtocolError(
            f"the answer is empty: it has {what} (finish_reason {one_line(self.finish_reason or '', 80)})"
        )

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
            raise ProtocolError(f"not the JSON of an answer: {one_line(body, 80)}")
        self.finish_reason, self.done = self.finish_reason or "stop", True
