"""Every field that the simulator sends is one that llama-server build 9222 sends, in the same place and type."""

import socket
import subprocess
from contextlib import suppress

import pytest
import requests

from simulator.raw_client import CHAT, chat, events, get, post, wait_until
from slothound.servers.launch.tiny_model import tiny_model
from support.components import llama_server
from support.sim import simulator


def fields(value, path=""):
    if isinstance(value, dict):
        return {field for key, inner in value.items() for field in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for inner in value for field in fields(inner, f"{path}[]")}
    return {(path, type(value).__name__)}


def answers(url):
    found = {"unused slots": get(url, "/slots").json(), "too long": post(url, chat("x " * 600)).json()}
    for path in (CHAT, "/v1/completions", "/completion"):
        asked = chat(prompt="hello", max_tokens=3, seed=7, stream_options={"include_usage": True})
        found[path] = post(url, asked, path).json()
        found |= {(path, index): frame for index, frame in enumerate(events(post(url, asked | {"stream": True}, path)))}
    found |= {path: get(url, path).json() for path in ("/props", "/v1/models", "/slots")}
    found["/props"] = {key: value for key, value in found["/props"].items() if not key.startswith("simulat")}
    found["/metrics"] = {line.split()[0]: 0 for line in get(url, "/metrics").text.splitlines()}
    return found


def healthy(url):
    with suppress(requests.ConnectionError):
        return get(url, "/health").ok


@pytest.mark.real
def test_the_simulator_invents_no_field(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--port {port} --parallel 2 --ctx-size 1024 --threads 1 --slots --metrics".split()
    command = [llama_server(9222), "--model", tiny_model(), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: healthy(f"http://127.0.0.1:{port}"))
            real = answers(f"http://127.0.0.1:{port}")
        finally:
            server.kill()
    with simulator(tmp_path, parallel=2, ctx_size=1024) as sim:
        simulated = answers(sim.url)

    assert simulated.keys() == real.keys()
    assert {name: extra for name in real if (extra := fields(simulated[name]) - fields(real[name]))} == {}
