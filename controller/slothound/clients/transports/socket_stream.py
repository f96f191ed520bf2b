"""The fast read path: a persistent I/O watcher on the socket, httptools and the incremental framer."""

import socket
import ssl
import time
from time import monotonic

import gevent

from slothound.clients.stream import RequestOptions, Stream
from slothound.clients.transports.connection import Connector, hang_up, receive_with_age
from slothound.probe import Probe
from slothound.protocol.errors import ProtocolError
from slothound.protocol.http import HttpResponse, Inflater
from slothound.protocol.request import RequestBuilder

GULP_BYTES = 16384
SIP_BYTES = 256
_BUFFER = memoryview(bytearray(GULP_BYTES))  # one for all streams: the parser copies what it keeps
_READABLE = 1
_STALE_S = 0.5  # a reused connection that closes this soon, without a word, was given up before the request came
_LINGER_S = 0.05  # for the end of the HTTP body, which follows [DONE] in a write of its own


class SocketStream(Stream):
    __slots__ = (
        "_age_s",
        "_builder",
        "_collected",
        "_connector",
        "_dead",
        "_framer",
        "_incremental",
        "_inflater",
        "_is_events",
        "_loop",
        "_receive",
        "_receive_plainly",
        "_resend",
        "_response",
        "_size",
        "_socket",
        "_watcher",
    )  # fmt: skip

    def __init__(self, options: RequestOptions, connector: Connector, builder: RequestBuilder) -> None:
        super().__init__(options, builder.dialect)
        self._connector, self._builder = connector, builder
        self._socket: socket.socket | None = None
        self._response = HttpResponse()
        self._framer = builder.dialect.framer()
        self._inflater: Inflater | None = None
        self._is_events = False
        self._incremental = False  # events, parsed as they come
        self._collected: list[tuple[bytes, float]] = []
        self._resend: bytes | None = None  # kept until a reused connection shows that it is alive
        self._dead = False
        self._size = GULP_BYTES
        self._age_s = 0.0
        self._loop = gevent.get_hub().loop

    def open(self, body: bytes) -> None:
        message = self._builder.with_head(body)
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
        self._receive = self._receive_plainly = self._connector.receiver(sock)
        if self._connector.stamps_arrivals and not self.options.paced:
            self._receive = self._receive_first
        self._watcher = self._loop.io(sock.fileno(), _READABLE)

    def _receive_first(self, buffer: memoryview, size: int) -> int:
        """Until the first token, a read is dated by its arrival, so that no delay of ours enters the TTFT."""
        assert self._socket
        if self.token_times or self._collected:
            self._receive, self._age_s = self._receive_plainly, 0.0
            return self._receive(buffer, size)
        size, self._age_s = receive_with_age(self._socket, buffer[:size])
        return size

    def _listen(self, *, sip: bool) -> None:
        self._size = SIP_BYTES if sip else GULP_BYTES
        if self.options.paced and self.token_times:  # its next frame is usually waiting: no need to ask the loop
            read_before = -1
            while self.bytes_read > read_before and not self._awake.is_set():
                read_before = self.bytes_read
                self._on_readable()
        if not self._awake.is_set():
            self._watcher.start(self._on_readable)

    def _stop_listening(self) -> None:
        if self._socket:
            self._watcher.stop()
        self._awake.set()

    def _on_readable(self) -> None:
        """Runs in the event loop, once for every read: nothing here may wait, and every call counts."""
        try:
            size = self._receive(_BUFFER, self._size)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError as error:
            self._on_closed(error.strerror or str(error))
            return
        at = monotonic() - self._age_s
        if not size:
            self._on_closed(None)
            return
        response = self._response
        try:
            response.feed(_BUFFER[:size])
            if self.status is None and not self._on_head(at):
                return
            if pieces := response.pieces:
                piece = pieces.pop() if len(pieces) == 1 else self._all_pieces()
                if self._inflater is not None:
                    piece = self._inflater.feed(piece)
                framer, size = self._framer, len(piece)
                self.bytes_read += size
                if self.bytes_read > self._max_bytes:
                    self._check_size()
                if self.probe is not None:
                    self._mark_read(self.probe, size, at)
                if self._incremental:
                    if framer.held_bytes + size > self.held_peak_bytes:
                        self.held_peak_bytes = framer.held_bytes + size
                    for event in framer.feed(piece):
                        self._take_event(event, at)
                else:
                    self._collected.append((piece, at))
                    self._body_at, self.held_peak_bytes = at, self.bytes_read
            if response.complete or self.answer.done:
                self._on_end(at, whole=response.complete)
            elif len(self.token_times) >= self._wanted:
                self._stop_listening()
        except ProtocolError as error:
            self.fail(str(error))

    def _all_pieces(self) -> bytes:
        joined = b"".join(self._response.pieces)
        self._response.pieces.clear()
        return joined

    def _on_head(self, at: float) -> bool:
        """Whether the headers are whole."""
        self._resend = None
        if (status := self._response.status) is None:
            return False
        self._is_events = self._take_head(status, self._response.headers, at)
        self._incremental = self._is_events and not self.options.joins
        if self.compressed:
            self._inflater = Inflater(self._max_bytes)
        return True

    def _mark_read(self, probe: Probe, size: int, at: float) -> None:
        if self._incremental and probe.held_bytes > self._framer.held_bytes:  # pings, which make no event
            probe.held_bytes = self._framer.held_bytes
        probe.accept(ago_s=max(time.time() - self._loop.now(), monotonic() - at))  # the loop's time is its poll's
        probe.read(size, ago_s=monotonic() - at - self._age_s)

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
        if self._resend and self.sent_at and monotonic() - self.sent_at < _STALE_S:
            self._stop_listening()
            self._dead = True
            return
        try:
            whole = error is None and self._response.ends_with_connection and not self._is_events
            self._on_end(
                monotonic(), whole=whole, cause=f"the connection failed ({error})" if error else "the connection closed"
            )
        except ProtocolError as failure:
            self.fail(str(failure))

    def _wait(self, until_at: float, *, sip: bool) -> None:
        super()._wait(until_at, sip=sip)
        if self._dead and self._resend and self.ending is None:
            message, self._resend, self._dead = self._resend, None, False
            self._release().close()
            self._write(message, None)

    def _receive_socket(self) -> socket.socket | None:
        return self._socket

    def _release(self) -> socket.socket:
        assert self._socket
        sock, self._socket = self._socket, None
        self._receive = self._receive_plainly  # a bound method of its own would keep this stream from being freed
        self._watcher.stop()
        self._watcher.close()
        return sock

    def close(self) -> None:
        assert self.ending
        response, reusable = self._response, False
        try:
            if self._socket and self.ending.outcome == "completed" and self.options.keep_alive and response.keep_alive:
                if not response.complete:
                    self._awake.clear()
                    self._watcher.start(self._on_tail)
                    self._awake.wait(_LINGER_S)
                reusable = response.complete and response.keep_alive
        finally:
            if reusable:
                self._connector.keep(self._release())
            elif self._socket:
                hang_up(self._release(), reset=self.options.reset and self.ending.outcome != "completed")
            response.release()

    def _on_tail(self) -> None:
        try:
            self._response.feed(_BUFFER[: self._receive_plainly(_BUFFER, GULP_BYTES)])
        except (OSError, ProtocolError):
            self._response.keep_alive = False
        self._stop_listening()
