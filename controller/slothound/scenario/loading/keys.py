"""Dotted keys, such as `clients.chat.timeouts.total`: their values in a scenario, and where each was given.

A number picks a list's item.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slothound.errors import BadInput
from slothound.scenario.base import Invalid, KeyPath
from slothound.scenario.loading.yaml_text import MAX_DEPTH
from slothound.text import one_line

_FILE_KEYS = {("workload", "prompts"), ("server", "model"), ("server", "ca_file"), ("server", "binary")}


def split(key: str) -> KeyPath:
    path = tuple(key.split("."))
    if not all(path) or len(path) > MAX_DEPTH:
        raise Invalid("is not a dotted key, such as server.timeout.")
    return path


def within(path: KeyPath, block: KeyPath) -> bool:
    return path[: len(block)] == block


def is_switch(path: KeyPath, value: Any) -> bool:
    """In a sweep, `clients.NAME: [false, true]` leaves a client out, and keeps it as it is written."""
    return len(path) == 2 and path[0] == "clients" and isinstance(value, bool)


def assigned(holder: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `holder` with one key set. Only the blocks on the way are copied, and missing ones are made."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if isinstance(holder, list):
        if key not in map(str, range(len(holder))):
            raise Invalid(f"goes into a list of {len(holder)}, whose items are numbered from 0.")
        return [assigned(item, rest, value) if str(index) == key else item for index, item in enumerate(holder)]
    if holder is not None and not isinstance(holder, dict):
        raise Invalid(f"cannot be set: what stands before .{key} is a single value. Set that one whole.")
    block = holder or {}
    return {**block, key: assigned(block.get(key), rest, value)}


def value_at(holder: Any, path: KeyPath) -> Any:
    """Reads plain values and validated blocks alike. None where the key is absent."""
    for key in path:
        if isinstance(holder, list):
            holder = {str(index): item for index, item in enumerate(holder)}
        holder = holder.get(key) if isinstance(holder, dict) else getattr(holder, "__dict__", {}).get(key)
    return holder


def resolve_files(value: Any, path: KeyPath, folder: Path) -> Any:
    """`value`, which stands at `path`, with every file name in it made absolute."""
    if path[:1] == ("sweep",) and len(path) == 2 and isinstance(value, list):
        return [resolve_files(item, tuple(path[1].split(".")), folder) for item in value]
    if isinstance(value, dict):
        return {key: resolve_files(each, (*path, key), folder) for key, each in value.items()}
    names_file = (path[2:] if path[:1] == ("clients",) else path) in _FILE_KEYS
    if not names_file or not isinstance(value, str) or not value or (path, value) == (("server", "model"), "tiny"):
        return value
    if path == ("server", "binary") and "/" not in value:  # a name on PATH
        return value
    return str(Path.home() / value[2:] if value.startswith("~/") else folder / value)


@dataclass(frozen=True)
class KeyLocations:
    """Lets an error name the place of its key."""

    name: str = "scenario"
    places: Mapping[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        """Of the key itself or, where it was left out, of the nearest block around it."""
        around = (path[:length] for length in range(len(path), 0, -1))
        return next((self.places[each] for each in around if each in self.places), self.name)

    def error(self, path: KeyPath, text: str, at: KeyPath | None = None) -> BadInput:
        """`text` continues a sentence that opens with the key. `at` is where it was written, if not at `path`."""
        return BadInput(one_line(f"{self.place(at or path)}: {one_line('.'.join(path), 120)} {text}", 1000))

    def moved(self, path: KeyPath, place: str) -> "KeyLocations":
        """With `path`, and all below it, given at `place`."""
        made = {path[:length]: place for length in range(1, len(path) + 1)}
        return KeyLocations(self.name, made | {each: at for each, at in self.places.items() if not within(each, path)})
