"""Measures the audit's remedies, before and after, and prints a Markdown table.

    python benchmarks/audit_remedies.py [buffered] [slow-reader] [compression] [litellm] [nginx-abort] [mlx-lm]

It needs llama-server, nginx and traefik on PATH. No llama-server build waits for a slow reader, so that remedy is
measured on the simulator's `backpressure` profile, behind real proxies. The last three hang up with a bare socket, on
the servers that `.ci/run` installs.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from audit_matrix import print_table
from harness import SLOTHOUND, write_scenario
from real_servers import audits, llama, raw_socket, servers, trained_model
from slothound.formatting import percent, seconds
from slothound.scenario.loading.loader import load

TINY = ("--model", "tiny")
Rows = Iterator[list[str]]


def cell(scenario: dict[str, Any], *target: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        path, out = write_scenario(Path(scratch), {"duration": 12, "drain": 0} | scenario), Path(scratch, "run")
        done = subprocess.run([*SLOTHOUND, "run", path, "--out", out, *target], capture_output=True, check=False)
        if done.returncode:
            raise SystemExit((done.stdout + done.stderr).decode())
        found: dict[str, Any] = json.loads((out / "summary.json").read_text())["cells"][0]
        return found


def shipped_proxy(name: str, **settings: str) -> dict[str, Any]:
    proxy = load(name).base.proxy
    assert proxy
    return proxy.model_dump() | {"settings": proxy.settings | settings}


def nginx(directives: str = "") -> dict[str, Any]:
    proxy = shipped_proxy("nginx-timeout", read_timeout="60s")
    assert "proxy_buffering off;" in proxy["config"]
    return proxy | {"config": proxy["config"].replace("proxy_buffering off;", directives)}


def buffered() -> Rows:
    for name, stream, tokens in (
        ("none", False, 4000),
        ("`stream: true`", True, 4000),
        ("`max_tokens` 200", False, 200),
    ):
        backend = {"kind": "buffered", "stream": stream, "timeouts": {"total": 0.5}, "think_time": 2}
        clients = {"chat": {"kind": "fast"}, "backend": backend | {"workload": {"output_tokens": tokens}}}
        scenario = {"server": {"parallel": 4, "ctx_size": 32768}, "workload": {"output_tokens": 4000}}
        found = cell(scenario | {"clients": clients}, *TINY)
        yield ["closed buffered requests", name, f"{percent(found['leaked_share'])} of slot time leaked"]


def slow_reader() -> Rows:
    scenario = {
        "server": {"parallel": 1, "ctx_size": 65536},
        "simulator": {"tokens_per_s": 10_000},
        "workload": {"output_tokens": 40_000},  # 10 MB: more than the sockets around a proxy hold
        "clients": {"tab": {"kind": "stalled", "max_requests": 1}},
        "duration": 20,
    }
    for name, proxy in (
        ("none", None),
        ("nginx with its default buffering", nginx()),
        ("Traefik with no cap", shipped_proxy("duration-cap", cap="0s")),
        ("Traefik with `writeTimeout=5s`", shipped_proxy("duration-cap", cap="5s")),
    ):
        found = cell(scenario | {"proxy": proxy}, "--sim", "backpressure")
        yield ["a stalled reader (simulated)", name, f"{percent(found['leaked_share'])} of slot time leaked"]


def compression() -> Rows:
    scenario = {"workload": {"output_tokens": 400}, "clients": {"chat": {"kind": "fast"}}, "duration": None}
    for name, directives in (("none", "gzip on; gzip_types text/event-stream;"), ("gzip off", "")):
        found = cell(scenario | {"requests": 3, "proxy": nginx(directives)}, *TINY)
        first_s, total_s = found["ttft"]["p50"], found["total"]["p50"]
        yield ["nginx with gzip", name, f"first token after {seconds(first_s)} of {seconds(total_s)}"]


@contextmanager
def _with_backend(front: Callable[[Path, str], Any]) -> Iterator[tuple[Any, Callable[[socket.socket], str]]]:
    """Yields what `front` starts before llama-server 9222, and a function that hangs up and tells what followed."""

    def hang_up(connection: socket.socket) -> str:
        began_at = time.monotonic()
        if not raw_socket.outlives_its_client(backend, connection):
            return "cancelled"
        while raw_socket.busy_slots(backend):
            time.sleep(1.5)
        return f"ran to its end, {seconds(time.monotonic() - began_at)} after the request"

    with tempfile.TemporaryDirectory() as scratch:
        trained = llama(Path(scratch), "-np", 1, "-c", 2048, "--ignore-eos", source=["-m", trained_model()])
        with trained as backend, front(Path(scratch), backend) as started:
            yield started, hang_up


def litellm() -> Rows:
    for cancels in (False, True):
        with _with_backend(partial(servers.litellm, cancel_on_disconnect=cancels)) as (gateway, hang_up):
            for api, stream in product(("chat", "messages", "responses"), (True, False)):
                request = raw_socket.send(gateway.url, "local", 800, stream=stream, api=api, api_key=gateway.api_key)
                fault = f"LiteLLM, {api}, {'streamed' if stream else 'buffered'}"
                yield [fault, "`cancel_on_disconnect`" if cancels else "none", hang_up(request)]


def nginx_abort() -> Rows:
    for value in ("on", "off"):
        directive = f"proxy_ignore_client_abort {value}"
        with _with_backend(partial(audits.nginx, directives=f"{directive};")) as (url, hang_up):
            yield ["nginx, buffered", f"`{directive}`", hang_up(raw_socket.send(url, "local", 800, stream=False))]


def mlx_lm() -> Rows:
    with tempfile.TemporaryDirectory() as scratch, servers.mlx_lm(Path(scratch)) as server:
        for name, stream, tokens in (
            ("none", False, 2000),
            ("`stream: true`", True, 2000),
            ("`max_tokens` 200", False, 200),
        ):
            request = raw_socket.send(server.url, "default_model", tokens, stream=stream)
            cpu_s = raw_socket.cpu_after_close_s(server.pid, request)
            yield ["mlx-lm, buffered", name, f"{seconds(cpu_s)} of CPU after the close"]


if __name__ == "__main__":
    parts = {"buffered": buffered, "slow-reader": slow_reader, "compression": compression}
    parts |= {"litellm": litellm, "nginx-abort": nginx_abort, "mlx-lm": mlx_lm}
    print_table([["fault", "remedy", "result"], *(row for name in sys.argv[1:] or parts for row in parts[name]())])
