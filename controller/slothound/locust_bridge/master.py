"""A controller on Locust's runners, which are its channel to the workers. By default it listens on loopback alone."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import gevent
from locust.env import Environment
from locust.exception import RPCError
from locust.runners import STATE_MISSING, MasterRunner, Runner

from slothound.control.budget import Budget, OutOfTime
from slothound.control.controller import Controller
from slothound.control.interrupts import interruptible
from slothound.control.workers.options import host_and_port
from slothound.control.workers.pool import WorkerPool
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import CannotMeasure
from slothound.locust_bridge.encryption import CurveServer, secure_locust
from slothound.recording.observer import Observer
from slothound.recording.recorder import Recorder
from slothound.records.worker_messages import TO_CONTROLLER, TO_WORKER
from slothound.records.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.reading import read_files
from slothound.servers.launch.commands import free_port
from slothound.servers.manager import ServerManager, TargetOptions, check_target
from slothound.text import one_line


class LocustChannel:
    """The `WorkerChannel` of a master, or of a local runner, whose one worker is this process."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._master = runner if isinstance(runner, MasterRunner) else None
        self.in_process = self._master is None

    def listen(self, receive: Callable[[str, dict[str, Any]], None]) -> None:
        self.runner.register_message(TO_CONTROLLER, lambda msg, **_: receive(msg.node_id, msg.data))

    def send(self, node: str, message: dict[str, Any]) -> None:
        self.runner.send_message(TO_WORKER, message, node)

    def nodes(self) -> list[str]:
        return [node.id for node in self._master.clients.all] if self._master else ["local"]

    def is_missing(self, node: str) -> bool:
        found = self._master.clients.get(node) if self._master else None
        return found is not None and found.state == STATE_MISSING

    def disconnect(self, node: str) -> None:
        if self._master:
            self._master.send_message("quit", client_id=node)
            with suppress(KeyError):
                del self._master.clients[node]

    def refused_handshakes(self) -> int:
        return self._master.server.refused if self._master and isinstance(self._master.server, CurveServer) else 0


@contextmanager
def master(processes: WorkerProcesses) -> Iterator[LocustChannel]:
    logging.getLogger("locust").setLevel(logging.ERROR)
    bind = processes.options.bind
    host, port = host_and_port(bind, "--bind") if bind else ("127.0.0.1", 0)
    secure_locust(own_workers_only=not bind)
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
    reachable = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    processes.connect(reachable, runner.server.port, runner.server.ticket)
    try:
        yield LocustChannel(runner)
    finally:
        runner.send_message("quit")
        gevent.sleep(0.05 if bind else 0)  # for that to reach workers that are not ours to end
        runner.greenlet.kill()
        runner.server.close(linger=0)


@contextmanager
def session(
    processes: WorkerProcesses,
    writer: RunWriter,
    target: TargetOptions,
    scenarios: list[Scenario],
    observers: Sequence[Observer],
    budget: Budget | None = None,
) -> Iterator[Controller]:
    """One command's controller. Where the caller waits, Ctrl-C raises KeyboardInterrupt, and the budget OutOfTime."""
    for scenario in scenarios:
        check_target(scenario, target)
    prompt_files = read_files(scenarios)
    with ExitStack() as stack:
        stack.callback(writer.finish)
        stack.callback(processes.close)
        pool = WorkerPool(stack.enter_context(master(processes)), processes)
        recorder = stack.enter_context(closing(Recorder(writer, observers)))
        manager = stack.enter_context(closing(ServerManager(target, writer.path, recorder.note)))
        stack.enter_context(interruptible())
        controller = Controller(pool, recorder, manager, prompt_files, budget)
        try:
            with controller.budget.enforced():
                yield controller
        except OutOfTime:
            controller.record_budget_end()
            raise
