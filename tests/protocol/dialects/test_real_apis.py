"""Each API on real servers. llama-server's counts and slot times are held against its own log."""

import re

import pytest

from ledger.server_log import true_shares
from support import servers
from support.components import trained_model
from support.llama import llama
from support.runs import run

pytestmark = [pytest.mark.real, pytest.mark.heavy]
LOGGED = ("--log-timestamps", "--log-prefix")
READERS = {"stream": {"kind": "fast", "max_requests": 1}, "whole": {"kind": "buffered", "max_requests": 1}}


def log_of(folder, url):
    return (folder / f"llama-{url.rpartition(':')[2]}.log").read_text()


def logged_counts(log):
    """Of each finished task, in order: the prompt tokens that it read, and the tokens that it made."""
    return [
        (int(read), int(made))
        for read, made in re.findall(r"prompt eval time =.*?/ +(\d+) tokens.*?\n.*? eval time =.*?/ +(\d+) tokens", log)
    ]


def through(*endpoints, **keys):
    return {
        f"{name}-{endpoint}": client | keys | {"workload": {"endpoint": endpoint}}
        for endpoint in endpoints
        for name, client in READERS.items()
    }


def test_counts_are_llama_servers_own_through_messages_and_responses(tmp_path):
    workload = {"prompt_tokens": 90, "output_tokens": {"dist": "uniform", "min": 8, "max": 24}}
    workload |= {"shared_prefix_tokens": 20, "turns": 2}
    with llama(tmp_path, "-np", 1, "-c", 2048, source=["-m", trained_model()]) as url:
        result = run(tmp_path, {"workload": workload, "clients": through("messages", "responses")}, "--url", url)
    requests = result.requests()
    ours = [(row["prompt_tokens"] - row["cached_tokens"], row["output_tokens"]) for row in requests]
    assert len(ours) == 8 and sorted(ours) == sorted(logged_counts(log_of(tmp_path, url))[-8:])
    assert {row["prompt_tokens"] for row in requests if row["turn"] == 1} == {90}
    assert all(row["cached_tokens"] for row in requests if row["turn"] == 2)
    assert all(row["fixed_length"] == row["client"].endswith("responses") for row in requests)


@pytest.mark.parametrize("endpoint", ["messages", "responses"])
def test_a_leak_is_tied_to_its_client(tmp_path, endpoint):
    clients = {
        "chat": {"kind": "fast", "workload": {"output_tokens": 300, "body": {"temperature": 0.7}}},
        "backend": {
            "kind": "buffered",
            "timeouts": {"total": 0.5},
            "think_time": 3,
            "workload": {"output_tokens": 7000},
        },
    }
    scenario = {"workload": {"endpoint": endpoint}, "clients": clients, "duration": 12, "drain": 0}
    with llama(tmp_path, "-np", 4, "-c", 32768, "--seed", 42, *LOGGED) as url:
        result = run(tmp_path, scenario | {"server": {"idle_timeout": 60}}, "--url", url)
    (cell,) = result.cells
    assert {name: client["verdict"] for name, client in cell["clients"].items()} == {"chat": "clean", "backend": "leak"}
    low, high = cell["bounds"]["clients.backend.leaked_share"]
    true = true_shares(result, log_of(tmp_path, url))
    assert low - 0.02 <= true["leaked"] <= high + 0.02
    assert cell["states"]["foreign"] == 0


@pytest.mark.parametrize(
    ("endpoint", "flags"), [("embeddings", ["--embeddings", "--pooling", "mean"]), ("rerank", ["--reranking"])]
)
def test_embeddings_and_rerank_count_inputs_and_no_output(tmp_path, endpoint, flags):
    scenario = {"workload": {"endpoint": endpoint, "prompt_tokens": 40, "inputs": 3}}
    scenario |= {"clients": {"c": {"kind": "buffered", "max_requests": 2}}}
    with llama(tmp_path, "-np", 2, "-c", 2048, *flags, source=["-m", trained_model()]) as url:
        result = run(tmp_path, scenario, "--url", url)
        too_long = run(tmp_path, scenario, "--url", url, "--set", "workload.prompt_tokens=600", code=2, out="long")
    assert [(row["prompt_tokens"], row["output_tokens"]) for row in result.requests()] == [(120, None)] * 2
    (cell,) = result.cells
    assert (cell["tokens_per_s"], cell["cost"]["tokens_read"], cell["short_answers"]["n"]) == (None, None, 0)
    assert cell["inputs_per_s"] == pytest.approx(6 / cell["window_s"], rel=0.01)
    assert "input (600 tokens) is too large to process" in too_long.stderr


def test_what_an_older_llama_server_lacks_is_refused_before_any_load(tmp_path):
    words = {"messages": "HTTP 404", "ollama": "another shape", "embeddings": "Start it with `--embeddings`"}
    with llama(tmp_path, build=6999) as url:
        for endpoint, said in words.items():
            scenario = {"workload": {"endpoint": endpoint}, "clients": {"c": READERS["whole"]}}
            result = run(tmp_path, scenario, "--url", url, code=3, out=endpoint)
            assert f"does not serve the {endpoint} API" in result.stderr and said in result.stderr
            assert len(result.stderr.splitlines()) == 1 and not (result.path / "requests.csv").exists()


def test_ollama_through_its_own_api_and_the_others(tmp_path):
    scenario = {
        "workload": {"prompt_tokens": 60, "output_tokens": 8},
        "clients": through("ollama", "messages", "responses"),
    }
    with servers.ollama(tmp_path) as server:
        result = run(tmp_path, scenario, "--url", server.url)
        unknown = run(tmp_path, scenario, "--url", server.url, "--set", "workload.model=nope", code=2, out="unknown")
    names = ("outcome", "prompt_tokens", "output_tokens", "finish_reason", "fixed_length")
    assert [[row[name] for name in names] for row in result.requests()] == [["completed", 60, 8, "length", False]] * 6
    assert all(row["server_decode_s"] for row in result.requests() if row["client"].endswith("ollama"))
    assert "model 'nope' not found" in unknown.stderr and "It offers smollm2" in unknown.stderr
