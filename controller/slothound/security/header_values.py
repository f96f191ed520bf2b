"""Keeps the header values that a scenario spells out from every file and report, since any of them may be a credential.

Each is replaced by a label with a short hash, so that the cells of a sweep stay apart, and match between runs.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

VARIABLE = r"\$\{SLOTHOUND_[A-Z0-9_]+\}"
# Nothing but variables, after a scheme such as Bearer or as the values of cookies.
ONLY_VARIABLES = re.compile(rf"(?:[A-Za-z-]{{1,16}} )?(?:(?:[\w.-]+=)?{VARIABLE}(?:; ?)?)+")
_PUBLIC = {"accept", "accept-encoding", "cache-control", "connection", "content-type"}  # HTTP fixes their values
_LABEL = re.compile(r"\[hidden [0-9a-f]{6}\]")


def is_private(name: str, value: str) -> bool:
    return bool(value) and name.lower() not in _PUBLIC and not ONLY_VARIABLES.fullmatch(value)


def hidden(document: Any) -> Any:
    """A scenario, a cell's settings or anything that holds them, with a label for each private value."""
    return _mapped(document, lambda _, value: _label(value))


def restored(document: Any, sources: list[Any]) -> tuple[Any, list[str]]:
    """With each label's value, as one of `sources` has it, and the keys whose value none of them has."""
    values: dict[str, Any] = {}
    missing: list[str] = []

    def restore(key: str, value: Any) -> Any:
        if _LABEL.fullmatch(str(value)) and value not in values:
            missing.append(key)
        return values.get(value, value)

    _mapped(sources, lambda _, value: values.setdefault(_label(value), value))
    return _mapped(document, restore), list(dict.fromkeys(missing))


def _label(value: Any) -> str:
    text = str(value)
    if _LABEL.fullmatch(text):
        return text
    return f"[hidden {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}]"


def _mapped(node: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """`key` is the dotted path to `node`. A sweep's keys have dots of their own, and its lists add nothing to it."""
    if isinstance(node, dict):
        return {name: _mapped(each, change, f"{key}.{name}") for name, each in node.items()}
    if isinstance(node, list):
        return [_mapped(each, change, key) for each in node]
    name = key.partition(".workload.headers.")[2]
    return change(key[1:], node) if name and node is not None and is_private(name, str(node)) else node
