"""The reader on real sockets, through Linux's table and, as on macOS, through psutil."""

import os
import socket
import struct
import subprocess
import sys
from collections import deque
from contextlib import ExitStack, suppress

import pytest

from slothound.protocol.request import Address
from slothound.servers.control_client import ControlClient, NoAnswer
from slothound.servers.sockets import reader as reader_module
from slothound.servers.sockets import tables
from slothound.servers.sockets.client_processes import process_name
from slothound.servers.sockets.reader import SocketReader

HAS_TABLE = tables.has_kernel_table()
needs_table = pytest.mark.skipif(not HAS_TABLE, reason="only Linux tells what a socket has carried")


class Server:
    """It listens in this process, and reads and writes only when a test does."""

    def __init__(self, stack, host="127.0.0.1"):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.stack = stack
        self.listener = stack.enter_context(socket.create_server((host, 0), family=family))
        self.address = self.listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.address[1]}"

    def accept(self):
        return self.stack.enter_context(self.listener.accept()[0])

    def pair(self):
        return self.stack.enter_context(socket.create_connection(self.address)), self.accept()

    def reader(self, name="", ports=None):
        return SocketReader(Address.parse(self.url), name, deque() if ports is None else ports)


@pytest.fixture
def server():
    with ExitStack() as stack:
        yield Server(stack)


@pytest.fixture(params=["kernel", "psutil"])
def _each_way(request, monkeypatch):
    monkeypatch.setattr(tables, "has_kernel_table", lambda: HAS_TABLE and request.param == "kernel")


def by_port(reader):
    *rows, sample = reader.read(1, 100.0)
    assert sample.connections == len(rows)
    return {row.port: row for row in rows}


@pytest.mark.usefixtures("_each_way")
def test_a_fin_leaves_the_socket_and_a_reset_removes_it(server):
    reader, pairs = server.reader(), [server.pair() for _ in range(3)]
    kept, closed, _ = (client.getsockname()[1] for client, _ in pairs)
    pairs[2][0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    for client, accepted in pairs[1:]:
        client.close()
        with suppress(ConnectionResetError):
            accepted.recv(1)
    found = {port: (row.address, row.state) for port, row in by_port(reader).items()}
    assert found == {kept: ("127.0.0.1", "ESTABLISHED"), closed: ("127.0.0.1", "CLOSE_WAIT")}
    assert reader.listener() == os.getpid()


@needs_table
def test_a_client_that_only_stopped_sending_is_told_from_one_that_is_gone(server):
    reader, (half, half_end), (gone, gone_end) = server.reader(), server.pair(), server.pair()
    ports = half.getsockname()[1], gone.getsockname()[1]
    half.sendall(b"x" * 70)
    half.shutdown(socket.SHUT_WR)
    gone.close()
    assert (len(half_end.recv(50)), gone_end.recv(1)) == (50, b"")
    rows = by_port(reader)
    assert [rows[port].client_open for port in ports] == [True, False]
    assert (rows[ports[0]].received_bytes, rows[ports[0]].unread_bytes, rows[ports[0]].sent_bytes) == (70, 20, 0)


@pytest.mark.usefixtures("_each_way")
def test_our_own_poll_is_left_out_after_it_has_timed_out(server):
    control = ControlClient(server.url)
    reader = server.reader(ports=control.own_ports)
    with pytest.raises(NoAnswer):
        control.request("/slots", timeout_s=0.2)
    server.accept()
    other, _ = server.pair()
    assert [list(by_port(reader)) for _ in range(2)] == [[other.getsockname()[1]]] * 2
    assert len(by_port(server.reader())) == 2


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize("is_proxy", [False, True])
def test_a_client_is_named_by_its_script_and_keeps_that_name_once_it_has_gone(server, tmp_path, is_proxy):
    script = tmp_path / "nightly_job.py"
    script.write_text(
        "import socket, sys\n"
        "own = socket.create_server(('127.0.0.1', 0))\n"
        f"inbound = {is_proxy} and (socket.create_connection(own.getsockname()), own.accept())\n"
        f"held = socket.create_connection({server.address})\n"
        "sys.stdin.read()\n"
    )
    reader = server.reader()
    with subprocess.Popen([sys.executable, script, "--key", "hunter2"], stdin=subprocess.PIPE):
        accepted = server.accept()
        (connected,) = by_port(reader).values()
    assert accepted.recv(1) == b""
    (gone,) = by_port(reader).values()
    assert (connected.process, connected.proxy) == ("nightly_job.py", is_proxy)
    assert (gone.process, gone.state) == ("nightly_job.py", "CLOSE_WAIT")


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("curl", ["curl", "prompt.py"], "curl"),
        ("python3.12", ["python3", "-u", "/srv/app/main.py", "secret"], "main.py"),
        ("Python", ["python", "-m", "celery.worker"], "celery.worker"),
        ("python", ["python", "-c", "ask('my secret prompt') # x.py"], "python"),
        ("node", ["node"], "node"),
        ("=cmd\x1b[2J\n" + "x" * 99, [], "cmd [2J " + "x" * 30 + "…"),
    ],
)
def test_a_name_is_short_plain_text_with_no_argument_in_it(name, command, expected):
    assert process_name(name, command) == expected


@pytest.mark.usefixtures("_each_way")
def test_a_listener_of_another_name_is_not_taken_for_the_server(server):
    (sample,) = server.reader("no-such-server").read(1, 0)
    assert (sample.direct, sample.cpu_s) == (False, None)
    (sample,) = server.reader().read(1, 0)
    assert (sample.direct, sample.cpu_s) == (True, 0)


@pytest.mark.usefixtures("_each_way")
def test_a_server_that_has_gone_shows_no_sockets_rather_than_none_open(server):
    reader = server.reader()
    server.listener.close()
    assert (reader.read(1, 0), reader.listener()) == ([], None)
    assert "listens" in reader.unavailable


def test_too_many_connections_are_counted_and_not_listed(server, monkeypatch):
    monkeypatch.setattr(reader_module, "MOST_CONNECTIONS", 2)
    for _ in range(3):
        server.pair()
    (sample,) = server.reader().read(1, 0)
    assert sample.connections == 3


def test_ipv6():
    with ExitStack() as stack:
        try:
            server = Server(stack, "::1")
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
        server.pair()
        assert [row.address for row in by_port(server.reader()).values()] == ["::1"]


@needs_table
def test_another_users_server_is_found_by_its_name_and_port(tmp_path, monkeypatch):
    """As without root, where its open files are hidden."""
    script = tmp_path / "made_up_server_4711.py"
    script.write_text(
        "import socket, sys\nheld = socket.socket(fileno=int(sys.argv[1]))\nprint(flush=True)\nsys.stdin.read()\n"
    )
    monkeypatch.setattr(tables, "inodes_of", lambda pid: set())
    monkeypatch.setattr(os, "geteuid", lambda: 4711)
    with ExitStack() as stack:
        servers, pids = [Server(stack), Server(stack)], []
        for each in servers:
            fd, pipes = each.listener.fileno(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, script, str(fd), "--port", str(each.address[1])]
            process = stack.enter_context(subprocess.Popen(command, pass_fds=[fd], **pipes))
            process.stdout.readline()
            pids.append(process.pid)
        assert [each.reader(script.stem).listener() for each in servers] == pids
