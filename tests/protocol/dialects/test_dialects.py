"""What each dialect sends, and that a new one needs only its file and its registration."""

import json
import os
import threading
from pathlib import Path

import pytest

from slothound.protocol.dialects import DIALECTS
from slothound.protocol.request import Address, RequestBuilder
from support.runs import run
from support.scripted import QuietHandler, QuietServer

MESSAGES = [{"role": "user", "content": "hi"}]
USAGE = {"stream_options": {"include_usage": True}}


def builder(endpoint, **changes):
    given = {"model": "m", "stream": True, "ignore_eos": True, "headers": {}, "extra": {}, "api_key": "k"} | changes
    return RequestBuilder(Address.parse("http://localhost:1/pre/v1"), DIALECTS[endpoint], **given)


@pytest.mark.parametrize(
    ("endpoint", "path", "own"),
    [
        ("chat", b"/v1/chat/completions", {"messages": MESSAGES, "max_tokens": 5, **USAGE}),
        ("completions", b"/v1/completions", {"prompt": "hi", "max_tokens": 5, **USAGE}),
        ("completion", b"/completion", {"prompt": "hi", "n_predict": 5}),
    ],
)
def test_the_request_of_each(endpoint, path, own):
    built = builder(endpoint)
    head, body = built.with_head(built.body(MESSAGES, 5, 7)).split(b"\r\n\r\n")
    first, *headers = head.split(b"\r\n")
    assert first == b"POST /pre%b HTTP/1.1" % path
    assert {b"Authorization: Bearer k", b"Accept: text/event-stream", b"Content-Length: %d" % len(body)} <= set(headers)
    assert json.loads(body) == {"stream": True, "model": "m", "ignore_eos": True, "seed": 7, **own}
    assert (built.sends_id(7), built.fixes_length) == (True, True)


@pytest.mark.parametrize(
    ("extra", "sent", "sends_id", "fixes_length"),
    [
        ({"seed": 1}, {"max_tokens": 5, "seed": 1, "ignore_eos": True}, False, True),
        ({"seed": None, "ignore_eos": None}, {"max_tokens": 5}, False, False),
        ({"max_tokens": None}, {"max_completion_tokens": 5, "seed": 7, "ignore_eos": True}, True, True),
        ({"max_tokens": None, "max_completion_tokens": None}, {"seed": 7}, True, False),
        ({"stop": "."}, {"max_tokens": 5, "seed": 7, "ignore_eos": True, "stop": "."}, True, False),
    ],
)
def test_the_scenarios_body_has_the_last_word(extra, sent, sends_id, fixes_length):
    built = builder("chat", model=None, stream=False, extra=extra)
    assert built.fields(MESSAGES, 5, 7) == {"messages": MESSAGES, "stream": False, **sent}
    assert (built.sends_id(7), built.fixes_length) == (sends_id, fixes_length)


def test_the_scenarios_header_replaces_the_keys():
    assert builder("chat", headers={"authorization": "Basic x"}).headers["Authorization"] == "Basic x"


REGISTRATION = """
from slothound.protocol.dialects import DIALECTS
from toy_dialect import ToyDialect
DIALECTS["toy"] = ToyDialect()
"""


class ToyHandler(QuietHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/api/toy":
            return self.send_error(404)
        self.server.requests.append((self.headers, body))
        answer = b'{"says": "a"}\n{"says": "b"}\n{"count": 3}\n'
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        return self.wfile.write(answer)


def test_a_new_dialect_runs_from_a_scenario(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(REGISTRATION)  # so that the workers have it too
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parent)]))
    monkeypatch.setenv("SLOTHOUND_API_KEY", "toy-key-1234")
    workload = {"endpoint": "toy", "output_tokens": 3, "model": "m"}
    scenario = {"workload": workload, "clients": {"c": {"kind": "fast", "max_requests": 1}}}
    with QuietServer(("127.0.0.1", 0), ToyHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            result = run(tmp_path, scenario, "--url", f"http://127.0.0.1:{server.server_port}/api/toy", code=None)
        finally:
            server.shutdown()
    row, (headers, body) = result.all_requests[-1], server.requests[-1]
    assert (row["outcome"], row["frames"], row["output_tokens"]) == ("completed", 2, 3)
    assert (row["attributable"], row["fixed_length"]) == (False, False)
    assert (headers["X-Api-Key"], headers["Authorization"]) == ("toy-key-1234", None)
    assert (body.keys(), body["options"]) == ({"input", "options"}, {"most": 3, "stream": True, "model": "m"})
