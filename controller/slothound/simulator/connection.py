"""One HTTP/1.1 connection, with llama-server's headers and keep-alive limits.

It never stops reading, so it knows when the peer really closed; what to make of that is its listener's business.
Writes go out one at a time. Behind a blocked one the rest queue without bound, and only that one is timed.
"""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol, cast

import httptools
import msgspec

MAX_REQUEST_BYTES = 64 * 2**20
JSON = b"application/json; charset=utf-8"

_IDLE_S = 5
_MAX_REQUESTS = 100
_KEEP_ALIVE = b"Keep-Alive: timeout=%d, max=%d" % (_IDLE_S, _MAX_REQUESTS)
_TIGHT_SEND_BUFFER_BYTES = 2048


class HttpRequest(msgspec.Struct, frozen=True):
    method: bytes
    path: bytes
    headers: dict[bytes, bytes]
    body: bytes
    keep_alive: bool


class ConnectionListener(Protocol):
    """Hears of at most one of these for a response."""

    def on_disconnect(self, *, while_writing: bool) -> None: ...
    def on_write_timeout(self) -> None: ...
    def on_delivered(self) -> None: ...


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, handle: Callable[["Connection", HttpRequest], None], write_timeout_s: float) -> None:
        self.listener: ConnectionListener | None = None
        self._handle = handle
        self._write_timeout_s = write_timeout_s
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._requests: deque[HttpRequest] = deque()
        self._request_bytes = self._served = 0
        self._answering = self._answered = self._blocked = self._keep_alive = False
        self._backlog: deque[bytes] = deque()
        self._held = b""
        self._timer: asyncio.TimerHandle | None = None  # the idle limit, or a blocked write's

    def respond(self, status: int, body: bytes, content_type: bytes = JSON, extra: bytes = b"") -> None:
        self._keep_alive &= status < 400
        self._finish(self._head(status, content_type, b"%bContent-Length: %d" % (extra, len(body))) + body)

    def refuse(self, status: int, kind: str, message: str, **details: int) -> None:
        body = msgspec.json.encode({"error": {"code": status, "message": message, "type": kind, **details}})
        self.respond(status, body, extra=b"Retry-After: 1\r\n" if status == 503 else b"")

    def open_stream(self, opening: bytes, *, tight: bool) -> None:
        """The headers wait for the first token. A `tight` send buffer hides only a few frames from `on_delivered`."""
        if tight and not self._transport.is_closing():
            sock = self._transport.get_extra_info("socket")
            with suppress(OSError):  # macOS refuses options on a socket that has just been reset
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _TIGHT_SEND_BUFFER_BYTES)
        self._held = self._head(200, b"text/event-stream", b"Transfer-Encoding: chunked") + opening

    def write(self, data: bytes) -> None:
        if self._held:
            data, self._held = self._held + data, b""
        if self._blocked:
            self._backlog.append(data)
            return
        try:  # past the transport, whose checks add up at 75,000 frames a second
            sent = os.write(self._fd, data)
        except OSError:
            sent = 0
        if sent < len(data):
            self._transport.write(data[sent:])  # it waits for room, or meets the same error and reports it

    def close_stream(self, closing: bytes) -> None:
        self._finish(closing + b"0\r\n\r\n")

    def cut(self) -> None:
        self.listener = None
        self._transport.abort()

    def _head(self, status: int, content_type: bytes, framing: bytes) -> bytes:
        return b"HTTP/1.1 %d %b\r\n%b\r\nContent-Type: %b\r\nServer: slothound-simulator\r\n%b\r\n\r\n" % (
            status,
            HTTPStatus(status).phrase.encode(),
            _KEEP_ALIVE if self._keep_alive else b"Connection: close",
            content_type,
            framing,
        )

    def _finish(self, data: bytes) -> None:
        self.write(data)
        self._answered = True
        self._end_if_delivered()

    def _end_if_delivered(self) -> None:
        """Ends the response if the kernel has taken all of it."""
        if not self._answered or self._blocked or self._transport.is_closing():
            return
        self._answering = self._answered = False
        listener, self.listener = self.listener, None
        if listener:
            listener.on_delivered()
        if self._keep_alive:
            self._loop.call_soon(self._serve_next)
        else:
            self._transport.close()

    def _serve_next(self) -> None:
        if self._answering or self._transport.is_closing():
            return
        if not self._requests:
            self._set_timer(_IDLE_S, self._transport.close)
            return
        self._clear_timer()
        request = self._requests.popleft()
        if not self._requests:
            self._request_bytes = 0
        self._served += 1
        self._answering, self._keep_alive = True, request.keep_alive and self._served < _MAX_REQUESTS
        self._handle(self, request)

    def _set_timer(self, delay_s: float, action: Callable[[], None]) -> None:
        self._clear_timer()
        self._timer = self._loop.call_later(delay_s, action)

    def _clear_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out_write(self) -> None:
        if self.listener:
            self.listener.on_write_timeout()
        self.cut()

    def _drain(self) -> None:
        self._blocked = False
        while self._backlog and not self._blocked and not self._transport.is_closing():
            self._transport.write(self._backlog.popleft())
        self._end_if_delivered()

    def _reject(self, status: int, message: str) -> None:
        """For bytes that cannot become a request."""
        if self._answering:
            self._transport.abort()
        else:
            self._answering = True
            self._transport.pause_reading()
            self.refuse(status, "invalid_request_error", message)

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._fd: int = transport.get_extra_info("socket").fileno()
        self._transport.set_write_buffer_limits(0)
        self._serve_next()

    def data_received(self, data: bytes) -> None:
        self._request_bytes += len(data)
        if self._request_bytes > MAX_REQUEST_BYTES:
            self._reject(413, f"A request may have at most {MAX_REQUEST_BYTES} bytes")
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reject(400, "The request is not plain HTTP/1.1")
        else:
            self._serve_next()

    def eof_received(self) -> None:
        if self.listener:
            self._transport.abort()  # a plain close would wait for a blocked write

    def connection_lost(self, exc: Exception | None) -> None:
        self._fd = -1  # the number will be another connection's
        self._clear_timer()
        self._backlog.clear()
        listener, self.listener = self.listener, None
        if listener:
            listener.on_disconnect(while_writing=self._blocked)

    def pause_writing(self) -> None:
        self._blocked = True
        self._set_timer(self._write_timeout_s, self._time_out_write)

    def resume_writing(self) -> None:
        self._clear_timer()
        self._loop.call_soon(self._drain)  # a transport must not be closed from inside this callback

    # Called by httptools.

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        path, body = self._url.partition(b"?")[0], b"".join(self._body)
        self._body.clear()
        method, keep_alive = self._parser.get_method(), self._parser.should_keep_alive()
        self._requests.append(HttpRequest(method, path, self._headers, body, keep_alive))
