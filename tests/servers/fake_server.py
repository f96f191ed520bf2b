"""A loopback server whose pages and refusals a test chooses, and which keeps every request that it gets."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from slothound.scenario.model import Scenario
from slothound.servers.manager import ServerManager, TargetOptions

GENERATION = ("/v1/chat/completions", "/v1/completions", "/completion")
GAUGES = "llamacpp:requests_processing {}\nllamacpp:requests_deferred {}\n"
MISSING = 404, {"error": "no such page"}


def listing(*names, **more):
    return {"data": [{"id": name, "object": "model", "owned_by": "test", **more} for name in names]}


def slots(count, context=4096, busy=(), seed=None):
    return [
        {"id": index, "n_ctx": context, "is_processing": index in busy, "params": {"seed": seed}}
        for index in range(count)
    ]


def llama_pages(name="backend.gguf", count=2):
    return {"/props": {"total_slots": count}, "/v1/models": listing(name), "/slots": slots(count)}


def router_pages(most=4, loaded=()):
    shown = {"a": slots(2, 4096), "b": slots(3, 512, busy=[1]), "c": slots(1)}
    entries = [
        listing(name, aliases=[f"alias-{name}"], status={"value": "loaded" if name in loaded else "unloaded"})
        for name in shown
    ]

    def props(query):
        if not query:
            return {"role": "router", "max_instances": most}
        return {} if query["model"] in shown else (400, {"error": "not found"})

    return {
        "/props": props,
        "/v1/models": {"data": [entry["data"][0] for entry in entries]},
        "/slots": lambda query: shown[query["model"]],
        "/metrics": lambda query: GAUGES.format(*{"a": (2, 5), "b": (1, 4), "c": (0, 0)}[query["model"]]),
    }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, body, kind="application/json"):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.gets.append((url.path, query))
        page = self.server.pages.get(url.path, MISSING)
        page = page(query) if callable(page) else page
        if page is not None:
            self._send(*(page if isinstance(page, tuple) else (200, page)))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path not in GENERATION:
            return self._send(*MISSING)
        (self.server.preflights if "X-Slothound-Preflight" in self.headers else self.server.load).append(body)
        if refusal := self.server.refuse(body):
            return self._send(*refusal)
        tokens = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("n_predict") or 3
        usage = {"completion_tokens": tokens, "prompt_tokens": 128}
        if not body.get("stream"):
            choice = {"message": {"content": " a" * tokens}, "finish_reason": "length"}
            return self._send(200, {"choices": [choice], "usage": usage})
        events = [{"choices": [{"delta": {"content": " a"}}]}] * tokens
        events += [{"choices": [{"delta": {}, "finish_reason": "length"}]}]
        events += [{"choices": [], "usage": usage}] * ("stream_options" in body)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
        return self._send(200, text, "text/event-stream")


@contextmanager
def fake_server(pages=None, refuse=lambda body: None):
    """A page is JSON, text, a status with either, a function of the query, or None to close with no answer.

    `refuse` may give a status and a body.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.refuse = {"/v1/models": listing("only")} | (pages or {}), refuse
        server.gets, server.preflights, server.load = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def cell(url, clients=None, monitor_url=None, **keys):
    """`clients` maps each name to its workload."""
    clients = {name: {"kind": "fast", "workload": workload} for name, workload in (clients or {"chat": {}}).items()}
    server = {"url": url, "monitor_url": monitor_url} | keys.pop("server", {})
    return Scenario.model_validate({"server": server, "clients": clients} | keys)


def server_manager(folder):
    return closing(ServerManager(TargetOptions(), folder, lambda text: None))


def prepared(folder, scenario):
    with server_manager(folder) as manager:
        return manager.prepare(scenario)
