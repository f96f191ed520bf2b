"""The simulator's HTTP surface. The expected shapes are those of llama-server build 9222."""

import http.client
import json
from urllib.parse import urlsplit

import pytest
import requests

from simulator.raw_client import CHAT, chat, connect, events, get, metric, post, read_all, send, wait_until, words
from support.sim import simulator

QUICK = {"tokens_per_s": 5000, "prefill_tokens_per_s": 1e6}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with simulator(tmp_path_factory.mktemp("sim"), parallel=2, ctx_size=400, **QUICK) as sim:
        yield sim.url


def test_it_says_that_it_is_simulated(url):
    props = get(url, "/props").json()
    assert (props["simulated"], props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (True, 2, 200)
    assert "simulated" in get(url, "/v1/models").json()["data"][0]["id"]
    assert get(url, "/health").json() == {"status": "ok"}


def test_a_chat_stream_has_role_tokens_finish_usage_and_done(url):
    asked = chat(max_tokens=20, stream=True, stream_options={"include_usage": True})
    role, *tokens, finish, usage, done = events(post(url, asked))
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": None}
    assert len(tokens) == usage["usage"]["completion_tokens"] == usage["timings"]["predicted_n"] == 20
    assert (finish["choices"][0]["finish_reason"], usage["choices"], done) == ("length", [], "[DONE]")
    whole = post(url, chat(max_tokens=20)).json()["choices"][0]["message"]["content"]
    assert "".join(token["choices"][0]["delta"]["content"] for token in tokens) == whole


def test_timings_ride_on_the_finish_frame_when_usage_is_not_asked_for(url):
    last = events(post(url, chat(max_tokens=2, stream=True)))[-2]
    assert "usage" not in last
    assert last["timings"]["predicted_n"] == 2


def test_text_completions(url):
    asked = {"prompt": "one two three", "max_tokens": 4}
    *tokens, last, done = events(post(url, asked | {"stream": True}, "/v1/completions"))
    assert (len(tokens), last["usage"]["prompt_tokens"], done) == (4, 4, "[DONE]")
    whole = post(url, asked, "/v1/completions").json()
    assert whole["choices"][0]["text"] == "".join(token["choices"][0]["text"] for token in tokens)


def test_the_native_stream_ends_with_stop_and_no_done(url):
    *tokens, last = events(post(url, {"prompt": [5, 6, 7], "n_predict": 3, "stream": True}, "/completion"))
    assert [(token["stop"], token["tokens_predicted"]) for token in tokens] == [(False, 1), (False, 2), (False, 3)]
    assert (last["stop"], last["content"], last["tokens_evaluated"]) == (True, "", 3)
    assert post(url, {"tokens": tokens[0]["tokens"]}, "/detokenize").json()["content"] == tokens[0]["content"]


def test_tokenize_round_trips_and_agrees_with_usage(url):
    text = "naïve  café\nau lait "
    tokens = post(url, {"content": text}, "/tokenize").json()["tokens"]
    assert len(tokens) == 5
    assert post(url, {"tokens": tokens}, "/detokenize").json()["content"] == text
    asked = chat(words(30), max_tokens=1)
    prompt = post(url, asked, "/apply-template").json()["prompt"]
    counted = post(url, {"content": prompt, "add_special": True}, "/tokenize").json()["tokens"]
    assert len(counted) == post(url, asked).json()["usage"]["prompt_tokens"] == 33


def test_the_prompt_cache_serves_a_shared_prefix_and_a_conversation(url):
    def cached(asked):
        answer = post(url, asked | {"max_tokens": 10}).json()
        assert answer["timings"]["cache_n"] == answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        return answer["timings"]["cache_n"], answer["choices"][0]["message"]

    shared = words(50, "shared")
    assert cached(chat(f"{shared} a"))[0] <= 2
    assert cached(chat(words(50, "other")))[0] <= 2
    assert cached(chat(f"{shared} b"))[0] == 52
    assert cached(chat(f"{shared} b"))[0] == 53
    count, reply = cached(chat(f"{shared} b", cache_prompt=False))
    assert count == 0
    turns = [*chat(f"{shared} b")["messages"], reply, *chat("go on")["messages"]]
    assert cached({"messages": turns})[0] == 54 + 9


def test_the_context_bounds_prompt_and_answer(url):
    refused = post(url, chat(words(197), stream=True))
    error = refused.json()["error"]
    assert (refused.status_code, error["type"]) == (400, "exceed_context_size_error")
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (200, 200)
    assert post(url, chat(words(190))).json()["usage"]["total_tokens"] == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"{}", b'{"messages": 3}', b'{"prompt": "\xff"}', b"[" * 100_000])
