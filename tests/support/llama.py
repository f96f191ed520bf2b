"""A real llama-server with the tiny model, on loopback."""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import psutil

from slothound.servers.launch.tiny_model import tiny_model
from support.components import llama_server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(url, process, timeout_s=60):
    """Until `url` answers with a success."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + timeout_s
    while True:
        assert process.poll() is None, f"{process.args[0]} exited"
        try:
            return opener.open(url, timeout=5).close()
        except OSError:
            assert time.monotonic() < deadline, f"{url} never answered"
            time.sleep(0.05)


@contextmanager
def llama(folder, *arguments, build=9222, width=256, layers=2, env=None, source=None, metrics=True, port=None):
    """Yields its URL. Later arguments override the defaults: one thread, /slots and /metrics on.

    `source` holds the arguments that name another model. The log is `llama-PORT.log` in `folder`.
    """
    port = port or free_port()
    command = [llama_server(build), *(source or ["-m", tiny_model(width, layers)])]
    command += ["--host", "127.0.0.1", "--port", port, "-t", 1]
    command += [*["--metrics"] * metrics, *([] if "--no-slots" in arguments else ["--slots"]), *arguments]
    with (folder / f"llama-{port}.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
    try:
        wait_for(f"http://127.0.0.1:{port}/health", process)
        yield f"http://127.0.0.1:{port}"
    finally:
        for child in psutil.Process(process.pid).children():  # a router's
            child.kill()
        process.kill()
        process.wait()
