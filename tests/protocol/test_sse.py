from random import Random

import pytest
import sseclient

from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import SseFramer


def events(*reads, **options):
    framer = SseFramer(**options)
    return [(event.type, event.data) for data in reads for event in framer.feed(data)]


def random_split(data, rng):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


RULES = {
    "one event": (b"data: a\n\n", [("message", "a")]),
    "no space": (b"data:a\n\n", [("message", "a")]),
    "only one space is dropped": (b"data:  a\n\n", [("message", " a")]),
    "CRLF": (b"data: a\r\n\r\ndata: b\r\n\r\n", [("message", "a"), ("message", "b")]),
    "CR": (b"data: a\r\rdata: b\r\r", [("message", "a"), ("message", "b")]),
    "data lines are joined": (b"data: a\ndata\ndata: b\n\n", [("message", "a\n\nb")]),
    "a type holds for one event": (b"event: x\ndata: a\n\ndata: b\n\n", [("x", "a"), ("message", "b")]),
    "a type with no data is forgotten": (b"event: x\n\ndata: b\n\n", [("message", "b")]),
    "comments and unknown fields": (b":\n\n: ping\nid: 4\nretry: 5\nDATA: x\ndata: a\n: more\n\n", [("message", "a")]),
    "empty data": (b"data\n\n", [("message", "")]),
    "one byte-order mark": (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [("message", "a")]),
    "an unfinished event": (b"data: a\n\ndata: b\n", [("message", "a")]),
    "several bytes to a character": ("data: é🦥\n\n".encode(), [("message", "é🦥")]),
    "only CR and LF end a line": ("data: a\u2028\x0b\x0c\x85b\n\n".encode(), [("message", "a\u2028\x0b\x0c\x85b")]),
    "invalid UTF-8": (b"data: a\n\ndata: \xff\n\n", [("message", "a"), ("message", "\ufffd")]),
    "llama-server's error field": (b"error: boom\n\n", [("error", "boom")]),
}


@pytest.mark.parametrize(("stream", "expected"), RULES.values(), ids=RULES)
def test_whatwg_rules_hold_whole_and_byte_by_byte(stream, expected):
    assert events(stream) == expected
    assert events(*(stream[at : at + 1] for at in range(len(stream)))) == expected
    assert events(*stream.splitlines(keepends=True)) == expected


def well_formed(rng):
    end = rng.choice([b"\n", b"\r\n", b"\r"])
    frames = []
    for _ in range(rng.randrange(1, 8)):
        lines = [b"event: " + rng.choice([b"delta", b"message"])] * (rng.random() < 0.2)
        for _ in range(rng.choice([1, 1, 1, 3])):
            text = "x" + "".join(rng.choices('ab :{}"é🦥', k=rng.randrange(20)))
            lines += [rng.choice([b"data: ", b"data:"]) + text.encode(), *[b": ping"] * (rng.random() < 0.1)]
        frames.append(end.join(lines) + end + end)
    return frames


@pytest.mark.parametrize("seed", range(5))
def test_sseclient_agrees_however_the_stream_is_split(seed):
    rng = Random(seed)
    for _ in range(200):
        frames = well_formed(rng)
        stream = b"".join(frames)
        expected = [(event.event, event.data) for event in sseclient.SSEClient(iter([stream])).events()]
        assert len(expected) == len(frames)
        assert events(stream) == events(*frames) == events(*random_split(stream, rng)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_any_bytes_give_the_same_events_under_any_split(seed):
    rng = Random(seed)
    parts = [b"data: ", b"data: x\n\n", b"data", b":", b" ", b"\n", b"\n\n", b"\r", b"\r\n", b"event:e", b"error:"]
    parts += [b"\xef\xbb\xbf", b"\xc3", b"\xa9", b"\0", b"x"]
    for _ in range(2000):
        pieces = rng.choices(parts, k=rng.randrange(16))
        stream = b"".join(pieces)
        assert events(stream) == events(*pieces) == events(*random_split(stream, rng)), stream


def test_held_bytes_are_those_of_the_unfinished_event():
    framer, held = SseFramer(), []
    for data in (b"data: ab", b"c\n", b"\ndata: d", b"\n\n", b": ping\n", b": ping\n\n"):
        framer.feed(data)
        held.append(framer.held_bytes)
    assert held == [8, 10, 7, 0, 0, 0]


@pytest.mark.parametrize("piece", [b"x" * 30, b"data: x\n", b"data: " + b"x" * 100 + b"\n\n"])
def test_a_frame_past_the_cap_is_refused(piece):
    with pytest.raises(ProtocolError, match="larger than 100 bytes"):
        events(b"data: a\n\n", *[piece] * 20, max_frame_bytes=100)


def test_endless_pings_never_reach_the_cap():
    assert events(*[b":\n"] * 1000, b"data: a\n\n", max_frame_bytes=100) == [("message", "a")]
