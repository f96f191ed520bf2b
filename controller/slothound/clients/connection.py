"""The sockets of measured requests."""

import os
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from slothound.probe import unread_bytes
from slothound.protocol.request import Address
from slothound.socket_buffers import narrow

TLS_RECORD = 16384
_SO_TIMESTAMP = 29  # Linux's; the socket module has no name for it
_TIMEVAL = struct.Struct("ll")
_TCP_INFO = struct.Struct("84xI144xI")  # Linux's tcpi_advmss and tcpi_rcv_wnd
_TAIL_BYTES = 32
_MAX_AGE_S = 0.5  # a cell with a longer delay is invalid anyway, so this means that the wall clock was set


def hang_up(sock: socket.socket, *, reset: bool) -> None:
    """Closes with an RST or with a FIN. Unread data would turn a FIN into an RST, so it is read first."""
    with suppress(OSError):
        if reset:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            sock.shutdown(socket.SHUT_WR)
            if unread := unread_bytes(sock.fileno()):
                os.read(sock.fileno(), unread)
    sock.close()


def local_port(sock: socket.socket | None) -> int | None:
    with suppress(OSError):
        return int(sock.getsockname()[1]) if sock else None
    return None


def receive_with_age(sock: socket.socket, buffer: memoryview) -> tuple[int, float]:
    """Also says how long the bytes had lain in the kernel. Only Linux tells; elsewhere the read's own time stands."""
    size, notes, _, _ = sock.recvmsg_into([buffer], 64)
    for _, kind, note in notes:
        if kind == _SO_TIMESTAMP and len(note) == _TIMEVAL.size:
            seconds, microseconds = _TIMEVAL.unpack(note)
            age_s = time.time() - seconds - microseconds / 1e6
            return size, age_s if 0 < age_s < _MAX_AGE_S else 0
    return size, 0


def window_open(sock: socket.socket) -> bool | None:
    """Whether the server may send another whole segment. Only Linux tells, from 6.2 on."""
    if sys.platform == "linux":
        with suppress(OSError, struct.error):
            segment, window = _TCP_INFO.unpack(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
            return bool(window >= segment)
    return None


def unread_tail(sock: socket.socket, unread: int) -> bytes | None:
    """The last bytes that have arrived, which stay unread. None under TLS."""
    if isinstance(sock, ssl.SSLSocket):
        return None
    try:
        return sock.recv(unread, socket.MSG_PEEK)[-_TAIL_BYTES:]
    except OSError:
        return b""


class Connector:
    """Opens one client's connections, and keeps those that can be used again."""

    def __init__(self, address: Address, tls: ssl.SSLContext | None, receive_buffer: int | None = None) -> None:
        self._receive_buffer = receive_buffer
        self._address = address
        self._tls = tls
        self.stamps_arrivals = sys.platform == "linux" and tls is None
        self._candidates = list(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
        self._idle: list[socket.socket] = []

    def reuse(self) -> socket.socket | None:
        """An idle connection that the server has not closed, if there is one."""
        while self._idle:
            sock = self._idle.pop()
            try:
                sock.recv(1)
            except (BlockingIOError, ssl.SSLWantReadError):
                return sock
            except OSError:
                pass
            sock.close()
        return None

    def keep(self, sock: socket.socket) -> None:
        self._idle.append(sock)

    def connect(self) -> socket.socket:
        """Tries each of the host's addresses, beginning with the one that last worked."""
        *others, last = self._candidates
        for candidate in others:
            with suppress(OSError):
                return self._open(candidate)
        return self._open(last)

    def _open(self, candidate: tuple[socket.AddressFamily, socket.SocketKind, int, str, object]) -> socket.socket:
        sock = socket.socket(*candidate[:3])
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.stamps_arrivals:
                sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
            if self._receive_buffer:
                narrow(sock, self._receive_buffer)
            sock.connect(candidate[4])  # type: ignore[arg-type]
            self._candidates.sort(key=lambda other: other is not candidate)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_hostname=self._address.host, do_handshake_on_connect=False)
                sock.do_handshake()
        except BaseException:
            sock.close()
            raise
        return sock

    def receiver(self, sock: socket.socket) -> Callable[[memoryview, int], int]:
        """The cheapest read that never waits. TLS reads whole records, or bytes would hide from the event loop."""
        if self._tls:
            return lambda buffer, _: sock.recv_into(buffer, TLS_RECORD)
        bare: socket.socket = sock._sock  # type: ignore[attr-defined]  # under gevent's wrapper, which is Python
        return bare.recv_into

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
