"""A response's state, from plain bytes and made-up times."""

import gzip
import subprocess
import sys
from typing import get_args

import pytest

from slothound.protocol.dialects import DIALECTS
from slothound.protocol.response import ResponseOutcome, ResponseState, TimeLimits
from slothound.records.types import Outcome
from support.scripted import finish, frame, token

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
ROLE, PING, END = frame({"choices": [{"delta": {"role": "assistant"}}]}), b":\n\n", b"0\r\n\r\n"
WHOLE = b'{"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 2}}'


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def plain(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def received(*reads, joins=False, **limits):
    """It began at 0 and was sent at 0.5. The reads come at 1, 2, 3 and so on."""
    chat = DIALECTS["chat"]
    response = ResponseState(chat.framer(), chat.decoder(keep_text=True), 10, TimeLimits(**limits), 0, joins, 0.5)
    for at, data in enumerate(reads, 1):
        response.receive(data, at)
    return response


def test_each_token_is_dated_by_the_read_that_brought_it():
    response = received(HEAD, chunk(ROLE), chunk(token("a") + token("bc")), chunk(PING), chunk(token("d")))
    assert (response.answered_at, response.token_times, response.first_read_chars) == (1, [3, 3, 5], 3)
    assert response.ending is None
    assert response.receive(chunk(finish(3)), 6)
    assert response.ending == (6, "completed", None, None)
    assert (response.answer.output_tokens, response.parsed_at_end) == (3, False)


@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
@pytest.mark.parametrize("compressed", [False, True])
def test_any_split_gives_the_same_answer(size, compressed):
    body = ROLE + token("é") + token("b") + finish(2)
    head = HEAD.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n") if compressed else HEAD
    data = head + chunk(gzip.compress(body) if compressed else body) + END
    response = received(*(data[start : start + size] for start in range(0, len(data), size)))
    assert (response.ending.outcome, response.answer.text) == ("completed", ["é", "b"])
    assert (response.bytes_read, response.compressed) == (len(body), compressed)


@pytest.mark.parametrize(
    ("data", "outcome", "error"),
    [
        (plain(200, WHOLE), "completed", None),
        (plain(200, WHOLE) + b"trailing junk", "completed", None),
        (plain(429, b'{"error": "slow down"}'), "rejected", "HTTP 429: slow down"),
        (plain(503, b""), "rejected", "HTTP 503"),
        (plain(502, b"<b>Bad Gateway</b>"), "server_error", "HTTP 502: Bad Gateway"),
        (plain(200, b"{}"), "server_error", "not the JSON of an answer: {}"),
        (HEAD + chunk(token("a")) + END, "truncated", "the stream ended before the answer finished"),
        (HEAD + chunk(token("a") + frame({"error": "no memory"})), "server_error", "no memory"),
    ],
)
def test_how_it_ends(data, outcome, error):
    assert received(data).ending == (1, outcome, None, error)


@pytest.mark.parametrize(
    ("data", "words"), [(b"SSH-2.0\r\n", "not valid HTTP"), (HEAD + chunk(finish(5)), "the answer is empty")]
)
def test_what_is_no_answer_ends_it_and_raises_nothing(data, words):
    ending = received(data).ending
    assert ending.outcome == "server_error"
    assert words in ending.error


@pytest.mark.parametrize(
    ("data", "failure", "outcome", "error"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\n" + WHOLE, None, "completed", None),
        (b"", None, "truncated", "the connection closed before the answer finished"),
        (plain(200, WHOLE)[:-1], None, "truncated", "the connection closed before the answer finished"),
        (HEAD + chunk(token("a")), "reset", "truncated", "the connection failed (reset) before the answer finished"),
        (plain(500, b"out of order")[:-6], None, "server_error", "HTTP 500: out of"),
    ],
)
def test_a_closed_connection(data, failure, outcome, error):
    response = received(data)
    response.receive_close(9, failure)
    assert response.ending == (9, outcome, None, error)


def test_the_first_ending_stands():
    response = received(HEAD)
    response.end(2, "abandoned", "hang_up")
    response.receive(chunk(token("a") + finish(1)), 3)
    assert response.ending == (2, "abandoned", "hang_up", None)


def test_a_client_that_joins_holds_the_body_and_still_dates_each_token():
    response = received(HEAD, chunk(token("a")), chunk(token("b")), joins=True, gap_s=10)
    assert (response.token_times, response.held_peak_bytes) == ([], 2 * len(token("a")))
    assert response.deadline()[:3] == (13, "timed_out", "gap")
    response.receive(chunk(finish(2)) + END, 4)
    assert (response.token_times, response.parsed_at_end, response.ending.outcome) == ([2, 3], True, "completed")


def test_it_says_when_the_wanted_frames_are_there():
    response = received(HEAD)
    response.wanted_frames = 2
    assert [response.receive(chunk(data), 2) for data in (token("a"), PING, token("b"))] == [False, False, True]


@pytest.mark.parametrize(("frames", "ended"), [(83, False), (84, True)])
def test_a_stream_may_have_twice_the_asked_tokens_and_64_more(frames, ended):
    response = received(HEAD, chunk(token("a") * frames))
    response.check_frames(3)
    assert (response.ending is not None) is ended


@pytest.mark.parametrize(
    ("events", "limits", "deadline"),
    [
        ([ROLE, PING], {"first_token_s": 10, "gap_s": 1, "connect_s": 1}, (10.5, "timed_out", "first_token")),
        ([ROLE], {"first_token_s": 10, "patience_ends_at": 4}, (4, "abandoned", "patience")),
        ([token("a"), PING], {"first_token_s": 1, "gap_s": 10, "patience_ends_at": 4}, (12, "timed_out", "gap")),
        ([token("a")], {"gap_s": 10, "patience_gap_s": 3}, (5, "abandoned", "patience")),
        ([token("a")], {"gap_s": 10, "total_s": 7}, (7, "timed_out", "total")),
    ],
)
def test_the_nearest_limit(events, limits, deadline):
    assert received(HEAD, *map(chunk, events), **limits).deadline()[:3] == deadline


def test_time_spent_not_reading_is_no_gap_and_no_wait():
    response = received(HEAD, chunk(token("a")), gap_s=10)
    response.paused_at = 2
    assert response.waiting_s(50) is None
    response.rested_at = response.reading_since = 100
    response.reading = True
    assert (response.deadline().at, response.waiting_s(103)) == (110, 3)


def test_unread_frames_are_progress_and_unread_pings_are_not():
    response = received(HEAD, chunk(token("a") * 3))
    assert [response.take_progress(unread) for unread in (0, 9, 500, 500)] == [3, 0, 1, 0]


def test_a_record_can_hold_every_outcome():
    assert set(get_args(ResponseOutcome)) <= set(get_args(Outcome))


def test_it_needs_no_socket_or_greenlet():
    code = "import sys, slothound.protocol.response; print(*{'socket', 'ssl', 'gevent', 'asyncio'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"
