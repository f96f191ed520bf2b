"""YAML text to plain JSON values, with the line of every key.

Values are built from the events of PyYAML's parser. Its loaders would lose the lines, let a duplicate key win, follow
YAML 1.1 and bound neither depth nor aliases. Here `no`, `off`, `1:30` and `010` stay text, for the key's own type to
read or refuse. Keys are text. No message quotes the source, which may hold a secret.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import yaml

from slothound.errors import BadInput
from slothound.scenario.base import KeyPath
from slothound.scenario.units import COMMA_ADVICE
from slothound.text import one_line

MAX_DEPTH = 32
MAX_VALUES = 100_000
_CHARS_PER_VALUE = 100
_TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep, which is the limit."

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
# Inside [] or {}, YAML cuts 2,000 into two values. [8,128] is two values; [1,000] and [1,500, 2,500] are mistakes.
_CUT_NUMBER = re.compile(r"\d,0\d\d\b|\d,\d{3}, +\d|\d, +\d{1,3},\d{3}\b")
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def value_count(value: Any) -> int:
    """How many values this counts as against the limits. A long text counts as several."""
    if isinstance(value, dict):
        return 1 + sum(len(key) // _CHARS_PER_VALUE + value_count(each) for key, each in value.items())
    if isinstance(value, list):
        return 1 + sum(map(value_count, value))
    return 1 + (len(value) // _CHARS_PER_VALUE if isinstance(value, str) else 0)


def _scalar(event: yaml.ScalarEvent) -> Any:
    text: str = event.value
    if event.style or event.tag:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INT.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else text


class _ValueBuilder:
    def __init__(self, text: str, place: Callable[[int], str]) -> None:
        self.events = yaml.parse(text, _Parser)
        self.source = text.splitlines()
        self.place = place
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, Any] = {}
        self.line = 1
        self.values = 0
        self.checked_line = 0

    def error(self, text: str) -> BadInput:
        return BadInput(f"{self.place(self.line)}: {one_line(text)}")

    def next_event(self) -> Any:
        event: Any = next(self.events)
        self.line = event.start_mark.line + 1
        return event

    def document(self) -> Any:
        self.next_event()
        if isinstance(self.next_event(), yaml.StreamEndEvent):
            return None
        value = self.value(self.next_event(), ())
        self.next_event()
        while isinstance(self.next_event(), yaml.DocumentStartEvent):
            if getattr(self.next_event(), "value", None) != "":
                raise self.error("a second YAML document starts here. A file holds one scenario: remove the ---.")
            self.next_event()
        return value

    def count(self, path: KeyPath, values: int) -> None:
        self.values += values
        if len(path) > MAX_DEPTH:
            raise self.error(_TOO_DEEP)
        if self.values > MAX_VALUES:
            raise self.error(f"there are more than {MAX_VALUES:,} values with aliases expanded, which is the limit.")

    def copy(self, value: Any, path: KeyPath) -> Any:
        self.count(path, 1 if isinstance(value, dict | list) else value_count(value))
        if isinstance(value, dict):
            self.count(path, sum(map(len, value)) // _CHARS_PER_VALUE)
            return {key: self.copy(each, (*path, key)) for key, each in value.items()}
        return [self.copy(each, (*path, "")) for each in value] if isinstance(value, list) else value

    def value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error("this alias (*) has no finished anchor (&) above it. If it is text, put it in quotes.")
            return self.copy(self.anchors[event.anchor], path)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error("YAML tags (!) are not read. If this is text, put it in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            value = self.copy(_scalar(event), path)
        else:
            self.count(path, 1)
            is_block = isinstance(event, yaml.MappingStartEvent)
            value = self.mapping(path) if is_block else self.sequence(path, bool(event.flow_style))
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def sequence(self, path: KeyPath, inline: bool) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self.next_event(), yaml.SequenceEndEvent):
            if inline and items and isinstance(items[-1], int) and self.line != self.checked_line:
                self.checked_line = self.line
                line = "".join(self.source[self.line - 1 : self.line])
                if _CUT_NUMBER.search(re.split(r"[\]#'\"]", line[max(event.start_mark.column - 3, 0) :])[0]):
                    raise self.error(f"{'.'.join(path)} has a number that YAML cuts at its comma. {COMMA_ADVICE}")
            below = (*path, str(len(items)))
            self.lines[below] = self.line
            items.append(self.value(event, below))
        return items

    def mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(event := self.next_event(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error("a key must be a plain name. If this is text, put it in quotes.")
            key, below = event.value, (*path, event.value)
            if key in own:
                raise self.error(f"{'.'.join(below)} is given twice, first on line {self.lines[below]}. Keep one.")
            self.lines[below] = self.line
            own[key] = self.value(self.next_event(), below)
            if own[key] is None and re.fullmatch(r"\d{1,3}[a-z]{0,3}", key) and len(own) > 1:
                raise self.error(f"{'.'.join(path)} has a number that YAML cuts at its comma. {COMMA_ADVICE}")
        merged = own.pop("<<", [])
        inherited: dict[str, Any] = {}
        for block in merged if isinstance(merged, list) else [merged]:
            if not isinstance(block, dict):
                self.line = self.lines[(*path, "<<")]
                raise self.error("<< takes an alias of a block, or a list of them.")
            inherited.update((key, value) for key, value in block.items() if key not in inherited)
        return inherited | own


def _syntax_advice(line: str) -> str:
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "Indent with spaces, not tabs."
    if line.startswith("```"):
        return "Remove the ``` lines."
    if "${" in line:
        return "Inside [] or {}, put a value with ${...} in quotes."
    return "Check the indentation, the quotes and the brackets, and that each colon has a space after it."


def parse(text: str, place: Callable[[int], str]) -> tuple[Any, dict[KeyPath, int]]:
    """The value, and the line of each key and list item. `place` names a line in a message."""
    if illegal := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, illegal.start()) + 1
        raise BadInput(f"{place(line)}: YAML cannot hold the character U+{ord(illegal[0]):04X}. Save it as UTF-8 text.")
    if pasted := re.search(r"^ *(?:[\w.]+:|-)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise BadInput(f"{place(line)}: this has a no-break space, as text from a web page may. Use plain spaces.")
    builder = _ValueBuilder(text, place)
    try:
        return builder.document(), builder.lines
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed only further down, so the line where it opened is the useful one.
        unclosed = re.search("flow (seq|map)|quoted|simple key", error.context or "")
        mark = error.context_mark if unclosed else error.problem_mark
        builder.line = min(mark.line + 1 if mark else builder.line, len(builder.source))
        if "nesting depth" in str(error.problem):
            raise builder.error(_TOO_DEEP) from None
        advice = _syntax_advice(builder.source[builder.line - 1])
        raise builder.error(f"this is not valid YAML ({error.problem}). {advice}") from None
