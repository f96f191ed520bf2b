"""The controller's port on loopback: it needs no set-up, speaks only CURVE, and shows nothing in clear."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest
import requests
import zmq

from support.components import llama_server
from support.faults import STEADY, background, started, until
from support.llama import free_port
from support.runs import COMMAND, rows


@contextmanager
def recorded(port, carried):
    """A tunnel to `port`, which is up before the controller is, and adds all that it carries to `carried`."""

    def carry(source, sink):
        with suppress(OSError), source, sink:
            while data := source.recv(65536):
                carried.append(data)
                sink.sendall(data)

    def serve():
        with suppress(OSError):
            while near := listener.accept()[0]:
                carried.append(b"")
                try:
                    far = socket.create_connection(("127.0.0.1", port))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def test_a_worker_on_loopback_needs_no_secret_and_the_prompts_are_encrypted(tmp_path):
    (tmp_path / "prompts.txt").write_text("a confidential prompt\n")
    scenario = STEADY | {"workload": {"output_tokens": 4, "prompts": str(tmp_path / "prompts.txt")}, "duration": 1}
    port, carried = free_port(), []
    with (
        recorded(port, carried) as tunnel,
        background([*COMMAND, "worker", "--controller", f"127.0.0.1:{tunnel}"]) as worker,
    ):
        until(lambda: len(carried) > 3, "the worker tried the tunnel")
        with started(tmp_path, scenario, "--sim", "--bind", f"127.0.0.1:{port}", "--expect-workers", 1) as running:
            run = running.finish()
        assert worker.wait(15) == 0
    assert run.requests(outcome="completed")
    assert b"CURVE" in b"".join(carried)
    assert b"confidential" not in b"".join(carried)


def test_a_client_with_no_key_is_turned_away(tmp_path):
    port = free_port()
    with (
        started(tmp_path, STEADY, "--sim", "--bind", f"127.0.0.1:{port}", "--expect-workers", 1) as running,
        zmq.Context() as context,
    ):

        def turned_away():
            """Where the client closes first, the controller sees no reason, and the client does not try again."""
            with context.socket(zmq.DEALER) as plain:  # as a Locust worker without slothound connects
                plain.linger = 0
                plain.connect(f"tcp://127.0.0.1:{port}")
                assert not plain.poll(300)
            return "Turned away a worker" in running.stderr

        running.until(turned_away, "the controller said so")


@pytest.mark.real
def test_a_launched_server_answers_only_the_run(tmp_path):
    scenario = {"clients": {"chat": {"kind": "fast"}}, "workload": {"output_tokens": 8}, "duration": 600}
    with started(tmp_path, scenario, "--model", "tiny", "--llama-server", llama_server()) as running:
        running.until(lambda: (running.path / "run.json").exists() and rows(running.path / "requests.csv"), "an answer")
        (server,) = running.children("--metrics")
        url, key = f"http://127.0.0.1:{server.cmdline()[-1]}", server.environ()["LLAMA_API_KEY"]
        with requests.Session() as http:
            http.trust_env = False
            assert http.post(f"{url}/completion", json={"prompt": "a", "n_predict": 1}, timeout=30).status_code == 401
    assert rows(running.path / "requests.csv")[0]["status"] == 200
    assert f"*{key[-4:]}" not in (running.path / "server.log").read_text()
