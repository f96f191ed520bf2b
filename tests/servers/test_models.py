"""The model of a client that names none: it comes from where the load goes, and is never loaded by accident."""

import pytest

from servers.fake_server import cell, fake_server, listing, llama_pages, prepared, router_pages, server_manager, slots
from slothound.control.preflight.prompts import PromptPreflight
from slothound.errors import BadInput
from support.runs import run

THREE = {"/v1/models": listing("embed", "small", "large")}


def mlx_pages(*names):
    entries = [{"id": name, "object": "model", "created": 1} for name in names]
    return {"/props": (404, "Not Found"), "/v1/models": {"object": "list", "data": entries}}


def lm_studio(name, kind, state):
    return {"id": name, "type": kind, "state": state}


@pytest.mark.parametrize(
    ("pages", "model"),
    [
        ({"/v1/models": listing("only"), "/api/ps": {"models": []}}, "only"),
        ({"/v1/models": (404, "")}, None),
        (THREE | {"/api/ps": {"models": [{"name": "large"}]}}, "large"),
        (THREE | {"/running": {"running": [{"model": "small", "state": "ready"}]}}, "small"),
        (
            THREE
            | {
                "/api/v0/models": {
                    "data": [
                        lm_studio("embed", "embeddings", "loaded"),
                        lm_studio("small", "llm", "not-loaded"),
                        lm_studio("large", "llm", "loaded"),
                    ]
                }
            },
            "large",
        ),
        (router_pages(loaded="b"), "b"),
        (mlx_pages("cached/one", "cached/two", "/models/running"), "default_model"),
    ],
)
def test_the_server_leaves_no_doubt(tmp_path, pages, model):
    with fake_server(pages) as server:
        assert prepared(tmp_path, cell(server.url)).default_model == model
    assert server.load == []


@pytest.mark.parametrize(
    ("pages", "words"),
    [
        (THREE, "embed, small, large"),
        (THREE | {"/api/ps": {"models": []}}, "embed, small, large"),
        (THREE | {"/api/ps": {"models": [{"name": "small"}, {"name": "large"}]}}, "2 of them are loaded"),
        (router_pages(), "a, b, c"),
        (mlx_pages("cached/one", "cached/two"), "the name default_model"),
    ],
)
def test_otherwise_it_lists_the_models_and_stops(tmp_path, pages, words):
    with fake_server(pages) as server, pytest.raises(BadInput, match=f"(?=.*{words}).*--set workload.model=NAME"):
        prepared(tmp_path, cell(server.url))
    assert (server.load, server.preflights) == ([], [])
    assert [query for _, query in server.gets if query] == []


@pytest.mark.parametrize(("refusal", "model"), [(None, "default_model"), ((404, {"error": "no model"}), "cached/one")])
def test_mlx_lm_may_run_a_model_that_it_does_not_list(tmp_path, refusal, model):
    with fake_server(mlx_pages("cached/one"), lambda body: refusal) as server:
        assert prepared(tmp_path, cell(server.url)).default_model == model


def test_reports_name_the_folder_that_mlx_lm_runs(tmp_path):
    with fake_server(mlx_pages("cached/one", "/models/running")) as server:
        assert prepared(tmp_path, cell(server.url)).facts.model == "/models/running"


def test_one_clients_model_is_not_anothers_default_and_the_choice_lasts(tmp_path):
    with (
        fake_server(THREE | {"/api/ps": {"models": [{"name": "small"}]}}) as server,
        server_manager(tmp_path) as manager,
    ):
        assert manager.prepare(cell(server.url, {"first": {"model": "large"}, "second": {}})).default_model == "small"
        server.pages["/api/ps"] = {"models": [{"name": "large"}]}  # as the first cell leaves it
        assert manager.prepare(cell(server.url)).default_model == "small"


def test_a_later_cells_model_is_checked_without_loading_it(tmp_path):
    def preview(*models):
        with server_manager(tmp_path) as manager:
            cells = [cell(router.url, {"chat": {"model": model}}) for model in models]
            PromptPreflight({}, lambda text: None).preview(cells, manager, simulated=False)

    with fake_server(router_pages()) as router:
        preview("a", "alias-b")
        with pytest.raises(BadInput, match=r"cannot serve the model typo .* It offers a, b, c"):
            preview("a", "typo")
    assert {query["model"] for _, query in router.gets if query} == {"a"}


def test_a_gateway_gets_its_own_name_for_the_model_and_a_request_id(tmp_path):
    scenario = {"clients": {"chat": {"kind": "fast", "max_requests": 2}}}
    with fake_server({"/v1/models": listing("team-chat")}) as gateway, fake_server(llama_pages()) as backend:
        result = run(tmp_path, scenario, "--url", gateway.url, "--monitor-url", backend.url)
    assert {body["model"] for body in gateway.load + gateway.preflights} == {"team-chat"}
    assert sorted(body["seed"] for body in gateway.load) == sorted(row["seed"] for row in result.all_requests)
    assert (backend.load, backend.preflights) == ([], [])


def test_behind_a_gateway_the_routers_model_is_the_one_that_got_our_request(tmp_path):
    with fake_server({"/v1/models": listing("team-chat")}) as gateway, fake_server(router_pages(loaded="ab")) as router:
        router.pages["/slots"] = lambda query: slots(3, seed=gateway.preflights[-1]["seed"] * (query["model"] == "b"))
        ready = prepared(tmp_path, cell(gateway.url, monitor_url=router.url))
        assert (ready.default_model, ready.facts.model_slots) == ("team-chat", {"b": 3})

        router.pages["/slots"] = slots(3)  # the gateway drops the id, so any loaded model may be the one
        assert prepared(tmp_path, cell(gateway.url, monitor_url=router.url)).facts.model_slots == {"a": 3, "b": 3}
    assert "c" not in {query.get("model") for _, query in router.gets}
