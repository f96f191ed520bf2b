"""The worker processes that the controller starts itself, here or through ssh.

It imports no Locust, so that the workers can load theirs while the controller loads its own. A worker learns the
controller's address and its own ticket on its standard input, and quits when that closes.
"""

import math
import os
import secrets
import shlex
import sys
import tempfile
from pathlib import Path

from slothound.control.workers.options import WorkerOptions, host_and_port
from slothound.errors import BadInput
from slothound.file_limit import raise_open_file_limit
from slothound.listening import worker_secret
from slothound.scenario.model import Scenario
from slothound.servers.launch.child_process import ChildProcess
from slothound.servers.launch.commands import key_launched_server

USERS_PER_WORKER = 900  # fits one core at 50 tokens a second, and the 1,024 files of a worker on macOS


def _check(options: WorkerOptions) -> None:
    if options.bind:
        worker_secret(host_and_port(options.bind, "--bind")[0], "--bind")
    elif options.expect_workers:
        raise BadInput("--expect-workers needs --bind HOST:PORT, an address at which those workers can join.")
    if options.workers == 0 and not options.remote:
        raise BadInput("--workers 0 leaves nobody to send the load. Add --ssh HOST, or --bind and --expect-workers.")
    if not all(host.strip() for host in options.ssh or ()):
        raise BadInput("--ssh needs a host, as you would give it to ssh.")
    try:
        shlex.split(options.ssh_command)[0]
    except (ValueError, IndexError):
        raise BadInput(
            "--ssh-command is empty, or has a quote that is not closed. Write it as 'ssh -p 2222'."
        ) from None


def _local_workers(options: WorkerOptions, scenarios: list[Scenario]) -> int:
    if options.workers is not None:
        return options.workers
    if options.remote:
        return 0
    search = scenarios[0].search
    listed = max(sum(scenario.user_counts().values()) for scenario in scenarios)
    users = max(listed, search.max if search and search.key == "users" else 1)
    return max(1, min(math.ceil(users / USERS_PER_WORKER), (os.cpu_count() or 2) - 1))


class WorkerProcesses:
    def __init__(self, options: WorkerOptions, scenarios: list[Scenario]) -> None:
        _check(options)
        raise_open_file_limit()
        if not options.remote:  # a worker elsewhere would not have the key
            key_launched_server(scenarios)
        self.options = options
        self._logs = tempfile.TemporaryDirectory(prefix="slothound-")
        self._address: tuple[str, int] | None = None
        self._ticket = ""
        self.children: dict[str, tuple[str | None, ChildProcess]] = {}  # by tag
        for _ in range(_local_workers(options, scenarios)):
            self.start(None)

    def is_local(self, tag: str) -> bool:
        return tag in self.children and self.children[tag][0] is None

    def connect(self, host: str, port: int, ticket: str) -> None:
        self._address, self._ticket = (host, port), ticket
        for tag, (_, child) in self.children.items():
            child.write_line(f"{host}:{port} {tag} {ticket}")
        for remote in self.options.ssh or ():
            self.start(remote)

    def start(self, remote: str | None) -> None:
        tag = secrets.token_hex(8)
        command, address = [sys.executable, "-m", "slothound.locust_bridge.worker"], self._address
        # numpy's idle threads would spin on the cores that the server needs.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}
        if remote:
            assert address
            far_port = 20000 + secrets.randbelow(12000)  # below every system's range of ephemeral ports
            command = [
                *shlex.split(self.options.ssh_command),
                *("-T", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes", "-o", "ConnectTimeout=10"),
                *("-R", f"127.0.0.1:{far_port}:{address[0]}:{address[1]}", "--", remote),
                f"{self.options.remote_command} worker --controller -",
            ]
            address = "127.0.0.1", far_port
            # ssh's SendEnv could pass ours on.
            env = {name: value for name, value in env.items() if not name.startswith("SLOTHOUND_")}
        child = ChildProcess(command, Path(self._logs.name, tag), env, stdin=True)
        self.children[tag] = remote, child
        if address:
            child.write_line(f"{address[0]}:{address[1]} {tag} {self._ticket}")

    def remove(self, tag: str) -> None:
        self.children.pop(tag)[1].stop(patience_s=0)

    def close(self) -> None:
        for tag in list(self.children):
            self.remove(tag)
        self._logs.cleanup()
