"""`--ssh`, through a real sshd on loopback that has keys and settings of its own."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.components import program
from support.faults import STEADY, assert_one_row_each, background, faults, is_gone, started, until
from support.llama import free_port
from support.runs import COMMAND, rows

pytestmark = pytest.mark.real

# A worker that dies on its first plan, before any load.
DYING = """
import os
from slothound.locust_bridge import worker
worker.WorkerAgent._prepare = lambda *_: os._exit(9)
worker.work("-")
"""


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def sshd(tmp_path):
    """Yields its process, and the ssh command that logs in to it."""
    keygen, port = program("ssh-keygen"), free_port()
    for name in ("host_key", "client_key"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host_key.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host_key\nAuthorizedKeysFile {tmp_path}/client_key.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        "PermitUserRC no\nAcceptEnv *\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Host far\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {tmp_path}/client_key\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {tmp_path}/known_hosts\n"
        "GlobalKnownHostsFile none\nSendEnv SLOTHOUND_*\n"
    )
    if sys.platform == "linux" and os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Debian's sshd insists on it, and its service makes it
    with background([program("sshd"), "-D", "-E", tmp_path / "sshd.log", "-f", tmp_path / "sshd_config"]) as process:
        until(lambda: listens(port) or process.poll() is not None, "sshd listened")
        assert process.poll() is None, (tmp_path / "sshd.log").read_text()
        yield process, shlex.join([program("ssh"), "-F", str(tmp_path / "ssh_config")])


def test_a_worker_through_ssh_is_replaced_and_never_outlives_the_controller(tmp_path, sshd):
    server, ssh = sshd
    (tmp_path / "dying.py").write_text(DYING)
    remote = tmp_path / "remote.sh"
    remote.write_text(
        f"mkdir {tmp_path}/once 2>/dev/null && exec {sys.executable} {tmp_path}/dying.py\n"
        f'exec {shlex.join(COMMAND)} "$@"\n'
    )
    arguments = ("--sim", "--ssh", "far", "--ssh-command", ssh, "--remote-command", f"sh {remote}")
    with started(tmp_path, STEADY | {"sweep": {"duration": [1.5, 600]}}, *arguments) as running:
        running.under_load(2)
        far = server.children(recursive=True)
        assert any("worker" in each.cmdline() for each in far)
        assert running.children("slothound.locust_bridge.worker") == []
        everyone = [running.process, *running.children(), *far]
        sockets = [each for process in everyone for each in process.net_connections("inet")]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        running.process.kill()
        killed_at = time.time()
        until(lambda: all(map(is_gone, everyone)), "its processes ended", timeout_s=10)
        run = running.finish(-9)
    assert faults(run, 1) == [["worker_lost"], []]
    assert "was lost before the load began" in run.stderr
    assert run.requests(cell=1, outcome="completed")
    started_seeds = {row["seed"] for row in rows(run.path / "in_flight.csv")}
    unended = started_seeds - {row["seed"] for row in run.all_requests}
    received = [line for seed, line in run.truth("received").items() if seed not in unended]
    assert_one_row_each(run, received, killed_at=[killed_at])


def test_the_api_key_does_not_travel_even_where_ssh_would_send_it(tmp_path, sshd):
    arguments = ("--sim", "--ssh", "far", "--ssh-command", sshd[1], "--remote-command", shlex.join(COMMAND))
    with started(tmp_path, STEADY, *arguments, env={"SLOTHOUND_API_KEY": "a-key-for-this-test"}) as running:
        run = running.finish(2)
    assert "has no SLOTHOUND_API_KEY, and secrets are never sent to workers" in run.stderr
    assert run.truth("received") == {}
    assert not (run.path / "run.json").exists()


def test_a_host_without_slothound_is_named_with_what_its_shell_said(tmp_path, sshd):
    arguments = ("--sim", "--ssh", "far", "--ssh-command", sshd[1], "--remote-command", "/nowhere/slothound")
    with started(tmp_path, STEADY, *arguments) as running:
        run = running.finish(3)
    assert "The worker on far exited before it joined" in run.stderr
    assert "/nowhere/slothound" in run.stderr
