"""Starting the simulator with bad input gives one line and an exit code."""

import socket
import subprocess
import sys

import pytest


def start(*options):
    command = [sys.executable, "-m", "slothound.simulator", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert len(result.stderr.splitlines()) == 1
    return result


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--settings", '{"paralel": 2}'], "paralel"),
        (["--settings", '{"tokens_per_s": 0}'], "tokens_per_s"),
        (["--settings", '{"profile": "vllm"}'], "backpressure"),
        (["--settings", "parallel=2"], "JSON object"),
        (["--port", "70000"], "65535"),
        (["--truth", "."], "truth log"),
    ],
)
def test_bad_input(options, named):
    result = start(*options)
    assert result.returncode == 2
    assert named in result.stderr


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = start("--port", str(port))
    assert result.returncode == 3
    assert f"Port {port} on 127.0.0.1 is in use" in result.stderr


def test_it_does_not_listen_beyond_loopback_without_a_key(monkeypatch):
    for name in ("SLOTHOUND_API_KEY", "LLAMA_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    result = start("--host", "192.0.2.1")  # no machine has this address, so nothing could listen on it
    assert result.returncode == 2
    assert "Set SLOTHOUND_API_KEY" in result.stderr
