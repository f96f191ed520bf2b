"""Whether a whole answer is the one that was asked for, streamed and buffered, at each endpoint."""

import json

import pytest

from slothound.protocol.dialects.openai_decoder import OpenAiAnswer
from slothound.protocol.errors import ProtocolError
from slothound.protocol.retry_after import retry_after_s
from slothound.protocol.sse import Event

CALL = {"name": "look_up", "arguments": "{}"}


def chat(finish_reason=None, usage=None, key="delta", **fields):
    return {"choices": [{key: fields, "finish_reason": finish_reason}], "usage": usage}


def used(tokens, prompt=10):
    return {"completion_tokens": tokens, "prompt_tokens": prompt}


def concluded(*chunks, asked=50):
    answer = OpenAiAnswer(keep_text=True)
    frames = sum(answer.take(Event(json.dumps(chunk), 0)) for chunk in chunks)
    answer.conclude(asked, frames)
    return answer


SHAPES = {
    "chat, streamed": lambda text, reason, tokens: [chat(content=text), chat(reason, used(tokens))],
    "chat, whole": lambda text, reason, tokens: [chat(reason, used(tokens), "message", content=text)],
    "completions": lambda text, reason, tokens: [
        {"choices": [{"text": text, "finish_reason": reason}], "usage": used(tokens)}
    ],
    "completion": lambda text, reason, tokens: [
        {"content": text, "stop": True, "stop_type": reason.replace("length", "limit"), "tokens_predicted": tokens}
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("text", "reason", "tokens", "asked"),
    [
        ("", "stop", None, 50),
        (None, "length", 50, 50),
        ("", "content_filter", 0, 50),
        ("\n\n", "stop", 1, 50),
        (" ", "length", 50, 50),
        ("", "stop", None, 1),
        ("", "length", 0, 1),
    ],
)
def test_an_empty_answer_is_a_failure(shape, text, reason, tokens, asked):
    with pytest.raises(ProtocolError, match="the answer is empty"):
        concluded(*SHAPES[shape](text, reason, tokens), asked=asked)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("text", "reason", "tokens", "asked"),
    [
        ("", "length", 1, 1),  # the first byte of a character
        ("\n" * 50, "length", 50, 50),
        ("No.", "stop", 2, 50),
        ("As I was", "content_filter", 3, 50),
        ("la la la", "repetition", 3, 50),
    ],
)
def test_these_are_answers(shape, text, reason, tokens, asked):
    answer = concluded(*SHAPES[shape](text, reason, tokens), asked=asked)
    assert answer.output_tokens == tokens
    assert answer.finish_reason in (reason, "limit")


@pytest.mark.parametrize("content", [None, "\n", []])
@pytest.mark.parametrize(
    "fields", [{"reasoning_content": "hm"}, {"tool_calls": [{"function": CALL}]}, {"function_call": CALL}]
)
def test_reasoning_or_a_tool_call_is_enough(content, fields):
    assert concluded(chat("stop", key="message", content=content, **fields)).chars


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reason", ["error", "abort", "ERROR", "network_error", "insufficient_system_resource"])
def test_a_finish_that_means_failure_is_one(shape, reason):
    with pytest.raises(ProtocolError, match=f"finish_reason {reason}$"):
        concluded(*SHAPES[shape]("half of it", reason, 25))


@pytest.mark.parametrize("kept", [lambda said: said, lambda said: {"provider_specific_fields": said}])
def test_a_gateway_cannot_hide_it_behind_stop(kept):
    def whole(native):
        choice = {"message": {"content": "half"}, "finish_reason": "stop"}
        return {"choices": [choice | kept({"native_finish_reason": native})]}

    assert concluded(whole("end_turn")).finish_reason == "stop"
    with pytest.raises(ProtocolError, match="finish_reason abort"):
        concluded(whole("abort"))


def test_content_may_be_a_list_of_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    parts = [
        {"type": "text", "text": "a"},
        {"type": "image_url", "image_url": {}},
        {"type": "output_text", "text": "b"},
    ]
    answer = concluded(chat(content=[thinking]), chat(content=parts), chat(content=["c"]), chat("stop"))
    assert (answer.text, answer.reasoning_frames, answer.chars) == (["ab", "c"], 1, 5)
    with pytest.raises(ProtocolError, match="the answer is empty"):
        concluded(chat("stop", content=[{"type": "text", "text": ""}]))


@pytest.mark.parametrize(
    ("usages", "counts"),
    [
        ([used(2), used(4), used(6), None], (6, 10)),
        ([None, None, used(6), None], (6, 10)),
        ([used(2), used(4), used(6), used(7)], (7, 10)),
        ([used(1), used(1), used(1), None], (None, 10)),
        ([used(0), None, None, None], (None, 10)),
        ([None, None, None, used(0, prompt=0)], (None, None)),
    ],
    ids=["running", "before the finish", "running and last", "each frame's own", "only at the start", "zeros"],
)
def test_usage_counts_wherever_it_comes_if_it_can_be_the_total(usages, counts):
    answer = concluded(*(chat(usage=usage, content="two words") for usage in usages[:3]), chat("stop", usages[3]))
    assert (answer.output_tokens, answer.prompt_tokens) == counts


NOW = 784111777  # Sun, 06 Nov 1994 08:49:37 GMT


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({}, 0),
        ({"retry-after": " 3 "}, 3),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:42 GMT"}, 5),
        ({"retry-after": "Sunday, 06-Nov-94 08:49:42 GMT"}, 5),
        ({"retry-after": "Sun Nov  6 08:49:42 1994"}, 5),
        ({"retry-after": "Sun, 06 Nov 1994 07:00:09 GMT", "date": "Sun, 06 Nov 1994 07:00:00 GMT"}, 9),
        ({"retry-after": "Sun, 06 Nov 1994 08:00:00 GMT"}, 0),
        *(({"retry-after": junk}, 0) for junk in ("soon", "-1", "nan", "inf", "Sun, 99 Nov 99999 08:00:00 GMT")),
    ],
)
def test_retry_after(headers, wait_s):
    assert retry_after_s(headers, NOW) == wait_s
