"""The fields of one record, under one name each whatever the file calls them, and their numbers and times."""

import re
from functools import lru_cache
from typing import Any

from slothound.scenario.base import Invalid, nearest
from slothound.scenario.file_options import unix_s
from slothound.scenario.units import MAX_TOKENS, number, seconds
from slothound.text import one_line

Fields = dict[str, Any]

# In each group, the first name that a record has counts.
TEXT = ("prompt", "prompts", "instruction", "text", "text_input", "question", "query", "text_1", "input")
TURNS = ("messages", "conversations", "conversation", "chosen_messages")
PROMPT_LENGTH = (
    *("prompt_tokens", "input_tokens", "context_tokens", "request_tokens", "input_length", "num_prefill_tokens"),
    *("prompt_len", "input_len", "in"),
)
OUTPUT_LIMIT = ("output_tokens", "max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
OUTPUT_LENGTH = (
    *("completion_tokens", "generated_tokens", "response_tokens", "output_length", "num_decode_tokens", "output_len"),
    "out",
)
TIME = (
    *("at", "at_s", "arrival", "arrival_s", "arrival_time", "arrived_at", "timestamp", "time", "time_s", "start_time"),
    *("timestamp_ms", "time_ms", "at_ms", "arrival_ms", "t"),
)
_OTHERS = (
    *(
        "system",
        "instructions",
        "context",
        "documents",
        "text_2",
        "history",
        "turns",
        "tools",
        "functions",
        "body",
        "params",
        "url",
    ),
    *("requests", "type", "think_time", "delay", "duration_ms", "session_id", "chat_id", "parent_chat_id"),
    *("hash_ids", "hash_id_scope", "block_size", "status", "cache_hit", "num_images", "images", "log_type"),
    *("shared_parts", "lengths_from"),
)
_NOT_A_LETTER = re.compile(r"[\W_]+")
_NAMES = {
    name.replace("_", ""): name
    for name in (*TEXT, *TURNS, *PROMPT_LENGTH, *OUTPUT_LIMIT, *OUTPUT_LENGTH, *TIME, *_OTHERS)
}
HEADER_NAMES = {*TEXT, *TURNS, *PROMPT_LENGTH}
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[Tt ]\d")
_UNITS_OF_UNIX_TIME = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))


@lru_cache(1024)
def field_name(key: str) -> str | None:
    """`Output Tokens`, `OutputTokens` and `output-tokens` are all output_tokens. None for a field of no use."""
    return _NAMES.get(_NOT_A_LETTER.sub("", key[:100].lower()))


def fields_of(record: Any) -> Fields:
    """Of a string, a JSON object, or a table row's pairs. A line of a batch file has those of its request."""
    if isinstance(record, str):
        return {"prompt": record}
    if not isinstance(record, dict | tuple):
        raise Invalid('an entry must be a string or an object, such as {"prompt": "..."}.')
    pairs = record.items() if isinstance(record, dict) else record
    fields: Fields = {}
    for key, value in pairs:
        if (name := field_name(key)) and value is not None and value != "":
            if name in fields:
                raise Invalid(f"{name} is given twice. Keep one.")
            fields[name] = value
    if "requests" in fields and not HEADER_NAMES.isdisjoint(fields):  # so it is no session
        del fields["requests"]
    if isinstance(request := fields.get("body", fields.get("params")), dict) and HEADER_NAMES.isdisjoint(fields):
        return fields | fields_of(request)
    if HEADER_NAMES.isdisjoint(fields) and not {"turns", "requests", "url"} & fields.keys():
        unknown = [key for key, _ in list(pairs)[:20] if not field_name(key)]
        guesses = ((key, nearest(key, sorted(HEADER_NAMES), 0.75)) for key in unknown)
        advice = next((f" Did you mean {meant} for {one_line(key, 40)}?" for key, meant in guesses if meant), "")
        raise Invalid(f"this entry has no prompt, text, messages or prompt_tokens, or it is empty.{advice}")
    return fields


def first(fields: Fields, names: tuple[str, ...]) -> str | None:
    for name in names:
        if name in fields:
            return name
    return None


def tokens_of(fields: Fields, name: str, least: int = 0) -> int:
    given = fields[name]
    if type(given) is int or (isinstance(given, str) and given.isdecimal() and len(given) < 20):
        tokens: float = int(given)
    elif re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text := str(given)) and isinstance(given, str):
        raise Invalid(f"{name} is {given}, where the dot may mark thousands or a fraction. Write it without one.")
    else:
        try:
            tokens = number(re.sub(r"\D", "", text) if re.fullmatch(r"[1-9]\d{0,2}([,'\s]\d{3})+", text) else given)
        except Invalid as error:
            raise Invalid(f"{name} {error}") from None
    if not least <= tokens <= MAX_TOKENS or tokens % 1:
        raise Invalid(f"{name} must be a whole number from {least} to {MAX_TOKENS:,}, not {one_line(str(given), 20)}.")
    return int(tokens)


def is_date(value: object) -> bool:
    return bool(_DATE.match(str(value).strip()))


def seconds_of(fields: Fields, name: str, unit_s: float = 1) -> float:
    """Of a date, or of a number in `unit_s`. A Unix time shows its own unit by its size."""
    text = str(fields[name]).strip()
    try:
        if _DATE.match(text):
            return unix_s(text)
        if text.isdecimal() and len(text) < 20:
            value = float(text)
        else:  # a comma that cannot mark thousands is a decimal comma
            value = seconds(text if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) else text.replace(",", "."))
    except (ValueError, OverflowError):
        expected = "a number, such as 1.5, or an ISO timestamp, such as 2025-01-31T09:30:00"
        raise Invalid(f"{name} must be {expected}, not '{one_line(text, 40)}'.") from None
    if text[-1].isalpha():
        return value
    return value * next((unit for least, unit in _UNITS_OF_UNIX_TIME if value > least), unit_s)
