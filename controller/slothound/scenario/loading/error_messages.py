"""pydantic's errors as one sentence about one key, with the nearest valid name.

Only a misspelt choice is ever repeated from the input: any other text may be a secret.
"""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slothound.scenario.base import Block, Invalid, KeyPath, nearest, suggestion
from slothound.scenario.clients import BaseClient, Client
from slothound.scenario.distributions import DISTRIBUTION_TAG, LASTING_TAG, NUMBER_TAG
from slothound.scenario.loading.keys import value_at
from slothound.scenario.model import Scenario
from slothound.text import one_line

_KINDS: dict[str, type[Block]] = {
    get_args(client.model_fields["kind"].annotation)[0]: client for client in get_args(get_args(Client)[0])
}
_A_BLOCK = "must be a block of keys, each written as `key: value`."
_TEXTS = {
    "missing": "is missing.",
    "model_type": _A_BLOCK,
    "model_attributes_type": _A_BLOCK,
    "dict_type": _A_BLOCK,
    "list_type": "must be a list, such as [a, b].",
    "string_type": "must be text. If it holds a colon or brackets, put it in quotes.",
    "int_type": "must be a whole number.",
    "int_from_float": "must be a whole number.",
    "int_parsing_size": "is far too large.",
    "greater_than": "must be above {gt:,.0f}.",
    "greater_than_equal": "must be at least {ge:,.0f}.",
    "less_than_equal": "must be at most {le:,.0f}, which is the limit.",
    "too_short": "cannot be empty.",
    "too_long": "holds more than {max_length}, which is the limit.",
    "string_pattern_mismatch": "must be a short name of letters, digits, _ and -.",
}


def _blocks_in(annotation: Any) -> Iterator[type[Block]]:
    if isinstance(annotation, type) and issubclass(annotation, Block):
        yield annotation
    for argument in get_args(annotation):
        yield from _blocks_in(argument)


def _children(block: type[Block]) -> dict[str, type[Block]]:
    return {key: child for key, field in block.model_fields.items() for child in _blocks_in(field.annotation)}


def _blocks_along(path: KeyPath, kind: str | None) -> list[tuple[KeyPath, type[Block]]]:
    """The blocks that hold the last key of `path`, innermost first, each with its own path."""
    found: list[tuple[KeyPath, type[Block]]] = [((), Scenario)]
    if kind:
        found.append((path[:2], _KINDS[kind]))
    for depth in range(len(found[-1][0]), len(path) - 1):
        if child := _children(found[-1][1]).get(path[depth]):
            found.append((path[: depth + 1], child))
    return found[::-1]


def _keys_below(path: KeyPath, block: type[Block]) -> dict[str, str]:
    """Name -> dotted key, one level down. Where two blocks share a name, the first has it."""
    found: dict[str, str] = {}
    for key, child in sorted(_children(block).items(), key=lambda item: item[0] != "workload"):
        if key == "clients":
            found = {name: f"clients.NAME.{name}" for name in BaseClient.model_fields} | found
        elif "dist" not in child.model_fields:
            found = {name: ".".join((*path, key, name)) for name in child.model_fields} | found
    return found


def _unknown_key(path: KeyPath, kind: str | None) -> str:
    name = path[-1]
    (here, block), *outer = _blocks_along(path, kind)
    is_client = kind is not None and len(path) == 3
    owner = f"{'an' if kind == 'abandoning' else 'a'} {kind} client" if is_client else ".".join(path[:-1])
    opening = f"is not a setting of {owner or 'a scenario'}."
    beside = [*block.model_fields, *([] if outer else ["sweep"])]
    if name.partition(".")[0] in beside:
        return f"{opening} Dotted keys work only in sweep and --set: nest it here."
    if ":" in name:
        return f"{opening} Put a space after the colon."
    if is_client and (kinds := [each for each, other in _KINDS.items() if name in other.model_fields]):
        return f"{opening} It belongs to kind {' or '.join(kinds)}."
    below = _keys_below(here, block)
    above = {key: ".".join((*at, key)) for at, holder in outer[:1] for key in holder.model_fields}
    across = _keys_below(*outer[0]) if outer else {}
    for cutoff in (0.9, 0.75, 0.6):
        for names in ({key: key for key in beside}, below, above, across):
            if (cutoff > 0.6 or name not in names) and (meant := nearest(name, names, cutoff)):
                return f"{opening} Did you mean {names[meant]}?"
    return f"{opening} Choose from {', '.join(beside)}."


def _not_a_choice(given: object, choices: list[str]) -> str:
    if not isinstance(given, str):
        return f"must be one of {', '.join(choices)}."
    return f"cannot be '{one_line(given, 40)}'. {suggestion(given, choices)}"


def _located(error: ErrorDetails) -> tuple[KeyPath, str | None]:
    """The path without the tags that pydantic adds for unions, and the client's kind where there is one."""
    path = [str(part) for part in error["loc"]]
    kind = path.pop(2) if path[:1] == ["clients"] and len(path) > 2 else None
    tags = {NUMBER_TAG, DISTRIBUTION_TAG, LASTING_TAG}
    last = () if set(path[-1:]) <= tags and error["type"] != "extra_forbidden" else path[-1:]
    return (*(part for part in path[:-1] if part not in tags), *last), kind


def explain(failure: ValidationError, document: dict[str, Any]) -> tuple[KeyPath, str]:
    """The key to blame, and the rest of the sentence. A misspelt key comes first, since it causes other errors."""
    errors = failure.errors(include_url=False)
    error = min(errors, key=lambda each: (each["type"] != "string_pattern_mismatch", each["type"] != "extra_forbidden"))
    path, kind = _located(error)
    context = error.get("ctx", {})
    if error["input"] is None and path and error["type"] != "extra_forbidden" and path != ("clients",):
        return path, "has no value, and cannot be null. Give it one, or leave it out."
    if isinstance(cause := context.get("error"), Invalid):
        return (*path, *cause.below), str(cause)
    match error["type"]:
        case "extra_forbidden" if LASTING_TAG in error["loc"]:
            return path, "cannot stand beside lasting, which alone sets the length."
        case "extra_forbidden":
            return path, _unknown_key(path, kind)
        case "literal_error":
            return path, _not_a_choice(error["input"], re.findall(r"'(.*?)'", context["expected"]))
        case "union_tag_invalid":
            return (*path, "kind"), _not_a_choice(value_at(document, (*path, "kind")), list(_KINDS))
        case "union_tag_not_found":
            if meant := nearest(path[1], set(document["clients"]) - {path[1]}):
                return path, f"has no kind. Did you mean the client {meant}?"
            return path, f"has no kind. Choose from {', '.join(_KINDS)}."
        case "missing" | "too_short" | "dict_type" if path == ("clients",):
            return path, "must name at least one client, such as `clients: {chat: {kind: fast}}`."
        case "string_pattern_mismatch" if path[0] == "clients":
            return path, "needs another name: up to 40 letters, digits, _ and -."
        case "missing" if path[-1] == "dist":
            return path, "is missing. Choose from uniform, normal, lognormal, exponential, choice."
    text = _TEXTS.get(error["type"])
    return path, text.format_map(context) if text else f"is not valid: {error['msg']}."
