"""Starts the Locust master that a command's workers join. By default it listens on loopback alone."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import gevent
from locust.env import Environment
from locust.exception import RPCError

from slothound.control.workers.addresses import host_and_port
from slothound.control.workers.pool import WorkerPool
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import CannotMeasure
from slothound.locust_bridge.encryption import CurveServer, secure_locust
from slothound.servers.launch.commands import free_port
from slothound.text import one_line


@contextmanager
def master(processes: WorkerProcesses) -> Iterator[WorkerPool]:
    logging.getLogger("locust").setLevel(logging.ERROR)
    host, port = (
        host_and_port(processes.worker_options.bind, "--bind") if processes.worker_options.bind else ("127.0.0.1", 0)
    )
    secure_locust(own_workers_only=not processes.worker_options.bind)
    try:
        host = str(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0][4][0])  # ZeroMQ takes no name
        free_port(host, port)
        host = f"[{host}]" if ":" in host else host
        runner = Environment().create_master_runner(host, port)
    except (CannotMeasure, OSError, UnicodeError, RPCError):
        raise CannotMeasure(
            f"--bind: cannot listen on {one_line(host)}:{port}. Is it in use, or not an address of this machine?"
        ) from None
    assert isinstance(runner.server, CurveServer)
    processes.connect(
        {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host), runner.server.port, runner.server.ticket
    )
    try:
        yield WorkerPool(runner, processes)
    finally:
        runner.send_message("quit")
        gevent.sleep(
            0.05 if processes.worker_options.bind else 0
        )  # for the word to reach workers that are not ours to end
        runner.greenlet.kill()
        runner.server.close(linger=0)
