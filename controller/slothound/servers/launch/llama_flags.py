"""`server.flags` as llama-server's arguments. Each build has its own flags, so they are read from its --help."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import JsonValue

from slothound.errors import BadInput
from slothound.scenario.base import Invalid, nearest
from slothound.scenario.flags import flag_name, flag_words, value_words
from slothound.scenario.units import BOOLEAN_WORDS, number
from slothound.text import one_line

_HELP_S = 30
# Such as `-b,    --batch-size N      logical maximum batch size`. The description follows two spaces or more.
_HELP_LINE = re.compile(r"^ {0,2}((?:--?\w[\w.-]*, +)*--?\w[\w.-]*)(?: (\S+))?", re.MULTILINE)
_DEFAULT = re.compile(r"default:\s+'?([\w.-]+)")
_VARIABLE = re.compile(r"\(env: (\w+)\)")


class KnownFlag(NamedTuple):
    long_name: str  # a short name stands for the long one that follows it
    takes: str  # what --help calls its value; empty for a switch
    line: int  # a flag's names share one, and so does a switch with its opposite
    default: str | None  # the first word that --help gives for it
    variable: str  # of the environment, which sets it too; empty if there is none


def help_text(*command: str) -> str:
    """Empty if it cannot be had."""
    try:
        asked = subprocess.run([*command, "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELP_S)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return asked.stdout.decode(errors="replace")


@cache
def known_flags(*command: str) -> dict[str, KnownFlag]:
    """Also of a program whose --help is argparse's."""
    known, parts = {}, _HELP_LINE.split(help_text(*command))[1:]
    for line, (listed, takes, about) in enumerate(zip(parts[::3], parts[1::3], parts[2::3], strict=True)):
        names = listed.replace(",", " ").split()
        default, variable = (found and found[1] for found in (_DEFAULT.search(about), _VARIABLE.search(about)))
        for index, name in enumerate(names):
            long_name = next((each for each in (*names[index:], *names) if each.startswith("--")), name)
            known[flag_name(name)] = KnownFlag(flag_name(long_name), takes or "", line, default, variable or "")
    return known


def flags_in(program: str, words: Sequence[str]) -> dict[str, str | bool]:
    """The flags among a command's words, by their long names. A switch is true, and makes its opposite false."""
    known, found = known_flags(program), dict[str, str | bool]()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-") and (flag := known.get(flag_name(word))):
            name = flag.long_name
            found |= {name: following} if flag.takes else {name: True, _opposite(name): False}
    return found


def flag_arguments(program: str, flags: Mapping[str, JsonValue], args: list[str]) -> list[str]:
    """`args` are those that will follow, and must not set the same flags again."""
    given = {name: value for name, value in flags.items() if value is not None}
    if not (given and (known := known_flags(program))):
        return flag_words(given)
    set_by = {flag.line: "server.args" for word in args if word[:1] == "-" and (flag := known.get(flag_name(word)))}
    words = []
    for name, value in given.items():
        key = f"server.flags.{one_line(name, 60)}"
        try:
            flag = _find(flag_name(name), known, program)
            if flag.line in set_by:
                raise Invalid(f"is also set by {set_by[flag.line]}. Keep one.")
            set_by[flag.line] = key
            words += _with_value(flag, value) if flag.takes else _switch(flag.long_name, value, known)
        except Invalid as error:
            raise BadInput(f"{key} {error}") from None
    return words


def _opposite(name: str) -> str:
    return name.removeprefix("no-") if name.startswith("no-") else f"no-{name}"


def _find(name: str, known: Mapping[str, KnownFlag], program: str) -> KnownFlag:
    if name in known:
        return known[name]
    if (opposite := known.get(_opposite(name))) and not opposite.takes:  # older builds have --no-mmap and no --mmap
        return opposite._replace(long_name=_opposite(opposite.long_name))
    meant = nearest(name, (each.replace("-", "_") for each in known), 0.75)
    advice = f"Did you mean {meant.replace('_', '-')}?" if meant else "Its --help lists them."
    raise Invalid(f"is not a flag of {one_line(program)}. {advice}")


def _switch(name: str, value: JsonValue, known: Mapping[str, KnownFlag]) -> list[str]:
    """Where only one of a switch and its opposite exists, the other is the default."""
    if (on := BOOLEAN_WORDS.get(str(value).lower())) is None:
        raise Invalid("takes no value. Set it to true or false.")
    wanted = name if on else _opposite(name)
    return [f"--{wanted}"] * (wanted in known)


def _with_value(flag: KnownFlag, value: JsonValue) -> list[str]:
    if isinstance(value, bool):
        choices = set(re.findall(r"\w+", flag.takes))
        pair = next((pair for pair in (("off", "on"), ("0", "1")) if choices >= set(pair)), None)
        if pair is None:
            raise Invalid(f"takes a value ({flag.takes}), not true or false. Null leaves it out.")
        value = pair[value]
    elif flag.takes == "N" and isinstance(value, str) and value[:1].isdecimal():
        value = number(value)  # llama-server would read 2k as 2
    return [f"--{flag.long_name}", *value_words(value)]
