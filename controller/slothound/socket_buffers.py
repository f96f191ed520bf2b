"""A slow reader's socket, and how much of an answer this machine lets it hide from the server."""

import socket
import time
from contextlib import suppress
from functools import cache

from slothound.probe import unread_bytes

ETHERNET_SEGMENT = 1448
_MOST_BYTES = 8 * 2**20
_SETTLE_S = 0.02


def narrow(sock: socket.socket, receive_buffer: int) -> None:
    """Both options are negotiated in the handshake, so this comes before `connect`."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    with suppress(OSError):  # macOS refuses this value, and keeps its loopback's large segment
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, ETHERNET_SEGMENT)


@cache
def received_unread_bytes(receive_buffer: int = 4096) -> int:
    """What such a socket takes in over loopback while nobody reads it. On macOS that is far more than was asked."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as reader:
        narrow(reader, receive_buffer)
        reader.connect(listener.getsockname())
        with listener.accept()[0] as writer:
            writer.setblocking(False)
            before, unread = -1, 0
            while before < unread < _MOST_BYTES:
                with suppress(BlockingIOError):
                    writer.send(bytes(2**20))
                time.sleep(_SETTLE_S)
                before, unread = unread, unread_bytes(reader.fileno()) or 0
            return unread
