"""The scenarios that the form offers, and what one start asks for: a validated cell, and the server that it goes to.

The menu has the scenario given at start, and the shipped ones on the same server. They are all read before the page is
served, and the form picks one by its name, never by a path. Secrets go only to the server that was named when slothound
started. One that is typed into the page gets none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slothound.errors import BadInput, SlothoundError
from slothound.locust_bridge.ui import mix_form as mix
from slothound.protocol.request import Address
from slothound.scenario.base import suggestion
from slothound.scenario.loading.loader import load, shipped_scenarios
from slothound.scenario.loading.sweep import Cell, Sweep
from slothound.scenario.model import Scenario
from slothound.scenario.target import checked_url
from slothound.servers.manager import TargetOptions, check_target
from slothound.text import one_line

# The overrides that say how to reach or launch the server, and so hold whichever scenario is chosen.
_SERVER_OVERRIDES = ("server.", "simulator.", "workload.model", "workload.headers")


@dataclass(frozen=True)
class ScenarioMenu:
    sweeps: dict[str, Sweep]  # the given one first
    unavailable: dict[str, str]  # why a shipped one cannot run on this server

    @property
    def given(self) -> Sweep:
        return next(iter(self.sweeps.values()))

    def cell(self, name: str | None, number: str | None) -> Cell:
        if name in self.unavailable:
            raise BadInput(self.unavailable[name])
        if name and name not in self.sweeps:
            raise BadInput(f"Scenario: '{one_line(name, 60)}' is not on offer. {suggestion(name, self.sweeps)}")
        cells = {str(cell.number): cell for cell in (self.sweeps[name] if name else self.given).cells}
        if (cell := cells.get(number or "1")) is None:
            raise BadInput(f"Cell: this scenario has no cell '{one_line(str(number), 20)}'. Choose 1 to {len(cells)}.")
        return cell


def build_menu(given: Sweep, overrides: Sequence[str], target: TargetOptions) -> ScenarioMenu:
    base = given.base
    keys = {
        "server.url": base.server.url,
        "server.model": base.server.model,
        "server.hf": base.server.hf,
        "server.command": base.server.command,
        "server.binary": base.server.binary,
        "server.env": base.server.env,
        "server.model_name": base.server.model_name,
        "server.monitor_url": base.server.monitor_url,
        "server.ca_file": base.server.ca_file,
        "workload.model": base.workload.model,
        "workload.headers": base.workload.headers,
    }
    if base.server.command:  # these are parts of it
        keys |= {f"server.{key}": getattr(base.server, key) for key in ("flags", "args", "port")}
    same_server = {key: value for key, value in keys.items() if value}
    kept = [text for text in overrides if text.strip().startswith(_SERVER_OVERRIDES)]
    menu = ScenarioMenu({base.name: given}, {})
    for name, path in shipped_scenarios().items():
        if name == base.name:
            continue
        try:
            sweep = load(str(path), kept, same_server)
            if target.sim or base.server.url or base.server.launched:
                check_target(sweep.base, target)
            menu.sweeps[name] = sweep
        except SlothoundError as error:
            menu.unavailable[name] = str(error).replace(str(path), path.name)
    return menu


@dataclass(frozen=True)
class StartRequest:
    sweep: Sweep  # of one cell
    target: TargetOptions


def host_text(scenario: Scenario, target: TargetOptions) -> str:
    """What stands in Locust's Host field."""
    if target.sim:
        return "the simulator"
    if scenario.server.command:
        return "the scenario's server.command"
    return scenario.server.url or ("llama-server" if launches(scenario, target) else "")


def launches(scenario: Scenario, target: TargetOptions) -> bool:
    return bool(target.sim or scenario.server.launched)


def make_start(
    scenario: Scenario, target: TargetOptions, users: int | None, rows_json: str | None = None, host: str | None = None
) -> StartRequest:
    document, given = mix.edited(scenario, rows_json), host_text(scenario, target)
    host = (host or "").strip() or given
    if not host:
        raise BadInput("There is no server to test. Give its address as the host, such as http://localhost:8080.")
    if host != given:
        if launches(scenario, target):
            raise BadInput(
                f"Host: slothound launches {given} itself. To test a running server, start again with its URL."
            )
        url = checked_url(host)
        if not given or Address.parse(url).url != Address.parse(given).url:
            document, target = _for_other_server(document, url), replace(target, send_api_key=False)
    sweep = mix.with_users(document, users)
    check_target(sweep.base, target)
    return StartRequest(sweep, target)


def _for_other_server(document: dict[str, Any], url: str) -> dict[str, Any]:
    def without_secrets(block: Mapping[str, Any]) -> dict[str, Any]:
        workload = block["workload"]
        headers = {name: value for name, value in workload["headers"].items() if "${" not in value}
        return {**block, "workload": workload | {"headers": headers}}

    return without_secrets(document) | {
        "server": document["server"] | {"url": url, "monitor_url": None},
        "clients": {name: without_secrets(client) for name, client in document["clients"].items()},
    }
