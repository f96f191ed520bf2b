"""One conversation with tools, as each API's published spec spells it; and request ids where there is no seed."""

import struct

import pytest

from protocol.dialects.test_dialects import builder
from slothound.protocol.request import ApiSupport
from slothound.protocol.sampling_ids import SamplingIdReader

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "ls", "description": "Lists.", "parameters": SCHEMA}}]
IMAGE = "data:image/png;base64,AAAA"
CALLS = [
    {"id": "a", "type": "function", "function": {"name": "ls", "arguments": '{"path": "."}'}},
    {"id": "b", "type": "function", "function": {"name": "ls", "arguments": "{broken"}},
]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": IMAGE}}],
    },
    {"role": "assistant", "content": None, "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": "x"},
    {"role": "tool", "tool_call_id": "b", "content": "y"},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "More."},
]
LLAMA = ApiSupport({"top_p": 0.95, "temperature": 0.8, "top_k": 40, "ignore_eos": 0})
GATEWAY = ApiSupport(LLAMA.defaults, heeds_extensions=False)


def test_chat_sends_it_as_it_is_and_completions_send_no_tools():
    body = builder("chat").fields(HISTORY, 5, 7, TOOLS)
    assert (body["messages"], body["tools"]) == (HISTORY, TOOLS)
    assert "tools" not in builder("completions").fields(HISTORY, 5, 7, TOOLS)


def test_messages():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    uses = [{"id": "a", "input": {"path": "."}}, {"id": "b", "input": {"arguments": "{broken"}}]
    results = [{"tool_use_id": "a", "content": "x"}, {"tool_use_id": "b", "content": "y"}]
    built = builder("messages")
    assert built.fields(HISTORY, 5, 7, TOOLS) == {
        "model": "m",
        "max_tokens": 5,
        "stream": True,
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
            {"role": "assistant", "content": [{"type": "tool_use", "name": "ls", **use} for use in uses]},
            {"role": "user", "content": [{"type": "tool_result", **result} for result in results]},
            *HISTORY[-2:],
        ],
        "tools": [{"name": "ls", "description": "Lists.", "input_schema": SCHEMA}],
    }
    assert (built.headers["X-Api-Key"], built.headers["Anthropic-Version"]) == ("k", "2023-06-01")
    assert builder("messages", api_key="").headers.keys() & {"X-Api-Key", "Anthropic-Version"} == {"Anthropic-Version"}


def test_responses():
    parts = [{"type": "input_text", "text": "Look."}, {"type": "input_image", "image_url": IMAGE, "detail": "auto"}]
    assert builder("responses").fields(HISTORY, 5, 7, TOOLS) == {
        "model": "m",
        "max_output_tokens": 5,
        "stream": True,
        "seed": 7,
        "ignore_eos": True,
        "input": [
            {"type": "message", "role": "system", "content": "Be brief."},
            {"type": "message", "role": "user", "content": parts},
            {"type": "function_call", "call_id": "a", "name": "ls", "arguments": '{"path": "."}'},
            {"type": "function_call", "call_id": "b", "name": "ls", "arguments": "{broken"},
            {"type": "function_call_output", "call_id": "a", "output": "x"},
            {"type": "function_call_output", "call_id": "b", "output": "y"},
            {"type": "message", "role": "assistant", "content": "Done."},
            {"type": "message", "role": "user", "content": "More."},
        ],
        "tools": [{"type": "function", "name": "ls", "description": "Lists.", "parameters": SCHEMA, "strict": False}],
    }


def test_ollama():
    arguments = {"a": {"path": "."}, "b": {"arguments": "{broken"}}
    calls = [{"id": key, "function": {"name": "ls", "arguments": value}} for key, value in arguments.items()]
    built = builder("ollama", extra={"options": {"num_ctx": 512}, "temperature": 0, "think": False})
    assert built.fields(HISTORY, 5, 7, TOOLS) == {
        "model": "m",
        "stream": True,
        "think": False,
        "options": {"num_predict": 5, "seed": 7, "num_ctx": 512, "temperature": 0},
        "messages": [
            HISTORY[0],
            {"role": "user", "content": "Look.", "images": ["AAAA"]},
            {"role": "assistant", "content": "", "tool_calls": calls},
            *({**result, "tool_name": "ls"} for result in HISTORY[3:5]),
            *HISTORY[-2:],
        ],
        "tools": TOOLS,
    }
    assert built.headers["Accept"] == "application/x-ndjson"
    assert not builder("ollama", extra={"options": {"seed": 1}}).sends_id(7)