def test_a_bad_body_gets_400(url, body):
    response = requests.post(url + CHAT, data=body, timeout=30)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_bytes_that_are_not_http_get_400(url):
    sock = connect(url)
    sock.sendall(b"\x16\x03\x01 hello")
    assert read_all(sock).startswith(b"HTTP/1.1 400")
    assert get(url, "/nothing").status_code == 404


def test_a_connection_serves_a_hundred_requests(url):
    connection, closes = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30), []
    for index in range(100):
        connection.request("POST", CHAT, json.dumps(chat(max_tokens=1, stream=index % 2 == 0)))
        response = connection.getresponse()
        assert b"length" in response.read()
        closes.append(response.will_close)
    assert closes == [False] * 99 + [True]


def test_slots_keep_the_last_task_and_its_count_into_the_next_prefill(tmp_path):
    with simulator(tmp_path, parallel=2, tokens_per_s=5000, prefill_tokens_per_s=1000, ctx_size=200_000) as sim:
        post(sim.url, chat("same", max_tokens=7, seed=-2))
        unused, used = get(sim.url, "/slots").json()
        assert "params" not in unused
        assert (used["is_processing"], used["params"]["seed"]) == (False, 2**32 - 2)
        post(sim.url, {"prompt": words(20), "n_predict": 7}, "/completion")
        with send(sim.url, text=words(90_000, "long"), seed=5, stream=True) as sock:
            (busy,) = wait_until(lambda: [slot for slot in get(sim.url, "/slots").json() if slot["is_processing"]])
            assert (busy["params"]["seed"], busy["next_token"][0]["n_decoded"]) == (5, 7)
            sock.setblocking(False)
            with pytest.raises(BlockingIOError):  # the headers come with the first token
                sock.recv(1)
        assert metric(sim.url, "tokens_predicted_total") == 14


def test_the_key_guards_all_but_health_and_models(tmp_path):
    with simulator(tmp_path, api_key="sesame", slots=False, metrics=False) as sim:
        key = {"headers": {"Authorization": "Bearer sesame"}}
        paths = ["/health", "/v1/models", "/props", "/slots", "/metrics"]
        assert [get(sim.url, path).status_code for path in paths] == [200, 200, 401, 401, 401]
        assert [get(sim.url, path, **key).status_code for path in paths] == [200, 200, 200, 501, 501]
        assert post(sim.url, chat(seed=1), headers={"Authorization": "Bearer no"}).status_code == 401
        assert post(sim.url, chat(seed=2, max_tokens=1), **key).status_code == 200
    assert [(row["seed"], row["ending"]) for row in sim.truth()] == [(1, "invalid"), (2, "completed")]


def test_reasoning_comes_before_the_answer(tmp_path):
    with simulator(tmp_path, reasoning_tokens=3, **QUICK) as sim:
        tokens = events(post(sim.url, chat(max_tokens=5, stream=True)))[1:6]
        message = post(sim.url, chat(max_tokens=5)).json()["choices"][0]["message"]
    assert [next(iter(token["choices"][0]["delta"])) for token in tokens] == ["reasoning_content"] * 3 + ["content"] * 2
    assert (len(message["reasoning_content"].split()), len(message["content"].split())) == (3, 2)
