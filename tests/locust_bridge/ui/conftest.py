"""Starts `slothound ui` or plain `locust` in a subprocess, and talks to its page as the browser would."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from support.llama import free_port
from support.runs import Run

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Program:
    process: subprocess.Popen
    folder: Path
    log: Path
    url: str | None = None

    @property
    def output(self):
        return self.log.read_text()

    def ask(self, path, form=None, headers=None):
        """The answer's status, headers and text."""
        body = None if form is None else urllib.parse.urlencode(form).encode()
        try:
            answer = _OPENER.open(urllib.request.Request(self.url + path, body, headers or {}), timeout=90)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.headers, answer.read().decode()

    def wait_for_page(self):
        deadline = time.monotonic() + 120
        while True:
            with suppress(OSError):
                return self.ask("/worker-count")
            assert self.process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def children(self, module):
        return [child for child in psutil.Process(self.process.pid).children() if module in child.cmdline()]

    def json(self, path, form=None):
        return json.loads(self.ask(path, form)[2])

    def swarm(self, users, clients=None, **fields):
        """`clients`: name -> (kind, values)."""
        if clients is not None:
            rows = [{"name": name, "kind": kind, "values": values} for name, (kind, values) in clients.items()]
            fields["clients"] = json.dumps(rows)
        return self.json("/swarm", {"user_count": users, "spawn_rate": 100} | fields)

    def until(self, condition, path="/slothound/live", timeout_s=90):
        deadline = time.monotonic() + timeout_s
        while not condition(found := self.json(path)):
            assert time.monotonic() < deadline, f"{found}\n{self.output}"
            time.sleep(0.2)
        return found

    def stop(self):
        self.ask("/stop", {})
        return self.last_run()

    def last_run(self):
        return Run(self.folder / self.until(lambda live: live["phase"] == "idle")["runs"][-1]["folder"])

    def wait(self):
        return self.process.wait(120)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()


@contextmanager
def _program(folder, command, *arguments, page=True, env=None, prefix=()):
    """With a `prefix`, it runs in another network namespace, and its page is not waited for."""
    port = free_port()
    log = Path(folder) / f"{port}.log"
    words = [*prefix, sys.executable, "-m", *command.split(), *arguments, *(["--web-port", port] if page else [])]
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, words)),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {"COLUMNS": "200"} | (env or {}),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
        )
    started = Program(process, Path(folder), log, f"http://127.0.0.1:{port}" if page else None)
    try:
        if page and not prefix:
            started.wait_for_page()
        yield started
    except BaseException:
        print(started.output)
        raise
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in started.output, started.output


@pytest.fixture(scope="session")
def program():
    """`with program(folder, "slothound ui", "--sim") as ui`, or "locust". `page=False` where it serves none."""
    return _program
