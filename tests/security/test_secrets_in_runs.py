"""A server repeats the key and the headers wherever it can, and no file or line has any part of them."""

import json
import random
import string
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from slothound.security.header_values import hidden, restored
from support.faults import started
from support.runs import run, scenario_file, slothound

KEY = "sk-proj-" + "".join(random.Random(4).choices(string.ascii_letters + string.digits + "///+", k=156))
TENANTS, SESSION = ["t7Qx9ZkP2mWv", "R4nb8LcY6dHs"], "j3Fu5GeA1oTi"
SCENARIO = {
    "workload": {"prompt_tokens": 8, "output_tokens": 2},
    "clients": {"chat": {"kind": "fast", "think_time": "50ms"}},
    "warmup": 0,
    "duration": 1,
}


class Echo(BaseHTTPRequestHandler):
    def reply(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.replace("/", "\\/").encode())

    def do_GET(self):
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        documents = {"/v1/models": {"data": [{"id": f"model-for-{key}"}]}, "/props": {"build_info": f"b1 {key[20:]}"}}
        self.reply(200 if self.path in documents else 404, json.dumps(documents.get(self.path, {"error": key})))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        sent = [self.headers.get(name, "") for name in ("X-Tenant", "X-Session", "Authorization")]
        self.server.received.append(tuple(sent[:2]))
        if "completions" in self.path and len(self.server.received) % 4:
            choice = {
                "delta": {"content": " a"},
                "finish_reason": sent[2] if len(self.server.received) % 4 == 3 else "length",
            }
            self.reply(200, f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self.reply(500, json.dumps({"said": "it went wrong " * 13 + " ".join(sent)}))

    def log_message(self, *_):
        pass


@contextmanager
def echoing():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def traces_of(secrets, done):
    texts = {path.name: path.read_text() for path in done.path.rglob("*.*")} | {"terminal": done.stdout + done.stderr}
    parts = {each[at : at + 8] for each in secrets for at in range(len(each) - 7)}
    return [name for name, text in texts.items() if any(part in text for part in parts)]


def test_no_part_of_a_key_is_stored_or_shown(tmp_path):
    proxy = "import os; print('api_keys: ****' + os.environ['LLAMA_API_KEY'][-4:], os.environ['LLAMA_API_KEY'][:30])"
    with echoing() as server:
        done = run(tmp_path, SCENARIO, "--url", server.url, env={"SLOTHOUND_API_KEY": KEY}, code=None)
        block = {"proxy": {"command": [sys.executable, "-c", proxy, "${port}"]}}
        env = {"SLOTHOUND_API_KEY": KEY}
        failed = run(tmp_path, SCENARIO | block, "--url", server.url, env=env, code=3, out="failed")
    assert done.code != 2, done.stderr
    assert any("Bearer [secret]" in (row["error"] or "") for row in done.all_requests), done.stderr
    assert done.summary["model"] == "model-for-[secret]"
    assert traces_of([KEY], done) == traces_of([KEY], failed) == []
    assert (failed.path / "proxy.log").read_text() == "api_keys: ****[secret] [secret]\n"


def test_header_values_are_hidden_and_resume_still_sends_them(tmp_path):
    scenario = SCENARIO | {"sweep": {"workload.headers": [{"X-Tenant": each} for each in TENANTS]}}
    session = ("--set", f"clients.chat.workload.headers.X-Session={SESSION}")
    with echoing() as server:
        with started(tmp_path, scenario, "--url", server.url, *session) as running:
            running.load_stopped()
            running.process.kill()
        refused = slothound("resume", running.path)
        assert refused.returncode == 2
        assert "--set clients.chat.workload.headers.X-Session=VALUE" in refused.stderr
        server.received.clear()
        with started(tmp_path, None, *session) as resumed:
            done = resumed.finish()
    assert (TENANTS[1], SESSION) in server.received
    assert set(server.received) <= {(each, SESSION) for each in TENANTS} | {(each, "") for each in TENANTS}
    assert any(row["error"] for row in done.all_requests)
    assert traces_of([*TENANTS, SESSION], done) == []
    assert len({json.dumps(cell["settings"]) for cell in done.cells}) == 2
    checked = slothound("check", scenario_file(tmp_path, scenario))
    assert not any(each in checked.stdout for each in TENANTS)


@pytest.mark.parametrize(
    "document",
    [
        {"workload": {"headers": {"X-A": "private"}}},
        {"sweep": {"workload.headers.X-A": ["private", None]}},
        {"sweep": {"clients.chat": [{"workload": {"headers": {"X-A": "private ${SLOTHOUND_A} too"}}}]}},
        {"clients.chat.workload": {"headers": {"X-A": "private"}}},
    ],
)
def test_a_value_is_hidden_wherever_it_is_written(document):
    stored = hidden(document)
    assert "private" not in json.dumps(stored)
    assert hidden(stored) == stored
    assert restored(stored, [document]) == (document, [])
    assert restored(stored, [{"workload.headers.X-A": "another"}])[1]


def test_what_cannot_be_a_secret_stays():
    document = {"workload": {"headers": {"Accept-Encoding": "gzip", "X-Key": "Bearer ${SLOTHOUND_A}"}, "model": "m"}}
    assert hidden(document) == document
