"""Real mlx-lm shows nothing, and by default batches more requests than a canary can fill.

Its pace is then the evidence, which gives `unknown` unless the machine is quiet. So those tests are `long`.
"""

import json
import socket
import time

import psutil
import pytest

from audit.audits import audit
from support.runs import Run, slothound
from support.servers import mlx_lm

pytestmark = [pytest.mark.real, pytest.mark.heavy, pytest.mark.xdist_group("evidence-mlx-lm")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlx_lm(tmp_path_factory.mktemp("mlx-lm")) as started:
        yield started


@pytest.fixture(scope="module")
def two_at_once(tmp_path_factory):
    with mlx_lm(tmp_path_factory.mktemp("mlx-lm"), "--decode-concurrency", 2, "--prompt-concurrency", 2) as started:
        yield started


def cpu_s_after_a_close(server, *, stream):
    """With a raw socket: what the server spends from half a second after the close until it is at rest."""
    process, messages = psutil.Process(server.pid), [{"role": "user", "content": "Tell a story."}]
    body = json.dumps({"messages": messages, "max_tokens": 600, "stream": stream}).encode()
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        connection.recv(1) if stream else time.sleep(0.3)
    time.sleep(0.5)
    before_s = sum(process.cpu_times()[:2])
    while process.cpu_percent(0.3) > 10:
        pass
    return sum(process.cpu_times()[:2]) - before_s


def test_a_raw_socket_sees_it_work_on_only_for_a_buffered_request(server):
    assert cpu_s_after_a_close(server, stream=False) > 3 * cpu_s_after_a_close(server, stream=True) + 0.2


@pytest.mark.long
def test_leak_hunt_finds_the_buffered_leak_and_that_streaming_cures_it(server, tmp_path):
    done = slothound("run", "leak-hunt", "--url", server.url, "--set", "duration=5s", "--out", tmp_path, timeout=400)
    found = Run(tmp_path, done.returncode, done.stdout, done.stderr)
    buffered, streamed = (cell["clients"] for cell in found.cells)
    assert (buffered["backend"]["verdict"], buffered["backend"]["evidence"]) == ("leak", "sockets"), found.stdout
    assert (streamed["backend"]["verdict"], streamed["backend"]["evidence"]) == ("clean", "pace"), found.stdout
    assert [name for name, client in buffered.items() if client["verdict"] == "leak"] == ["backend"]
    assert "llama" not in found.summary["findings"][0]["sentence"]


def test_with_two_requests_at_once_a_canary_shows_the_buffered_leak_and_its_remedy(two_at_once, tmp_path):
    found = audit(tmp_path / "audit", "--url", two_at_once.url, only=["buffered-disconnect-quiet"])
    check = found.checks["buffered-disconnect-quiet"]
    assert (found.code, check["verdict"], check["source"]) == (1, "fail", "canary"), found.stdout
    assert any(each["measured_here"] and "gave up its slot" in each["text"] for each in check["remedy"]), found.stdout


@pytest.mark.long
def test_the_audit_fails_a_buffered_request_and_measures_streaming_as_the_remedy(server, tmp_path):
    found = audit(tmp_path / "audit", "--url", server.url, only=["buffered-disconnect-quiet"])
    check = found.checks["buffered-disconnect-quiet"]
    assert (found.code, check["verdict"], check["source"]) == (1, "fail", "sockets"), found.stdout
    assert any(each["measured_here"] and "had stopped within" in each["text"] for each in check["remedy"])
