"""Which fields a request carries: none that the server refuses, and an id only where it is read back."""

import socket
import threading
from contextlib import nullcontext, suppress

import pytest

from servers.fake_server import cell, fake_server, llama_pages, server_manager
from slothound.control.preflight.request_fields import RequestFields
from slothound.errors import BadInput, CannotMeasure
from slothound.scenario.model import Scenario
from slothound.servers.control_client import ControlClient, NoAnswer
from support.runs import run

BOTH = {"chat": {"kind": "fast", "max_requests": 2}, "whole": {"kind": "buffered", "max_requests": 2}}


def refusing(*fields, status=400, words="Bad request"):
    return lambda body: (status, {"detail": words}) if body.keys() & set(fields) else None


def omissions(folder, scenario, notes=None):
    with server_manager(folder) as manager:
        return RequestFields(([] if notes is None else notes).append).omissions(scenario, manager.prepare(scenario))


@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize(
    "fields",
    [["ignore_eos"], ["stream_options"], ["max_tokens"], ["seed"], ["max_tokens", "ignore_eos", "stream_options"]],
)
def test_refused_fields_are_found_whatever_the_wording(tmp_path, fields, status):
    notes = []
    with fake_server(refuse=refusing(*fields, status=status)) as gateway, fake_server(llama_pages()) as backend:
        found = omissions(tmp_path, cell(gateway.url, monitor_url=backend.url), notes)
    assert (found.by_client, list(found.refused)) == ({"chat": fields}, fields)
    assert [note.partition(",")[0] for note in notes] == [f"The server refuses {field}" for field in fields]
    assert {body.get("max_tokens") or body["max_completion_tokens"] for body in gateway.preflights} == {1}


@pytest.mark.parametrize(
    "refusal",
    [(500, {"detail": "unexpected keyword 'ignore_eos'"}), (200, 'data: {"error": {"message": "no ignore_eos"}}\n\n')],
)
def test_any_other_error_is_a_refusal_if_it_names_a_field(tmp_path, refusal):
    with fake_server(refuse=lambda body: refusal if "ignore_eos" in body else None) as server:
        assert list(omissions(tmp_path, cell(server.url)).refused) == ["ignore_eos"]


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_or_failing_server_says_nothing_of_the_fields(tmp_path, status):
    notes = []
    with fake_server(refuse=refusing("model", status=status)) as server:
        assert omissions(tmp_path, cell(server.url, {"chat": {"body": {"t": 1}}}), notes).refused == {}
    assert len(server.preflights) == 1
    assert f"failed before the load (HTTP {status}" in notes[0]


def test_a_limit_of_one_token_may_be_what_is_refused(tmp_path):
    def refuse(body):
        return (400, {}) if body.get("max_tokens", 0) < body.get("min_tokens", 0) else None

    with fake_server(refuse=refuse) as server:
        scenario = cell(server.url, {"chat": {"output_tokens": 9, "body": {"min_tokens": 5}}})
        assert omissions(tmp_path, scenario).refused == {}


@pytest.mark.parametrize(
    ("workload", "refuse", "error", "words"),
    [
        ({"body": {"top_p": 1, "top_k": 3}}, refusing("top_k", "ignore_eos"), BadInput, r"sets: top_k \(.*\)\. Change"),
        ({"body": {"ignore_eos": True}}, refusing("ignore_eos"), BadInput, "sets: ignore_eos"),
        ({"model": "typo"}, refusing("model", status=404, words="No such model"), BadInput, "typo .* It offers only"),
        ({"model": "unlisted"}, refusing("model", status=404), CannotMeasure, "nothing generates text at .*/v1/chat/"),
        ({}, refusing("messages"), CannotMeasure, "refuses even the plainest request"),
        ({}, refusing("messages", status=401), BadInput, "wants a valid API key"),
    ],
)
def test_a_load_that_cannot_work_never_starts(tmp_path, workload, refuse, error, words):
    with fake_server(refuse=refuse) as server, pytest.raises(error, match=words):
        omissions(tmp_path, cell(server.url, {"chat": workload}))


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        (
            "/v1/messages",
            (404, {"error": "no such page"}),
            r"the messages API \(HTTP 404: no such page\).*endpoint=chat",
        ),
        ("/v1/responses", (200, {"error": "Unexpected endpoint"}), r"the responses API \(.*Unexpected endpoint"),
        ("/v1/responses", (404, {"error": "model group only failed"}), "the responses API .*endpoint=chat"),
        ("/api/chat", (200, {"choices": []}), "the ollama API .it answers in another shape"),
        ("/v1/messages", (200, "<html>A web page</html>"), "the messages API .it answers in another shape"),
        ("/v1/rerank", (500, {"error": "Unsupported provider"}), "the rerank API .*Unsupported provider.*--reranking"),
        ("/v1/embeddings", (400, {"error": "The model only does not support it"}), "the embeddings API .HTTP 400"),
    ],
)
def test_an_api_that_is_not_served_is_named_with_the_way_out(tmp_path, monkeypatch, path, answer, words):
    monkeypatch.setattr("servers.fake_server.MISSING", answer)
    clients = {"c": {"kind": "buffered", "workload": {"endpoint": path}}}
    with fake_server(dict.fromkeys(("/props", "/slots", "/metrics"), (404, {}))) as server:
        scenario = Scenario.model_validate({"server": {"url": server.url}, "clients": clients})
        with pytest.raises(CannotMeasure, match=words):
            omissions(tmp_path, scenario)


