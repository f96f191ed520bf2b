"""What each profile does with clients that hang up or lag, read from the truth log.

A test that waits for a request with no token limit proves that it was cut: at these rates it would run for minutes.
"""

import pytest

from simulator.raw_client import chat, get, metric, post, read_all, send, wait_until, words
from support.sim import simulator


def by_seed(rows):
    return {row["seed"]: row for row in rows}


def hang_up(sim, **fields):
    count = len(sim.received())
    with send(sim.url, **fields):
        sim.received(count + 1)


def test_a_closed_stream_is_noticed_at_its_next_token(tmp_path):
    with simulator(tmp_path, tokens_per_s=20) as sim:
        with send(sim.url, stream=True) as sock:
            sock.recv(1)
        (row,) = sim.truth(1)
        assert metric(sim.url, "tokens_predicted_total") == 0
    assert row["ending"] == "cancelled"
    assert row["first_token_at"] < row["disconnected_at"] < row["released_at"]


@pytest.mark.parametrize(
    "fields", [{"stream": False}, {"stream": True, "text": words(5000)}], ids=["decode", "prefill"]
)
def test_a_silent_server_notices_a_close_when_its_wait_times_out(tmp_path, fields):
    with simulator(tmp_path, tokens_per_s=20, prefill_tokens_per_s=50) as sim:
        hang_up(sim, **fields)
        (row,) = sim.truth(1)
    assert row["ending"] == "cancelled"
    assert row["released_at"] - row["received_at"] > 0.99


def test_another_stream_keeps_closed_requests_alive(tmp_path):
    with simulator(tmp_path, parallel=2, slowdown=0) as sim, send(sim.url, seed=1, stream=True) as neighbour:
        neighbour.recv(1)
        hang_up(sim, seed=2, max_tokens=160)
        hang_up(sim, seed=3, max_tokens=10)
        hang_up(sim, seed=4, stream=True)
        rows = by_seed(sim.truth(3))
    assert [(rows[seed]["ending"], rows[seed]["tokens"]) for seed in (2, 3, 4)] == [
        ("undelivered", 160),
        ("undelivered", 10),
        ("cancelled", 1),
    ]
    assert rows[3]["disconnected_at"] < rows[2]["released_at"] <= rows[3]["started_at"] < rows[4]["started_at"]


def test_fast_polling_keeps_a_closed_request_alive_until_it_stops(tmp_path):
    with simulator(tmp_path, parallel=1, tokens_per_s=50) as sim:
        hang_up(sim)
        wait_until(lambda: get(sim.url, "/slots").json()[0]["next_token"][0]["n_decoded"] > 75)
        assert sim.truth() == []
        assert sim.truth(1)[0]["ending"] == "cancelled"


def test_a_silent_server_drops_a_closed_request_from_its_queue(tmp_path):
    with simulator(tmp_path, parallel=1) as sim, send(sim.url, seed=1):
        sim.received(1)
        hang_up(sim, seed=2)
        (row,) = sim.truth(1)
    assert (row["seed"], row["ending"], row["slot"]) == (2, "cancelled", None)


@pytest.mark.parametrize("profile", ["fixed", "backpressure"])
def test_the_other_profiles_notice_every_close_beside_a_stream(tmp_path, profile):
    with simulator(tmp_path, profile=profile, parallel=2) as sim, send(sim.url, seed=1, stream=True) as neighbour:
        neighbour.recv(1)
        with send(sim.url, seed=2):
            sim.received(2)
            hang_up(sim, seed=3)
            hang_up(sim, seed=4, stream=True)
            assert [row["slot"] for row in sim.truth(2)] == [None, None]
        assert [row["ending"] for row in sim.truth(3)] == ["cancelled"] * 3


@pytest.mark.parametrize("profile", ["llama-server", "fixed"])
def test_unread_results_queue_and_the_slot_frees(tmp_path, profile):
    with simulator(tmp_path, profile=profile, parallel=1, tokens_per_s=1e5) as sim:
        stalled = send(sim.url, narrow=True, stream=True, max_tokens=5000)
        sim.received(1)
        assert post(sim.url, chat(max_tokens=1)).status_code == 200
        assert read_all(stalled).count(b'"content":" ') == 5000


