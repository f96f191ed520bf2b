"""Names the process at the other end of a connection from this machine.

That takes a search of every process's open files. So it has an allowance of CPU time, and tries recent clients first.
"""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

import psutil

from slothound.ledger.evidence.sockets import OPEN
from slothound.servers.sockets.tables import LISTENING, TcpSocket, inodes_of, kernel_sockets, process_sockets
from slothound.text import one_line

Peer = tuple[str, int]
_CORE_SHARE, _SAVED_S = 0.0003, 0.1
_RECENT = 8
_PROXY_CHECK_S = 5
_INTERPRETER = re.compile(r"(python|pypy|node|bun|deno|ruby)[\d.]*", re.IGNORECASE)
_SCRIPT = re.compile(r"[\w.-]+\.(py|[cm]?js|ts|rb)")
_LONGEST_NAME = 40


@dataclass
class ClientProcess:
    pid: int
    name: str
    proxy: bool = False  # it was seen to have clients of its own
    check_at: float = 0  # when to look for those again


def process_name(name: str, command: list[str]) -> str:
    """An interpreter goes by its script or module. No other argument is used, since it may be a prompt or a key."""
    first, second, *_ = [*(word for word in command[1:] if word not in ("-u", "-B", "-I")), "", ""]
    if _INTERPRETER.fullmatch(name) and _SCRIPT.fullmatch(PurePath(first).name):
        name = PurePath(first).name
    elif _INTERPRETER.fullmatch(name) and first == "-m" and second.replace(".", "_").isidentifier():
        name = second
    return one_line(name, _LONGEST_NAME).lstrip("=+-@") or "?"


class ClientProcesses:
    def __init__(self, server_port: int, *, kernel_table: bool) -> None:
        self._port, self._kernel_table = server_port, kernel_table
        self._by_peer: dict[Peer, ClientProcess | None] = {}
        self._recent: dict[int, ClientProcess] = {}
        self._allowance_s, self._at = _SAVED_S, time.monotonic()

    def of(self, peers: Collection[Peer], local: Collection[Peer]) -> dict[Peer, ClientProcess | None]:
        """`local` are those of the `peers` that are open, and on this machine. A closed one keeps its process."""
        self._by_peer = {peer: found for peer, found in self._by_peer.items() if peer in peers}
        now, began_s = time.monotonic(), time.process_time()
        self._allowance_s, self._at = min(_SAVED_S, self._allowance_s + _CORE_SHARE * (now - self._at)), now
        if self._allowance_s > 0:
            if new := {peer for peer in local if peer not in self._by_peer}:
                self._search(new)
            for process in self._by_peer.values():
                if process and process.check_at < now:
                    self._look_for_clients(process, now)
            self._allowance_s -= time.process_time() - began_s
        return self._by_peer

    def _search(self, peers: set[Peer]) -> None:
        self._by_peer |= dict.fromkeys(peers)
        by_inode = {}
        if self._kernel_table:
            ours = (each for each in kernel_sockets(peer_port=self._port) if os.geteuid() in (0, each.uid))
            by_inode = {each.inode: each.local for each in ours if each.inode and each.local in peers}
            peers = set(by_inode.values())
        for pid in self._likeliest_first() if peers else ():
            if self._kernel_table:
                held = {by_inode[inode] for inode in inodes_of(pid) & by_inode.keys()}
            else:
                held = {each.local for each in process_sockets(pid) if each.peer[1] == self._port}
            if held & peers:
                self._by_peer |= dict.fromkeys(held & peers, self._process(pid))
                if not (peers := peers - held):
                    return

    def _likeliest_first(self) -> Iterator[int]:
        yield from reversed(list(self._recent))
        yield from reversed(psutil.pids())

    def _process(self, pid: int) -> ClientProcess | None:
        with suppress(psutil.Error):
            known, process = self._recent.pop(pid, None), psutil.Process(pid)
            name = process_name(process.name(), process.cmdline())
            self._recent[pid] = known if known and known.name == name else ClientProcess(pid, name)
            if len(self._recent) > _RECENT:
                del self._recent[next(iter(self._recent))]
        return self._recent.get(pid)

    def _look_for_clients(self, process: ClientProcess, now: float) -> None:
        sockets = self._sockets_of(process.pid)
        ports = {each.local[1] for each in sockets if each.state == LISTENING} - {self._port}
        process.proxy = any(each.state == OPEN and each.local[1] in ports for each in sockets)
        process.check_at = now + _PROXY_CHECK_S if ports and not process.proxy else float("inf")

    def _sockets_of(self, pid: int) -> list[TcpSocket]:
        if not self._kernel_table:
            return process_sockets(pid)
        inodes = inodes_of(pid)
        return [each for each in kernel_sockets() if each.inode in inodes]
