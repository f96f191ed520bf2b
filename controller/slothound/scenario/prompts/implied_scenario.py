"""The scenario that a workload file stands for, where it is named in a scenario's place."""

from itertools import islice
from pathlib import Path
from typing import Any

from slothound.scenario.prompts.file_formats import RECORD_SUFFIXES, format_of, is_compressed
from slothound.scenario.prompts.sources import PromptSource, is_server_log, workload_files
from slothound.text import one_line

_USERS = 4
_SCENARIO_BYTES = 1_000_000


def is_workload_file(path: Path) -> bool:
    if path.is_dir():
        return not (path / "run.json").exists() and bool(workload_files(path))
    if format_of(path) == ".json" and not is_compressed(path):  # a scenario may be JSON too
        with path.open("rb") as file:
            return b'"clients"' not in file.read(_SCENARIO_BYTES) or bool(file.read(1))
    if format_of(path) in (".yaml", ".yml") or not path.is_file():  # a pipe can be read only once
        return False
    return format_of(path) in RECORD_SUFFIXES or is_compressed(path) or is_server_log(path)


def implied_scenario(path: Path) -> dict[str, Any]:
    """One client replays the file at its own times. Where it has none, or is a folder of sessions, a few users do."""
    rows = list(islice(PromptSource(path, "s", times=True).rows(), 2))
    timed = bool(rows) and rows[0].time_s is not None and not (rows[0].lasts and len(rows) > 1)
    load: dict[str, Any] = {"arrivals": {"pattern": "trace"}} if timed else {}
    return {
        "name": one_line(path.absolute().name.partition(".")[0]) or "replay",
        "workload": {"prompts": str(path.absolute())},
        "clients": {"replay": {"kind": "fast"} | load},
    } | ({} if timed else {"users": _USERS})
