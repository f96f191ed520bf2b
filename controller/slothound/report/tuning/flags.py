"""A launch as its operator knows it: by its flags and variables, and by the line that a shell takes."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from slothound.formatting import setting_name, setting_value
from slothound.scenario.flags import flag_words, value_words
from slothound.security.header_values import VARIABLE, hidden

_OWN_KEYS = {"server.parallel": "parallel", "server.ctx_size": "ctx-size", "server.timeout": "timeout"}
_FLAGS, _VARIABLES = "server.flags.", "server.env."
_SHORT_NAME = 3


def key_text(key: str) -> str:
    if name := _flag(key):
        return flag_words({name: True})[0]
    return setting_name(key.removeprefix(_VARIABLES))


def flags_text(settings: Mapping[str, Any]) -> str:
    return " ".join(_setting_text(key, value) for key, value in hidden(dict(settings)).items())


def _flag(key: str) -> str | None:
    """A short name, such as `ub`, has one dash."""
    name = key.removeprefix(_FLAGS) if key.startswith(_FLAGS) else _OWN_KEYS.get(key)
    return f"-{name}" if name and len(name) <= _SHORT_NAME and name.isalpha() else name


def _setting_text(key: str, value: Any) -> str:
    if value is None or (value is False and _flag(key)):
        return f"(without {key_text(key)})"
    if name := _flag(key):
        return " ".join(flag_words({name: value}))
    text = " ".join(value_words(value)) if key.startswith(_VARIABLES) else setting_value(key, value)
    return f"{key_text(key)}={text}"


def paste_line(command: Sequence[str]) -> str:
    """One printable line. The shell fills in a secret's ${SLOTHOUND_NAME}, and expands nothing else."""
    return " ".join(map(_quoted, command))


def _quoted(word: str) -> str:
    if not word.isprintable():
        return "$'" + "".join(char if char.isalnum() else _escaped(char) for char in word) + "'"
    if not (secret := re.search(VARIABLE, word)):
        return shlex.quote(word)
    before, after = word[: secret.start()], word[secret.end() :]
    return f'{before and shlex.quote(before)}"{secret[0]}"{after and _quoted(after)}'


def _escaped(char: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in char.encode(errors="surrogateescape"))
