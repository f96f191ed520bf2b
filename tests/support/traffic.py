"""Other people's traffic for a watched server, from raw sockets. It shares no code with slothound's clients.

with Traffic(url) as traffic:
    traffic.repeat(stream=True, tokens=400)  # a chat user
    traffic.repeat(stream=False, tokens=2000, patience_s=1, pause_s=1)  # a backend that gives up
    ...
traffic.sent  # what each request did, by the clients' own clock
"""

import http.client
import json
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

_LOOK_S = 0.2  # how often a waiting client looks whether it should stop


@dataclass
class Sent:
    name: str
    stream: bool
    tokens: int
    port: int
    sent_at: float
    first_token_at: float | None = None
    closed_at: float | None = None  # the answer's end, or the hang-up
    longest_gap_s: float = 0  # between two reads of a stream
    status: int | None = None
    hung_up: bool = False


class Caller:
    """One client, which keeps its connection between requests where the server lets it."""

    def __init__(self, url, source="127.0.0.1", stop=None, log=None):
        self.address, self.source = (urlsplit(url).hostname, urlsplit(url).port), source
        self.stop, self.log = stop or threading.Event(), [] if log is None else log
        self.socket = None

    def connect(self):
        if self.socket is not None and _was_closed(self.socket):
            self.close()
        self.socket = self.socket or socket.create_connection(self.address, 30, (self.source, 0))
        return self.socket

    def close(self, reset=False):
        if self.socket is not None:
            if reset:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.socket.close()
        self.socket = None

    def get(self, path="/health"):
        """It leaves an idle keep-alive connection behind."""
        self.connect().sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        with http.client.HTTPResponse(self.socket) as response:
            response.begin()
            return response.read()

    def ask(
        self,
        *,
        stream,
        tokens=100,
        prompt="Tell me a very long story.",
        patience_s=None,
        reset=False,
        half_close=False,
        keep_alive=False,
        name="",
        **fields,
    ):
        """One chat request. After `patience_s` it hangs up, with a FIN or a `reset`. `fields` join the body."""
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "stream": stream, "max_tokens": tokens, "ignore_eos": True} | fields
        data, connection = json.dumps(body).encode(), self.connect()
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        sent = Sent(name, stream, tokens, connection.getsockname()[1], time.time())
        self.log.append(sent)
        connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        if half_close:
            connection.shutdown(socket.SHUT_WR)
        try:
            sent.hung_up = not self._read(sent, sent.sent_at + (patience_s or float("inf")))
        finally:
            if sent.hung_up or half_close or not keep_alive:
                self.close(reset and sent.hung_up)
            sent.closed_at = time.time()
        return sent

    def _read(self, sent, until_at):
        """Whether the answer ended in time."""
        received, read_at = b"", None
        while (left_s := until_at - time.time()) > 0 and not self.stop.is_set():
            self.socket.settimeout(min(left_s, _LOOK_S))
            try:
                data = self.socket.recv(65536)
            except TimeoutError:
                continue
            received += data
            if sent.stream and b"data:" in data:
                sent.first_token_at = sent.first_token_at or time.time()
                sent.longest_gap_s = max(sent.longest_gap_s, time.time() - (read_at or time.time()))
                read_at = time.time()
            sent.status = int(received[9:12]) if len(received) > 12 else None
            if not data or _is_whole(received):
                return True
        return False


def _is_whole(received):
    head, found, body = received.partition(b"\r\n\r\n")
    _, has_length, rest = head.lower().partition(b"content-length:")
    return bool(found) and (len(body) >= int(rest.split()[0]) if has_length else body.endswith(b"\r\n0\r\n\r\n"))


def _was_closed(connection):
    connection.settimeout(0)
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    finally:
        connection.settimeout(30)


class Traffic:
    """Clients in threads. Leaving the block hangs up on whatever is still running."""

    def __init__(self, url):
        self.url, self.sent = url, []
        self._stop, self._threads = threading.Event(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def repeat(self, *, times=100_000, pause_s=0.0, after_s=0.0, source="127.0.0.1", **request):
        """One user, who asks as in `Caller.ask`. Any value may be a function, which is called for each request."""

        def once(caller):
            caller.ask(**{key: _value(value) for key, value in request.items()})

        return self._start(once, times, pause_s, after_s, source)

    def idle_connection(self, source="127.0.0.1"):
        """A keep-alive connection with no request in a slot. It asks for /health before the server would close it."""
        return self._start(Caller.get, 100_000, 3, 0, source)

    def _start(self, once, times, pause_s, after_s, source):
        def run():
            caller = Caller(self.url, source, self._stop, self.sent)
            for turn in range(times):
                if self._stop.wait(_value(pause_s) if turn else after_s):
                    break
                with suppress(OSError, http.client.HTTPException):  # the server may be restarting
                    once(caller)
                    continue
                caller.close()
                self._stop.wait(_LOOK_S)
            caller.close()

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()
        return self._threads[-1]


def _value(value):
    return value() if callable(value) else value
