"""Reads as an ordinary Python app does, with requests and sseclient-py, and marks what they do.

They read ahead and open the connection themselves, so this reader presses less on the server, and its TTFT includes
connecting.
"""

import socket
from collections.abc import Generator
from time import monotonic

import gevent
import requests
import sseclient
from gevent.event import Event as Signal

from slothound.clients.stream import RequestOptions, Stream
from slothound.clients.transports.connection import hang_up
from slothound.protocol.errors import ProtocolError
from slothound.protocol.request import RequestBuilder
from slothound.protocol.sse import MAX_FRAME_BYTES, Event

_FRAMING = len("data: \n\n")


class SseclientStream(Stream):
    def __init__(self, options: RequestOptions, session: requests.Session, builder: RequestBuilder) -> None:
        super().__init__(options, builder.dialect)
        self._session, self._builder = session, builder
        self._response: requests.Response | None = None
        self._socket: socket.socket | None = None
        self._app: gevent.Greenlet[..., None] | None = None
        self._asked = Signal()
        self._read_at = 0.0
        self._held_bytes = 0
        self._exhausted = False

    def open(self, body: bytes) -> None:
        self._send_now()
        self._app = gevent.spawn(self._run, body)

    def _run(self, body: bytes) -> None:
        try:
            self._response = response = self._session.post(
                self._builder.url,
                body,
                headers=self._builder.headers,
                stream=True,
                allow_redirects=False,
                timeout=(self.options.timeouts.connect, None),
            )
            self._socket = getattr(response.raw.connection, "sock", None)
            if self.probe and self._socket:
                self.probe.fileno = self._socket.fileno()
            headers = {name.lower(): value for name, value in response.headers.items()}
            if self._take_head(response.status_code, headers, monotonic()):
                self._read_events(response)
            else:
                self._take_whole(b"".join(self._chunks(response)), monotonic())
        except ProtocolError as error:
            self.fail(str(error))
        except UnicodeDecodeError:
            self.fail("sseclient-py cannot read a stream that is not UTF-8")
        except requests.ConnectTimeout:
            self.sent_at = None
            self.end("timed_out", "connect")
        except requests.RequestException as error:
            if self.status is None:
                self.end("connect_error", error=str(error))
            else:
                self._end_of_events(monotonic(), whole=False)

    def _read_events(self, response: requests.Response) -> None:
        for event in sseclient.SSEClient(self._chunks(response)).events():
            if self._exhausted:  # sseclient-py hands on an event that the stream never finished
                break
            size = min(len(event.data.encode()) + _FRAMING, self._held_bytes)
            self._held_bytes -= size
            self._take_event(Event(event.data, size, event.event), self._read_at)
            self.parse_wait_s = max(self.parse_wait_s, monotonic() - self._read_at)
            if self.tokens >= self._wanted:
                self._stop_listening()
        framed = bool(response.headers.keys() & {"Content-Length", "Transfer-Encoding"}) or response.raw.chunked
        self._end_of_events(self._read_at or monotonic(), whole=framed)

    def _chunks(self, response: requests.Response) -> Generator[bytes, None, None]:
        self._asked.wait()
        for chunk in response:
            self._read_at = monotonic()
            self.bytes_read += len(chunk)
            self._held_bytes += len(chunk)
            self.held_peak_bytes = max(self.held_peak_bytes, self._held_bytes)
            self._check_size()
            if self._held_bytes > MAX_FRAME_BYTES // 16:  # sseclient-py copies all that it holds on every read
                raise ProtocolError(f"an event is larger than {MAX_FRAME_BYTES // 16:,} bytes")
            if self.probe:
                self.probe.read(len(chunk))
            yield chunk
            if self.bytes_read % 16384 < len(chunk):
                gevent.sleep(0)  # a socket that always has data would never let the other users run
            self._asked.wait()
        self._exhausted = True

    def _listen(self, *, sip: bool) -> None:
        self._asked.set()

    def _stop_listening(self) -> None:
        self._asked.clear()
        self._awake.set()

    def _receive_socket(self) -> socket.socket | None:
        sock = self._socket
        return sock if sock and sock.fileno() >= 0 else None

    def close(self) -> None:
        assert self.ending
        if self._socket and not self._exhausted:  # once the body is whole, the connection is the pool's again
            if self._app:
                self._app.kill(block=False)
            hang_up(self._socket, reset=self.options.reset)
        if self._app:
            self._app.kill()
        if self._response is not None:
            self._response.close()
