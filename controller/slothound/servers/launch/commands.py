"""The command lines of llama-server, the simulator and a front proxy."""

import json
import math
import os
import shutil
import socket
import sys
from pathlib import Path

from slothound.errors import BadInput, CannotMeasure
from slothound.protocol.request import Address
from slothound.scenario.model import Scenario
from slothound.scenario.target import Proxy, Server
from slothound.security.secrets import API_KEY, secret
from slothound.servers.launch.tiny_model import tiny_model
from slothound.text import one_line

_SECONDS = {"first_token": "first_token_s", "cap": "cap_s", "stall": "stall_s"}


def free_port(host: str, wanted: int | None = None) -> int:
    try:
        with socket.create_server(
            (host, wanted or 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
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
    return inherited | ({"LLAMA_API_KEY": key} if (key := secret(API_KEY)) else {})


def find_llama_server(given: str | None) -> str:
    if found := shutil.which(given or "llama-server"):
        return found
    if given:
        raise BadInput(f"--llama-server: {one_line(given)} is not a program that can be run.")
    raise BadInput(
        "llama-server is not on PATH. Install it (on a Mac: brew install llama.cpp), name it with --llama-server PATH, "
        "attach to a running one with --url, or try the simulator with --sim."
    )


def llama_server(program: str, server: Server) -> list[str]:
    """Without its host and port, so that two cells that can share a server have equal commands."""
    command = [program]
    if server.hf:
        command += ["-hf", server.hf]
    elif server.model == "tiny":
        command += ["-m", str(tiny_model())]
        command += [] if {"-t", "--threads"} & set(server.args) else ["--threads", "1"]  # more only slow it down
        # On a GPU it would finish any answer that fits a slot before a poll could see it.
        command += [] if {"-ngl", "--gpu-layers", "--n-gpu-layers"} & set(server.args) else ["--n-gpu-layers", "0"]
    elif Path(str(server.model)).is_file():
        command += ["-m", str(server.model)]
    else:
        raise BadInput(f"The model {one_line(str(server.model))} is not a file. Give a .gguf file, or `tiny`.")
    timeout = server.timeout and math.ceil(server.timeout)
    for flag, value in (("--parallel", server.parallel), ("--ctx-size", server.ctx_size), ("--timeout", timeout)):
        command += [flag, str(value)] if value else []
    return [*command, "--metrics", *([] if "--no-slots" in server.args else ["--slots"]), *server.args]


def simulator(scenario: Scenario, truth: Path) -> list[str]:
    server = scenario.server
    settings = {_SECONDS.get(key, key): value for key, value in scenario.simulator.model_dump().items()}
    settings |= {"parallel": server.parallel, "ctx_size": server.ctx_size, "timeout_s": server.timeout}
    given = json.dumps({key: value for key, value in settings.items() if value is not None})
    flags = [flag for flag in server.args if flag == "--no-slots"]
    return [sys.executable, "-m", "slothound.simulator", "--settings", given, "--truth", str(truth), *flags]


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
