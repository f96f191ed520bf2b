"""What a poll reads: every model in use on a router, and no metric but the known gauges."""

import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from servers.fake_server import GAUGES, cell, fake_server, prepared, router_pages, server_manager, slots
from slothound.control.preflight.prompts import PromptPreflight
from slothound.errors import BadInput
from slothound.servers.launch.tiny_model import tiny_model
from support.components import llama_server
from support.llama import free_port, wait_for
from support.runs import rows, run

TWO = {"chat": {"model": "a"}, "backend": {"model": "b"}}


def test_a_poll_covers_every_model_in_use_and_loads_none(tmp_path):
    clients = TWO | {"again": {"model": "alias-a"}, "by-body": {"model": "c", "body": {"model": "b"}}}
    with fake_server(router_pages()) as router:
        ready = prepared(tmp_path, cell(router.url, clients))
        assert "c" not in {query.get("model") for _, query in router.gets}
        router.gets.clear()
        result = ready.poller.poll(1, 1, 5)
    assert (ready.facts.slots, list(ready.facts.model_slots.items())) == (5, [("a", 2), ("b", 3)])
    assert [(slot.slot, slot.busy) for slot in result.slots] == [(index, index == 3) for index in range(5)]
    assert (result.poll.running, result.poll.queued) == (3, 9)
    assert [query["autoload"] for _, query in router.gets] == ["false"] * 4


def test_a_poll_in_which_one_model_fails_has_failed(tmp_path):
    with fake_server(router_pages()) as router:
        ready = prepared(tmp_path, cell(router.url, TWO))
        router.pages["/slots"] = lambda query: slots(2) if query["model"] == "a" else (400, {"error": "not loaded"})
        result = ready.poller.poll(1, 1, 5)
    assert (result.slots, result.idle, result.silent) == ([], False, False)
    assert result.poll.error == "HTTP 400: not loaded (model b)"


def test_a_poll_sends_its_requests_at_once(tmp_path):
    def once_all_have_come(page):
        return lambda query: (together.wait(20), page(query))[1]

    together = threading.Barrier(4)
    with fake_server(router_pages()) as router:
        ready = prepared(tmp_path, cell(router.url, TWO))
        router.pages |= {path: once_all_have_come(router.pages[path]) for path in ("/slots", "/metrics")}
        assert len(ready.poller.poll(1, 1, 30).slots) == 5


def test_late_gauges_neither_hold_a_poll_up_nor_pile_up(tmp_path):
    release = threading.Event()
    with fake_server(router_pages()) as router:
        poller = prepared(tmp_path, cell(router.url, {"chat": {"model": "a"}})).poller
        router.pages["/metrics"] = lambda query: (release.wait(60), GAUGES.format(1, 1))[1]
        router.gets.clear()
        results = [poller.poll(1, 1, 60) for _ in range(3)]
        release.set()
    assert [(len(result.slots), result.poll.queued, result.poll.error) for result in results] == [(2, None, None)] * 3
    assert [path for path, _ in router.gets].count("/metrics") == 1


def test_models_that_cannot_be_loaded_together_are_not_polled(tmp_path):
    with fake_server(router_pages(most=1)) as router:
        ready = prepared(tmp_path, cell(router.url, TWO))
    assert "--models-max 2" in ready.facts.slots_off
    assert not ready.poller.sees_server


def test_each_prompt_must_fit_its_own_models_context(tmp_path):
    def preview(long):
        clients = TWO | {long: TWO[long] | {"prompt_tokens": 1000}}
        with server_manager(tmp_path) as manager:
            PromptPreflight({}, lambda text: None).preview([cell(router.url, clients)], manager, simulated=False)

    with fake_server(router_pages()) as router:
        preview("chat")
        with pytest.raises(BadInput, match=r"clients\.backend: .* holds 512 tokens"):
            preview("backend")


@pytest.mark.parametrize(
    ("page", "counts"),
    [
        ("http_requests_total 7\n", None),
        ("# HELP llamacpp:requests_processing 3\nllamacpp:requests_processing_total 3\n", None),
        ("proxy_llamacpp:requests_processing 0\n", None),
        ("llamacpp:requests_deferred 0\n", None),
        (GAUGES.format("NaN", 0), None),
        (GAUGES.format(-1, 0), None),
        (GAUGES.format(0, "+Inf"), None),
        (GAUGES.format("1.2e+01", "3.0"), (12, 3)),
        ("llamacpp:requests_processing\t2 1700000000000\r\n", (2, None)),
        (
            'vllm:num_requests_running{engine="0",model="a} 9 \\"b"} 2.0\nvllm:num_requests_running{engine="1"} 1.0\n'
            'vllm:num_requests_waiting{engine="0"} 4.0\nvllm:num_requests_waiting_by_reason{reason="x"} 4.0\n',
            (3, 4),
        ),
    ],
)
def test_only_a_known_gauge_is_evidence(tmp_path, page, counts):
    with fake_server({"/metrics": page}) as server:
        ready = prepared(tmp_path, cell(server.url))
        poll = ready.poller.poll(1, 1, 5).poll
    assert ready.facts.has_metrics == ready.poller.sees_server == (counts is not None)
    assert (poll.running, poll.queued) == (counts or (None, None))


@pytest.mark.parametrize(
    "later", ["", (500, GAUGES.format(0, 0)), GAUGES.format("NaN", 0), "llamacpp:requests_processing 0\n"]
)
def test_a_gauge_that_goes_missing_is_no_reading(tmp_path, later):
    with fake_server({"/metrics": GAUGES.format(0, 0)}) as server:
        poller = prepared(tmp_path, cell(server.url)).poller
        assert poller.poll(1, 1, 5).idle
        server.pages["/metrics"] = later
        result = poller.poll(1, 1, 5)
    assert (result.idle, result.silent, result.poll.running) == (False, False, None)
    assert result.poll.error


@contextmanager
def real_router(folder):
    (models := folder / "models").mkdir()
    for name in "abc":
        shutil.copy(tiny_model(), models / f"{name}.gguf")
    port = free_port()
    command = [llama_server(9222), "--models-dir", models, "--host", "127.0.0.1", "--port", port, "-t", 1, "-np", 2]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as router:
        try:
            wait_for(f"http://127.0.0.1:{port}/health", router)
            yield f"http://127.0.0.1:{port}"
        finally:
            router.terminate()  # it then stops the servers that it started


@pytest.mark.real
def test_a_real_router_shows_each_client_on_its_own_models_slots(tmp_path):
    scenario = {
        "workload": {"prompt_tokens": 32, "output_tokens": 20},
        "clients": {name: {"kind": "fast", "max_requests": 2, "workload": each} for name, each in TWO.items()},
    }
    with real_router(tmp_path) as url:
        result = run(tmp_path, scenario, "--url", url)
    assert result.attempts[-1]["server"]["model_slots"] == {"a": 2, "b": 2}
    clients = {row["seed"]: row["client"] for row in result.all_requests}
    # An idle slot still shows its last request.
    sampled = {(clients[row["seed"]], row["slot"] // 2) for row in rows(result.path / "slots.csv") if row["seed"]}
    assert sampled == {("chat", 0), ("backend", 1)}
