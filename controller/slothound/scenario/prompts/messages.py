"""A record's text and tools in OpenAI's chat shape, from the shapes of data sets and of other APIs."""

import json
from collections import Counter
from typing import Any

from slothound.scenario.base import Invalid
from slothound.scenario.prompts.fields import TEXT, TURNS, Fields, first
from slothound.text import one_line

Message = dict[str, Any]
MEDIA = "Images or other media that are not sent"

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("observation", "function", "tool_response", "function_response", "function_call_output"), "tool"),
    "human": "user",
}
_FOLLOWED_BY = {
    "instruction": ("input", "context"),
    "question": ("context",),
    "query": ("documents",),
    "text_1": ("text_2",),
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")  # which chat templates drop from earlier turns


def _decoded(value: Any, what: str) -> Any:
    """Tables and many data sets hold JSON inside a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise Invalid(f"{what} is text that should hold JSON, and does not: '{one_line(value, 40)}'.") from None


def tools_of(fields: Fields) -> list[Message]:
    """Only functions: the others are run by the provider that has them."""
    given = _decoded(fields.get("tools", fields.get("functions")), "tools") or []
    if not isinstance(given, list) or not all(isinstance(tool, dict) for tool in given):
        raise Invalid('tools must be a list, such as [{"name": "search", "parameters": {...}}].')
    functions = (tool.get("function", tool) for tool in given)
    return [_tool(each) for each in functions if isinstance(each, dict) and "name" in each]


def _tool(function: Message) -> Message:
    schema = _decoded(function.get("parameters", function.get("input_schema")), "a tool's parameters")
    described = {"name": function["name"], "description": function.get("description") or ""}
    return {"type": "function", "function": described | {"parameters": schema or {"type": "object", "properties": {}}}}


class _Transcript:
    """Gives every tool call an id, and every result its call's, since servers insist on both."""

    def __init__(self, remarks: Counter[str]) -> None:
        self.messages: list[Message] = []
        self._remarks = remarks
        self._unanswered: list[str] = []
        self._calls = 0

    def add(self, turn: Any, place: str) -> None:
        if not isinstance(turn, dict):
            raise Invalid(f'{place} must be an object, such as {{"role": "user", "content": "..."}}.')
        given = turn.get("role") or turn.get("from") or turn.get("type")
        if given in _THOUGHTS:
            return
        if not (role := _ROLES.get(str(given).strip().lower())):
            found = "no role" if given is None else f"the role '{one_line(str(given), 40)}'"
            raise Invalid(f"{place} has {found}. Use system, user, assistant or tool (human or gpt in ShareGPT).")
        content = next((turn[key] for key in ("content", "value", "output") if turn.get(key) is not None), None)
        calls = _decoded(turn.get("tool_calls") or turn.get("function_call"), place)
        if role == "call":
            role, content, calls = "assistant", None, _decoded(content, place) or turn
        if not isinstance(content, str | list) and not (content is None and calls):
            raise Invalid(f"{place} has no content: text, or a list of parts.")
        calls = (calls if isinstance(calls, list) else [calls]) if calls else []
        if isinstance(content, list) and (content := self._from_parts(content, calls, place)) is None and not calls:
            return
        if role == "tool":
            self._add_result(content, turn.get("tool_call_id") or turn.get("call_id"))
        elif calls:
            self._add_calls(content, calls, place)
        else:
            self.messages.append(
                {"role": role, "content": content} | {key: turn[key] for key in ("name",) if key in turn}
            )

    def _from_parts(self, parts: list[Any], calls: list[Any], place: str) -> str | list[Message] | None:
        """Parts that are all text become one text. None where they were all results of tools."""
        kept: list[Message] = []
        results = 0
        for part in ({"text": each} if isinstance(each, str) else each for each in parts):
            if not isinstance(part, dict):
                raise Invalid(f'{place} has a part that is not an object, such as {{"type": "text", "text": "..."}}.')
            kind = part.get("type", "text")
            if kind in _TEXT_PARTS:
                if not isinstance(text := part.get("text", part.get("value", part.get("content"))), str):
                    raise Invalid(f"{place} has a text part with no text.")
                kept.append({"type": "text", "text": text})
            elif kind in ("tool_call", "tool_use"):
                calls.append(_decoded(part.get("value", part), place))
            elif kind == "tool_result":
                result, results = part.get("content") or "", results + 1
                text = self._from_parts(result, [], place) if isinstance(result, list) else str(result)
                self._add_result(text, part.get("tool_use_id"))
            elif kind in ("image_url", "input_audio") and isinstance(part.get(kind), dict):
                kept.append(part)
            elif kind not in _THOUGHTS:
                self._remarks[MEDIA] += 1
        if results and not kept:
            return None
        return "\n".join(part["text"] for part in kept) if all(part["type"] == "text" for part in kept) else kept

    def _add_calls(self, content: Any, calls: list[Any], place: str) -> None:
        if content or not (self.messages and "tool_calls" in self.messages[-1]):
            self.messages.append({"role": "assistant", "content": content or None, "tool_calls": []})
            self._unanswered.clear()
        for call in calls:
            function = call.get("function", call) if isinstance(call, dict) else None
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise Invalid(f'{place} has a tool call with no name. Write {{"name": "...", "arguments": {{...}}}}.')
            arguments = _decoded(function.get("arguments", function.get("input")) or {}, f"a tool call in {place}")
            self._calls += 1
            self._unanswered.append(call.get("call_id") or call.get("id") or f"call{self._calls:05}")
            named = {"name": function["name"], "arguments": json.dumps(arguments, ensure_ascii=False)}
            self.messages[-1]["tool_calls"].append({"id": self._unanswered[-1], "type": "function", "function": named})

    def _add_result(self, content: Any, call_id: Any) -> None:
        if call_id in self._unanswered:
            self._unanswered.remove(call_id)
        elif not call_id and self._unanswered:
            call_id = self._unanswered.pop(0)
        role = {"role": "tool", "tool_call_id": call_id} if call_id else {"role": "user"}
        self.messages.append(role | {"content": content or ""})


def _joined(value: Any) -> Any:
    return "\n".join(value) if isinstance(value, list) and all(isinstance(each, str) for each in value) else value


def _turns_of_text(fields: Fields, name: str) -> list[Any]:
    """With Alpaca's `input` and `history`, Dolly's `context`, and what a reranker compares."""
    given = _joined(fields[name])
    if isinstance(given, list):
        if not all(isinstance(each, dict) for each in given):
            raise Invalid(f"{name} must be text. Token ids fit only the model that they were made for.")
        return given
    if not isinstance(given, str):
        raise Invalid(f"{name} must be text.")
    if not given.strip():
        raise Invalid("the prompt is empty.")
    extras = (_joined(fields.get(key)) for key in _FOLLOWED_BY.get(name, ()))
    history = fields.get("history") if name == "instruction" else None
    pairs = [pair for pair in history if isinstance(pair, list) and len(pair) == 2] if isinstance(history, list) else []
    texts = [*(text for pair in pairs for text in pair), "\n\n".join([given, *(str(each) for each in extras if each)])]
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def messages_of(fields: Fields, remarks: Counter[str]) -> list[Message]:
    """Up to the last user turn, or whole where it ends in a tool's result.

    Empty for a ShareGPT conversation without a user turn, of which its dumps hold many.
    """
    name = first(fields, TURNS + TEXT) or ""
    given = _turns_of_text(fields, name) if name in TEXT else _decoded(fields[name], name)
    if not isinstance(given, list):
        raise Invalid(f"{name} must be a list of turns.")
    transcript = _Transcript(remarks)
    system = fields.get("system", fields.get("instructions"))
    if isinstance(system, str | list):
        transcript.add({"role": "system", "content": system}, "system")
    own_system = len(transcript.messages)
    for index, turn in enumerate(given, 1):
        transcript.add(turn, f"item {index} of {name}")
    messages = transcript.messages
    if own_system and messages[1:2] and messages[1]["role"] == "system":
        del messages[0]
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not asked:
        if name == "conversations":
            return []
        raise Invalid(f"{name} has no user turn, so there is nothing to answer.")
    if messages[-1]["role"] != "tool":
        messages = messages[: asked[-1] + 1]
    if name == "conversations":
        # A conversation that was split may open with an answer, which strict chat templates refuse.
        messages = [each for each in messages[: asked[0]] if each["role"] == "system"] + messages[asked[0] :]
    return messages
