"""Runs the real `slothound audit`, and the servers that only its tests need."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from support.components import program
from support.llama import free_port, wait_for
from support.runs import Run, slothound

_LOAD = Path("/proc/loadavg")
DISCONNECTS = [
    "stream-disconnect",
    "prefill-disconnect",
    "queued-disconnect",
    "buffered-disconnect-quiet",
    "buffered-disconnect-busy",
    "monitoring-starves-cancel",
]
JUDGED = [*DISCONNECTS, "lazy-reader", "stalled-reader", "stream-buffering", "thread-exhaustion"]


class Audit(Run):
    @cached_property
    def result(self):
        return json.loads((self.path / "audit.json").read_text())

    @property
    def checks(self):
        return {check["id"]: check for check in self.result["checks"]}

    @property
    def verdicts(self):
        return {name: check["verdict"] for name, check in self.checks.items()}

    def assert_outputs_agree(self):
        junit = ElementTree.parse(self.path / "junit.xml").getroot()
        assert (junit.get("failures") != "0", junit.get("errors") != "0") == (self.code == 1, self.code == 3)
        assert ("\nFAIL " in self.stdout) == (self.code == 1), self.stdout
        assert self.code == 0 or "\nPASS " not in self.stdout
        assert self.result["exit_code"] == self.code
        for check in self.checks.values():
            assert (check["verdict"] == "unknown") == bool(check["settled_by"])

    def hang_ups(self, experiment):
        """The requests that hung up in the last cell of that name."""
        last = [each for each in self.attempts if each["settings"]["experiment"] == experiment][-1]
        return self.requests(cell=last["cell"], client="leaver")


def audit(path, *arguments, only=(), settings=()):
    options = [*(["--only", ",".join(only)] if only else []), *(part for each in settings for part in ("--set", each))]
    done = slothound("audit", "--out", path, *arguments, *options, timeout=400)
    return Audit(path, done.returncode, done.stdout, done.stderr)


def _wait_for_a_core():
    """A start takes seconds of CPU, and a dozen at once make the workers of other tests lag."""
    for _ in range(40):
        time.sleep(0.25)
        if not _LOAD.exists() or int(_LOAD.read_text().split()[3].partition("/")[0]) <= 3 * os.cpu_count():
            return


def in_parallel(**calls):
    """An audit mostly waits, so several share their time."""
    futures = {}
    with ThreadPoolExecutor(len(calls)) as pool:
        for name, call in calls.items():
            futures[name] = pool.submit(call)
            _wait_for_a_core()
    return {name: future.result() for name, future in futures.items()}


@contextmanager
def nginx(folder, upstream, directives="", http=""):
    """Yields its URL. It hides /slots and /metrics, as a public proxy should. `http` goes in the block of that name."""
    port = free_port()
    folder = folder / f"nginx-{port}"
    folder.mkdir()
    scratch = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {scratch} {http} server {{ listen 127.0.0.1:{port};
            location ~ ^/(slots|metrics) {{ return 404; }}
            location / {{ proxy_pass {upstream}; proxy_http_version 1.1; {directives} }} }} }}"""
    )
    command = [program("nginx"), "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/health", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
