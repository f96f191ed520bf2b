"""A child's port and environment, and the command lines of the simulator, a `server.command` and a front proxy."""

import json
import math
import os
import secrets
import shutil
import socket
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from slothound.errors import BadInput, CannotMeasure
from slothound.listening import is_loopback
from slothound.protocol.request import Address
from slothound.scenario.base import Invalid
from slothound.scenario.flags import flag_name, flag_words
from slothound.scenario.model import Scenario
from slothound.scenario.target import ASSIGNMENT, Proxy, Server
from slothound.scenario.templates import placeholders, render
from slothound.scenario.units import number
from slothound.security.secrets import API_KEY, required_secret, secret
from slothound.servers.launch import llama_server
from slothound.servers.launch.tiny_model import tiny_model
from slothound.text import one_line

_SECONDS = {"first_token": "first_token_s", "cap": "cap_s", "stall": "stall_s", "batch_cost": "batch_cost_s"}
SIMULATED_FLAGS = {"b": "batch_size", "batch-size": "batch_size", "np": "parallel", "parallel": "parallel"}
SIMULATED_FLAGS |= {"c": "ctx_size", "ctx-size": "ctx_size"}


def free_port(host: str, wanted: int | None = None) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, wanted or 0), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise CannotMeasure(
            f"Cannot listen on {one_line(host)}:{wanted or 0}: {one_line(str(error.strerror).partition(' (')[0])}. "
            "Choose another server.host or server.port, or leave the port out to get a free one."
        ) from None


def environment() -> dict[str, str]:
    """A launched server gets the API key through its environment, never its arguments, and no other secret of ours."""
    secret("HF_TOKEN")  # inherited for --hf, and so to be kept out of the log
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLOTHOUND_")}
    return inherited | ({llama_server.API_KEY_VARIABLE: key} if (key := secret(API_KEY)) else {})


def key_launched_server(scenarios: Sequence[Scenario]) -> None:
    """llama-server answers any web page that finds its port, so one that is ours alone gets a key that only we know.

    It goes into the environment, from which the server and the workers take theirs. A server on a port or a network of
    the user's choosing is meant for others too, and a scenario's own Authorization header would replace the key.
    """

    def ours_alone(scenario: Scenario) -> bool:
        server = scenario.server
        workloads = (scenario.workload, *(client.workload for client in scenario.clients.values()))
        own_header = any(name.lower() == "authorization" for workload in workloads for name in workload.headers)
        return server.launched and is_loopback(server.host) and not (server.port or own_header)

    if not secret(API_KEY) and all(map(ours_alone, scenarios)):
        os.environ[API_KEY] = secrets.token_hex(24)


def simulator(scenario: Scenario, truth: Path | None) -> list[str]:
    server = scenario.server
    settings = {_SECONDS.get(key, key): value for key, value in scenario.simulator.model_dump().items()}
    settings |= {"parallel": server.parallel, "ctx_size": server.ctx_size, "timeout_s": server.timeout}
    for name, value in server.flags.items():
        if (setting := SIMULATED_FLAGS.get(flag_name(name))) and value is not None:
            try:
                settings[setting] = int(number(value))
            except Invalid as error:
                raise BadInput(f"server.flags.{name} {error}") from None
    given = json.dumps({key: value for key, value in settings.items() if value is not None})
    flags = [] if llama_server.shows_slots(server) else ["--no-slots"]
    flags += ["--truth", str(truth)] if truth else []
    return [sys.executable, "-m", "slothound.simulator", "--settings", given, *flags]


def template_values(server: Server, port: int, scratch: Path) -> dict[str, object]:
    model = tiny_model() if server.model == "tiny" and server.uses("model") else server.model
    keys = {"model": model, "hf": server.hf, "parallel": server.parallel, "ctx_size": server.ctx_size}
    return keys | {"timeout": math.ceil(server.timeout or 0), "host": server.host, "port": port, "dir": scratch}


def _assignments(server: Server) -> list[tuple[str, str]]:
    """As in a shell, NAME=VALUE may stand before the program."""
    return [(found[1], found[2]) for found in takewhile(bool, map(ASSIGNMENT.fullmatch, server.command or [])) if found]


def own_variables(server: Server) -> dict[str, str | None]:
    """With their placeholders still in them. None takes an inherited one away."""
    return {**dict(_assignments(server)), **server.env}


def server_environment(server: Server, values: Mapping[str, object]) -> dict[str, str]:
    variables = environment()
    for name, text in own_variables(server).items():
        if text is None:
            variables.pop(name, None)
        else:
            asked = [each for each in placeholders(text) if each not in values]
            known = {each: required_secret(each, f"server.env.{name}") for each in asked}
            variables[name] = os.path.expanduser(render(text, {**values, **known}))  # noqa: PTH111
    return variables


def other_server(server: Server) -> list[str]:
    """`server.command` with its flags, and its placeholders still in it."""
    program, *arguments = (server.command or [])[len(_assignments(server)) :] or [""]
    if not (found := shutil.which(os.path.expanduser(program))):  # noqa: PTH111
        raise BadInput(f"server.command: '{one_line(program)}' is not a program on PATH, nor the path of one.")
    if server.uses("model") and server.model != "tiny" and not Path(str(server.model)).exists():
        raise BadInput(
            f"server.model: there is no file or folder {one_line(str(server.model))}. For the name of a download, "
            "use --hf and ${hf}."
        )
    return [found, *map(os.path.expanduser, [*arguments, *flag_words(server.flags), *server.args])]


def listener_arguments(address: Address, program: str) -> dict[str, str] | None:
    """Each word of the command that listens there, with the next. None unless it is this user's, on this machine."""
    import psutil  # reports import the adapters, and have no use for it

    from slothound.servers.launch.descendants import listeners

    for process in psutil.process_iter(["cmdline"]) if is_loopback(address.host) else ():
        words = [part for word in process.info["cmdline"] or [] for part in word.split("=", 1)]
        if any(program in word for word in words) and any(port == address.port for _, port in listeners({process})):
            return dict(pairwise(words))
    return None


def find_proxy(proxy: Proxy) -> str:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])  # where Debian keeps nginx
    if found := shutil.which(proxy.command[0], path=path):
        return found
    raise BadInput(
        f"This scenario needs the proxy {one_line(proxy.command[0])}, which is not on PATH. Install it first."
    )


def proxy(block: Proxy, host: str, port: int, upstream: Address, scratch: Path) -> list[str]:
    """Writes its configuration into `scratch`."""
    config = scratch / block.config_name
    values = {
        "host": host,
        "port": str(port),
        "upstream": upstream.url,
        "upstream_host": upstream.host,
        "upstream_port": str(upstream.port),
        "dir": str(scratch),
        "config": str(config),
    }
    config.write_text(block.render(block.config, values))
    return [find_proxy(block), *(block.render(argument, values) for argument in block.command[1:])]
