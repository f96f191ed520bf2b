"""An audit of a server that is not its own."""

import signal
import subprocess
import threading
from contextlib import contextmanager

import requests

from audit.audits import Audit, audit, in_parallel
from support.hostile import hostile
from support.runs import COMMAND, slothound
from support.sim import simulator

OTHER_USERS_ID = 4_000_000_000  # no request id of ours is so high


@contextmanager
def other_user(server):
    """Someone else, who streams one answer after another."""
    done = threading.Event()

    def ask():
        body = {"prompt": "hello", "n_predict": 100, "stream": True, "seed": OTHER_USERS_ID}
        while not done.is_set():
            requests.post(f"{server.url}/completion", json=body, timeout=60)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        server.received(at_least=1)
        yield
    finally:
        done.set()
        thread.join()


def test_a_server_in_use_is_refused_before_anything_is_sent(tmp_path):
    with simulator(tmp_path) as server, other_user(server):
        found = audit(tmp_path / "audit", "--url", server.url)
    assert found.code == 3
    assert "--disruptive" in found.stderr
    assert {row["seed"] for row in server.received()} == {OTHER_USERS_ID}
    assert not found.path.exists()


def test_other_traffic_gives_unknown_where_it_would_give_a_false_failure(tmp_path):
    with simulator(tmp_path, ctx_size=3200) as server, other_user(server):
        checks = ["stream-disconnect", "buffered-disconnect-quiet"]
        found = audit(tmp_path / "audit", "--url", server.url, "--disruptive", only=checks)
    assert (found.code, list(found.verdicts.values())) == (3, ["pass", "unknown"]), found.stdout
    found.assert_outputs_agree()
    assert "Other people's requests" in found.checks["buffered-disconnect-quiet"]["evidence"]


def test_nothing_measured_is_exit_code_3(tmp_path):
    with simulator(tmp_path) as server, hostile("html_error") as broken:
        skipped, failing = in_parallel(
            skipped=lambda: audit(tmp_path / "skipped", "--url", server.url, only=["thread-exhaustion"]),
            failing=lambda: audit(tmp_path / "failing", "--url", broken.url),
        ).values()
    assert (skipped.code, skipped.verdicts) == (3, {"thread-exhaustion": "skipped"})
    assert "--disruptive" in skipped.checks["thread-exhaustion"]["evidence"]
    assert "It sends" in skipped.stderr
    assert (failing.code, set(failing.verdicts.values())) == (3, {"unknown"})
    assert "HTTP 502" in failing.result["stopped"]
    skipped.assert_outputs_agree()
    failing.assert_outputs_agree()


def test_ctrl_c_keeps_the_verdicts_so_far(tmp_path):
    path = tmp_path / "audit"
    with simulator(tmp_path) as server:
        command = [*COMMAND, "audit", "--url", server.url, "--out", path, "--only", "stream-buffering,duration-cap"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
            assert any(line.startswith("[1/2]") for line in process.stderr)
            server.received(at_least=len(server.received()) + 1)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert Audit(path).verdicts == {"stream-buffering": "pass", "duration-cap": "unknown"}


def test_a_misspelt_check_is_refused(tmp_path):
    done = slothound("audit", "--sim", "--only", "lazy-raeder", "--out", tmp_path / "audit")
    assert done.returncode == 2
    assert "lazy-reader" in done.stderr
    assert not (tmp_path / "audit").exists()
