"""A loopback chat server that stops generating for some requests, while it goes on answering GETs."""

import json
import select
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

from support.scripted import QuietHandler, QuietServer, finish, frame, serving, token

TOKEN_S = 0.01
# What a wedged stream sends first, and then again and again.
NOISES = {
    "nothing": (None, None),
    "pings": (frame({"choices": [{"delta": {"role": "assistant"}}]}), b": ping\n\n"),
    "empty frames": (token(""), token("")),
    "one token": (token(" word"), None),
}


class _Handler(QuietHandler):
    def do_GET(self):
        pages = {"/health": {"status": "ok"}, "/v1/models": {"data": [{"id": "wedging"}]}}
        if slots := self.server.slots:
            pages |= {"/slots": slots, "/props": {"total_slots": len(slots), "endpoint_slots": True}}
        self._whole(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if ("X-Slothound-Preflight" in self.headers and not server.bodies) or "completion" not in self.path:
            return self._whole(200 if "completion" in self.path else 404, {})
        number = next(server.numbers)
        server.bodies.append(body)
        with server.lock:
            slot = next((each for each in server.slots if not each["is_processing"]), {})
            slot |= {"is_processing": True, "id_task": number, "params": {"seed": body.get("seed")}}
            slot["next_token"] = {"n_decoded": 0}
        self.close_connection = True
        with suppress(OSError):
            self._wedge(body) if server.wedges(number, body) else self._generate(body, slot)
        slot["is_processing"] = False
        return None

    def _wedge(self, body):
        first, again = NOISES[self.server.noise] if body.get("stream") else (None, None)
        if first:
            self._begin(first)
        while not (select.select([self.connection], [], [], 0.1)[0] or self.server.stopping.is_set()):
            self.wfile.write(again or b"")

    def _generate(self, body, slot):
        tokens, prompt = body["max_tokens"], len(body["messages"][0]["content"].split())
        time.sleep(prompt * self.server.prompt_token_s)
        if body.get("stream"):
            self._begin(b"")
        for made in range(1, tokens + 1):
            time.sleep(TOKEN_S)
            slot["next_token"] = {"n_decoded": made}
            self.wfile.write(token(" word") if body.get("stream") else b"")
        if body.get("stream"):
            self.wfile.write(finish(tokens).replace(b'"prompt_tokens": 5', b'"prompt_tokens": %d' % prompt))
        else:
            choice = {"message": {"content": " word" * tokens}, "finish_reason": "length"}
            self._whole(200, {"choices": [choice], "usage": {"completion_tokens": tokens, "prompt_tokens": prompt}})

    def _begin(self, data):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n" + data)

    def _whole(self, status, value):
        data = json.dumps(value).encode()
        self.wfile.write(
            b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (status, len(data), data)
        )


@contextmanager
def wedging(wedges, noise="nothing", slots=0, prompt_token_s=0.0):
    """`wedges(number, body)` picks the requests, numbered from 1, that are never answered."""
    with QuietServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.wedges, server.noise, server.prompt_token_s = wedges, noise, prompt_token_s
        server.slots = [{"id": number, "is_processing": False} for number in range(slots)]
        server.numbers, server.bodies = count(1), []
        server.lock = threading.Lock()
        with serving(server):
            yield server
