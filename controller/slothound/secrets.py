"""Secrets come from the environment of the process that uses them, and are never sent on, stored or shown."""

import os
import re
from collections.abc import Mapping

from slothound.errors import BadInput

API_KEY = "SLOTHOUND_API_KEY"
_REFERENCE = re.compile(r"\$\{(SLOTHOUND_\w+)\}")
_used: dict[str, str] = {}


def secret(name: str) -> str:
    """Empty if it is not set."""
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise BadInput(f"{name} holds a character that cannot go in a header. Set it to the key alone.")
    if value:
        _used[name] = value
    return value


def _required(reference: re.Match[str]) -> str:
    if value := secret(reference[1]):
        return value
    raise BadInput(f"A header of the scenario needs {reference[1]}, which is not set in the environment.")


def request_headers(extra: Mapping[str, str], *, api_key: bool = True) -> dict[str, str]:
    """The API key's header, and the scenario's with each `${SLOTHOUND_NAME}` filled in."""
    key = secret(API_KEY) if api_key else ""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return headers | {name: _REFERENCE.sub(_required, value) for name, value in extra.items()}


def names_in_use() -> list[str]:
    return list(_used)


def redacted(text: str) -> str:
    """For what a server says, since some repeat the key that they were given."""
    for value in sorted(_used.values(), key=len, reverse=True):
        text = text.replace(value, "[secret]")
    return text
