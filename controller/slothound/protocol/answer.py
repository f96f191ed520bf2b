"""What a server's frames or whole body say: tokens, counts, timings, the finish, or an error.

A token frame has content, reasoning or tool-call text; role-only frames, progress frames and pings do not.
"""

import re
from typing import Any, ClassVar

import msgspec

from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import Event
from slothound.text import one_line

# vLLM and SGLang say `abort` or `error`. The rest are hosted models', which reach us through gateways.
FAILED = re.compile(r"abort|error|fail|cancel|time_?d?_?out|insufficient|malformed|overload", re.IGNORECASE)
_AT_THE_LIMIT = ("length", "limit")
# Records hold the chat API's word for an ending, whatever the API.
_CHAT_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"), "length"),
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_MAX_COUNT = 2**31
# So few tokens may all be held back: the pieces of one character, or the tags that open reasoning or a tool call.
_TEXTLESS_TOKENS = 8


def error_message(body: str) -> str:
    """The message in an error's JSON, or else the body's own words without their HTML tags."""
    try:
        found = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return one_line(re.sub(r"<[^<>]*>", " ", body[:2000]))
    while isinstance(found, dict) and (inner := found.get("error") or found.get("message") or found.get("detail")):
        found = inner
    return one_line(found if isinstance(found, str) else body)


def first_count(*candidates: int | None) -> int | None:
    """The first that a count of tokens could be."""
    return next((value for value in candidates if value is not None and 0 <= value < _MAX_COUNT), None)


def seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds is not None and 0 <= milliseconds < _MAX_COUNT else None


class Timings(msgspec.Struct, gc=False):
    """llama-server adds these to the answers of several APIs."""

    cache_n: int | None = None
    prompt_n: int | None = None
    prompt_ms: float | None = None
    predicted_n: int | None = None
    predicted_ms: float | None = None


class Answer:
    """A dialect's decoder is a subclass, whose `take` reports what each event holds."""

    hides_limit = False  # its servers may give an answer that the limit cut the same ending as a whole one
    asked_results = 0  # embeddings or scores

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
        self.blank = True  # nothing but white space so far

    def take(self, event: Event) -> bool:
        """Whether the event is a token frame. Raises ProtocolError for an error, and for what is no answer."""
        raise NotImplementedError

    def take_whole(self, body: str) -> None:
        """A body that was not streamed."""
        self.take(Event(body, len(body)))
        if self.finish_reason is None and not self.chars:
            raise ProtocolError(f"not the JSON of an answer: {one_line(body, 80)}")
        self.finish_reason, self.done = self.finish_reason or "stop", True

    def add_text(self, text: str) -> None:
        self.chars += len(text)
        self.answering = True
        if self.blank:
            self.blank = text.isspace()
        if self.text is not None:
            self.text.append(text)

    def add_reasoning(self, text: str) -> None:
        self.chars += len(text)
        self.reasoning_frames += not self.answering
        self.blank = self.blank and text.isspace()

    def add_tool_call(self, chars: int) -> None:
        self.chars += chars
        self.answering, self.blank = True, False

    def add_timings(self, timings: Timings | None) -> None:
        if timings:
            self.prefill_s, self.decode_s = seconds(timings.prompt_ms), seconds(timings.predicted_ms)

    def skip_undecoded(self, event: Event, error: Exception) -> bool:
        """For data that is not the API's JSON. Only a blank or `[DONE]`, which gateways add to any API, may be so."""
        if event.data.strip() not in ("[DONE]", ""):
            raise ProtocolError(f"not the JSON of an answer ({error}): {one_line(event.data, 80)}") from None
        self.done = bool(event.data.strip())
        return False

    def finish(self, reason: str) -> None:
        self.finish_reason = _CHAT_REASONS.get(reason, reason)
        if FAILED.search(reason):
            raise ProtocolError(f"the server gave the answer up, with finish_reason {one_line(reason, 80)}")

    def conclude(self, asked_tokens: int, frames: int) -> None:
        """Once the answer is whole. Raises ProtocolError if there is nothing in it, whatever its usage claims."""
        if self.chars and not self.output_tokens:  # gateways fill in zeros
            self.output_tokens = None
        self.prompt_tokens = self.prompt_tokens or None
        if (
            self.hides_limit
            and self.finish_reason in ("stop", "tool_calls")
            and (self.output_tokens or frames) >= asked_tokens > 0
        ):
            self.finish_reason = "length"
        if not self.blank:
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


class JsonAnswer(Answer):
    """For an API whose every event is one JSON value. `schema` makes the frame that `take_frame` is given."""

    schema: ClassVar[msgspec.json.Decoder[Any]]

    def take(self, event: Event) -> bool:
        if event.type == "error":
            raise ProtocolError(error_message(event.data))
        if self.done:
            return False
        try:
            frame = self.schema.decode(event.data)
        except (msgspec.DecodeError, RecursionError) as error:
            return self.skip_undecoded(event, error)
        return self.take_frame(frame, event)

    def take_frame(self, frame: Any, event: Event) -> bool:
        raise NotImplementedError
