"""A run pools and compares its cells, so neither its server nor its input files may change before the last of them.

`fingerprints` covers what defines a run from outside its folder, which `resume` must find as it was.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from slothound.errors import BadInput
from slothound.records.types import ServerFacts
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.target import LAUNCH_KEYS
from slothound.servers.launch.llama_server import FLAG_VARIABLES, input_files
from slothound.servers.manager import loading_options
from slothound.text import one_line

_LABELS = {"model_file": "model file", "slots": "number of slots", "slot_context": "context for each slot"}
_LABELS |= {"gateway_build": "gateway's version"}
_BLOCK_BYTES, _BLOCKS = 65_536, 256


class KnownServers:
    """The first facts that each of a run's targets gave. A scenario here is a cell's, as the run folder has it."""

    def __init__(self) -> None:
        self._first: dict[str, ServerFacts] = {}
        self.chosen_models: dict[str, str | None] = {}  # by URL: what the clients that name no model were given

    def learn(self, scenario: Mapping[str, Any], facts: ServerFacts) -> ServerFacts:
        server, models = scenario["server"], _named_models(scenario)
        if server["url"] and None in models:
            self.chosen_models.setdefault(server["url"], facts.model)
        if server["url"]:
            target = [server["url"], server["monitor_url"], models, sorted(loading_options(scenario))]
        else:  # any launch key may choose what a command runs
            keys = LAUNCH_KEYS if server.get("command") else ("model", "hf", "binary")
            target = [server.get(key) for key in keys]
        return self._first.setdefault(repr(target), facts)

    def check(self, scenario: Mapping[str, Any], facts: ServerFacts) -> None:
        now = facts.without_secrets()
        was = self.learn(scenario, now)
        url = scenario["server"]["url"]
        # A launch's slots and context are the cell's own settings.
        compared = ["name", "model_file", "build", "gateway", "gateway_build"]
        if url and not (was.router and not was.model_slots):  # older folders hold the slots of one model only
            compared += ["slots", "slot_context"]
        if url and _named_models(scenario) == [None]:
            compared.insert(0, "model")
        changes = [
            f"its {_LABELS.get(name, name)} was {before} and is now {getattr(now, name) or 'not shown'}"
            for name in compared
            if (before := getattr(was, name)) not in (None, getattr(now, name))
        ]
        if changes:
            text = f"{now.url if url else now.name or 'llama-server'} is no longer the server that this run began on"
            raise BadInput(one_line(f"{text}: {'; '.join(changes)}. Start it as it was, or begin a new run.", 1000))


def _named_models(scenario: Mapping[str, Any]) -> list[str | None]:
    workloads = (client["workload"] for client in scenario["clients"].values())
    default = scenario["server"].get("model_name")
    return list(dict.fromkeys(str(each["body"].get("model", each["model"]) or "") or default for each in workloads))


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
    encode = msgspec.json.Encoder(order="sorted").encode
    names = [name for name in os.environ if name.startswith(FLAG_VARIABLES)]
    return {
        "prompts": {name: _digest(map(encode, entries)) for name, entries in prompt_files.items()},
        "server_files": {name: _file_digest(Path(name)) for name in files},
        "variables": {name: _digest([os.fsencode(os.environ[name])]) for name in names} if launches else None,
    }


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
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
