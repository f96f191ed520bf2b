"""The ledger beside llama-server 9222's own log of task starts and releases, on the trained model at its real speed."""

import re

import pytest

from ledger.server_log import true_shares
from support.components import trained_model
from support.llama import llama
from support.runs import run

pytestmark = [pytest.mark.real, pytest.mark.heavy, pytest.mark.xdist_group("real-leaks")]
TOLERANCE = 0.05  # of slot time
CHAT = {"kind": "fast", "workload": {"output_tokens": 60}}
BACKEND = {"kind": "buffered", "timeouts": {"total": 1}, "think_time": 5, "start_after": 0.5}


def measure(folder, clients, *arguments, source=None, duration=30):
    scenario = {"workload": {"prompt_tokens": 50, "output_tokens": 250}, "clients": clients}
    scenario |= {"duration": duration, "drain": 0}
    arguments = ["--log-timestamps", "--log-prefix", "-c", 8192, *arguments]
    with llama(folder, *arguments, source=source or ["-m", trained_model()]) as url:
        result = run(folder, scenario, "--url", url)
    return result, next(folder.glob("llama-*.log")).read_text()


def check(result, true):
    cell = result.cells[0]
    states, (low, high) = cell["states"], cell["bounds"]["leaked_share"]
    assert cell["leaked_share"] == pytest.approx(true["leaked"], abs=TOLERANCE)
    assert states["idle"] == pytest.approx(true["idle"], abs=TOLERANCE)
    assert 1 - states["idle"] - states["unobserved"] == pytest.approx(true["busy"], abs=TOLERANCE)
    assert low - 0.005 <= true["leaked"] <= high + 0.005
    return {name: client["verdict"] for name, client in cell["clients"].items()}


def test_a_buffered_timeout_beside_a_stream(tmp_path):
    result, log = measure(tmp_path, {"chat": CHAT, "backend": BACKEND}, "-np", 4)
    assert check(result, true_shares(result, log)) == {"chat": "clean", "backend": "leak"}
    assert "first upgrade it" in result.summary["findings"][0]["sentence"]


def test_a_first_token_timeout_in_a_long_prefill(tmp_path):
    agent = {"kind": "fast", "timeouts": {"first_token": 2}, "retries": {"max": 2, "backoff": 0.5}}
    agent["workload"] = {"prompt_tokens": 2000, "output_tokens": 16}
    result, log = measure(tmp_path, {"agent": agent}, "-np", 1)
    assert check(result, true_shares(result, log)) == {"agent": "leak"}
    assert "in prefill for nobody" in result.summary["findings"][0]["sentence"]


@pytest.mark.long
def test_hang_ups_in_the_queue(tmp_path):
    quitter = {"kind": "fast", "users": 2, "start_after": 1, "timeouts": {"first_token": 0.4}, "think_time": 1}
    clients = {"chat": CHAT | {"think_time": 3}, "quitter": quitter | {"workload": {"output_tokens": 150}}}
    result, log = measure(tmp_path, clients | {"backend": BACKEND | {"start_after": 1.5}}, "-np", 1, duration=100)
    true = true_shares(result, log)
    assert true["orphaned"] > 0.03
    assert check(result, true)["chat"] != "leak"


@pytest.mark.long
def test_two_models_on_a_router(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in "ab":
        (models / f"{name}.gguf").symlink_to(trained_model())
    # On a router a closed buffered request runs on even with no other traffic to its model.
    clients = {
        "chat": CHAT | {"workload": {"model": "a", "output_tokens": 120}, "think_time": 2},
        "backend": BACKEND | {"workload": {"model": "b", "output_tokens": 300}, "think_time": 8},
    }
    result, log = measure(tmp_path, clients, "-np", 2, source=["--models-dir", models])
    ports = dict(re.findall(r"spawning server instance with name=(\w+) on port (\d+)", log))
    true = true_shares(result, log, {"chat": ports["a"], "backend": ports["b"]})
    assert check(result, true) == {"chat": "clean", "backend": "leak"}
