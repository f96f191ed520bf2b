"""Dotted keys, such as `clients.chat.timeouts.total`, over a scenario's plain values. A number picks a list's item."""

from pathlib import Path
from typing import Any

from slothound.scenario.base import Invalid, KeyPath
from slothound.scenario.loading.yaml_text import MAX_DEPTH

_FILE_KEYS = {("workload", "prompts"), ("server", "model"), ("server", "ca_file")}


def split(key: str) -> KeyPath:
    path = tuple(key.split("."))
    if not all(path) or len(path) > MAX_DEPTH:
        raise Invalid("is not a dotted key, such as server.timeout.")
    return path


def within(path: KeyPath, block: KeyPath) -> bool:
    return path[: len(block)] == block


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
    return str(Path.home() / value[2:] if value.startswith("~/") else folder / value)
