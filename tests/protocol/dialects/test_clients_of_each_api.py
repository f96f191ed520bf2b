"""Every kind of client through each API, against the simulator's own log; and the clients that an API cannot have."""

import pytest
from pydantic import ValidationError

from slothound.scenario.model import Scenario
from support.runs import json_lines, run, slothound

KINDS = {
    "fast": {"kind": "fast"},
    "sseclient": {"kind": "fast", "parser": "sseclient"},
    "join": {"kind": "fast", "parser": "join"},
    "lazy": {"kind": "lazy", "tokens_per_s": 100},
    "stalled": {"kind": "stalled", "after_tokens": 3, "pause": 0.2},
    "abandoning": {"kind": "abandoning", "after_tokens": 5},
    "buffered": {"kind": "buffered"},
    "assembling": {"kind": "buffered", "stream": True},
}


@pytest.mark.parametrize("endpoint", ["messages", "responses"])
def test_every_kind_gets_the_servers_own_counts(tmp_path, endpoint):
    """Each client's prompt has a length of its own, which finds it in the log."""
    clients = {
        name: keys | {"max_requests": 1, "workload": {"prompt_tokens": 50 + index}}
        for index, (name, keys) in enumerate(KINDS.items())
    }
    scenario = {"workload": {"endpoint": endpoint, "output_tokens": 30}, "clients": clients}
    scenario |= {"server": {"parallel": 8}, "simulator": {"reasoning_tokens": 2}}
    result = run(tmp_path, scenario, "--sim")
    truth = {each["prompt_tokens"]: each for each in json_lines(result.path / "truth.jsonl") if "ending" in each}
    assert len(result.requests()) == len(KINDS)
    for row in result.requests():
        true = truth[row["asked_prompt_tokens"]]
        assert row["attributable"] and true["stream"] == (row["client"] != "buffered")
        if row["client"] == "abandoning":
            assert row["outcome"] == "abandoned" and 5 <= row["frames"] <= true["tokens"]
            continue
        counts = [row[name] for name in ("prompt_tokens", "cached_tokens", "output_tokens", "tokens_counted_by")]
        assert counts == [true["prompt_tokens"], true["cached_tokens"], 30, "server"]
        assert (row["outcome"], row["finish_reason"], row["frames"]) == ("completed", "length", 30 * true["stream"])
    assert result.requests(client="fast")[0]["traced"]


def test_sseclient_holds_no_more_of_a_long_stream_of_named_events_than_of_a_short_one(tmp_path):
    client = {"kind": "fast", "parser": "sseclient", "max_requests": 1}
    scenario = {"workload": {"endpoint": "messages", "output_tokens": 2000}, "clients": {"c": client}}
    (row,) = run(tmp_path, scenario | {"simulator": {"tokens_per_s": 5000}}, "--sim").requests()
    assert row["frames"] == 2000 and row["held_peak_bytes"] < 1000


def test_the_simulator_refuses_what_it_does_not_speak(tmp_path):
    done = slothound("run", "leak-hunt", "--sim", "--set", "workload.endpoint=ollama", "--out", tmp_path / "run")
    assert done.returncode == 3
    assert "The simulator speaks only chat, completions, completion, messages and responses" in done.stderr


@pytest.mark.parametrize(
    ("workload", "client", "words"),
    [
        *(({"endpoint": "embeddings"}, {"kind": kind}, "Make it buffered") for kind in ("fast", "lazy", "abandoning")),
        ({"endpoint": "rerank"}, {"kind": "buffered", "stream": True}, "answers in one piece"),
        ({"endpoint": "rerank", "turns": 2}, {"kind": "buffered"}, "holds no conversation"),
        ({"endpoint": "rerank", "body": {"documents": []}}, {"kind": "buffered"}, "is set by slothound"),
        ({"endpoint": "responses", "body": {"input": "a"}}, {"kind": "fast"}, "is set by slothound"),
        ({"endpoint": "ollama", "body": {"options": {"num_predict": 5}}}, {"kind": "fast"}, "workload.output_tokens"),
        ({"endpoint": "ollama"}, {"kind": "fast", "parser": "sseclient"}, "no server-sent events"),
        ({"inputs": 4}, {"kind": "buffered"}, "is for the endpoints embeddings and rerank"),
    ],
)
def test_a_client_that_its_api_cannot_have_is_refused(workload, client, words):
    with pytest.raises(ValidationError, match=words):
        Scenario.model_validate({"workload": workload, "clients": {"c": client}})
