"""The fast read path: a persistent I/O watcher on the socket, httptools and the incremental framer."""

import socket
import ssl
import time
from time import monotonic

import gevent

from slothound.clients.connection import Connector, hang_up, receive_with_age
from slothound.clients.stream import ClientOptions, Stream
from slothound.protocol.errors import ProtocolError
from slothound.protocol.response import ResponseState

_READ_BYTES = 16384
_FRAME_READ_BYTES = 256
_BUFFER = memoryview(bytearray(_READ_BYTES))  # one for all streams: the parser copies what it keeps
_READABLE = 1
_STALE_S = 0.5  # a reused connection that closes this soon, without a word, was given up before the request came
_LINGER_S = 0.05  # for the end of the HTTP body, which follows [DONE] in a write of its own


class SocketStream(Stream):
    def __init__(self, response: ResponseState, options: ClientOptions, connector: Connector) -> None:
        super().__init__(response, options)
        self._connector = connector
        self._resend: bytes | None = None  # the body, if it went over a reused connection
        self._stale = False
        self._size = _READ_BYTES
        self._age_s = 0.0

    def open(self, body: bytes) -> None:
        reused = self._connector.reuse()
        self._resend = body if reused else None
        self._write(body, reused)

    def _write(self, body: bytes, sock: socket.socket | None) -> None:
        message, deadline = self.options.builder.with_head(body), self.response.deadline()
        try:
            if sock is None:
                began_at = monotonic()
                with gevent.Timeout(min(max(deadline.at - began_at, 0), 86400)):
                    sock = self._connector.connect()
                self.connect_s = monotonic() - began_at
            self._adopt(sock)
            self._mark_sent()
            try:
                sent = sock.send(message)
            except (BlockingIOError, ssl.SSLWantWriteError):
                sent = 0
            if sent < len(message):
                deadline = self.response.deadline()
                sock.settimeout(min(max(deadline.at - monotonic(), 1e-3), 86400))
                sock.sendall(message[sent:])
                sock.settimeout(0)
        except (gevent.Timeout, TimeoutError):
            self.end(deadline.outcome, deadline.reason)
        except OSError as error:
            if self.response.sent_at is None or self._socket is None:
                self.end("connect_error", error=str(error))
            else:  # the server may have said why it stopped listening, so the read decides
                self._socket.settimeout(0)
        if self.probe and self._socket:
            self.probe.fileno, self.response.on_read = self._socket.fileno(), self._trace_read

    def _adopt(self, sock: socket.socket) -> None:
        sock.settimeout(0)
        self._socket = sock
        self._receive = self._receive_plainly = self._connector.receiver(sock)
        if self._connector.stamps_arrivals and not self.options.paced:
            self._receive = self._receive_first
        self._watcher = gevent.get_hub().loop.io(sock.fileno(), _READABLE)

    def _receive_first(self, buffer: memoryview, size: int) -> int:
        """Until the first token, a read is dated by its arrival, so that no delay of ours enters the TTFT."""
        assert self._socket
        if self.response.token_times or self.response.collected:
            self._receive, self._age_s = self._receive_plainly, 0.0
            return self._receive(buffer, size)
        size, self._age_s = receive_with_age(self._socket, buffer[:size])
        return size

    def _start_reading(self, *, by_frame: bool) -> None:
        response = self.response
        self._size = _FRAME_READ_BYTES if by_frame else _READ_BYTES
        if self.options.paced and response.token_times:  # its next frame is usually waiting: no need to ask the loop
            read_before = -1
            while response.bytes_read > read_before and not self._awake.is_set():
                read_before = response.bytes_read
                self._on_readable()
        if not self._awake.is_set():
            self._watcher.start(self._on_readable)

    def _stop_reading(self) -> None:
        if self._socket:
            self._watcher.stop()
        super()._stop_reading()

    def _on_readable(self) -> None:
        """Runs in the event loop, once for every read: nothing here may wait, and every call counts."""
        try:
            size = self._receive(_BUFFER, self._size)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError as error:
            self._on_closed(error.strerror or str(error))
            return
        if not size:
            self._on_closed(None)
        elif self.response.receive(_BUFFER[:size], monotonic() - self._age_s):
            self._stop_reading()

    def _trace_read(self, size: int, at: float) -> None:
        assert self.probe
        if self.response.incremental:  # pings make no event, so nothing else takes their bytes off
            self.probe.held_bytes = min(self.probe.held_bytes, self.response.framer.held_bytes)
        woke_ago_s = time.time() - gevent.get_hub().loop.now()  # the loop's time is that of its last poll
        self.probe.accept(ago_s=max(woke_ago_s, monotonic() - at))
        self.probe.read(size, ago_s=monotonic() - at - self._age_s)

    def _on_closed(self, error: str | None) -> None:
        response, now = self.response, monotonic()
        silent = response.status is None and not response.http.head_bytes
        self._stale = bool(self._resend and silent and response.sent_at and now - response.sent_at < _STALE_S)
        if not self._stale:
            response.receive_close(now, error)
        self._stop_reading()

    def _wait(self, until_at: float, *, by_frame: bool) -> None:
        super()._wait(until_at, by_frame=by_frame)
        if self._stale and self._resend and self.response.ending is None:
            body, self._resend = self._resend, None
            self._release().close()
            self._write(body, None)

    def _release(self) -> socket.socket:
        assert self._socket
        sock, self._socket = self._socket, None
        self._receive = self._receive_plainly  # a bound method of its own would keep this stream from being freed
        self._watcher.stop()
        self._watcher.close()
        return sock

    def close(self) -> None:
        assert self.response.ending
        http, completed, reusable = self.response.http, self.response.ending.outcome == "completed", False
        try:
            if self._socket and completed and self.options.keep_alive and http.keep_alive:
                if not http.complete:
                    self._awake.clear()
                    self._watcher.start(self._on_tail)
                    self._awake.wait(_LINGER_S)
                reusable = http.complete and http.keep_alive
        finally:
            if reusable:
                self._connector.keep(self._release())
            elif self._socket:
                hang_up(self._release(), reset=self.options.reset and not completed)
            self.response.release()

    def _on_tail(self) -> None:
        """A gateway may add `[DONE]` after an API's own last event, so the tail can take several reads."""
        http, size = self.response.http, 0
        try:
            http.feed(_BUFFER[: (size := self._receive_plainly(_BUFFER, _READ_BYTES))])
        except (OSError, ProtocolError):
            http.keep_alive = False
        if http.complete or not (size and http.keep_alive):
            self._stop_reading()
