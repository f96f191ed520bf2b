"""The Messages and Responses APIs, as in llama-server build 9222, which turns each request into a chat request."""

from typing import Any

import msgspec

from slothound.simulator.answers import MODEL, AnswerTotals, AnswerWriter, Json, answer_words, http_chunk
from slothound.simulator.tokenizer import ANSWER_WORDS

_KEPT_BY_MESSAGES = ("max_tokens", "temperature", "top_p", "stream", "tools")


class _Block(msgspec.Struct, frozen=True):
    type: str = "text"
    text: str = ""
    content: "str | list[_Block]" = ""  # of a tool's result


class _Turn(msgspec.Struct, frozen=True):
    role: str = "assistant"  # a function call has none
    type: str = "message"
    content: str | list[_Block] = ""
    output: str | list[_Block] = ""


def _text(content: str | list[_Block]) -> str:
    return content if isinstance(content, str) else "\n".join(block.text for block in content if block.text)


def _turns(system: Any, turns: Any) -> list[dict[str, str]]:
    """Like the simulator's chat template, it keeps each turn's role and text, and nothing of a tool call."""
    chat = [("system", _text(msgspec.convert(system, str | list[_Block])))] if system else []
    for turn in msgspec.convert(turns, list[_Turn]):
        results = [block for block in turn.content if isinstance(block, _Block) and block.type == "tool_result"]
        chat += [("tool", _text(block.content)) for block in results]
        if turn.type == "function_call_output":
            chat.append(("tool", _text(turn.output)))
        elif turn.type == "function_call" and chat[-1:] and chat[-1][0] == "assistant":
            continue
        elif _text(turn.content) or not results:
            chat.append((turn.role, _text(turn.content)))
    return [{"role": role, "content": text} for role, text in chat]


def from_messages(body: dict[str, Any]) -> dict[str, Any]:
    if "messages" not in body:
        raise ValueError("'messages' is required")
    kept = {name: body[name] for name in _KEPT_BY_MESSAGES if name in body}
    return {"max_tokens": 4096, **kept, "messages": _turns(body.get("system"), body["messages"])}


def from_responses(body: dict[str, Any]) -> dict[str, Any]:
    if "input" not in body:
        raise ValueError("'input' is required")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    return body | {"max_tokens": body.get("max_output_tokens"), "messages": _turns(body.get("instructions"), items)}


def _event(kind: str, **fields: object) -> bytes:
    return http_chunk(b"event: %b\ndata: %b\n\n" % (kind.encode(), msgspec.json.encode({"type": kind, **fields})))


class _BlockWriter(AnswerWriter):
    """An answer is a block of reasoning, if there is any, and then a block of text."""

    def _texts(self, totals: AnswerTotals) -> tuple[str, str]:
        reasoned = min(self._reasoning_tokens, totals.tokens)
        return "".join(answer_words(0, reasoned)), "".join(answer_words(reasoned, totals.tokens))

    def _block_start(self, *, reasoning: bool) -> bytes:
        raise NotImplementedError

    def _delta(self, word: str, *, reasoning: bool) -> bytes:
        raise NotImplementedError

    def token(self, index: int) -> bytes:
        reasoning = index < self._reasoning_tokens
        if index in (0, self._reasoning_tokens):
            self._frames = [self._delta(word, reasoning=reasoning) for word in ANSWER_WORDS]
            return self._block_start(reasoning=reasoning) + self._frames[index % len(ANSWER_WORDS)]
        return self._frames[index % len(ANSWER_WORDS)]


class MessagesWriter(_BlockWriter):
    _index = -1

    def _message(self, content: list[Json], stop_reason: str | None, tokens: int) -> Json:
        cached = self._truth.cached_tokens or 0
        usage = {
            "cache_read_input_tokens": cached,
            "input_tokens": self._prompt_tokens - cached,
            "output_tokens": tokens,
        }
        ending = {"stop_reason": stop_reason, "stop_sequence": None, "usage": usage}
        fields = {"type": "message", "role": "assistant", "content": content, "model": MODEL}
        return {"id": self._common_fields["id"], **fields, **ending}

    def opening(self) -> bytes:
        return _event("message_start", message=self._message([], None, 0))

    def _block_start(self, *, reasoning: bool) -> bytes:
        kind = "thinking" if reasoning else "text"
        stop = _event("content_block_stop", index=self._index) * (self._index >= 0)
        self._index += 1
        return stop + _event("content_block_start", index=self._index, content_block={"type": kind, kind: ""})

    def _delta(self, word: str, *, reasoning: bool) -> bytes:
        kind = "thinking" if reasoning else "text"
        return _event("content_block_delta", index=self._index + 1, delta={"type": f"{kind}_delta", kind: word})

    def closing(self, totals: AnswerTotals) -> bytes:
        delta = {"stop_reason": "max_tokens", "stop_sequence": None}
        ending = _event("message_delta", delta=delta, usage={"output_tokens": totals.tokens})
        return _event("content_block_stop", index=self._index) + ending + _event("message_stop")

    def whole(self, totals: AnswerTotals) -> Json:
        blocks = zip(("thinking", "text"), self._texts(totals), strict=True)
        return self._message([{"type": kind, kind: text} for kind, text in blocks if text], "max_tokens", totals.tokens)


class ResponsesWriter(_BlockWriter):
    def _item(self, text: str, *, reasoning: bool) -> Json:
        content = [{"type": "reasoning_text" if reasoning else "output_text", "text": text}] * bool(text)
        if reasoning:
            return {"id": f"rs_{self._id}", "type": "reasoning", "summary": [], "content": content}
        return {"id": f"msg_{self._id}", "type": "message", "role": "assistant", "content": content}

    @property
    def _id(self) -> str:
        return str(self._common_fields["id"]).removeprefix("chatcmpl-")

    def _items(self, totals: AnswerTotals) -> list[Json]:
        return [self._item(text, reasoning=not at) for at, text in enumerate(self._texts(totals)) if text]

    def opening(self) -> bytes:
        response = {"id": f"resp_{self._id}", "object": "response", "status": "in_progress"}
        return _event("response.created", response=response) + _event("response.in_progress", response=response)

    def _block_start(self, *, reasoning: bool) -> bytes:
        return _event("response.output_item.added", item=self._item("", reasoning=reasoning))

    def _delta(self, word: str, *, reasoning: bool) -> bytes:
        kind, item = "reasoning_text" if reasoning else "output_text", self._item("", reasoning=reasoning)
        return _event(f"response.{kind}.delta", item_id=item["id"], delta=word)

    def closing(self, totals: AnswerTotals) -> bytes:
        done = b"".join(_event("response.output_item.done", item=item) for item in self._items(totals))
        return done + _event("response.completed", response=self.whole(totals))

    def whole(self, totals: AnswerTotals) -> Json:
        usage = {
            "input_tokens": totals.prompt_tokens,
            "output_tokens": totals.tokens,
            "total_tokens": totals.prompt_tokens + totals.tokens,
            "input_tokens_details": {"cached_tokens": totals.cached_tokens},
        }
        fields = {"object": "response", "created_at": self._common_fields["created"], "status": "completed"}
        return {"id": f"resp_{self._id}", **fields, "model": MODEL, "output": self._items(totals), "usage": usage}
