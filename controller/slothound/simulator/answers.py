"""Answers as llama-server build 9222 writes them, for /v1/chat/completions, /v1/completions and /completion.

Streamed parts come out as HTTP chunks. Token frames are encoded once per answer and then reused.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import c_float

import msgspec

from slothound.clock import now
from slothound.simulator.request import GenerationBody
from slothound.simulator.tokenizer import ANSWER_WORDS, FIRST_ANSWER_TOKEN
from slothound.simulator.truth import RequestEnded

MODEL = "slothound-simulated"
BUILD = "simulated"

Json = dict[str, object]


class AnswerTotals(msgspec.Struct, frozen=True):
    """What the end of an answer reports."""

    slot: int
    prompt_tokens: int
    cached_tokens: int
    tokens: int
    prefill_s: float
    decode_s: float

    def usage(self) -> Json:
        return {
            "completion_tokens": self.tokens,
            "prompt_tokens": self.prompt_tokens,
            "total_tokens": self.prompt_tokens + self.tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        }

    def timings(self) -> Json:
        timings: Json = {"cache_n": self.cached_tokens}
        phases = (
            ("prompt", self.prompt_tokens - self.cached_tokens, self.prefill_s),
            ("predicted", self.tokens, self.decode_s),
        )
        for phase, count, seconds in phases:
            ms = max(round(1000 * seconds, 3), 0.001)
            timings |= {
                f"{phase}_n": count,
                f"{phase}_ms": ms,
                f"{phase}_per_token_ms": ms / count,
                f"{phase}_per_second": 1000 * count / ms,
            }
        return timings


def answer_words(start: int, stop: int) -> list[str]:
    return [ANSWER_WORDS[index % len(ANSWER_WORDS)] for index in range(start, stop)]


def _float32(value: float | None, default: float) -> float:
    return c_float(default if value is None else value).value


def generation_settings(request: GenerationBody) -> Json:
    """The part of llama-server's sampling parameters that means something here."""
    return {
        "seed": request.wire_seed,
        "temperature": _float32(request.temperature, 0.8),
        "top_k": 40,
        "top_p": _float32(request.top_p, 0.95),
        "max_tokens": request.limit,
        "n_predict": request.limit,
        "ignore_eos": request.ignore_eos,
        "stream": bool(request.stream),
    }


def http_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _chunk(data: bytes) -> bytes:
    return http_chunk(b"data: %b\n\n" % data)


def _frame(value: Json) -> bytes:
    return _chunk(msgspec.json.encode(value))


def _frame_per_word(value: Callable[[str], Json]) -> list[bytes]:
    return [_frame(value(word)) for word in ANSWER_WORDS]


_DONE = _chunk(b"[DONE]")


class AnswerWriter(ABC):
    def __init__(self, request: GenerationBody, truth: RequestEnded, reasoning_tokens: int) -> None:
        self._request = request
        self._truth, self._prompt_tokens = truth, truth.prompt_tokens or 0
        self._reasoning_tokens = reasoning_tokens
        self._common_fields = {
            "created": int(now()),
            "id": f"chatcmpl-{os.urandom(16).hex()}",
            "model": MODEL,
            "system_fingerprint": BUILD,
        }

    def opening(self) -> bytes:
        """What precedes a stream's first token. It must be called before `token`."""
        return b""

    @abstractmethod
    def token(self, index: int) -> bytes: ...

    @abstractmethod
    def closing(self, totals: AnswerTotals) -> bytes: ...

    @abstractmethod
    def whole(self, totals: AnswerTotals) -> Json:
        """The answer to a buffered request."""


class ChatWriter(AnswerWriter):
    def _delta(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"finish_reason": finish_reason, "index": 0, "delta": delta}
        return {"choices": [choice], **self._common_fields, "object": "chat.completion.chunk"}

    def opening(self) -> bytes:
        self._content = _frame_per_word(lambda word: self._delta({"content": word}))
        if self._reasoning_tokens:
            self._reasoning = _frame_per_word(lambda word: self._delta({"reasoning_content": word}))
        return _frame(self._delta({"role": "assistant", "content": None}))

    def token(self, index: int) -> bytes:
        frames = self._reasoning if index < self._reasoning_tokens else self._content
        return frames[index % len(frames)]

    def closing(self, totals: AnswerTotals) -> bytes:
        values = [self._delta({}, "length")]
        if (options := self._request.stream_options) and options.include_usage:
            values.append(self._delta({}) | {"choices": [], "usage": totals.usage()})
        values[-1]["timings"] = totals.timings()
        return b"".join(map(_frame, values)) + _DONE

    def whole(self, totals: AnswerTotals) -> Json:
        reasoned = min(self._reasoning_tokens, totals.tokens)
        message = {"role": "assistant", "content": "".join(answer_words(reasoned, totals.tokens))}
        if reasoned:
            message["reasoning_content"] = "".join(answer_words(0, reasoned))
        return {
            "choices": [{"finish_reason": "length", "index": 0, "message": message}],
            **self._common_fields,
            "object": "chat.completion",
            "usage": totals.usage(),
            "timings": totals.timings(),
        }


class CompletionsWriter(AnswerWriter):
    def _text(self, text: str, totals: AnswerTotals | None = None) -> Json:
        choice = {"text": text, "index": 0, "logprobs": None, "finish_reason": "length" if totals else None}
        ending = {"usage": totals.usage(), "timings": totals.timings()} if totals else {}
        return {"choices": [choice], **self._common_fields, "object": "text_completion", **ending}

    def opening(self) -> bytes:
        self._frames = _frame_per_word(self._text)
        return b""

    def token(self, index: int) -> bytes:
        return self._frames[index % len(self._frames)]

    def closing(self, totals: AnswerTotals) -> bytes:
        return _frame(self._text("", totals)) + _DONE

    def whole(self, totals: AnswerTotals) -> Json:
        return self._text("".join(answer_words(0, totals.tokens)), totals)


class LlamaCompletionWriter(AnswerWriter):
    _TOKEN = (
        b'{"index":0,"content":"%b","tokens":[%d],"stop":false,"id_slot":-1,'
        b'"tokens_predicted":%d,"tokens_evaluated":%d}'
    )

    def token(self, index: int) -> bytes:
        word = index % len(ANSWER_WORDS)
        token = FIRST_ANSWER_TOKEN + word
        return _chunk(self._TOKEN % (ANSWER_WORDS[word].encode(), token, index + 1, self._prompt_tokens))

    def closing(self, totals: AnswerTotals) -> bytes:
        return _frame(self.whole(totals) | {"content": ""})

    def whole(self, totals: AnswerTotals) -> Json:
        return {
            "index": 0,
            "content": "".join(answer_words(0, totals.tokens)),
            "tokens": [],
            "id_slot": totals.slot,
            "stop": True,
            "model": MODEL,
            "tokens_predicted": totals.tokens,
            "tokens_evaluated": totals.prompt_tokens,
            "generation_settings": generation_settings(self._request),
            "has_new_line": False,
            "truncated": totals.tokens < self._request.limit or self._request.limit < 0,
            "stop_type": "limit",
            "stopping_word": "",
            "tokens_cached": totals.prompt_tokens + totals.tokens - 1,
            "timings": totals.timings(),
        }
