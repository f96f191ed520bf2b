"""Which adapter a server gets, and what it takes to add one."""

import subprocess
import sys

import pytest

from servers.fake_server import GAUGES, cell, fake_server, listing, llama_pages, prepared, router_pages, server_manager
from slothound.control.preflight.prompts import PromptPreflight
from slothound.records.types import ServerFacts
from slothound.servers import adapters
from slothound.servers.adapters.base import Remedies, ServerAdapter


class Toy(ServerAdapter):
    """It has nothing in common with llama-server."""

    name = "Toy"
    slots_path, gauges_path = "/toy/lanes", "/toy/metrics"
    gauge_names = ("toy.running", "toy.waiting")
    poll_interval_s = (0.2, 0.3)
    takes_all_fields = True
    remedies = Remedies(buffered_leak="Pass --cancel.", buffered_leak_hint="On Toy, pass --cancel.")

    def detected(self):
        return self.optional_page("/toy").status == 200

    def facts(self, model):
        return ServerFacts(self.control.url, model, slots=2, has_metrics=True, model_file="toy.bin")

    def loaded_models(self):
        return self.page("/toy").json()["loaded"]

    def read_slots(self, reply):
        return [(index, lane is not None, lane, None, None) for index, lane in enumerate(reply.json())]

    def count_tokens(self, prompt, model):
        return len(prompt[0]["content"].split()) + 5

    def token_pieces(self, text, model):
        return {f" {word}" for word in text.split()}


def test_a_new_server_is_one_class_and_one_registration(tmp_path, monkeypatch):
    monkeypatch.setattr(adapters, "ADAPTERS", [*adapters.ADAPTERS, Toy])
    pages = {
        "/toy": {"loaded": ["large"]},
        "/toy/lanes": [None, 77],
        "/toy/metrics": "toy.running 1\ntoy.waiting 4\ntoy_running 9\n",
        "/v1/models": listing("small", "large"),
    }
    with fake_server(pages) as server, server_manager(tmp_path) as manager:
        scenario, preflight = cell(server.url), PromptPreflight({}, lambda text: None)
        ready = preflight.preview([scenario], manager, simulated=False)
        result = ready.poller.poll(1, 1, 5)
        assert preflight.calibrations(scenario, ready)["chat"].exact
    assert (ready.default_model, ready.poller.interval_s, server.preflights) == ("large", (0.2, 0.3), [])
    assert [(slot.slot, slot.busy, slot.seed) for slot in result.slots] == [(0, False, None), (1, True, 77)]
    assert (result.poll.running, result.poll.queued) == (1, 4)
    assert adapters.remedies_for(ready.facts).buffered_leak == "Pass --cancel."
    assert adapters.buffered_leak_hints()[-1] == "On Toy, pass --cancel."


@pytest.mark.parametrize(
    ("pages", "adapter"),
    [
        (llama_pages(), "LlamaServer"),
        (router_pages(loaded="a"), "LlamaRouter"),
        ({"/props": (404, "Not Found"), "/v1/models": {"data": [{"id": "/m", "object": "", "created": 1}]}}, "MlxLm"),
        ({"/metrics": "vllm:num_requests_running 0\n"}, "VllmGauges"),
        ({"/v1/models": listing("only", owned_by="vllm")}, "Vllm"),
        ({"/health/liveliness": '"I\'m alive!"'}, "LiteLlm"),
        ({"/api/ps": {"models": []}}, "Ollama"),
        ({"/api/v0/models": {"data": []}}, "LmStudio"),
        ({"/running": {"running": []}}, "LlamaSwap"),
        ({}, "GenericServer"),
    ],
)
def test_each_server_gets_its_adapter(tmp_path, pages, adapter):
    with fake_server(pages) as server:
        assert type(prepared(tmp_path, cell(server.url)).adapter).__name__ == adapter


@pytest.mark.parametrize("other_pages", [{}, {"/running": {"running": []}}])
def test_slots_and_gauges_are_read_whatever_the_server_is_taken_for(tmp_path, other_pages):
    pages = llama_pages() | {"/props": (404, {}), "/metrics": GAUGES.format(0, 3)} | other_pages
    with fake_server(pages) as server:
        result = prepared(tmp_path, cell(server.url)).poller.poll(1, 1, 5)
    assert (len(result.slots), result.poll.queued) == (2, 3)


def test_a_page_that_is_dropped_while_detecting_is_no_failure(tmp_path):
    with fake_server({"/api/ps": None}) as server:
        assert prepared(tmp_path, cell(server.url)).default_model == "only"


@pytest.mark.parametrize(("facts", "offered"), [({"build": "b9222"}, True), ({"router": True}, True), ({}, False)])
def test_only_llama_server_is_told_to_upgrade(facts, offered):
    remedy = adapters.remedies_for(ServerFacts("", **facts)).buffered_leak
    assert (remedy or "").startswith("Upgrade llama.cpp") == offered


def test_a_report_can_import_the_adapters_without_an_http_library():
    script = "import sys, slothound.servers.adapters; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
