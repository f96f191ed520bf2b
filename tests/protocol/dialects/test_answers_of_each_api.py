"""The answers of the Messages, Responses, Ollama, embeddings and rerank APIs, in their published shapes."""

import json

import pytest

from slothound.protocol.dialects import DIALECTS
from slothound.protocol.errors import ProtocolError
from slothound.protocol.ndjson import NdjsonFramer
from slothound.protocol.request import Address, RequestBuilder
from slothound.protocol.response import ResponseState, TimeLimits


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n"


def line(done=False, **fields):
    message = {key: fields.pop(key) for key in ("content", "thinking", "tool_calls") if key in fields}
    return json.dumps({"message": {"content": ""} | message, "done": done, **fields}, ensure_ascii=False) + "\n"


def block(kind, **delta):
    return event("content_block_delta", index=0, delta={"type": kind, **delta})


def start(**usage):
    return event("message_start", message={"type": "message", "content": [], "stop_reason": None, "usage": usage})


def stop(reason, **usage):
    return event("message_delta", delta={"stop_reason": reason}, usage=usage) + event("message_stop")


def ended(kind="completed", **response):
    return event(f"response.{kind}", response={"status": kind, "error": None, **response})


MESSAGE_USAGE = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 7}
RESPONSE_USAGE = {"input_tokens": 32, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 9}
OLLAMA_END = {"prompt_eval_count": 32, "prompt_eval_cached_count": 20, "eval_count": 9, "done_reason": "stop"}
OLLAMA_END |= {"prompt_eval_duration": 250_000_000, "eval_duration": 1_500_000_000}
CALL = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": '{"p": 1}'}
OUTPUT = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
    {"type": "message", "content": [{"type": "output_text", "text": "é ✓", "annotations": []}]},
    CALL,
]
# Each has one frame of reasoning, two of text, and two of a tool call.
STREAMS = {
    "messages": start(**MESSAGE_USAGE, output_tokens=1)
    + event("content_block_start", index=0, content_block={"type": "thinking", "thinking": ""})
    + block("thinking_delta", thinking="hm")
    + block("signature_delta", signature="abc")
    + event("ping")
    + block("text_delta", text="é")
    + block("text_delta", text=" ✓")
    + event("content_block_start", index=2, content_block={"type": "tool_use", "id": "c", "name": "ls", "input": {}})
    + block("input_json_delta", partial_json="")
    + block("input_json_delta", partial_json='{"p": 1}')
    + event("an_event_of_the_future", index=2)
    + stop("tool_use", output_tokens=9),
    "responses": event("response.created", response={"status": "in_progress", "output": [], "usage": None})
    + event("response.reasoning_text.delta", delta="hm")
    + event("response.output_text.delta", delta="é")
    + event("response.output_text.delta", delta=" ✓")
    + event("response.output_text.done", text="é ✓")
    + event("response.output_item.added", item=CALL | {"arguments": ""})
    + event("response.function_call_arguments.delta", delta='{"p": 1}')
    + event("response.output_item.done", item=CALL)
    + ended(output=OUTPUT, usage=RESPONSE_USAGE),
    "ollama": line(thinking="hm")
    + line(content="é")
    + "\n"
    + line(content=" ✓")
    + line(tool_calls=[{"function": {"name": "ls", "arguments": {"p": 1}}}]) * 2
    + line(done=True, **OLLAMA_END),
}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "ls", "input": {"p": 1}}
WHOLE = {
    "messages": {
        "type": "message",
        "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "é ✓"}, TOOL_USE],
        "stop_reason": "tool_use",
        "usage": MESSAGE_USAGE | {"output_tokens": 9},
    },
    "responses": {"object": "response", "status": "completed", "output": OUTPUT, "usage": RESPONSE_USAGE},
    "ollama": json.loads(line(done=True, content="é ✓", thinking="hm", **OLLAMA_END)),
}
TEXT = {"messages": block("text_delta", text="a"), "responses": event("response.output_text.delta", delta="a")}
TEXT["ollama"] = line(content="a")


def received(endpoint, body, cuts=(), *, status=200, kind=None, inputs=1, asked=50, **options):
    """`body` is the text of a stream, or the JSON of a whole answer. It is read in pieces that end at `cuts`."""
    dialect, streams = DIALECTS[endpoint], isinstance(body, str)
    given = {"model": None, "stream": streams, "ignore_eos": False, "headers": {}, "extra": {}} | options
    answer = RequestBuilder(Address.parse("http://localhost"), dialect, **given).answer([{}] * inputs, keep_text=True)
    response = ResponseState(dialect.framer(), answer, asked, TimeLimits(), 0)
    data = (body if streams else json.dumps(body, ensure_ascii=False)).encode()
    kind = kind or (dialect.framer.content_type if streams else "application/json")
    response.receive(f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}\r\n\r\n".encode(), 0)
    for begin, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        if response.ending is None:
            response.receive(data[begin:end], 1)
    return response


