import gzip
import json
from contextlib import suppress
from random import Random

import pytest

from slothound.protocol.answer import error_message
from slothound.protocol.dialects.openai_decoder import OpenAiAnswer
from slothound.protocol.errors import ProtocolError
from slothound.protocol.http import HttpResponse, Inflater
from slothound.protocol.request import Address
from slothound.protocol.sse import Event, SseFramer

TIMINGS = {"cache_n": 3, "prompt_n": 7, "prompt_ms": 50.0, "predicted_n": 2, "predicted_ms": 250.0}
USAGE = {"completion_tokens": 2, "prompt_tokens": 10}


def delta(**fields):
    return {"choices": [{"index": 0, "finish_reason": None, "delta": fields}]}


def sse(*frames):
    return b"".join(b"data: %b\n\n" % (b"[DONE]" if frame is None else json.dumps(frame).encode()) for frame in frames)


CHAT = sse(
    delta(role="assistant", content=None),
    {**delta(), "prompt_progress": {"processed": 5}},
    delta(content="a"),
    delta(content=" b"),
    {"choices": [{"finish_reason": "length", "delta": {}}]},
    {"choices": [], "usage": USAGE, "timings": TIMINGS},
    None,
)
COMPLETIONS = sse(
    {"choices": [{"text": "a", "finish_reason": None}]},
    {"choices": [{"text": " b", "finish_reason": None}]},
    {"choices": [{"text": "", "finish_reason": "length"}], "usage": USAGE, "timings": TIMINGS},
    None,
)
NATIVE = sse(
    {"content": "a", "stop": False, "tokens_predicted": 1, "tokens_evaluated": 10},
    {"content": " b", "stop": False, "tokens_predicted": 2, "tokens_evaluated": 10},
    {
        "content": "",
        "stop": True,
        "stop_type": "limit",
        "tokens_predicted": 2,
        "tokens_evaluated": 10,
        "timings": TIMINGS,
    },
)


def read(stream):
    answer = OpenAiAnswer(keep_text=True)
    return answer, sum(answer.take(event) for event in SseFramer().feed(stream))


@pytest.mark.parametrize("spaces", [b"", b" ", b"  "])
@pytest.mark.parametrize("stream", [CHAT, COMPLETIONS, NATIVE], ids=["chat", "completions", "completion"])
def test_each_dialect_gives_its_tokens_and_the_servers_counts(stream, spaces):
    answer, frames = read(stream.replace(b"data: ", b"data:" + spaces))
    assert (frames, answer.text, answer.done) == (2, ["a", " b"], True)
    assert (answer.output_tokens, answer.prompt_tokens, answer.cached_tokens) == (2, 10, 3)
    assert (answer.prefill_s, answer.decode_s) == (0.05, 0.25)


@pytest.mark.parametrize("stream", [CHAT, COMPLETIONS, NATIVE], ids=["chat", "completions", "completion"])
def test_no_prefix_of_a_stream_is_done(stream):
    assert not any(read(stream[:length])[0].done for length in range(len(stream)))


def test_reasoning_and_tool_calls_are_tokens_but_reasoning_is_no_answer():
    call = {"index": 0, "function": {"name": "f", "arguments": ""}}
    answer, frames = read(sse(delta(reasoning_content="hm"), delta(reasoning="hm"), delta(tool_calls=[call])))
    assert (frames, answer.reasoning_frames, answer.answering) == (3, 2, True)
    assert read(sse(delta(content=""), delta(tool_calls=[{"index": 0, "id": "x"}])))[1] == 0


@pytest.mark.parametrize(
    "stream",
    [
        sse({"error": {"code": 500, "message": "KV cache is full"}}),
        b'error: {"code": 500, "message": "KV cache is full"}\n\n' + sse(None),
        b"event: error\ndata: KV cache is full\n\n",
    ],
)
def test_an_error_inside_a_stream_carries_the_servers_message(stream):
    with pytest.raises(ProtocolError, match=r"^KV cache is full$"):
        read(sse(delta(content="a")) + stream)


@pytest.mark.parametrize(
    "data", ["{", "[1]", '"x"', '{"choices": 3}', '{"choices": [{"delta": {"content": 1}}]}', "[" * 10**5]
)
def test_what_is_no_answer_is_an_error(data):
    with pytest.raises(ProtocolError, match="not the JSON of an answer"):
        OpenAiAnswer().take(Event(data, len(data)))


def test_a_whole_body():
    answer = OpenAiAnswer()
    answer.take_whole(
        json.dumps({"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}], "usage": USAGE})
    )
    assert (answer.done, answer.output_tokens, answer.finish_reason) == (True, 2, "stop")
    for body in ("{}", "", "[DONE]", '{"choices": []}'):
        with pytest.raises(ProtocolError):
            OpenAiAnswer().take_whole(body)


def test_an_error_page_gives_its_words():
    assert error_message("<html><title>502\nBad Gateway</title>\x1b[2J</html>") == "502 Bad Gateway [2J"


def test_gzip_cannot_unpack_past_its_limit():
    assert Inflater(100).feed(gzip.compress(b"x" * 100)) == b"x" * 100
    with pytest.raises(ProtocolError, match="more than 100 bytes"):
        Inflater(100).feed(gzip.compress(b"x" * 10**7))


def test_an_interim_response_is_skipped():
    response = HttpResponse()
    response.feed(b"HTTP/1.1 103 Early Hints\r\n\r\n")
    assert (response.status, response.complete) == (None, False)
    response.feed(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    assert (response.status, response.complete, response.pieces) == (200, True, [b"ok"])


@pytest.mark.parametrize("seed", range(4))
def test_mutated_responses_raise_nothing_but_protocol_errors(seed):
    rng, finished = Random(seed), 0
    junk = [b"null", b"-1", b"1e999", b"9" * 5000, b"[]", b"{}", b'"\\ud800"', b"\xff", b"\r\n", b"\0", b"true", b""]
    for _ in range(1500):
        data = bytearray(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + rng.choice([CHAT, COMPLETIONS, NATIVE])
        )
        for _ in range(rng.randrange(3)):
            at = data.find(b": ", rng.randrange(len(data))) + 2 if rng.random() < 0.7 else rng.randrange(len(data))
            data[at : at + rng.randrange(6)] = rng.choice(junk)
        response = HttpResponse()
        with suppress(ProtocolError):
            response.feed(bytes(data))
            answer, _ = read(b"".join(response.pieces))
            finished += answer.done
            assert answer.output_tokens is None or 0 <= answer.output_tokens < 2**31
    assert finished > 400  # the unmutated third


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/completion"])
@pytest.mark.parametrize("root", ["http://localhost:8080", "https://example.test/team/llm", "http://[::1]:81"])
def test_a_url_means_the_same_however_it_ends(root, tail):
    assert Address.parse(root + tail).url == root
