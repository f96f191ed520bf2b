"""What one start asks for: a validated cell, and the server that it goes to.

Secrets go only to the server that was named when slothound started. One that is typed into the page gets none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from slothound.errors import BadInput
from slothound.locust_bridge.ui import mix_form as mix
from slothound.protocol.request import Address
from slothound.scenario.loading.keys import KeyLocations
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.model import Scenario
from slothound.scenario.target import checked_url
from slothound.servers.manager import TargetOptions, check_target


@dataclass(frozen=True)
class StartRequest:
    sweep: Sweep  # of one cell
    target: TargetOptions

    @property
    def scenario(self) -> Scenario:
        return self.sweep.base


def host_text(scenario: Scenario, target: TargetOptions) -> str:
    """What stands in Locust's Host field."""
    if target.sim:
        return "the simulator"
    return scenario.server.url or ("llama-server" if launches(scenario, target) else "")


def launches(scenario: Scenario, target: TargetOptions) -> bool:
    return bool(target.sim or scenario.server.model or scenario.server.hf)


def make_start(
    scenario: Scenario,
    target: TargetOptions,
    users: int | None,
    rows_json: str | None = None,
    host: str | None = None,
    source: KeyLocations = mix.FORM,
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
    sweep = mix.with_users(document, users, source)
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