def splits(body):
    size = len((body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode())
    return [(), range(1, size), *([cut] for cut in range(1, size))]


def counts(response):
    return response.answer.prompt_tokens, response.answer.cached_tokens, response.answer.output_tokens


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("endpoint", STREAMS)
def test_a_stream_gives_the_same_answer_at_every_split(endpoint, newline):
    body = STREAMS[endpoint].replace("\n", newline)
    frame_ends = [len(body[: at + 1].encode()) for at in range(len(body) - 1) if body[at] == "\n" != body[at + 1]]
    for cuts in (*splits(body), [at for at in frame_ends if not body.encode()[at:].startswith(b"data")]):
        response = received(endpoint, body, cuts)
        assert (response.ending.outcome, len(response.token_times), counts(response)) == ("completed", 5, (32, 20, 9))
        assert (response.answer.text, response.answer.reasoning_frames) == (["é", " ✓"], 1)


@pytest.mark.parametrize("endpoint", WHOLE)
def test_a_whole_answer_at_every_split(endpoint):
    for cuts in splits(WHOLE[endpoint]):
        response = received(endpoint, WHOLE[endpoint], cuts)
        assert (response.ending.outcome, response.answer.text, counts(response)) == ("completed", ["é ✓"], (32, 20, 9))


@pytest.mark.parametrize("endpoint", STREAMS)
def test_a_stream_that_lacks_its_end_is_truncated(endpoint):
    body = STREAMS[endpoint]
    last = body.index("event: message_delta") if endpoint == "messages" else len(body) - 1
    assert {received(endpoint, body[:size]).ending.outcome for size in range(1, last)} == {"truncated"}


@pytest.mark.parametrize("endpoint", ["messages", "responses"])
def test_a_gateway_may_drop_the_event_names_and_add_done(endpoint):
    lines = [each for each in STREAMS[endpoint].split("\n") if not each.startswith("event:")]
    response = received(endpoint, "\n".join(lines) + "data: [DONE]\n\n")
    assert (response.ending.outcome, len(response.token_times)) == ("completed", 5)


@pytest.mark.parametrize(
    ("endpoint", "failure"),
    [
        ("messages", event("error", error={"type": "overloaded_error", "message": "no memory"})),
        ("messages", 'data: {"type": "error", "error": {"message": "no memory"}}\n\n'),
        ("messages", 'event: error\ndata: {"code": 500, "message": "no memory", "type": "server_error"}\n\n'),
        ("responses", event("error", code="server_error", message="no memory")),
        ("responses", 'data: {"type": "error", "message": "no memory"}\n\n'),
        ("responses", 'data: {"error": {"code": 500, "message": "no memory"}}\n\n'),
        ("responses", ended("failed", error={"code": "server_error", "message": "no memory"})),
        ("ollama", '{"error": "no memory"}\n'),
    ],
)
def test_an_error_inside_a_stream_has_the_servers_words(endpoint, failure):
    for cuts in splits(body := TEXT[endpoint] + failure):
        assert received(endpoint, body, cuts).ending[1:] == ("server_error", None, "no memory")


@pytest.mark.parametrize(
    ("endpoint", "status", "body", "outcome"),
    [
        ("messages", 529, {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}, "rejected"),
        ("responses", 429, {"error": {"message": "busy", "code": None}}, "rejected"),
        ("ollama", 503, {"error": "busy"}, "rejected"),
        ("rerank", 500, {"error": {"message": "busy"}}, "server_error"),
    ],
)
def test_an_error_before_a_stream(endpoint, status, body, outcome):
    assert received(endpoint, body, status=status).ending[1:] == (outcome, None, f"HTTP {status}: busy")


@pytest.mark.parametrize(
    ("endpoint", "end", "reason"),
    [
        ("messages", stop("end_turn", output_tokens=1), "stop"),
        ("messages", stop("max_tokens", output_tokens=1), "length"),
        ("messages", stop("end_turn", output_tokens=50), "length"),
        ("messages", stop("tool_use"), "tool_calls"),
        ("messages", stop("refusal"), "content_filter"),
        ("responses", ended(usage={"output_tokens": 49}), "stop"),
        ("responses", ended(usage={"output_tokens": 50}), "length"),
        ("responses", ended("incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        ("responses", ended("incomplete", incomplete_details={"reason": "content_filter"}), "content_filter"),
        ("responses", event("response.output_item.added", item=CALL) + ended(output=[CALL]), "tool_calls"),
        ("ollama", line(done=True, done_reason="length"), "length"),
    ],
)
def test_endings_are_put_in_the_chat_apis_words(endpoint, end, reason):
    response = received(endpoint, TEXT[endpoint] + end)
    assert (response.ending.outcome, response.answer.finish_reason) == ("completed", reason)


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        ("messages", start(input_tokens=3) + stop("end_turn", output_tokens=20)),
        ("messages", {"content": [], "stop_reason": "end_turn"}),
        ("messages", "data: [1]\n\n"),
        ("responses", TEXT["responses"] + ended("failed")),
        ("responses", TEXT["responses"] + event("response.completed", response={"status": "cancelled"})),
        ("responses", {"status": "queued", "output": []}),
        ("responses", {"choices": []}),
        ("ollama", line(done=True, done_reason="load")),
        ("ollama", {"choices": []}),
        ("ollama", "not json\n"),
    ],
)
def test_what_is_no_answer_is_an_error(endpoint, body):
    assert received(endpoint, body).ending.outcome == "server_error"


@pytest.mark.parametrize(
    ("opening", "closing", "expected"),
    [
        ({"input_tokens": 4, "output_tokens": 0}, {"input_tokens": 12, "output_tokens": 2}, (12, None, 2)),
        ({"input_tokens": 0, "cache_read_input_tokens": 0}, {"input_tokens": 12, "output_tokens": 2}, (12, None, 2)),
        ({"input_tokens": 33}, {"input_tokens": 3, "cache_read_input_tokens": 30, "output_tokens": 2}, (33, 30, 2)),
        ({"input_tokens": 33, "cache_read_input_tokens": 0}, {"output_tokens": 2}, (33, 0, 2)),
        (
            {"input_tokens": 3, "cache_read_input_tokens": 30},
            {"input_tokens": 3, "cache_read_input_tokens": None},
            (33, 30, None),
        ),
        ({"input_tokens": 0, "output_tokens": 1}, {}, (None, None, None)),
    ],
)
def test_a_messages_last_counts_stand_and_placeholders_do_not(opening, closing, expected):
    assert counts(received("messages", start(**opening) + TEXT["messages"] + stop("end_turn", **closing))) == expected


def test_server_timings_are_in_seconds():
    timed = event("response.completed", response={}, timings={"prompt_ms": 250, "predicted_ms": 1500})
    for answer in (
        received("ollama", STREAMS["ollama"]).answer,
        received("responses", TEXT["responses"] + timed).answer,
    ):
        assert (answer.prefill_s, answer.decode_s) == (0.25, 1.5)


def test_a_stream_of_lines_under_another_content_type_is_still_read():
    response = received("ollama", STREAMS["ollama"], kind="application/json")
    assert (response.ending.outcome, response.answer.text, counts(response)) == ("completed", ["é", " ✓"], (32, 20, 9))


def test_a_whole_answer_that_is_not_done_is_truncated():
    assert received("ollama", json.loads(line(content="a"))).ending.outcome == "truncated"


def test_an_endless_line_is_refused():
    framer = NdjsonFramer(100)
    assert (framer.feed(b"x" * 60), framer.held_bytes) == ([], 60)
    with pytest.raises(ProtocolError, match="larger than 100 bytes"):
        framer.feed(b"x" * 60)


VECTORS = [{"index": 0, "embedding": [0.5, -1e-3]}, {"index": 1, "embedding": "AAAAPw=="}]
SCORES = [{"index": 1, "relevance_score": 0}, {"index": 0, "relevance_score": -0.7}]


@pytest.mark.parametrize(
    ("endpoint", "body", "prompt_tokens"),
    [
        ("embeddings", {"object": "list", "data": VECTORS, "usage": {"prompt_tokens": 8, "total_tokens": 8}}, 8),
        ("embeddings", {"data": VECTORS, "usage": {"prompt_tokens": 0, "total_tokens": 0}}, None),
        ("rerank", {"results": SCORES, "usage": {"total_tokens": 8}}, 8),
        ("rerank", {"results": SCORES, "meta": {"tokens": {"input_tokens": 8}}}, 8),
        ("rerank", [{"index": 0, "score": 0.1}, {"index": 1, "score": 0.2}], None),
    ],
)
def test_embeddings_and_scores_have_no_output_tokens(endpoint, body, prompt_tokens):
    for cuts in splits(body):
        response = received(endpoint, body, cuts, inputs=2, asked=0)
        assert (response.ending.outcome, counts(response)) == ("completed", (prompt_tokens, None, None))


@pytest.mark.parametrize(
    ("body", "extra", "error"),
    [
        ({"results": SCORES}, {}, "the answer has 2 of the 3 results asked for"),
        ({"results": SCORES}, {"top_n": 2}, None),
        ({"data": [{"embedding": []}] * 3}, {}, "the answer holds no embedding and no score"),
        ({"error": "no memory"}, {}, "no memory"),
    ],
)
def test_every_input_must_have_its_result(body, extra, error):
    found = received("rerank", body, inputs=3, asked=0, extra=extra).ending.error
    assert (found and found.partition(":")[0]) == error


def test_many_large_embeddings_are_not_taken_for_an_endless_body():
    body = {"data": [{"embedding": [-0.019062317907810211] * 4096}] * 128}
    assert received("embeddings", body, inputs=128, asked=0).ending.outcome == "completed"
