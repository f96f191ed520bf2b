"""A loopback server that misbehaves: `with hostile("html_error") as server`, then POST to any path of `server.url`.

A request's `X-Mode` header overrides the server's mode, so one run can mix good and bad answers. Answers are chat
streams, and only `ok` also answers a buffered request in kind. Each endless mode gives up after `endless_s`.
"""

import functools
import gzip
import json
import socket
import struct
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.scripted import serving

MODEL = "hostile"
WORDS = [" one", " two", " three", " four", " five"]
USAGE = {"completion_tokens": len(WORDS), "prompt_tokens": 8, "total_tokens": len(WORDS) + 8}
RETRY_AFTER_S = 1
BOMB_BYTES = 2**30
SSE = "text/event-stream"


def _frame(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


def _delta(delta, finish_reason=None):
    return _frame({"choices": [{"finish_reason": finish_reason, "index": 0, "delta": delta}], "model": MODEL})


_TOKENS = [_delta({"content": word}) for word in WORDS]
_DONE = b"data: [DONE]\n\n"
_ANSWER = [
    _delta({"role": "assistant", "content": None}),
    *_TOKENS,
    _delta({}, "length"),
    _frame({"choices": [], "usage": USAGE}),
    _DONE,
]


@functools.cache
def _bomb():
    """About 1 MB that inflates to one line of BOMB_BYTES. After a full flush, a deflate block can be repeated."""
    packer, block = zlib.compressobj(9, wbits=31), b"a" * 2**20
    head = packer.compress(b"data: ") + packer.flush(zlib.Z_FULL_FLUSH)
    packed = packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + packed * (BOMB_BYTES // len(block))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def mode_ok(self):
        if self.body.get("stream"):
            self._stream(_ANSWER)
        else:
            choice = {
                "finish_reason": "length",
                "index": 0,
                "message": {"role": "assistant", "content": "".join(WORDS)},
            }
            self._json(200, {"choices": [choice], "model": MODEL, "usage": USAGE})

    def mode_endless_line(self):
        self._stream(self._endless(b"a" * 65536, every_s=0.001, first=b"data: "))

    def mode_endless_pings(self):
        self._stream(self._endless(b":\n\n", every_s=0.02, first=_ANSWER[0]))

    def mode_endless_stream(self):
        self._stream(self._endless(b"".join(_TOKENS), every_s=0.005, first=_ANSWER[0]))

    def mode_invalid_utf8(self):
        """A whole answer, but for two bytes in its second token's text."""
        self._stream(frame.replace(b" two", b" t\xff\xfeo") for frame in _ANSWER)

    def mode_invalid_json(self):
        self._stream([_TOKENS[0], b'data: {"choices": [{"delta": \n\n', _DONE])

    def mode_wrong_shape(self):
        self._stream([_frame({"choices": "none", "usage": [1]}), _frame([1, 2]), _frame("text"), _DONE])

    def mode_html_error(self):
        page = b"<html><body><h1>502 Bad Gateway</h1>\n<script>alert(1)</script>\x1b[31m</body></html>"
        self._whole(502, page, "text/html")

    def mode_redirect(self):
        self._whole(307, b"", "text/plain", {"Location": self.server.url + self.path})

    def mode_too_many(self):
        self._json(429, {"error": {"code": 429, "message": "slow down"}}, {"Retry-After": str(RETRY_AFTER_S)})

    def mode_too_many_until(self):
        until = self.date_time_string(time.time() + RETRY_AFTER_S + 1)
        self._json(503, {"error": {"message": "come back later"}}, {"Retry-After": until})

    def mode_empty(self):
        """It claims its tokens all the same."""
        self._answer("", "length")

    def mode_aborted(self):
        self._answer(" one two", "abort")

    def _answer(self, text, finish_reason):
        if self.body.get("stream"):
            self._stream([_ANSWER[0], _delta({"content": text}), _delta({}, finish_reason), *_ANSWER[-2:]])
        else:
            choice = {"finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
            self._json(200, {"choices": [choice], "usage": USAGE})

    def mode_gzip(self):
        self._stream([gzip.compress(b"".join(_ANSWER))], {"Content-Encoding": "gzip"})

    def mode_gzip_bomb(self):
        self._stream([_bomb()], {"Content-Encoding": "gzip"})

    def mode_close_delimited(self):
        self._head(200, SSE, {"Connection": "close"})
        self.wfile.write(b"".join(_ANSWER))

    def mode_reset_mid_frame(self):
        self._head(200, SSE, {"Transfer-Encoding": "chunked"})
        self._chunk(_TOKENS[0] + _TOKENS[1] + _TOKENS[2][:30])
        self.server.stopping.wait(0.2)  # a reset may discard what the client has not read yet
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()  # before socketserver's shutdown(), which would send a FIN

    def mode_refuse(self):
        self._json(500, {"error": {"code": 500, "message": "out of order", "type": "server_error"}})

    def do_GET(self):
        if self.path.partition("?")[0] == "/v1/models":
            self._json(200, {"object": "list", "data": [{"id": MODEL, "object": "model"}]})
        else:
            self._not_found()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "completion" not in self.path:
            self._not_found()
            return
        if "X-Slothound-Preflight" in self.headers:
            self._json(200, {})
            return
        self.body = json.loads(raw)
        mode = self.headers.get("X-Mode", self.server.mode)
        self.server.log.append((mode, self.body.get("seed")))
        getattr(self, f"mode_{mode}")()

    def handle(self):
        with suppress(OSError):  # clients are expected to hang up
            super().handle()

    def log_message(self, *_):
        pass

    def _endless(self, data, every_s, first):
        deadline = time.monotonic() + self.server.endless_s
        yield first
        while time.monotonic() < deadline and not self.server.stopping.wait(every_s):
            yield data

    def _head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status, body, content_type, headers=None):
        self._head(status, content_type, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def _json(self, status, value, headers=None):
        self._whole(status, json.dumps(value).encode(), "application/json", headers)

    def _not_found(self):
        self._json(404, {"error": {"code": 404, "message": "File Not Found"}})

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _stream(self, parts, headers=None):
        self._head(200, SSE, {"Transfer-Encoding": "chunked", **(headers or {})})
        for part in parts:
            self._chunk(part)
        self._chunk(b"")


MODES = tuple(name.removeprefix("mode_") for name in vars(_Handler) if name.startswith("mode_"))


class Hostile(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, mode, endless_s):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.mode = mode
        self.endless_s = endless_s
        self.log = []

    def seeds(self, mode=None):
        """Of the generation requests that have arrived, in order: all, or those of one mode."""
        return [seed for asked, seed in list(self.log) if mode in (None, asked)]

    def count(self, mode=None):
        return len(self.seeds(mode))


@contextmanager
def hostile(mode="ok", endless_s=60):
    assert mode in MODES, f"{mode} is not one of {MODES}"
    with Hostile(mode, endless_s) as server, serving(server):
        yield server
