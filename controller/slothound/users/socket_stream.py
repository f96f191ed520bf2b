"""The fast read path: a persistent I/O watcher on the socket, httptools and the incremental framer."""

import socket
import ssl
import time
from time import monotonic

import gevent

from slothound.users.connection import Connector, full_at_bytes, hang_up
from slothound.users.stream import Stream, Terms
from slothound.wire.errors import WireError
from slothound.wire.http import Inflater, Response
from slothound.wire.request import Dialect
from slothound.wire.sse import Framer

GULP_BYTES = 16384
SIP_BYTES = 256
_READABLE = 1
_LINGER_S = 0.05  # for the end of the HTTP body, which follows [DONE] in a write of its own


class SocketStream(Stream):
    def __init__(self, terms: Terms, connector: Connector, dialect: Dialect) -> None:
        super().__init__(terms)
        self._connector, self._dialect = connector, dialect
        self._socket: socket.socket | None = None
        self._response = Response()
        self._framer = Framer()
        self._inflater: Inflater | None = None
        self._is_events = False
        self._incremental = False  # events, parsed as they come
        self._collected: list[tuple[bytes, float]] = []
        self._resend: bytes | None = None  # kept until a reused connection shows that it is alive
        self._dead = False
        self._size = GULP_BYTES
        self._loop = gevent.get_hub().loop

    def open(self, body: bytes) -> None:
        message = self._dialect.message(body)
        reused = self._connector.reuse()
        self._resend = message if reused else None
        self._write(message, reused)

    def _write(self, message: bytes, sock: socket.socket | None) -> None:
        limit_at, outcome, reason = self.deadline()
        try:
            if sock is None:
                began_at = monotonic()
                with gevent.Timeout(min(max(limit_at - began_at, 0), 86400)):
                    sock = self._connector.connect()
                self.connect_s = monotonic() - began_at
            self._adopt(sock)
            self._send_now()
            try:
                sent = sock.send(message)
            except (BlockingIOError, ssl.SSLWantWriteError):
                sent = 0
            if sent < len(message):
                limit_at, outcome, reason = self.deadline()
                sock.settimeout(min(max(limit_at - monotonic(), 1e-3), 86400))
                sock.sendall(message[sent:])
                sock.settimeout(0)
        except (gevent.Timeout, TimeoutError):
            self.end(outcome, reason)
        except OSError as error:
            if self.sent_at is None or self._socket is None:
                self.end("connect_error", error=str(error))
            else:  # the server may have said why it stopped listening, so the read decides
                self._socket.settimeout(0)
        if self.probe and self._socket:
            self.probe.fileno = self._socket.fileno()

    def _adopt(self, sock: socket.socket) -> None:
        sock.settimeout(0)
        self._socket = sock
        self._receive = self._connector.receiver(sock)
        self._watcher = self._loop.io(sock.fileno(), _READABLE)

    def _listen(self, *, sip: bool) -> None:
        self._size = SIP_BYTES if sip else GULP_BYTES
        self._watcher.start(self._on_readable)

    def _stop_listening(self) -> None:
        if self._socket:
            self._watcher.stop()
        self._awake.set()

    def _on_readable(self) -> None:
        """Runs in the event loop, once for every read: nothing here may wait."""
        try:
            data = self._receive(self._size)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError as error:
            self._on_closed(error.strerror or str(error))
            return
        at = monotonic()
        if not data:
            self._on_closed(None)
            return
        response = self._response
        try:
            response.feed(data)
            if self.status is None:
                self._resend = None
                if response.status is None:
                    return
                self._on_head(response.status, at)
            pieces = response.pieces
            if pieces:
                piece = pieces.pop() if len(pieces) == 1 else self._all_pieces()
                if self._inflater:
                    piece = self._inflater.feed(piece)
                self._on_body(piece, at)
            if response.complete or self.answer.done:
                self._on_end(at, whole=response.complete)
            elif len(self.token_times) >= self._wanted:
                self._stop_listening()
        except WireError as error:
            self.fail(str(error))

    def _all_pieces(self) -> bytes:
        joined = b"".join(self._response.pieces)
        self._response.pieces.clear()
        return joined

    def _on_head(self, status: int, at: float) -> None:
        self._is_events = self._take_head(status, self._response.headers, at)
        self._incremental = self._is_events and not self.terms.joins
        if self.compressed:
            self._inflater = Inflater(self._max_bytes)

    def _on_body(self, piece: bytes, at: float) -> None:
        size, framer, probe = len(piece), self._framer, self.probe
        self.bytes_read += size
        if self.bytes_read > self._max_bytes:
            self._check_size()
        if probe:
            probe.accept(ago_s=max(time.time() - self._loop.now(), monotonic() - at))  # the loop's time is its poll's
            probe.read(size, ago_s=monotonic() - at)
        if not self._incremental:
            self._collected.append((piece, at))
            self._body_at, self.held_peak_bytes = at, self.bytes_read
            return
        if framer.held_bytes + size > self.held_peak_bytes:
            self.held_peak_bytes = framer.held_bytes + size
        for event in framer.feed(piece):
            self._take_event(event, at)
        if probe and probe.held_bytes > framer.held_bytes:
            probe.skip(probe.held_bytes - framer.held_bytes)

    def _on_end(self, at: float, *, whole: bool, cause: str = "the connection closed") -> None:
        if not self._is_events:
            if whole or self.status not in (None, 200):
                self._take_whole(b"".join(piece for piece, _ in self._collected), at)
                return
        else:
            for piece, read_at in self._collected:
                for event in self._framer.feed(piece):
                    self._take_event(event, read_at)
            if self._collected and self.token_times:
                self.shown_at = monotonic()
                self.parse_wait_s = self.shown_at - self.token_times[0]
        self._end_of_events(at, whole=whole, cause=cause)

    def _on_closed(self, error: str | None) -> None:
        self._response.keep_alive = False
        if self._resend:  # the server had already given up the idle connection: no fault of this request's
            self._stop_listening()
            self._dead = True
            return
        try:
            whole = error is None and self._response.ends_with_connection and not self._is_events
            self._on_end(
                monotonic(), whole=whole, cause=f"the connection failed ({error})" if error else "the connection closed"
            )
        except WireError as failure:
            self.fail(str(failure))

    def _wait(self, until_at: float, *, sip: bool) -> None:
        super()._wait(until_at, sip=sip)
        if self._dead and self._resend and self.ending is None:
            message, self._resend, self._dead = self._resend, None, False
            self._release().close()
            self._write(message, None)

    def _receive_socket(self) -> tuple[int, int] | None:
        return (self._socket.fileno(), full_at_bytes(self._socket)) if self._socket else None

    def _release(self) -> socket.socket:
        assert self._socket
        sock, self._socket = self._socket, None
        self._watcher.stop()
        self._watcher.close()
        return sock

    def close(self) -> None:
        assert self.ending
        response, reusable = self._response, False
        try:
            if self._socket and self.ending.outcome == "completed" and self.terms.keep_alive and response.keep_alive:
                if not response.complete:
                    self._awake.clear()
                    self._watcher.start(self._on_tail)
                    self._awake.wait(_LINGER_S)
                reusable = response.complete and response.keep_alive
        finally:
            if reusable:
                self._connector.keep(self._release())
            elif self._socket:
                hang_up(self._release(), reset=self.terms.reset and self.ending.outcome != "completed")
            response.release()

    def _on_tail(self) -> None:
        try:
            self._response.feed(self._receive(GULP_BYTES))
        except (OSError, WireError):
            self._response.keep_alive = False
        self._stop_listening()