@pytest.mark.parametrize("endpoint", ["completions", "messages", "responses", "ollama", "embeddings"])
def test_an_odd_message_of_a_prompt_file_is_still_sent(endpoint):
    content = ["loose text", {"type": "image_url", "image_url": 5}, {"type": "text", "text": None}]
    odd = [{"role": "assistant", "tool_calls": each} for each in ("x", [None, {"function": "f"}])]
    odd += [{"role": "tool", "tool_call_id": [], "content": []}, {"role": "user", "content": content}]
    assert b"loose text" in builder(endpoint).body(odd, 5, 7, [{"type": "web_search"}, {"function": "f"}])


def test_embeddings_and_rerank():
    inputs = [{"role": "user", "content": text} for text in "ab"]
    assert builder("embeddings", stream=False).fields(inputs, 0, 7) == {"model": "m", "input": ["a", "b"]}
    reranked = builder("rerank", stream=False, extra={"query": "q"}).fields(inputs, 0, 7)
    assert reranked == {"model": "m", "query": "q", "documents": ["a", "b"]}


@pytest.mark.parametrize(
    ("endpoint", "support", "fixed"),
    [
        ("messages", LLAMA, False),
        ("messages", ApiSupport({"ignore_eos": 1}), True),
        ("responses", LLAMA, True),
        ("responses", GATEWAY, False),
        ("ollama", LLAMA, False),
    ],
)
def test_the_length_is_fixed_only_where_the_server_is_known_to_go_on(endpoint, support, fixed):
    assert builder(endpoint, support=support).fixes_length is fixed


def test_a_length_field_that_the_api_drops_fixes_nothing():
    assert not builder("messages", support=LLAMA, extra={"ignore_eos": True}).fixes_length


def in_a_slot(body, defaults):
    """As llama-server keeps them."""
    return [struct.unpack("f", struct.pack("f", (defaults | body)[name]))[0] for name in ("top_p", "temperature")]


@pytest.mark.parametrize(
    ("extra", "defaults"),
    [
        ({}, {}),
        ({}, {"top_p": 1.0, "temperature": 1.0}),
        ({"temperature": 0}, {}),
        ({"top_p": 0.9}, {}),
        ({}, {"temperature": 0}),
    ],
)
def test_every_id_comes_back_and_sampling_stays_as_it_was(extra, defaults):
    defaults, first, reader = LLAMA.defaults | defaults, 2**31 - 70_000, SamplingIdReader()
    built = builder("messages", support=ApiSupport(defaults), extra=extra, first_id=first)
    reader.expect(first)
    for request_id in range(first, first + 2**16):
        body = built.fields([], 5, request_id)
        top_p, temperature = in_a_slot(body, defaults)
        assert reader.read(request_id, top_p, temperature) == request_id
        wanted = defaults | extra
        assert abs(top_p - wanted["top_p"]) <= 0.02 * top_p and top_p <= 1
        assert abs(temperature - wanted["temperature"]) <= 0.02 * temperature
    assert body.items() >= extra.items()
    assert built.sends_id(first + 2**16) is (not extra and defaults["temperature"] > 0)


@pytest.mark.parametrize(
    ("support", "extra"),
    [
        (ApiSupport(), {}),
        (LLAMA, {"temperature": 0.7, "top_p": 0.9}),
        (LLAMA, {"temperature": None, "top_p": None}),
        (LLAMA, {"temperature": 1 / 3}),
        (ApiSupport({"top_p": 1.0, "temperature": 0, "top_k": 0}), {}),
    ],
)
def test_with_no_field_to_spare_no_id_is_sent(support, extra):
    built = builder("messages", support=support, extra=extra)
    sampling = {name: value for name, value in built.fields([], 5, 7).items() if name in ("top_p", "temperature")}
    assert (built.sends_id(7), sampling) == (False, {name: value for name, value in extra.items() if value})


def test_responses_use_the_seed_where_it_arrives_and_sampling_fields_behind_a_gateway():
    sent = [builder("responses", support=each).fields([], 5, 7).keys() & {"seed", "top_p"} for each in (LLAMA, GATEWAY)]
    assert sent == [{"seed"}, {"top_p"}]


def test_other_peoples_values_and_an_earlier_attempts_task_are_not_taken_for_this_attempts():
    reader, body = SamplingIdReader(), builder("messages", support=LLAMA, extra={"top_p": 1}).fields([], 5, 1005)
    assert reader.read(1, *in_a_slot({"temperature": 0.7}, LLAMA.defaults)) is None
    reader.expect(1000)
    assert reader.read(2, *in_a_slot(body, {})) == 1005
    reader.expect(1000 + 2**16)
    assert [reader.read(task, *in_a_slot(body, {})) for task in (2, 3)] == [1005, 1005 + 2**16]