def test_a_blocked_write_times_out_but_a_long_request_is_not_cut(tmp_path):
    settings = {"timeout_s": 0.3, "tokens_per_s": 5000, "slowdown": 0, "ctx_size": 4_000_000}
    with simulator(tmp_path, **settings) as sim, send(sim.url, seed=1, narrow=True, stream=True):
        assert post(sim.url, chat(seed=2, max_tokens=3000)).status_code == 200
        rows = by_seed(sim.truth(2))
    assert (rows[1]["ending"], rows[1]["disconnected_at"], rows[2]["ending"]) == ("write_timeout", None, "completed")


def test_backpressure_holds_the_slot_until_the_reader_has_everything(tmp_path):
    with simulator(tmp_path, profile="backpressure", parallel=1, tokens_per_s=1000) as sim:
        stalled = send(sim.url, narrow=True, stream=True, max_tokens=100)
        wait_until(lambda: metric(sim.url, "tokens_predicted_total") == 100)
        (slot,) = get(sim.url, "/slots").json()
        assert (slot["is_processing"], slot["next_token"][0]["n_decoded"], sim.truth()) == (True, 100, [])
        assert b"[DONE]" in read_all(stalled)
        assert sim.truth(1)[0]["ending"] == "completed"


def test_backpressure_frees_the_slot_of_a_reader_that_resets(tmp_path):
    with simulator(tmp_path, profile="backpressure", tokens_per_s=1000) as sim:
        with send(sim.url, narrow=True, stream=True, max_tokens=100):
            wait_until(lambda: metric(sim.url, "tokens_predicted_total") == 100)
        (row,) = sim.truth(1)
    assert row["ending"] == "undelivered"
    assert row["generated_at"] < row["disconnected_at"] <= row["released_at"]


def test_a_cap_cuts_streams_and_spares_buffered_requests(tmp_path):
    with simulator(tmp_path, profile="backpressure", tokens_per_s=1000, cap_s=0.3) as sim:
        stalled = send(sim.url, seed=1, narrow=True, stream=True, max_tokens=100)
        assert post(sim.url, chat(seed=2, max_tokens=400)).status_code == 200
        capped = by_seed(sim.truth(2))[1]
        assert b"[DONE]" not in read_all(stalled)
    assert capped["ending"] == "capped"
    assert capped["released_at"] - capped["started_at"] > 0.299


def test_a_full_queue_rejects_and_shutdown_accounts_for_the_rest(tmp_path):
    with simulator(tmp_path, parallel=1, max_queue=1) as sim:
        running = send(sim.url, seed=1, stream=True)
        running.recv(1)
        queued = send(sim.url, seed=2)
        wait_until(lambda: metric(sim.url, "requests_deferred") == 1)
        refused = post(sim.url, chat(seed=3))
    running.close()
    queued.close()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [row["seed"] for row in sim.received()] == [1, 2, 3]
    endings = {row["seed"]: (row["ending"], row["slot"]) for row in sim.truth()}
    assert endings == {1: ("shutdown", 0), 2: ("shutdown", None), 3: ("rejected", None)}


def test_prefill_slowdown_and_stalls_each_take_their_time(tmp_path):
    """Lower bounds only: a busy machine can make the simulator late, but never early."""
    settings = {"prefill_tokens_per_s": 1000, "first_token_s": 0.1, "slowdown": 1, "stall_every": 10, "stall_s": 0.1}
    with simulator(tmp_path, **settings) as sim, send(sim.url, stream=True) as neighbour:
        neighbour.recv(1)
        post(sim.url, chat(words(97), max_tokens=21))
        (row,) = sim.truth(1)
    assert row["first_token_at"] - row["started_at"] > 0.199
    assert row["generated_at"] - row["first_token_at"] > 20 * 0.02 + 2 * 0.1 - 0.001
