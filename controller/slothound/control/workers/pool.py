"""The controller's side of the protocol, over any `WorkerChannel`: who the workers are, and commands with answers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Any, Protocol
from weakref import WeakValueDictionary

import gevent
import msgspec
from gevent.event import AsyncResult
from msgspec.structs import replace

from slothound import __version__, clock
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import CannotMeasure
from slothound.records.worker_messages import ORPHANED_AFTER_S, Acknowledgement, Command, Hello, Ping, RecordBatch
from slothound.security.secrets import WORKER_SECRET
from slothound.text import one_line

JOIN_S = 120
REJOIN_S = 20  # for another's worker to take the place of one that was lost
SILENT_S = 4  # ten batches
_PINGS = 5
_TO_JOIN = f" Give each this {WORKER_SECRET}, if one is set, and start it with: slothound worker --controller HOST:PORT"
_REPLIES = msgspec.msgpack.Decoder(Hello | Acknowledgement | RecordBatch)


class WorkerChannel(Protocol):
    """Carries messages to and from the workers, each of which it knows by a node id: HOST_SUFFIX."""

    in_process: bool  # the only worker is this process

    def listen(self, receive: Callable[[str, dict[str, Any]], None]) -> None: ...
    def send(self, node: str, message: dict[str, Any]) -> None: ...
    def nodes(self) -> list[str]: ...
    def is_missing(self, node: str) -> bool: ...
    def disconnect(self, node: str) -> None: ...
    def refused_handshakes(self) -> int: ...


@dataclass(eq=False)
class Worker:
    node: str  # the channel's id
    name: str
    tag: str = ""
    version: str = __version__
    hello: Hello | None = None
    remote: bool = False  # it may have another clock, environment and network
    clock_offset_s: float = 0
    clock_error_s: float = math.inf
    prompt_files: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.name} on {one_line(self.node.rpartition('_')[0], 64)}" if self.remote else self.name


class WorkerPool:
    def __init__(self, channel: WorkerChannel, processes: WorkerProcesses | None = None) -> None:
        self.workers: list[Worker] = []  # as `gather` last found them
        self._channel, self._processes = channel, processes
        self._receive_batch: Callable[[Worker, RecordBatch], None] = lambda worker, batch: None
        self._known: dict[str, Worker] = {}
        self._expected = processes.options.expect_workers if processes else 1  # workers that are not ours to start
        self._waiting: WeakValueDictionary[int, AsyncResult[Acknowledgement]] = WeakValueDictionary()  # by number
        self._numbers = count(1)
        self._orphans_stop_at = 0.0
        channel.listen(self._on_reply)

    def _worker(self, node: str) -> Worker:
        return self._known.setdefault(node, Worker(node, f"w{len(self._known) + 1}"))

    def _on_reply(self, node: str, message: dict[str, Any]) -> None:
        worker = self._worker(node)
        worker.version, worker.tag = message["version"], message.get("tag", "")
        worker.remote = not (self._channel.in_process or (self._processes and self._processes.is_local(worker.tag)))
        if worker.version != __version__:
            return
        reply = _REPLIES.decode(message["body"])
        if isinstance(reply, Hello):
            worker.hello = reply
        elif isinstance(reply, RecordBatch):
            self._receive_batch(worker, reply)
        elif waiting := self._waiting.get(reply.number):
            waiting.set(reply)

    def start(self, command: Command, receive_batch: Callable[[Worker, RecordBatch], None]) -> None:
        """Starts the load. Every batch goes to `receive_batch` until the next start."""
        self._receive_batch = receive_batch
        self.ask(dict.fromkeys(self.workers, command), SILENT_S)

    def ask(self, commands: Mapping[Worker, Command], timeout_s: float) -> dict[Worker, Acknowledgement | None]:
        """None for a worker that did not answer in time. One that is known to be gone is not waited for."""
        deadline = monotonic() + timeout_s
        results = {worker: self._send(worker, command) for worker, command in commands.items()}
        for worker, result in results.items():
            while not (result.ready() or self._gone(worker)) and (left_s := deadline - monotonic()) > 0:
                result.wait(min(left_s, 0.1))
        return {worker: result.value for worker, result in results.items()}

    def _send(self, worker: Worker, command: Command) -> "AsyncResult[Acknowledgement]":
        command = replace(command, number=next(self._numbers))
        result = self._waiting[command.number] = AsyncResult()
        self._channel.send(worker.node, {"version": __version__, "body": msgspec.msgpack.encode(command)})
        return result

    def gather(self, say: Callable[[str], None]) -> list[Worker]:
        """Waits for the workers, replaces those of our own that were lost, and measures every clock."""
        gevent.sleep(max(0, self._orphans_stop_at - monotonic()))
        began_at, told = monotonic(), False
        refused_before: float = self._channel.refused_handshakes() if self.workers else 0
        while True:
            workers, waited_s = self._answering(), monotonic() - began_at
            own = self._replace_lost_processes(workers, waited_s, say)
            starting = own - {worker.tag for worker in workers}
            others = sum(worker.tag not in own for worker in workers)
            if self.workers and waited_s > REJOIN_S and others < self._expected and (own or others):
                self._expected = others
                say(f"No worker has taken the lost one's place. Going on with {len(own) + others}")
            if workers and not starting and others >= self._expected:
                break
            joined = f"{len(workers)} of {len(own) + self._expected}"
            if waited_s > (REJOIN_S if self.workers and not starting else JOIN_S):
                raise CannotMeasure(f"Only {joined} workers joined in {waited_s:.0f} s.{_TO_JOIN * (not starting)}")
            if self._channel.refused_handshakes() > refused_before:
                say(f"Turned away a worker that has another {WORKER_SECRET} or none, or another version of slothound")
                refused_before = math.inf
            if waited_s > 3 and not told:
                say(f"Waiting for workers: {joined} have joined")
                told = True
            gevent.sleep(0.01 if waited_s < 3 else 0.2)
        for _ in range(_PINGS):
            self._ping_all(workers)
        self.workers = workers
        return workers

    def _replace_lost_processes(self, answering: list[Worker], waited_s: float, say: Callable[[str], None]) -> set[str]:
        """Returns the tags of our own workers."""
        if not (processes := self._processes):
            return set()
        served = {worker.tag: worker for worker in self.workers}
        for tag, (remote, child) in list(processes.children.items()):
            if worker := served.get(tag):
                if not child.alive or (worker not in answering and waited_s > SILENT_S):
                    say(f"Starting a worker in place of {worker}")
                    self.dismiss(worker)
                    processes.remove(tag)
                    processes.start(remote)
            elif not child.alive:
                where = f" on {one_line(remote)}" if remote else ""
                way_out = " Check that ssh logs in there with no prompt, and --remote-command." if remote else ""
                message = f"The worker{where} exited before it joined.{way_out}{child.log_tail()}"
                if not served or len(processes.children) + self._expected == 1:
                    raise CannotMeasure(message)
                processes.remove(tag)
                say(f"{message}\nGoing on without it")
        return set(processes.children)

    def _answering(self) -> list[Worker]:
        workers = [self._worker(node) for node in self._channel.nodes()]
        for worker in workers:
            worker.clock_error_s = math.inf
        self._ping_all(workers)
        for worker in workers:
            if worker.version != __version__:
                raise CannotMeasure(
                    f"Worker {worker} runs slothound {one_line(str(worker.version))}, and the controller "
                    f"{__version__}. Install one version on both."
                )
        return [worker for worker in workers if worker.clock_error_s < math.inf and not self.exited(worker)]

    def _ping_all(self, workers: list[Worker]) -> None:
        gevent.joinall([gevent.spawn(self._ping, worker) for worker in workers], raise_error=True)

    def _ping(self, worker: Worker) -> None:
        """The worker read its clock somewhere in the round trip, so the shortest trip gives the tightest offset."""
        sent_at = clock.now()
        answer = self.ask({worker: Ping()}, timeout_s=1)[worker]
        half_s = (clock.now() - sent_at) / 2
        if answer and half_s < worker.clock_error_s:
            worker.clock_offset_s, worker.clock_error_s = sent_at + half_s - answer.at, half_s

    def exited(self, worker: Worker) -> bool:
        own = self._processes.children.get(worker.tag) if self._processes else None
        return own is not None and not own[1].alive

    def _gone(self, worker: Worker) -> bool:
        return self.exited(worker) or self._channel.is_missing(worker.node)

    def dismiss(self, worker: Worker, loading_at: float | None = None) -> None:
        """A lost worker of our own is ended. Another's is told to quit, should it ever hear us again.

        One that was under load at `loading_at` may still reach the server, so `gather` waits until it gives up.
        """
        if worker.remote and loading_at:
            self._orphans_stop_at = max(self._orphans_stop_at, loading_at + ORPHANED_AFTER_S + 1)
        self._channel.disconnect(worker.node)
        if self._processes and (own := self._processes.children.get(worker.tag)):
            own[1].stop(patience_s=0)
