"""Reads as an ordinary Python app does, with requests and sseclient-py, and marks what they do.

They read ahead and open the connection themselves, so this reader presses less on the server, and its TTFT includes
connecting.
"""

import math
from collections.abc import Generator
from time import monotonic

import gevent
import requests
import sseclient
from gevent.event import Event as Signal

from slothound.clients.connection import hang_up
from slothound.clients.stream import ClientOptions, Stream
from slothound.protocol.errors import ProtocolError
from slothound.protocol.response import ResponseState
from slothound.protocol.sse import MAX_FRAME_BYTES, Event


class SseclientStream(Stream):
    def __init__(self, response: ResponseState, options: ClientOptions, session: requests.Session) -> None:
        super().__init__(response, options)
        self._session = session
        self._reply: requests.Response | None = None
        self._app: gevent.Greenlet[..., None] | None = None
        self._asked = Signal()
        self._read_at = 0.0
        self._held_bytes = 0
        self._exhausted = False

    def open(self, body: bytes) -> None:
        self._mark_sent()
        self._app = gevent.spawn(self._run, body)

    def _run(self, body: bytes) -> None:
        response = self.response
        try:
            self._reply = reply = self._session.post(
                self.options.builder.url,
                body,
                headers=self.options.builder.headers,
                stream=True,
                allow_redirects=False,
                timeout=(None if math.isinf(response.limits.connect_s) else response.limits.connect_s, None),
            )
            self._socket = getattr(reply.raw.connection, "sock", None)
            if self.probe and self._socket:
                self.probe.fileno = self._socket.fileno()
            response.receive_head(reply.status_code, dict(reply.headers.lower_items()), monotonic())
            if response.streamed:
                self._read_events(reply)
            else:
                response.receive_whole(b"".join(self._chunks(reply)), monotonic())
        except ProtocolError as error:
            self.end("server_error", error=str(error))
        except UnicodeDecodeError:
            self.end("server_error", error="sseclient-py cannot read a stream that is not UTF-8")
        except requests.ConnectTimeout:
            response.sent_at = None
            self.end("timed_out", "connect")
        except requests.RequestException as error:
            if response.status is None:
                self.end("connect_error", error=str(error))
            else:
                response.receive_end(monotonic(), whole=False)
        self._stop_reading()

    def _read_events(self, reply: requests.Response) -> None:
        response = self.response
        for event in sseclient.SSEClient(self._chunks(reply)).events():
            if self._exhausted:  # sseclient-py hands on an event that the stream never finished
                break
            name = "" if event.event == "message" else f"event: {event.event}\n"
            size = min(len(f"{name}data: {event.data}\n\n".encode()), self._held_bytes)
            self._held_bytes -= size
            response.receive_events([Event(event.data, size, event.event)], self._read_at)
            self.parse_wait_s = max(self.parse_wait_s, monotonic() - self._read_at)
            if len(response.token_times) >= response.wanted_frames:
                self._stop_reading()
        framed = bool(reply.headers.keys() & {"Content-Length", "Transfer-Encoding"}) or reply.raw.chunked
        response.receive_end(self._read_at or monotonic(), whole=framed)

    def _chunks(self, reply: requests.Response) -> Generator[bytes, None, None]:
        response = self.response
        self._asked.wait()
        for chunk in reply:
            self._read_at = monotonic()
            response.bytes_read += len(chunk)
            self._held_bytes += len(chunk)
            response.held_peak_bytes = max(response.held_peak_bytes, self._held_bytes)
            response.check_size()
            if self._held_bytes > MAX_FRAME_BYTES // 16:  # sseclient-py copies all that it holds on every read
                raise ProtocolError(f"an event is larger than {MAX_FRAME_BYTES // 16:,} bytes")
            if self.probe:
                self.probe.read(len(chunk))
            yield chunk
            if response.bytes_read % 16384 < len(chunk):
                gevent.sleep(0)  # a socket that always has data would never let the other users run
            self._asked.wait()
        self._exhausted = True

    def _start_reading(self, *, by_frame: bool) -> None:
        self._asked.set()

    def _stop_reading(self) -> None:
        self._asked.clear()
        super()._stop_reading()

    def close(self) -> None:
        self.response.release()
        if self._socket and not self._exhausted:  # once the body is whole, the connection is the pool's again
            if self._app:
                self._app.kill(block=False)
            hang_up(self._socket, reset=self.options.reset)
        if self._app:
            self._app.kill()
        if self._reply is not None:
            self._reply.close()
