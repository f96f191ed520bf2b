"""Who may reach what slothound listens on: nobody beyond loopback without a secret, and no web page."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slothound.errors import BadInput
from slothound.security.secrets import API_KEY, WORKER_SECRET, secret
from slothound.text import one_line

if TYPE_CHECKING:
    from slothound.scenario.model import Scenario

MIN_CHARS = 16
_HOW = "Give the controller and every worker the same value, such as one from: openssl rand -hex 16"


def is_loopback(host: str) -> bool:
    """Whether every address of `host` is this machine's own. A name that does not resolve is not."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
        return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
    except (OSError, ValueError):
        return False


def require_key_beyond_loopback(host: str, place: str) -> None:
    if not (is_loopback(host) or secret(API_KEY)):
        raise BadInput(
            f"{place}: {one_line(host)} is not a loopback address, so anyone on that network could use the server. "
            f"Set {API_KEY} here and wherever its clients run, or listen on 127.0.0.1."
        )


def key_launched_server(scenarios: "Sequence[Scenario]") -> None:
    """llama-server answers any web page that finds its port, so one that is ours alone gets a key that only we know.

    It goes into the environment, from which the server and the workers take theirs. A server on a port or a network of
    the user's choosing is meant for others too, and a scenario's own Authorization header would replace the key.
    """

    def ours_alone(scenario: "Scenario") -> bool:
        server = scenario.server
        workloads = (scenario.workload, *(client.workload for client in scenario.clients.values()))
        own_header = any(name.lower() == "authorization" for workload in workloads for name in workload.headers)
        return bool(server.model or server.hf) and is_loopback(server.host) and not (server.port or own_header)

    if not secret(API_KEY) and all(map(ours_alone, scenarios)):
        os.environ[API_KEY] = secrets.token_hex(24)


def worker_secret(host: str, option: str) -> str:
    """Shared by a controller and the workers that others start. It may be empty only where `host` is loopback."""
    value = secret(WORKER_SECRET)
    if not (value or is_loopback(host)):
        raise BadInput(f"{option}: {one_line(host)} is not a loopback address, so {WORKER_SECRET} must be set. {_HOW}")
    if 0 < len(value) < MIN_CHARS:
        raise BadInput(f"{WORKER_SECRET} has fewer than {MIN_CHARS} characters, so it could be guessed. {_HOW}")
    return value
