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
