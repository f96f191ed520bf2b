"""A loopback chat server with a few slots, on which a hang-up can do harm: `with flawed("stuck") as server`.

| Flaw | What happens |
|---|---|
| cuts, silences, finishes | A hang-up ends every other answer: cut, left open in silence, or with a regular finish. |
| evicts | A new request cuts the running answers, and hang-ups do no harm. |
| stuck | The first request that is hung up on keeps its slot, and makes no more tokens. |
| keeps_places | No hang-up gives its slot back. |
| freezes | From request number `after` on, nothing is generated. |
| runs_on | A hang-up goes unnoticed, and the answer is made to its end. |
| late | Of requests that come together, the third and later ones are taken up after 1.5 s. |
| hides_readers | Its buffers take about 190 kB, and then a reader that stalls holds its slot. A token is 2 kB. |

With `refusal`, a request that finds no slot gets that status. With `permits`, a limiter in front of the slots
admits so many at once, and never gets back the permit of a client that hung up. With `ends`, it ignores
`ignore_eos`: that function is given each request's limit, and says after how many tokens its answer ends.
"""

import itertools
import json
import select
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from support.scripted import QuietServer, finish, serving, token

TOKEN_S = 0.02


@dataclass(eq=False)
class _Job:
    number: int
    request_id: int | None
    made: int = 0
    busy: bool = False
    aborted: bool = False


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _answer(self, status, value):
        body = value.encode() if isinstance(value, str) else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server = self.server
        pages = {"/health": {}, "/v1/models": {"data": [{"id": "flawed"}]}}
        if server.shows == "slots":
            pages["/slots"] = [
                {"id": index, "n_ctx": 4096, "is_processing": job.busy, "id_task": job.number}
                | {"params": {"seed": job.request_id}, "next_token": {"n_decoded": job.made}}
                for index, job in enumerate(server.slots)
            ]
        if server.shows == "gauge":
            pages["/metrics"] = f"vllm:num_requests_running {sum(job.busy for job in server.slots)}\n"
        self._answer(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if not self.path.endswith("/chat/completions"):
            return self._answer(404, {})
        if "X-Slothound-Preflight" in self.headers and not server.open:
            return self._answer(200, {})
        job = _Job(next(server.numbers), body.get("seed"))
        if server.flaw == "freezes" and job.number >= server.after:
            return server.stopping.wait()
        with server.lock:
            full = server.permits == 0 or (server.refusal and all(each.busy for each in server.slots))
            server.permits -= not full
            if server.flaw == "evicts":
                self._abort_others(job)
            server.open.append(job)
        if full:
            return self._answer(server.refusal or 429, {"error": {"message": "too many at once"}})
        stayed = self._queue(job) and self._generate(job, body)
        with server.lock:
            server.permits += stayed
            if not stayed and server.flaw in ("cuts", "silences", "finishes"):
                self._abort_others(job)
            kept = (
                not stayed
                and job.busy
                and (server.flaw == "keeps_places" or (server.flaw == "stuck" and not server.kept))
            )
            job.busy, server.kept = kept, server.kept + kept
        if job.aborted and server.flaw == "silences":
            server.stopping.wait()
        return None

    def _abort_others(self, job):
        for other in self.server.open:
            other.aborted |= other is not job

    def _hung_up(self):
        watched = [] if self.server.flaw == "runs_on" else [self.connection]
        return bool(select.select(watched, [], [], TOKEN_S)[0])

    def _send(self, data):
        if self.server.flaw == "hides_readers":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 140_000)
            data += b":%b\n\n" % (b" " * 2000)
        try:
            self.wfile.write(data)
        except OSError:
            if self.server.flaw != "runs_on":
                raise

    def _queue(self, job):
        slots = self.server.slots
        if (
            self.server.flaw == "late"
            and sum(not each.made for each in self.server.open if each.number < job.number) >= 2
        ):
            self.server.stopping.wait(1.5)
        while not job.aborted:
            with self.server.lock:
                for index in (index for index, each in enumerate(slots) if not each.busy):
                    slots[index], job.busy = job, True
                    return True
            if self._hung_up():
                return False
        return True

    def _generate(self, job, body):
        """False if the client hung up."""
        stream, wanted = body.get("stream"), min(body["max_tokens"], self.server.ends(body["max_tokens"]))
        reason = "length" if wanted == body["max_tokens"] else "stop"
        with suppress(OSError):
            if stream:
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
            while job.made < wanted and not job.aborted:
                if self._hung_up():
                    return False
                job.made += 1
                if stream:
                    self._send(token(" a"))
            if job.aborted and self.server.flaw != "finishes":
                return True
            job.busy = False
            if stream:
                self.wfile.write(finish(job.made).replace(b"length", b"stop" if job.aborted else reason.encode()))
            else:
                choice = {"message": {"content": " a" * job.made}, "finish_reason": reason}
                self._answer(200, {"choices": [choice], "usage": {"completion_tokens": job.made, "prompt_tokens": 5}})
            return True
        return False


@contextmanager
def flawed(flaw=None, *, slots=2, shows="slots", refusal=None, permits=10**6, after=0, ends=lambda asked: asked):
    """`shows` is "slots", "gauge" or None."""
    with QuietServer(("127.0.0.1", 0), _Handler) as server:
        server.flaw, server.shows, server.refusal, server.permits, server.after = flaw, shows, refusal, permits, after
        server.slots, server.open, server.kept = [_Job(-1, None) for _ in range(slots)], [], 0
        server.ends = ends
        server.numbers, server.lock = itertools.count(1), threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}"
        with serving(server):
            yield server
