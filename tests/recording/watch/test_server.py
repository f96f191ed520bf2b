"""What a watch asks of a server, and what it never does."""

import shutil
import time

import pytest

from servers.fake_server import GAUGES, fake_server, listing, llama_pages, router_pages, slots
from slothound.errors import BadInput
from slothound.recording.watch.server import WatchedServer
from slothound.servers.control_client import ControlClient
from slothound.servers.launch.tiny_model import tiny_model
from support.llama import llama
from support.traffic import Caller

WAKING = {"/slots", "/metrics"}


def watched(url, **options):
    server = WatchedServer(ControlClient(url), **options)
    return server, lambda: server.read(logged=None)


def paths(fake):
    asked, fake.gets[:] = {path for path, _ in fake.gets}, []
    return asked


@pytest.mark.parametrize(
    ("name", "pages"),
    [
        ("mlx-lm", {"/props": (404, "Not Found"), "/v1/models": {"data": [{"id": "a", "object": "", "created": 1}]}}),
        ("Ollama", {"/api/ps": {"models": []}}),
        ("llama-swap", {"/running": {"running": []}, "/v1/models": listing("a", "b")}),
        ("llama-server", router_pages()),
    ],
)
def test_no_server_is_sent_a_request_or_told_a_models_name(name, pages):
    with fake_server(pages) as fake:
        server, read = watched(fake.url)
        read(), read()
    assert name in (server.facts.name, server.facts.gateway)
    assert (fake.load, fake.preflights) == ([], [])
    assert not [each for each in fake.gets if each[1] or "upstream" in each[0]]


def test_a_routers_models_are_followed_as_they_load_and_never_loaded():
    with fake_server(router_pages(loaded="a")) as fake:
        fake.pages["/props"] = lambda query: {"total_slots": 2} if query else {"role": "router"}
        server, read = watched(fake.url, never_sleeps=True)
        assert len(read().poll.slots) == 2
        fake.pages["/v1/models"] = router_pages(loaded="ab")["/v1/models"]
        assert [each.busy for each in read().poll.slots] == [False, False, False, True, False]
        fake.pages["/v1/models"] = router_pages()["/v1/models"]
        assert (read().status.state, server.facts.model_slots) == ("sleeping", {"a": 2, "b": 3})
    named = [query for _, query in fake.gets if query]
    assert {(each["model"], each["autoload"]) for each in named} == {("a", "false"), ("b", "false")}


def test_a_sleeping_server_is_known_without_waking_it():
    props = {"total_slots": 2, "is_sleeping": True, "endpoint_slots": True, "endpoint_metrics": True}
    with fake_server(llama_pages() | {"/props": props, "/metrics": GAUGES.format(0, 0)}) as fake:
        server, read = watched(fake.url, never_sleeps=True)
        assert [read().status.state, read().status.state] == ["sleeping", "sleeping"]
        assert (server.facts.slots, server.evidence[:2]) == (2, ["slots", "gauge"])
        assert not paths(fake) & WAKING
        props["is_sleeping"] = False
        assert read().poll.poll.queued == 0


def test_a_server_is_found_again_with_other_slots_and_another_model():
    loading = (503, {"error": {"message": "Loading model"}})
    with fake_server(llama_pages() | {"/health": loading}) as fake:
        server, read = watched(fake.url)
        assert (read().status.state, server.reached) == ("loading", False)
        del fake.pages["/health"]
        assert len(read().poll.slots) == 2
        fake.pages |= llama_pages("other.gguf", 3)
        assert read().poll is None  # its slots are not those of the period
        assert (len(read().poll.slots), server.facts.model) == (3, "other.gguf")
        fake.pages |= dict.fromkeys(("/slots", "/health"))
        assert read().status.state == "down"


def test_a_key_is_bad_input_only_until_the_server_was_reached():
    refusal = {"/props": (401, {}), "/slots": (401, {"error": "the prompt was: hello"})}
    with fake_server(llama_pages() | refusal) as fake:
        server, read = watched(fake.url)
        with pytest.raises(BadInput, match="SLOTHOUND_API_KEY"):
            read()
        fake.pages |= llama_pages() | {"/slots": slots(2)}
        read()
        fake.pages |= refusal
        assert read().poll.poll.error == "HTTP 401"
        assert read().status.state == "down"
        assert "SLOTHOUND_API_KEY" in server.trouble


def states_until(read, wanted, limit_s=60):
    states, deadline = [], time.monotonic() + limit_s
    while not wanted(states):
        assert time.monotonic() < deadline, states
        time.sleep(0.2)
        states.append(read().status.state)
    return states


@pytest.mark.real
def test_a_real_server_falls_asleep_and_stays_so_while_it_is_watched(tmp_path):
    with llama(tmp_path, "--sleep-idle-seconds", 1) as url:
        _, read = watched(url)
        for _ in range(2):
            Caller(url).ask(stream=False, tokens=5)
            states_until(read, lambda states: states[-3:] == ["sleeping"] * 3)
        log = next(tmp_path.glob("llama-*.log")).read_text()
        assert watched(url)[1]().status.state == "sleeping"
        assert ControlClient(url).request("/props").field("is_sleeping", bool)
    assert 1 <= log.count("exiting sleeping state") <= 2


@pytest.mark.real
def test_a_real_routers_idle_model_sleeps_beside_one_that_is_polled(tmp_path):
    for name in "abc":
        shutil.copy(tiny_model(), tmp_path / f"{name}.gguf")
    with llama(tmp_path, "--sleep-idle-seconds", 2, "-np", 1, source=["--models-dir", tmp_path]) as url:
        (server, read), control = watched(url), ControlClient(url)
        assert (read().status.state, server.awaits_model) == ("sleeping", True)
        Caller(url).ask(stream=False, tokens=5, model="a")

        def busy_b():
            Caller(url).ask(stream=False, tokens=300, model="b")
            return read()

        def states():
            return [each["status"]["value"] for each in control.request("/v1/models").field("data", list)]

        states_until(busy_b, lambda seen: len(seen) > 1 and states()[0] == "sleeping")
        assert (states()[2], server.facts.model_slots) == ("unloaded", {"a": 1, "b": 1})
