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
from dataclasses import dataclass
from pathlib import Path

from slothound.control.workers.addresses import host_and_port
from slothound.errors import BadInput
from slothound.host import raise_open_file_limit
from slothound.scenario.model import Scenario
from slothound.security.listening import key_launched_server, worker_secret
from slothound.servers.launch.child_process import ChildProcess

USERS_PER_WORKER = 900  # fits one core at 50 tokens a second, and the 1,024 files of a worker on macOS


@dataclass(frozen=True)
class WorkerOptions:
    """Where the workers come from."""

    workers: int | None = None  # on this machine; by default, as many as the users need, or none beside remote ones
    ssh: tuple[str, ...] = ()
    ssh_command: str = "ssh"
    remote_command: str = "slothound"
    bind: str | None = None  # HOST:PORT, for workers that others start
    expect_workers: int = 0

    def __post_init__(self) -> None:
        if self.bind:
            worker_secret(host_and_port(self.bind, "--bind")[0], "--bind")
        elif self.expect_workers:
            raise BadInput("--expect-workers needs --bind HOST:PORT, an address at which those workers can join.")
        if self.workers == 0 and not (self.ssh or self.expect_workers):
            raise BadInput(
                "--workers 0 leaves nobody to send the load. Add --ssh HOST, or --bind and --expect-workers."
            )
        if not all(host.strip() for host in self.ssh):
            raise BadInput("--ssh needs a host, as you would give it to ssh.")
        try:
            shlex.split(self.ssh_command)[0]
        except (ValueError, IndexError):
            raise BadInput(
                "--ssh-command is empty, or has a quote that is not closed. Write it as 'ssh -p 2222'."
            ) from None

    def local_workers(self, scenarios: list[Scenario]) -> int:
        if self.workers is not None:
            return self.workers
        if self.ssh or self.expect_workers:
            return 0
        search = scenarios[0].search
        users = max(
            [sum(scenario.user_counts().values()) for scenario in scenarios]
            + [search.max if search and search.key == "users" else 1]
        )
        return max(1, min(math.ceil(users / USERS_PER_WORKER), (os.cpu_count() or 2) - 1))


class WorkerProcesses:
    def __init__(self, worker_options: WorkerOptions, scenarios: list[Scenario]) -> None:
        raise_open_file_limit()
        if not (worker_options.ssh or worker_options.expect_workers):  # a worker elsewhere would not have the key
            key_launched_server(scenarios)
        self.worker_options = worker_options
        self._logs = tempfile.TemporaryDirectory(prefix="slothound-")
        self._hosts: list[str | None] = [*[None] * worker_options.local_workers(scenarios), *worker_options.ssh]
        self._address: tuple[str, int] | None = None
        self._ticket = ""
        self.children: dict[str, tuple[str | None, ChildProcess]] = {}  # by tag
        for _ in range(self._hosts.count(None)):
            self._start(None)

    @property
    def size(self) -> int:
        return len(self._hosts)

    def is_local(self, tag: str) -> bool:
        return tag in self.children and self.children[tag][0] is None

    def connect(self, host: str, port: int, ticket: str) -> None:
        self._address, self._ticket = (host, port), ticket
        for tag, (_, child) in self.children.items():
            child.write_line(f"{host}:{port} {tag} {self._ticket}")
        for remote in self.worker_options.ssh:
            self._start(remote)

    def _start(self, remote: str | None) -> None:
        tag = secrets.token_hex(8)
        command, address = [sys.executable, "-m", "slothound.locust_bridge.worker"], self._address
        if remote:
            assert address
            far_port = 20000 + secrets.randbelow(12000)  # below every system's range of ephemeral ports
            command = [
                *shlex.split(self.worker_options.ssh_command),
                *("-T", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes", "-o", "ConnectTimeout=10"),
                *("-R", f"127.0.0.1:{far_port}:{address[0]}:{address[1]}", "--", remote),
                f"{self.worker_options.remote_command} worker --controller -",
            ]
            address = "127.0.0.1", far_port
        # numpy's idle threads would spin on the cores that the server needs.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}
        if remote:  # or ssh's SendEnv could pass them on
            env = {name: value for name, value in env.items() if not name.startswith("SLOTHOUND_")}
        child = ChildProcess(command, Path(self._logs.name, tag), env, stdin=True)
        self.children[tag] = remote, child
        if address:
            child.write_line(f"{address[0]}:{address[1]} {tag} {self._ticket}")

    def remove(self, tag: str) -> str | None:
        """Returns its host."""
        remote, child = self.children.pop(tag)
        child.stop(patience_s=0)
        return remote

    def replace(self, tag: str) -> None:
        self._start(self.remove(tag))

    def close(self) -> None:
        for tag in list(self.children):
            self.remove(tag)
        self._logs.cleanup()
