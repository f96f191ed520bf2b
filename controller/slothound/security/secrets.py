"""Secrets come from the environment of the process that uses them, and are never sent on, stored or shown."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from slothound.errors import BadInput
from slothound.security.header_values import is_private
from slothound.security.redaction import Secret, without

API_KEY = "SLOTHOUND_API_KEY"
WORKER_SECRET = "SLOTHOUND_WORKER_SECRET"
_NOT_FOR_SERVERS = (WORKER_SECRET, "SLOTHOUND_WEB_TOKEN")
_REFERENCE = re.compile(r"\$\{(SLOTHOUND_\w+)\}")
_CACHED_CHARS = 2000
_secrets: dict[str, Secret] = {}  # by value
_header_values: dict[str, Secret] = {}


def conceal(value: str, *, header: bool = False) -> None:
    """From now on, this process takes `value` out of what it redacts."""
    known = _header_values if header else _secrets
    if value and value not in known:
        known[value] = Secret(value)
        _cached.cache_clear()


def secret(name: str, *, after_user: bool = False) -> str:
    """Empty if it is not set. With `after_user` it may be USER:PASSWORD, in which the user's name is no secret."""
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise BadInput(f"{name} holds a character that cannot go in a header. Set it to the key alone.")
    conceal(value.split(":", 1)[-1] if after_user else value)
    return value


def required_secret(name: str, user: str = "A header of the scenario") -> str:
    if name in _NOT_FOR_SERVERS:
        raise BadInput(f"{user} would send {name} to the server. Use another variable.")
    if value := secret(name):
        return value
    raise BadInput(f"{user} needs {name}, which is not set in the environment.")


def _required(reference: re.Match[str]) -> str:
    return required_secret(reference[1])


def request_headers(extra: Mapping[str, str], *, api_key: bool = True) -> dict[str, str]:
    """The API key's header, and the scenario's with each `${SLOTHOUND_NAME}` filled in."""
    for name, value in extra.items():
        if is_private(name, value):
            conceal(_REFERENCE.sub("", value).strip(), header=True)
    key = secret(API_KEY) if api_key else ""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return headers | {name: _REFERENCE.sub(_required, value) for name, value in extra.items()}


def concealed() -> list[str]:
    return [*_secrets, *_header_values]


def redacted(text: str, *, headers: bool = True) -> str:
    """For what a server says, since some repeat the key or the headers that they were given.

    Text of our own goes without `headers`: a header's value may well be a client's name too, or the model's.
    """
    if not (_secrets or (headers and _header_values) or "@" in text):
        return text
    return (_cached if len(text) <= _CACHED_CHARS else _redacted)(text, headers)


def _redacted(text: str, headers: bool) -> str:
    return without([*_secrets.values(), *(_header_values.values() if headers else ())], text)


_cached = lru_cache(maxsize=256)(_redacted)  # a server gives the same error again and again
