"""The rows of one reading of a server's sockets."""

import socket
import time
from collections import deque
from contextlib import suppress

from slothound.ledger.evidence.sockets import HALF_CLOSED, OPEN
from slothound.protocol.request import Address
from slothound.records.watched import ClientSocket, SocketSample
from slothound.servers.sockets import tables
from slothound.servers.sockets.client_processes import ClientProcesses
from slothound.servers.sockets.listener import Listener
from slothound.servers.sockets.tables import LISTENING, TcpSocket

MOST_CONNECTIONS = 256  # more would swell the run folder
_ANY_ADDRESS = ("0.0.0.0", "::")
_SEARCH_S = 10  # between two searches for a listener that the last one did not find
_ELSEWHERE = "the server is on another machine"
_NOT_FOUND = "no process of this user listens at the server's port"
_NOT_LISTENING = "nothing listens at the server's port on this machine; it may be in a container"


class SocketReader:
    def __init__(self, address: Address, process_name: str, own_ports: deque[int]) -> None:
        """`own_ports` is where our own requests leave their local ports. It is emptied as they are read."""
        self._port, self._name, self._new_ports = address.port, process_name, own_ports
        self._addresses = _own_addresses(address.host)
        self._kernel_table = tables.has_kernel_table()
        self._clients = ClientProcesses(address.port, kernel_table=self._kernel_table)
        self._own_ports: set[int] = set()
        self._listener: Listener | None = None
        self._inode: int | None = None
        self._only_ipv4 = False
        self._search_at = 0.0
        self.unavailable: str | None = None  # why the last reading saw nothing
        self._sockets()

    def listener(self) -> int | None:
        """Its process id, as of the last reading."""
        return self._listener.pid if self._listener and not self.unavailable else None

    def read(self, cell: int, at: float) -> list[ClientSocket | SocketSample]:
        """Empty if the sockets cannot be seen."""
        while self._new_ports:
            self._own_ports.add(self._new_ports.popleft())
        sockets = self._sockets()
        # A poll that timed out stays with the server for a while. Once it is gone, its port may be anyone's.
        self._own_ports &= {each.peer[1] for each in sockets if _is_local(each)}
        if self.unavailable:
            return []
        sockets = [each for each in sockets if not (_is_local(each) and each.peer[1] in self._own_ports)]
        direct, cpu_s = (self._listener.is_server, self._listener.cpu_s()) if self._listener else (False, None)
        sample = SocketSample(cell, 1, at, len(sockets), direct, cpu_s)
        with suppress(OSError):
            return [*self._rows(cell, at, sockets if len(sockets) <= MOST_CONNECTIONS else []), sample]
        return []

    def _rows(self, cell: int, at: float, sockets: list[TcpSocket]) -> list[ClientSocket]:
        local = [each for each in sockets if _is_local(each)]
        processes = self._clients.of(
            {each.peer for each in sockets}, [each.peer for each in local if each.state == OPEN]
        )
        still_open = {}
        if self._kernel_table and (closing := [each.peer for each in local if each.state == HALF_CLOSED]):
            held = {each.local for each in tables.kernel_sockets(peer_port=self._port) if each.inode}
            still_open = {peer: peer in held for peer in closing}
        rows = []
        for each in sockets:
            process = processes.get(each.peer)
            name, proxy = (process.name, process.proxy) if process else (None, False)
            client_open, activity = still_open.get(each.peer), each.activity or (None,) * 6
            rows.append(ClientSocket(cell, 1, at, each.state, *each.peer, name, proxy, client_open, *activity))
        return rows

    def _sockets(self) -> list[TcpSocket]:
        """Those that the server has accepted, or has yet to."""
        if not self._addresses:
            self.unavailable = _ELSEWHERE
            return []
        sockets = self._from_kernel() if self._kernel_table else self._from_process()
        bound = {each.local[0] for each in sockets if self._listens(each)}
        self.unavailable = None if bound else _NOT_LISTENING if self._kernel_table else _NOT_FOUND
        return [
            each
            for each in sockets
            if each.state in (OPEN, HALF_CLOSED) and each.local[1] == self._port
            if each.local[0] in bound or bound.intersection(_ANY_ADDRESS)
        ]

    def _listens(self, each: TcpSocket) -> bool:
        address, port = each.local
        return each.state == LISTENING and port == self._port and address in (*self._addresses, *_ANY_ADDRESS)

    def _from_kernel(self) -> list[TcpSocket]:
        try:
            sockets = tables.kernel_sockets(local_port=self._port, ipv6=not self._only_ipv4)
        except OSError:
            return []
        found = next(filter(self._listens, sockets), None)
        self._only_ipv4 = found is not None and not found.ipv6
        if found and found.inode != self._inode:
            self._inode = found.inode
            self._listener = Listener.find(self._name, lambda pid: found.inode in tables.inodes_of(pid), found)
        return sockets

    def _from_process(self) -> list[TcpSocket]:
        sockets = tables.process_sockets(self._listener.pid) if self._listener else []
        if any(map(self._listens, sockets)) or time.monotonic() < self._search_at:
            return sockets
        self._listener = Listener.find(
            self._name, lambda pid: any(map(self._listens, tables.process_sockets(pid))), None
        )
        self._search_at = 0 if self._listener else time.monotonic() + _SEARCH_S
        return tables.process_sockets(self._listener.pid) if self._listener else []


def _is_local(each: TcpSocket) -> bool:
    return each.peer[0] == each.local[0] or each.peer[0].startswith("127.")


def _own_addresses(host: str) -> set[str]:
    """Those of `host` that belong to this machine, which are the only ones that a socket can be bound to."""
    found = set()
    with suppress(OSError, ValueError):
        for family, *_, address in socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family) as trial:
                trial.bind(address)
                found.add(tables.plain(str(address[0])))
    return found
