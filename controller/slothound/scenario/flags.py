"""`server.flags` as the words of a command line, for a server of which nothing more is known."""

import json
from collections.abc import Mapping

from pydantic import JsonValue


def flag_name(flag: str) -> str:
    """The same for batch-size, --batch_size and --batch-size=128."""
    return flag.strip().lstrip("-").replace("=", " ").partition(" ")[0].replace("_", "-")


def value_words(value: JsonValue) -> list[str]:
    """A list is several values, and a block is JSON."""
    if isinstance(value, list):
        return [word for each in value for word in value_words(each)]
    if isinstance(value, float) and value.is_integer():  # as a search gives it
        value = int(value)
    return [value if isinstance(value, str) else json.dumps(value)]


def flag_words(flags: Mapping[str, JsonValue]) -> list[str]:
    """True gives the flag alone. False and null leave it out."""
    words = []
    for name, value in flags.items():
        if value is not None and value is not False:
            dashes = "" if name.startswith("-") else "-" if len(name) == 1 else "--"
            words += [dashes + name, *([] if value is True else value_words(value))]
    return words
