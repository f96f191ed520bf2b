"""The machine's TCP sockets, and which process holds one.

Linux filters its table by port in the kernel, for any user, and adds what each socket last sent and received. Elsewhere
psutil lists the sockets of one process at a time, and only of the user's own.
"""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from slothound.ledger.evidence.sockets import HALF_CLOSED, OPEN

LISTENING = "LISTEN"
_STATES = {1: OPEN, 4: "FIN_WAIT1", 5: "FIN_WAIT2", 8: HALF_CLOSED, 10: LISTENING}
# From linux/netlink.h, sock_diag.h, inet_diag.h and tcp.h.
_SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE, _INFO = 4, 20, 0x301, 3, 2
_HEADER, _REQUEST, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=BBBxI"), struct.Struct("=HH")
_ENDS, _OWNER = struct.Struct("!BBxxHH16s16s12x"), struct.Struct("=4xI4xII")
_TCP_INFO = struct.Struct("=44xI4xII60xQQ")


class SocketActivity(NamedTuple):
    """The last fields of a `ClientSocket`."""

    received_ago_s: float
    sent_ago_s: float
    heard_ago_s: float
    received_bytes: int
    sent_bytes: int
    unread_bytes: int


class TcpSocket(NamedTuple):
    state: str
    local: tuple[str, int]
    peer: tuple[str, int]
    uid: int | None = None  # from here on, only from Linux's table
    inode: int | None = None  # 0 once no process holds it
    activity: SocketActivity | None = None
    ipv6: bool = False


def plain(address: str) -> str:
    return address.removeprefix("::ffff:")


def has_kernel_table() -> bool:
    """Some sandboxes have none."""
    with suppress(OSError):
        return sys.platform == "linux" and _dump(socket.AF_INET, 1, 1, False) is not None
    return False


def kernel_sockets(*, local_port: int = 0, peer_port: int = 0, ipv6: bool = True) -> list[TcpSocket]:
    """A port of 0 stands for any. Only a given local port brings each socket's activity."""
    found = _dump(socket.AF_INET, local_port, peer_port, bool(local_port))
    with suppress(OSError):  # a kernel may lack IPv6
        found += _dump(socket.AF_INET6, local_port, peer_port, bool(local_port)) if ipv6 else []
    return found


def _dump(family: int, local_port: int, peer_port: int, with_activity: bool) -> list[TcpSocket]:
    if sys.platform != "linux":
        raise OSError("no netlink")
    wanted = _REQUEST.pack(family, socket.IPPROTO_TCP, with_activity << _INFO - 1, sum(1 << each for each in _STATES))
    request = wanted + struct.pack("!HH44x", local_port, peer_port)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 1, 0) + request)
        found: list[TcpSocket] = []
        while True:
            for kind, body in _parts(kernel.recv(32768), _HEADER):
                if kind == _DONE and not any(body[:4]):
                    return found
                if kind != _BY_FAMILY:
                    raise OSError("the kernel does not list its TCP sockets")
                found.append(_parse(body))


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and their attributes alike begin with a length and a type, and are padded to four bytes."""
    at = 0
    while at + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, at)
        yield kind, data[at + header.size : at + length]
        at += max(length + 3 & ~3, header.size)


def _parse(body: bytes) -> TcpSocket:
    family, state, local_port, peer_port, *addresses = _ENDS.unpack_from(body)
    local, peer = (
        plain(socket.inet_ntop(family, each[:4] if family == socket.AF_INET else each)) for each in addresses
    )
    unread_bytes, uid, inode = _OWNER.unpack_from(body, _ENDS.size)
    info, activity = dict(_parts(body[_ENDS.size + _OWNER.size :], _ATTRIBUTE)).get(_INFO, b""), None
    if len(info) >= _TCP_INFO.size:
        sent_ms, received_ms, heard_ms, sent_bytes, received_bytes = _TCP_INFO.unpack_from(info)
        fin = _STATES[state] == HALF_CLOSED  # the kernel counts it as a byte
        times_s = received_ms / 1000, sent_ms / 1000, heard_ms / 1000
        activity = SocketActivity(*times_s, received_bytes - fin, sent_bytes, max(0, unread_bytes - fin))
    return TcpSocket(
        _STATES[state], (local, local_port), (peer, peer_port), uid, inode, activity, family == socket.AF_INET6
    )


def inodes_of(pid: int) -> set[int]:
    """Of its sockets, on Linux. Another user's process shows none."""
    found = set()
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):  # noqa: PTH208 (a Path for each would double the cost)
            with suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("socket:["):  # noqa: PTH115
                    found.add(int(target[8:-1]))
    return found


def process_sockets(pid: int) -> list[TcpSocket]:
    """Through psutil."""
    with suppress(psutil.Error):
        return [
            TcpSocket(each.status, _end(each.laddr), _end(each.raddr))
            for each in psutil.Process(pid).net_connections("tcp")
        ]
    return []


def _end(address: tuple[str, int] | tuple[()]) -> tuple[str, int]:
    return (plain(address[0]), address[1]) if address else ("", 0)
