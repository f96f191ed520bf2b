"""Which adapter a server gets, and what it takes to add one."""

import subprocess
import sys

import pytest

from servers.fake_server import GAUGES, cell, fake_server, listing, llama_pages, prepared, router_pages, server_manager
from slothound.control.preflight.prompts import PromptPreflight
from slothound.control.preflight.unchanged import KnownServers
from slothound.errors import BadInput
from slothound.records.server_title import server_title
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


LITELLM = {"/health/liveliness": '"I\'m alive!"', "/health/readiness": {"litellm_version": "1.60.0"}}
OMLX = {"version": "0.3.1", "models_discovered": 2, "loaded_models": ["b"], "active_requests": 5, "waiting_requests": 2}


def llama_build(build):
    return llama_pages() | {"/props": {"total_slots": 2, "build_info": build}}


@pytest.mark.parametrize(
    ("front", "monitored", "title"),
    [
        (llama_build("b9222-abc"), None, "llama-server b9222-abc"),
        (llama_build("b1-abc"), None, "llama-server b1-abc (true build number not told)"),
        ({"/api/ps": {"models": []}, "/api/version": {"version": "0.24.0"}}, None, "Ollama 0.24.0"),
        ({"/api/ps": {"models": []}, "/api/version": {"version": 7}}, None, "Ollama (version not told)"),
        ({"/v1/models": listing("m", owned_by="vllm"), "/version": {"version": "0.32"}}, None, "vLLM 0.32"),
        ({"/metrics": "vllm:num_requests_running 0\n"}, None, "an unknown server"),
        ({"/api/v0/models": {"data": []}}, None, "LM Studio (version not told)"),
        ({"/api/status": OMLX}, None, "oMLX 0.3.1"),
        (LITELLM, None, "an unknown server behind LiteLLM 1.60.0"),
        (LITELLM, llama_build("b9222-abc"), "llama-server b9222-abc behind LiteLLM 1.60.0"),
        ({}, llama_build("b9222-abc"), "llama-server b9222-abc behind an unknown gateway"),
        (llama_build("b9222-abc"), llama_build("b9222-abc"), "llama-server b9222-abc"),
        (
            {"/running": {"running": []}, "/api/version": {"version": "150"}},
            {},
            "an unknown server behind llama-swap 150",
        ),
    ],
)
def test_each_server_and_gateway_is_named_with_its_version(tmp_path, front, monitored, title):
    with fake_server(front) as server, fake_server(monitored) as backend:
        ready = prepared(tmp_path, cell(server.url, monitor_url=None if monitored is None else backend.url))
    assert server_title(ready.facts) == title


def test_litellm_is_never_asked_for_the_page_that_calls_its_models(tmp_path):
    with fake_server(LITELLM) as server:
        assert prepared(tmp_path, cell(server.url)).healthy()
    assert "/health" not in dict(server.gets)


@pytest.mark.parametrize("monitored", [False, True])
@pytest.mark.parametrize("refusal", [(500, "Internal Server Error"), (400, {"error": {"message": "No connected db."}})])
def test_litellm_without_a_valid_key_is_refused_before_the_load(tmp_path, refusal, monitored):
    with (
        fake_server(LITELLM | {"/v1/models": refusal}) as gateway,
        fake_server(llama_pages()) as backend,
        pytest.raises(BadInput, match=f"HTTP {refusal[0]}.*Set SLOTHOUND_API_KEY"),
    ):
        prepared(tmp_path, cell(gateway.url, monitor_url=backend.url if monitored else None))


def test_what_omlx_and_lm_studio_tell(tmp_path):
    with fake_server({"/api/status": OMLX, "/v1/models": listing("a", "b")}) as server:
        ready = prepared(tmp_path, cell(server.url))
        poll = ready.poller.poll(1, 1, 5).poll
    assert (ready.default_model, poll.running, poll.queued) == ("b", 3, 2)
    instance = {"id": "only", "config": {"context_length": 4096, "parallel": 4}}
    pages = {"/api/v0/models": {"data": []}, "/api/v1/models": {"models": [{"loaded_instances": [instance]}]}}
    with fake_server(pages) as server:
        facts = prepared(tmp_path, cell(server.url)).facts
    assert (facts.slots, facts.slot_context) == (4, 4096)


@pytest.mark.parametrize("server", [{"url": "http://127.0.0.1:1"}, {"model": "one.gguf"}])
def test_a_folder_that_names_no_server_can_be_resumed(server):
    now = cell(None, server=server).model_dump(mode="json")
    added = ("binary", "command", "env", "flags", "model_name")
    then = now | {"server": {key: value for key, value in now["server"].items() if key not in added}}
    known = KnownServers()
    known.learn(then, ServerFacts("", build="b1"))
    known.check(now, ServerFacts("", build="b1", name="llama-server", gateway="LiteLLM", slot_context=512))
    with pytest.raises(BadInput, match="its build was b1"):
        known.check(now, ServerFacts("", build="b2", name="llama-server"))
