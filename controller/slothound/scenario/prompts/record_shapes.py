"""What one record of a prompt file says: its messages, its output length and its arrival time."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from slothound.scenario.base import Invalid, nearest
from slothound.scenario.prompts.file_formats import field_name
from slothound.scenario.units import MAX_TOKENS, number, seconds
from slothound.text import one_line

TEXT_FIELDS = ("prompt", "prompts", "text")
_PROMPT_FIELDS = ("messages", "conversations", *TEXT_FIELDS)
_LENGTH_FIELDS = ("output_tokens", "max_tokens", "max_completion_tokens", "n_predict")
_TIME_FIELDS = ("at", "at_s", "arrival", "arrival_s", "arrival_time", "timestamp", "time", "time_s")
_KNOWN_FIELDS = {*_PROMPT_FIELDS, *_LENGTH_FIELDS, *_TIME_FIELDS, "system"}
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
    "human": "user",
}
_LATEST_EPOCH_S = 1e11


def fields_of(record: Any) -> dict[str, Any]:
    """The known fields of a string, a JSON object, or a table row's pairs."""
    if isinstance(record, str):
        return {"prompt": record}
    if not isinstance(record, dict | tuple):
        raise Invalid('an entry must be a string or an object, such as {"prompt": "..."}.')
    pairs = [(field_name(key), value) for key, value in (record.items() if isinstance(record, dict) else record)]
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in _KNOWN_FIELDS and value not in (None, ""):
            if name in fields:
                raise Invalid(f"{name} is given twice. Keep one.")
            fields[name] = value
    if _first(fields, _PROMPT_FIELDS) is None:
        guesses = ((name, nearest(name, _PROMPT_FIELDS, 0.75)) for name, _ in pairs[:20] if name not in _KNOWN_FIELDS)
        advice = next((f" Did you mean {meant} for {name}?" for name, meant in guesses if meant), "")
        raise Invalid(f"this entry has no prompt, text, messages or conversations, or it is empty.{advice}")
    return fields


def _first(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in fields), None)


def _message(turn: Any, place: str) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise Invalid(f'{place} must be an object, such as {{"role": "user", "content": "..."}}.')
    given = turn.get("role", turn.get("from"))
    if not (role := _ROLES.get(str(given).strip().lower())):
        found = "no role" if given is None else f"the role '{one_line(str(given), 40)}'"
        raise Invalid(f"{place} has {found}. Use system, user, assistant or tool (human or gpt in ShareGPT).")
    content = turn.get("content", turn.get("value"))
    if not isinstance(content, str | list) and not (content is None and turn.get("tool_calls")):
        raise Invalid(f"{place} has no content: text, or a list of parts.")
    extras = {key: turn[key] for key in ("name", "tool_calls", "tool_call_id") if key in turn}
    return {"role": role, "content": content, **extras}


def messages_of(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Up to the last user turn. Empty for a ShareGPT conversation without one, of which its dumps hold many."""
    name = _first(fields, _PROMPT_FIELDS) or ""
    given = fields[name]
    if name in TEXT_FIELDS and isinstance(given, str):
        if not given.strip():
            raise Invalid("the prompt is empty.")
        messages = [{"role": "user", "content": given}]
    elif isinstance(given, list):
        messages = [_message(turn, f"item {index} of {name}") for index, turn in enumerate(given, 1)]
    else:
        raise Invalid(f"{name} must be {'text' if name in TEXT_FIELDS else 'a list of turns'}.")
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not asked:
        if name == "conversations":
            return []
        raise Invalid(f"{name} has no user turn, so there is nothing to answer.")
    messages = messages[: asked[-1] + 1]
    if name == "conversations":
        # A conversation that was split may open with an answer, which strict chat templates refuse.
        messages = [each for each in messages[: asked[0]] if each["role"] == "system"] + messages[asked[0] :]
    if isinstance(system := fields.get("system"), str) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages


def output_tokens_of(fields: dict[str, Any]) -> int | None:
    if not (name := _first(fields, _LENGTH_FIELDS)):
        return None
    given = fields[name]
    if isinstance(given, str) and re.fullmatch(r"\d{1,3}\.\d{3}", given):
        raise Invalid(f"{name} is {given}, where the dot may mark thousands or a fraction. Write it without one.")
    try:
        tokens = number(given)
    except Invalid as error:
        raise Invalid(f"{name} {error}") from None
    if not tokens.is_integer() or not 1 <= tokens <= MAX_TOKENS:
        raise Invalid(f"{name} must be a whole number from 1 to {MAX_TOKENS:,}, not {tokens:g}.")
    return int(tokens)


def time_of(fields: dict[str, Any]) -> float | datetime | None:
    """Seconds from any origin, or a timestamp. One without a zone is taken as UTC."""
    if not (name := _first(fields, _TIME_FIELDS)):
        return None
    text = str(fields[name]).strip()
    try:
        if re.match(r"\d{4}[-/]\d\d[-/]\d\d[Tt ]\d", text):
            moment = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        # A comma that cannot mark thousands is a decimal comma.
        at_s = seconds(text if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) else text.replace(",", "."))
    except ValueError:
        expected = "seconds, such as 1.5, or an ISO timestamp, such as 2025-01-31T09:30:00"
        raise Invalid(f"{name} must be {expected}, not '{one_line(text, 40)}'.") from None
    if abs(at_s) > _LATEST_EPOCH_S:
        raise Invalid(f"{name} is too large to be seconds. If it is milliseconds, divide it by 1000.")
    return at_s
