"""A loopback chat server that takes time to read a prompt, a word for a token, and shows nothing of its slots."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from support.scripted import QuietHandler, QuietServer, frame, serving, token

TOKEN_S, PROMPT_TOKEN_S = 0.02, 0.001


@dataclass
class Traits:
    context: int = 4096
    tells: int | None = None  # the context in /props, which it otherwise lacks
    claimed_slots: int = 2
    slots: int = 2  # others wait
    keeps: bool = True  # the prompts that it has read, also of a client that hung up
    most_kept: int = 10**6  # a longer prompt is not
    cached_count: str = "true"  # or "zero" or "absent"
    too_long: str = "refuses"  # or "cuts", "reads", or "cuts_unseen": it counts the prompt before it cuts it
    refuses_repeats: bool = False  # the very same prompt, for good


class _Handler(QuietHandler):
    def _send(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        traits, pages = self.server.traits, {"/health": {}, "/v1/models": {"data": [{"id": "prefilling"}]}}
        if traits.tells:
            settings = {"n_ctx": traits.tells}
            pages["/props"] = {"total_slots": traits.claimed_slots, "default_generation_settings": settings}
        self._send(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if not self.path.endswith("/chat/completions"):
            return self._send(404, {})
        if "X-Slothound-Preflight" in self.headers:
            return self._send(200, {})
        traits, text = server.traits, " ".join(message["content"] for message in body["messages"])
        sent = re.findall(r"\w+|\S", text)
        words = sent if traits.too_long == "reads" else sent[-traits.context :]
        repeated = len(sent) > 100 and sent in server.prompts
        server.prompts.append(sent)
        if len(words) < len(sent) and traits.too_long == "refuses":
            return self._send(400, {"error": {"message": "too long"}})
        if repeated and traits.refuses_repeats:
            return self._send(429, {"error": {"message": "already asked"}})
        with server.slots, suppress(OSError):
            cached = self._read(words)
            usage = {"prompt_tokens": len(sent if traits.too_long == "cuts_unseen" else words)}
            if traits.cached_count != "absent":
                usage["prompt_tokens_details"] = {"cached_tokens": cached * (traits.cached_count == "true")}
            self._stream(body["max_tokens"], usage)
        return None

    def _read(self, words):
        """One prompt at a time. Returns how much of it was cached."""
        server = self.server
        with server.reading:
            cached = max((sum(takewhile(bool, map(eq, words, each))) for each in server.cache), default=0)
            time.sleep((len(words) - cached) * PROMPT_TOKEN_S)
            if server.traits.keeps and len(words) <= server.traits.most_kept:
                server.cache.append(words)
        return cached

    def _stream(self, tokens, usage):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        for _ in range(tokens):
            self.wfile.write(token(" word"))
            time.sleep(TOKEN_S)
        self.wfile.write(frame({"choices": [{"delta": {}, "finish_reason": "length"}]}))
        self.wfile.write(frame({"choices": [], "usage": usage | {"completion_tokens": tokens}}) + b"data: [DONE]\n\n")


@contextmanager
def prefilling(**traits):
    """`server.prompts` are those that it was sent."""
    with QuietServer(("127.0.0.1", 0), _Handler) as server:
        server.traits, server.prompts, server.cache = Traits(**traits), [], []
        server.slots, server.reading = threading.Semaphore(server.traits.slots), threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}"
        with serving(server):
            yield server
