"""A loopback chat server with no /slots, whose streams slow each other, and which logs what became of each request."""

import json
import select
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from support.scripted import QuietHandler, QuietServer, frame, serving, token

TOKEN_S = 0.008  # alone; each other running request adds as much again


@dataclass
class Job:
    received_at: float
    stream: bool
    started_at: float = 0
    ended_at: float | None = None
    made: int = 0


@dataclass
class Ways:
    slots: int = 64
    runs_on: tuple[bool, ...] = ()  # the values of `stream` with which a hang-up goes unheeded
    deaf_in_queue: bool = False  # a hang-up before the request's turn is never noticed
    socket: str = "closed"  # at a hang-up: "closed" at once, "kept" while the work goes on, or "lost" for good
    gauge: str | None = None  # "true", "stale" (it changes every 15 s) or "shared" (others hold two requests)
    ends_after: int | None = None  # tokens, whatever was asked for


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.0"

    def _answer(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server = self.server
        if self.path == "/metrics" and server.ways.gauge:
            if server.ways.gauge != "stale" or time.time() - server.shown_at > 15:
                server.shown, server.shown_at = len(server.running) + 2 * (server.ways.gauge == "shared"), time.time()
            return self._answer(200, b"vllm:num_requests_running %d\nvllm:num_requests_waiting 0\n" % server.shown)
        return self._answer(200, b'{"data": [{"id": "m"}]}') if self.path == "/v1/models" else self._answer(404, b"")

    def _hung_up(self):
        with suppress(OSError):
            return bool(select.select([self.connection], [], [], 0)[0]) and not self.connection.recv(1)
        return True

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.path != "/v1/chat/completions":
            return self._answer(404, b"")
        job, ways, gone = Job(time.time(), body.get("stream", False)), server.ways, False
        tokens = min(body["max_tokens"], ways.ends_after or body["max_tokens"])
        if job.stream:
            self._answer(200, b"", "text/event-stream")
        with server.places:
            job.started_at = time.time()
            missed = ways.deaf_in_queue and self._hung_up()
            server.jobs.append(job)
            server.running.append(job)
            while job.made < tokens and not server.stopping.is_set():
                time.sleep(TOKEN_S * len(server.running))
                job.made += 1
                if not gone and (gone := self._hung_up()) and ways.socket == "closed":
                    self.connection.shutdown(2)
                if gone and not missed and job.stream not in ways.runs_on:
                    break
                with suppress(OSError):
                    self.wfile.write(token(" a") * (job.stream and not gone))
            server.running[:] = [each for each in server.running if each is not job]
            job.ended_at = time.time()
        if gone:
            return server.stopping.wait(None if ways.socket == "lost" else 0)
        last = {"finish_reason": "length" if tokens == body["max_tokens"] else "stop"}
        usage = {"usage": {"completion_tokens": tokens, "prompt_tokens": 64}}
        if job.stream:
            return self.wfile.write(frame({"choices": [last | {"delta": {}}], **usage}) + b"data: [DONE]\n\n")
        choice = last | {"message": {"content": " a" * tokens}}
        return self._answer(200, json.dumps({"choices": [choice], **usage}).encode())


@contextmanager
def batching(**ways):
    with QuietServer(("127.0.0.1", 0), _Handler) as server:
        server.ways, server.url = Ways(**ways), f"http://127.0.0.1:{server.server_port}"
        server.jobs, server.running, server.places = [], [], threading.Semaphore(server.ways.slots)
        server.shown, server.shown_at = 0, time.time()
        with serving(server):
            yield server
