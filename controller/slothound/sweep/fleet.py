"""The controller's side of the protocol, over any Locust runner: who the workers are, and orders with answers."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

import gevent
import msgspec
from gevent.event import AsyncResult
from locust.rpc import Message
from locust.runners import STATE_MISSING, MasterRunner, Runner
from msgspec.structs import replace

from slothound import __version__, clock
from slothound.errors import CannotMeasure
from slothound.results.messages import ORPHANED_AFTER_S, TO_CONTROLLER, TO_WORKER, Batch, Done, Hello, Order, Ping
from slothound.secrets import WORKER_SECRET
from slothound.sweep.channel import Server
from slothound.sweep.crew import Crew
from slothound.text import one_line

JOIN_S = 120
REJOIN_S = 20  # for another's worker to take the place of one that was lost
SILENT_S = 4  # ten batches
_PINGS = 5
_WORKER = "slothound worker --controller HOST:PORT"
_REPLIES = msgspec.msgpack.Decoder(Hello | Done | Batch)


@dataclass(eq=False)
class Member:
    node: str  # Locust's id
    name: str
    tag: str = ""
    version: str = __version__
    hello: Hello | None = None
    remote: bool = False  # it may have another clock, environment and network
    clock_offset_s: float = 0
    clock_error_s: float = math.inf
    prompt_files: set[str] = field(default_factory=set)

    @property
    def host(self) -> str:
        return one_line(self.node.rpartition("_")[0], 64)

    def __str__(self) -> str:
        return f"{self.name} on {self.host}" if self.remote else self.name


class Fleet:
    def __init__(self, runner: Runner, crew: Crew | None = None) -> None:
        self.on_batch: Callable[[Member, Batch], None] = lambda member, batch: None
        self.runner, self._crew = runner, crew
        self.members: list[Member] = []  # at the last muster
        self._known: dict[str, Member] = {}
        self._expected = crew.staffing.expect_workers if crew else 1  # workers that are not ours to start
        self._waiting: dict[int, AsyncResult[Done | None]] = {}
        self._numbers = count(1)
        self._strays_until = 0.0
        runner.register_message(TO_CONTROLLER, self._on_reply)

    def _member(self, node: str) -> Member:
        return self._known.setdefault(node, Member(node, f"w{len(self._known) + 1}"))

    def _on_reply(self, msg: Message, **_: object) -> None:
        member = self._member(msg.node_id)
        member.version, member.tag = msg.data["version"], msg.data.get("tag", "")
        member.remote = isinstance(self.runner, MasterRunner) and not (self._crew and self._crew.is_local(member.tag))
        if member.version != __version__:
            return
        reply = _REPLIES.decode(msg.data["body"])
        if isinstance(reply, Hello):
            member.hello = reply
        elif isinstance(reply, Batch):
            self.on_batch(member, reply)
        elif waiting := self._waiting.get(reply.number):
            waiting.set(reply)

    def ask(self, orders: Mapping[Member, Order], timeout_s: float) -> dict[Member, Done | None]:
        """None for a worker that did not answer in time. One that is known to be gone is not waited for."""
        numbers = {member: next(self._numbers) for member in orders}
        results: dict[Member, AsyncResult[Done | None]] = {member: AsyncResult() for member in orders}
        deadline = monotonic() + timeout_s
        try:
            for member, number in numbers.items():
                self._waiting[number] = results[member]
                body = msgspec.msgpack.encode(replace(orders[member], number=number))
                self.runner.send_message(TO_WORKER, {"version": __version__, "body": body}, member.node)
            for member, result in results.items():
                while not (result.ready() or self._gone(member)) and (left_s := deadline - monotonic()) > 0:
                    result.wait(min(left_s, 0.1))
            return {member: result.value for member, result in results.items()}
        finally:
            for number in numbers.values():
                self._waiting.pop(number, None)

    def muster(self, say: Callable[[str], None]) -> list[Member]:
        """Waits for the workers, replaces those of our own that were lost, and measures every clock."""
        gevent.sleep(max(0, self._strays_until - monotonic()))
        began_at, told = monotonic(), False
        refused_before: float = self._refused() if self.members else 0
        while True:
            members, waited_s = self._answering(), monotonic() - began_at
            own = self._tend_crew(members, waited_s, say)
            starting = own - {member.tag for member in members}
            others = sum(member.tag not in own for member in members)
            if self.members and waited_s > REJOIN_S and others < self._expected and (own or others):
                self._expected = others
                say(f"No worker has taken the lost one's place. Going on with {len(own) + others}")
            if members and not starting and others >= self._expected:
                break
            joined = f"{len(members)} of {len(own) + self._expected}"
            if waited_s > (REJOIN_S if self.members and not starting else JOIN_S):
                way_out = (
                    "" if starting else f" Give each this {WORKER_SECRET}, if one is set, and start it with: {_WORKER}"
                )
                raise CannotMeasure(f"Only {joined} workers joined in {waited_s:.0f} s.{way_out}")
            if self._refused() > refused_before:
                say(f"Turned away a worker that has another {WORKER_SECRET} or none, or another version of slothound")
                refused_before = math.inf
            if waited_s > 3 and not told:
                say(f"Waiting for workers: {joined} have joined")
                told = True
            gevent.sleep(0.01 if waited_s < 3 else 0.2)
        for _ in range(_PINGS):
            self._ping_all(members)
        self.members = members
        return members

    def _refused(self) -> int:
        server = self.runner.server if isinstance(self.runner, MasterRunner) else None
        return server.refused if isinstance(server, Server) else 0

    def _tend_crew(self, answering: list[Member], waited_s: float, say: Callable[[str], None]) -> set[str]:
        """Returns the tags of our own workers."""
        if not (crew := self._crew):
            return set()
        served = {member.tag: member for member in self.members}
        for tag, (remote, child) in list(crew.children.items()):
            if member := served.get(tag):
                if not child.alive or (member not in answering and waited_s > SILENT_S):
                    say(f"Starting a worker in place of {member}")
                    self.dismiss(member)
                    crew.replace(tag)
            elif not child.alive:
                where = f" on {one_line(remote)}" if remote else ""
                way_out = " Check that ssh logs in there with no prompt, and --remote-command." if remote else ""
                message = f"The worker{where} exited before it joined.{way_out}{child.log_tail()}"
                if not served or len(crew.children) + self._expected == 1:
                    raise CannotMeasure(message)
                crew.remove(tag)
                say(f"{message}\nGoing on without it")
        return set(crew.children)

    def _answering(self) -> list[Member]:
        runner = self.runner
        nodes = [node.id for node in runner.clients.all] if isinstance(runner, MasterRunner) else ["local"]
        members = [self._member(node) for node in nodes]
        for member in members:
            member.clock_error_s = math.inf
        self._ping_all(members)
        for member in members:
            if member.version != __version__:
                raise CannotMeasure(
                    f"Worker {member} runs slothound {one_line(str(member.version))}, and the controller "
                    f"{__version__}. Install one version on both."
                )
        return [member for member in members if member.clock_error_s < math.inf and not self.exited(member)]

    def _ping_all(self, members: list[Member]) -> None:
        gevent.joinall([gevent.spawn(self._ping, member) for member in members], raise_error=True)

    def _ping(self, member: Member) -> None:
        """The worker read its clock somewhere in the round trip, so the shortest trip gives the tightest offset."""
        sent_at = clock.now()
        done = self.ask({member: Ping()}, timeout_s=1)[member]
        half_s = (clock.now() - sent_at) / 2
        if done and half_s < member.clock_error_s:
            member.clock_offset_s, member.clock_error_s = sent_at + half_s - done.at, half_s

    def exited(self, member: Member) -> bool:
        own = self._crew.children.get(member.tag) if self._crew else None
        return own is not None and not own[1].alive

    def _gone(self, member: Member) -> bool:
        node = self.runner.clients.get(member.node) if isinstance(self.runner, MasterRunner) else None
        return self.exited(member) or (node is not None and node.state == STATE_MISSING)

    def dismiss(self, member: Member, loading_at: float | None = None) -> None:
        """A lost worker of our own is ended. Another's is told to quit, should it ever hear us again.

        One that was under load at `loading_at` may still reach the server, so the next muster waits until it gives up.
        """
        if member.remote and loading_at:
            self._strays_until = max(self._strays_until, loading_at + ORPHANED_AFTER_S + 1)
        if isinstance(self.runner, MasterRunner):
            self.runner.send_message("quit", client_id=member.node)
            with suppress(KeyError):
                del self.runner.clients[member.node]
        if self._crew and (own := self._crew.children.get(member.tag)):
            own[1].stop(patience_s=0)
