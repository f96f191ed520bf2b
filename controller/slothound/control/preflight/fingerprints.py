"""What defines a run from outside its folder. `resume` must find it unchanged, or one cell would pool two loads."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from slothound.errors import BadInput
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.servers.launch.llama_server import FLAG_VARIABLES, input_files
from slothound.text import one_line

_BLOCK_BYTES, _BLOCKS = 65_536, 256


def fingerprints(
    scenarios: Sequence[Scenario], prompt_files: Mapping[str, list[PromptEntry]], *, simulated: bool
) -> dict[str, Any]:
    launched = [] if simulated else [scenario for scenario in scenarios if not scenario.server.url]
    files = dict.fromkeys(name for scenario in launched for name in input_files(scenario.server))
    return _digests(prompt_files, files, launches=bool(launched))


def check_unchanged(was: Mapping[str, Any], prompt_files: Mapping[str, list[PromptEntry]]) -> None:
    now = _digests(prompt_files, was["server_files"], launches=was["variables"] is not None)
    for kind, noun in (("prompts", "prompt file"), ("server_files", "file"), ("variables", "environment variable")):
        before, after = was[kind] or {}, now[kind] or {}
        if changed := [name for name in before | after if before.get(name) != after.get(name)]:
            raise BadInput(
                f"The {noun} {one_line(changed[0])} has changed since this run began, so the remaining cells could "
                "not be compared with those that are done. Put it back as it was, or begin a new run."
            )


def _digests(prompt_files: Mapping[str, list[PromptEntry]], files: Iterable[str], *, launches: bool) -> dict[str, Any]:
    """Prompts count as they are parsed, so that saving a file again in another layout changes nothing."""
    names = [name for name in os.environ if name.startswith(FLAG_VARIABLES)]
    return {
        "prompts": {name: _digest(map(_encoded, entries)) for name, entries in prompt_files.items()},
        "server_files": {name: _file_digest(Path(name)) for name in files},
        "variables": {name: _digest([os.fsencode(os.environ[name])]) for name in names} if launches else None,
    }


def _encoded(entry: PromptEntry) -> bytes:
    return msgspec.json.encode(entry, order="sorted")


def _file_digest(path: Path) -> str | None:
    """A model may be tens of gigabytes, so a large file is judged by its size and by blocks from all over it."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            starts = range(0, size, max(_BLOCK_BYTES, size // _BLOCKS))
            return _digest([b"%d" % size, *(os.pread(file.fileno(), _BLOCK_BYTES, start) for start in starts)])
    except OSError:
        return None


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
