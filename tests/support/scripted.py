"""A loopback server that follows a script for each client: exact bytes at exact times."""

import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLOSE = object()


def frame(body):
    return b"data: %b\n\n" % json.dumps(body).encode()


def token(text, field="content"):
    return frame({"choices": [{"delta": {field: text}}]})


def finish(tokens):
    usage = {"choices": [], "usage": {"completion_tokens": tokens, "prompt_tokens": 5}}
    return frame({"choices": [{"delta": {}, "finish_reason": "length"}]}) + frame(usage) + b"data: [DONE]\n\n"


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class _Handler(QuietHandler):
    def do_GET(self):
        self._plain(*((200, b'{"data": [{"id": "found-model"}]}') if self.path.endswith("/v1/models") else (404, b"")))

    def _plain(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "X-Slothound-Preflight" in self.headers:
            return self._plain(200, b"{}")
        if (name := body.get("script")) is None:
            return self._plain(404, b"")
        seen = {
            "script": name,
            "path": self.path,
            "headers": dict(self.headers),
            "body": body,
            "peer": self.client_address,
        }
        self.server.seen.append(seen)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError):
            for step in self.server.scripts[name]:
                if step is CLOSE:
                    self.close_connection = True
                    return None
                if callable(step):
                    step(self, seen)
                elif isinstance(step, bytes):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
                else:
                    time.sleep(step)
            self.wfile.write(b"0\r\n\r\n")
        return None


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # clients reset their connections on purpose


@contextmanager
def serving(server):
    """In a thread. `server.stopping` is set at the end, for handlers that would otherwise never return."""
    server.stopping = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.stopping.set()
        server.shutdown()


@contextmanager
def scripted(scripts, certificate=None):
    """A request's `script` field picks a list of steps: bytes to send, seconds to wait, a function, or CLOSE."""
    with QuietServer(("127.0.0.1", 0), _Handler) as server:
        server.scripts, server.seen = scripts, []
        server.url = f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        with serving(server):
            yield server
