"""With a batch size, a prefill blocks the other slots. The blame for that is held against the simulator's truth."""

from collections import Counter

import pytest
from pytest import approx

from simulator.raw_client import chat, post, read_all, send, wait_until, words
from support.runs import run
from support.sim import simulator

SPEEDS = {"prefill_tokens_per_s": 1000, "tokens_per_s": 50}


def test_a_stream_gets_one_token_for_each_batch_of_a_prefill(tmp_path):
    with simulator(tmp_path, batch_size=501, prefill_tokens_per_s=1000, tokens_per_s=2, slowdown=0) as sim:
        stream = send(sim.url, stream=True, max_tokens=5, seed=1)
        stream.recv(1)
        post(sim.url, chat(words(1400), max_tokens=1, seed=2))
        read_all(stream)
        victim, cause = sorted(sim.truth(2), key=lambda row: row["seed"])
    own_s = cause["prompt_tokens"] / 1000 - cause["cached_tokens"] / 1000
    assert victim["blocked_by"] == approx({"2": own_s}) and cause["prefill_s"] == approx(own_s)
    assert cause["first_token_at"] - cause["started_at"] >= own_s + 3 * 0.5 - 0.01  # each batch also decodes a token


@pytest.mark.parametrize(("batch_size", "batches"), [(100, 10), (500, 2)])
def test_each_batch_has_a_cost_so_small_ones_slow_a_prefill(batch_size, batches, tmp_path):
    with simulator(tmp_path, batch_size=batch_size, batch_cost_s=0.03, prefill_tokens_per_s=10_000) as sim:
        post(sim.url, chat(words(950), max_tokens=1))
        (row,) = sim.truth(1)
    assert row["prefill_s"] == approx(row["prompt_tokens"] / 10_000 + batches * 0.03)
    assert row["first_token_at"] - row["started_at"] >= row["prefill_s"] - 0.01


@pytest.mark.parametrize("batch_size", [None, 500])
def test_a_cancelled_prefill_leaves_what_it_read_in_the_cache(batch_size, tmp_path):
    body = {"text": words(3000), "max_tokens": 1, "stream": True}
    with simulator(tmp_path, profile="fixed", parallel=1, batch_size=batch_size, cap_s=0.7, **SPEEDS) as sim:
        for _ in range(2):
            read_all(send(sim.url, **body))
        first, retry = wait_until(lambda: sim.truth(2))
    assert first["first_token_at"] is None
    assert 500 <= retry["cached_tokens"] < 3000


@pytest.mark.parametrize("batch_size", [2048, 256])
def test_the_blame_is_the_truth(batch_size, tmp_path):
    small = {"prompt_tokens": 20, "output_tokens": 10}
    clients = {
        "chat": {"kind": "fast", "users": 2, "workload": {"prompt_tokens": 20, "output_tokens": 100}},
        "third": {"kind": "fast", "think_time": "200ms", "workload": small},
        "agent": {"kind": "fast", "start_after": "1s", "think_time": "3s", "workload": {"prompt_tokens": 2500}},
        "job": {"kind": "buffered", "start_after": "2s", "think_time": "4s", "workload": {"prompt_tokens": 1800}},
    }
    scenario = {"clients": clients, "workload": {"output_tokens": 10}, "duration": "9s", "drain": "30s"}
    with simulator(tmp_path, batch_size=batch_size, parallel=5, **SPEEDS) as sim:
        done = run(tmp_path, scenario, "--url", sim.url)
    client_of = {str(row["seed"]): row["client"] for row in done.all_requests}
    measured, truth = {row["seed"] for row in done.requests(client="chat", phase="measure")}, Counter()
    for row in sim.truth():
        for seed, seconds in row["blocked_by"].items():
            truth[client_of[seed]] += seconds * (row["seed"] in measured)
    found = done.cells[0]["clients"]
    print(truth, found["chat"]["stalled_by"])
    assert found["chat"]["stalled_by"] == approx({name: truth[name] for name in ("agent", "job")}, rel=0.25)
    assert found["job"]["first_token_wait"]["own_prefill_s"] == approx(1.8, rel=0.25)
    assert done.summary["findings"][0]["label"] == ("FREEZE" if batch_size > 1000 else "SLOWED")
