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
from slothound.results.messages import TO_CONTROLLER, TO_WORKER, Batch, Done, Order, Ping
from slothound.sweep.crew import Crew
from slothound.text import one_line

JOIN_S = 120
REJOIN_S = 20
_PINGS = 5
_REPLIES = msgspec.msgpack.Decoder(Done | Batch)


@dataclass(eq=False)
class Member:
    node: str  # Locust's id
    name: str
    tag: str = ""
    version: str = __version__
    clock_offset_s: float = 0
    clock_error_s: float = math.inf
    prompt_files: set[str] = field(default_factory=set)


class Fleet:
    def __init__(self, runner: Runner, crew: Crew | None = None) -> None:
        self.on_batch: Callable[[Member, Batch], None] = lambda member, batch: None
        self.runner, self._crew = runner, crew
        self.members: list[Member] = []  # at the last muster
        self._members: dict[str, Member] = {}
        self._waiting: dict[int, AsyncResult[Done | None]] = {}
        self._numbers = count(1)
        self._mustered = False
        runner.register_message(TO_CONTROLLER, self._on_reply)

    def _on_reply(self, msg: Message, **_: object) -> None:
        if (member := self._members.get(msg.node_id)) is None:
            return
        member.version, member.tag = msg.data["version"], msg.data.get("tag", "")
        if member.version != __version__:
            return
        reply = _REPLIES.decode(msg.data["body"])
        if isinstance(reply, Batch):
            self.on_batch(member, reply)
        elif waiting := self._waiting.get(reply.number):
            waiting.set(reply)

    def ask(self, orders: Mapping[Member, Order], timeout_s: float) -> dict[Member, Done | None]:
        """None for a worker that did not answer in time."""
        numbers = {member: next(self._numbers) for member in orders}
        results: dict[int, AsyncResult[Done | None]] = {number: AsyncResult() for number in numbers.values()}
        self._waiting |= results
        try:
            for member, number in numbers.items():
                body = msgspec.msgpack.encode(replace(orders[member], number=number))
                self.runner.send_message(TO_WORKER, {"version": __version__, "body": body}, member.node)
            gevent.wait(list(results.values()), timeout=timeout_s)
            return {member: results[number].value for member, number in numbers.items()}
        finally:
            for number in results:
                del self._waiting[number]

    def muster(self, say: Callable[[str], None]) -> list[Member]:
        """Waits for the workers, checks their versions, and measures their clocks."""
        crew = self._crew
        wanted = crew.size + crew.staffing.expect_workers if crew else 1
        began_at, told = monotonic(), False
        for tag in (
            [tag for tag, (_, child) in crew.children.items() if not child.alive] if crew and self._mustered else ()
        ):
            assert crew
            crew.replace(tag)
        while len(members := self._answering()) < wanted:
            waited_s = monotonic() - began_at
            self._check_crew()
            if self._mustered and members and waited_s > REJOIN_S:
                say(f"Going on with {len(members)} of {wanted} workers")
                break
            if waited_s > (REJOIN_S if self._mustered else JOIN_S):
                raise CannotMeasure(f"Only {len(members)} of {wanted} workers joined in {waited_s:.0f} s.")
            if waited_s > 3 and not told:
                say(f"Waiting for workers: {len(members)} of {wanted} have joined")
                told = True
            gevent.sleep(0.01 if waited_s < 3 else 0.2)
        self._mustered, self.members = True, members
        for member in members:
            for _ in range(_PINGS):
                self._ping(member)
        return members

    def _check_crew(self) -> None:
        for remote, child in self._crew.children.values() if self._crew else ():
            if not child.alive:
                where = f" on {one_line(remote)}" if remote else ""
                raise CannotMeasure(f"The worker{where} exited before it joined. The end of its log:{child.log_tail()}")

    def _answering(self) -> list[Member]:
        runner = self.runner
        nodes = (
            [node.id for node in runner.clients.all if node.state != STATE_MISSING]
            if isinstance(runner, MasterRunner)
            else ["local"]
        )
        for node in nodes:
            self._members.setdefault(node, Member(node, f"w{len(self._members) + 1}"))
        members = [self._members[node] for node in nodes]
        for member in members:
            member.clock_error_s = math.inf
        gevent.joinall([gevent.spawn(self._ping, member) for member in members], raise_error=True)
        for member in members:
            if member.version != __version__:
                raise CannotMeasure(
                    f"Worker {member.name} ({one_line(member.node.rpartition('_')[0])}) runs slothound "
                    f"{one_line(str(member.version))}, and the controller {__version__}. Install one version on both."
                )
        return [member for member in members if member.clock_error_s < math.inf]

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

    def dismiss(self, member: Member) -> None:
        """A lost worker of our own is ended and replaced. Another's is told to quit, should it ever hear us again."""
        if isinstance(self.runner, MasterRunner):
            self.runner.send_message("quit", client_id=member.node)
            with suppress(KeyError):
                del self.runner.clients[member.node]
        if self._crew and member.tag in self._crew.children:
            self._crew.replace(member.tag)
