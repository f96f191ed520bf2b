"""The misbehaving test server does what each mode's name says, as an ordinary client sees it."""

import zlib

import pytest

from simulator.raw_client import chat, events, post, read_all, send
from support.hostile import BOMB_BYTES, USAGE, hostile


def ask(server, mode, **options):
    return post(server.url, chat(stream=True, seed=7), headers={"X-Mode": mode}, allow_redirects=False, **options)


@pytest.fixture
def server():
    with hostile(endless_s=0.05) as server:
        yield server


@pytest.mark.parametrize("mode", ["ok", "gzip", "close_delimited"])
def test_valid_answers(server, mode):
    assert events(ask(server, mode))[-2:] == [{"choices": [], "usage": USAGE}, "[DONE]"]
    assert (server.seeds(mode), server.count("refuse")) == ([7], 0)


def test_refusals(server):
    modes = ["html_error", "redirect", "too_many", "refuse"]
    assert [ask(server, mode).status_code for mode in modes] == [502, 307, 429, 500]


@pytest.mark.parametrize("mode", ["endless_line", "endless_pings", "endless_stream"])
def test_endless_modes_give_up_unfinished(server, mode):
    assert b"[DONE]" not in ask(server, mode).content


def test_broken_frames(server):
    with pytest.raises(UnicodeDecodeError):
        ask(server, "invalid_utf8").content.decode()
    with pytest.raises(ValueError, match="Expecting value"):
        events(ask(server, "invalid_json"))
    assert events(ask(server, "wrong_shape"))[1] == [1, 2]


def test_the_bomb_is_small_and_inflates(server):
    packed = ask(server, "gzip_bomb", stream=True).raw.read()
    assert len(packed) < BOMB_BYTES / 500
    assert zlib.decompressobj(31).decompress(packed, 2**23) == b"data: ".ljust(2**23, b"a")


def test_the_reset_is_a_reset():
    with hostile("reset_mid_frame") as server, pytest.raises(ConnectionResetError):
        read_all(send(server.url, stream=True))