@pytest.mark.parametrize(("count", "added"), [(lambda words: words + 30, 31), (lambda words: 128, 0)])
def test_a_template_is_measured_by_usage_where_there_is_no_tokenizer(tmp_path, count, added):
    """The prompt's first word is a part of what surrounds its text. A count that never changes shows nothing."""

    def answer(body):
        usage = {"prompt_tokens": count(len(body["messages"][0]["content"].split()))}
        return 200, {"choices": [{"message": {"content": "a"}, "finish_reason": "length"}], "usage": usage}

    with fake_server(refuse=answer) as server:
        assert omissions(tmp_path, cell(server.url)).support["chat"].added_tokens == added


@pytest.mark.parametrize(("prompt_tokens", "refused"), [(500, False), (520, True)])
def test_an_input_is_tried_at_its_length_as_the_server_counts_it(tmp_path, monkeypatch, prompt_tokens, refused):
    def answer(body):
        tokens = [3 * len(text.split()) for text in body["input"]]
        results = {"data": [{"embedding": [0.5, 0.5]}] * len(tokens), "usage": {"prompt_tokens": sum(tokens)}}
        return (500, {"error": "too large"}) if max(tokens) > 512 else (200, results)

    monkeypatch.setattr("servers.fake_server.GENERATION", ("/v1/embeddings",))
    workload = {"endpoint": "embeddings", "inputs": 4, "prompt_tokens": prompt_tokens}
    expected = pytest.raises(BadInput, match=r"prompt_tokens 520 .HTTP 500: too large") if refused else nullcontext()
    with fake_server(refuse=answer) as server, expected:
        scenario = {"server": {"url": server.url}, "workload": workload, "clients": {"c": {"kind": "buffered"}}}
        omissions(tmp_path, Scenario.model_validate(scenario))
    assert max(len(body["input"]) for body in server.preflights) == 4


def test_llama_server_is_asked_only_about_the_users_own_fields(tmp_path):
    with fake_server(llama_pages(), refusing("grammar")) as server:
        omissions(tmp_path, cell(server.url))
        assert server.preflights == []
        with pytest.raises(BadInput, match="grammar"):
            omissions(tmp_path, cell(server.url, {"chat": {"body": {"grammar": "("}}}))


@pytest.mark.parametrize(
    ("pages", "slots", "left_out"),
    [
        (llama_pages(), "sample", []),
        (llama_pages(), "ignore", ["seed"]),
        (llama_pages() | {"/slots": (501, {})}, "sample", ["seed"]),
        ({"/metrics": "vllm:num_requests_running 0\n"}, "sample", ["seed"]),
    ],
)
def test_an_id_goes_only_where_slots_are_sampled(tmp_path, pages, slots, left_out):
    with fake_server(pages) as server:
        assert omissions(tmp_path, cell(server.url, slots=slots)).by_client == {"chat": left_out}
    assert [body for body in server.preflights if "seed" in body] == []


def test_a_strict_server_gets_a_load_that_it_takes(tmp_path):
    scenario = {"workload": {"output_tokens": 7}, "clients": BOTH}
    with fake_server(refuse=refusing("max_tokens", "ignore_eos", "stream_options")) as server:
        result = run(tmp_path, scenario, "--url", server.url, "--workers", 2)
    assert {frozenset(body) for body in server.load} == {
        frozenset({"messages", "model", "stream", "max_completion_tokens"})
    }
    assert {body["max_completion_tokens"] for body in server.load} == {7}
    records = [(row["outcome"], row["fixed_length"], row["attributable"]) for row in result.requests()]
    assert records == [("completed", False, False)] * 4
    assert list(result.attempts[-1]["server"]["left_out"]) == ["max_tokens", "ignore_eos", "stream_options"]
    assert result.stderr.index("refuses ignore_eos") < result.stderr.index("cell 1")


def test_null_leaves_a_field_out(tmp_path):
    own = {"body": {"top_k": None, "max_tokens": None, "ignore_eos": None}}
    scenario = {
        "workload": {"output_tokens": 7, "body": {"top_k": 3, "stop": None}},
        "clients": BOTH | {"whole": BOTH["whole"] | {"workload": own}},
    }
    with fake_server() as server:
        result = run(tmp_path, scenario, "--url", server.url, "--set", "workload.body.stream_options=null")
    sent = {body["stream"]: body.keys() - {"messages", "model", "stream"} for body in server.load}
    assert sent == {True: {"max_tokens", "ignore_eos", "top_k"}, False: {"max_completion_tokens"}}
    assert {(row["client"], row["fixed_length"]) for row in result.requests()} == {("chat", True), ("whole", False)}


def test_an_answer_of_endless_keep_alives_is_given_up():
    def trickle():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while not over.wait(0.02):
                connection.sendall(b":\n\n")

    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(NoAnswer):
            ControlClient(f"http://127.0.0.1:{listener.getsockname()[1]}").request("/v1/completions", {}, timeout_s=0.5)
        over.set()
