"""Lengths, schedules, conversations, retries and jobs, checked against the simulator's own log."""

import json
from itertools import pairwise
from statistics import fmean, median

import pytest

from support.runs import run

pytestmark = pytest.mark.xdist_group("workloads")
ROOMY = {
    "server": {"parallel": 64, "ctx_size": 64 * 4096},
    "simulator": {"profile": "fixed", "slowdown": 0, "tokens_per_s": 200},
}
SHORT = {"prompt_tokens": 50, "output_tokens": 10}
TRACE = [("one two three", 0.0, 3), ("four five", 0.5, 4), ("six", 2.0, 5)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lines = [json.dumps({"prompt": text, "timestamp": 100 + at, "output_tokens": tokens}) for text, at, tokens in TRACE]
    (folder / "trace.jsonl").write_text("\n".join(lines))
    lengths = {
        "prompt_tokens": {"dist": "uniform", "min": 40, "max": 900},
        "output_tokens": {"dist": "uniform", "min": 2, "max": 20},
    }
    slow = {"output_tokens": 2000}
    clients = {
        "varied": {
            "kind": "fast",
            "users": 2,
            "max_requests": 5,
            "think_time": {"dist": "uniform", "min": 0.05, "max": 0.2},
            "workload": lengths,
        },
        "native": {"kind": "fast", "max_requests": 2, "workload": {"endpoint": "completion", "prompt_tokens": 300}},
        "whole": {"kind": "buffered", "max_requests": 2, "workload": {"endpoint": "completions", "prompt_tokens": 300}},
        "prefixed": {
            "kind": "fast",
            "max_requests": 3,
            "workload": {"prompt_tokens": 500, "shared_prefix_tokens": 400},
        },
        "same": {"kind": "fast", "max_requests": 3, "workload": {"prompt_tokens": 500, "unique": False}},
        "talker": {"kind": "fast", "max_requests": 3, "workload": {"turns": 3, "prompt_tokens": 100}},
        "lazy": {"kind": "lazy", "max_requests": 1, "tokens_per_s": 40, "workload": {"output_tokens": 101}},
        "tab": {
            "kind": "stalled",
            "max_requests": 1,
            "after_tokens": 5,
            "pause": 2,
            "workload": {"output_tokens": 200},
        },
        "brief": {"kind": "stalled", "max_requests": 1, "after_tokens": 5, "pause": 1, "timeouts": {"gap": 0.9}},
        "retrier": {
            "kind": "buffered",
            "max_requests": 1,
            "timeouts": {"total": 0.2},
            "retries": {"max": 2, "backoff": 0.4, "jitter": 0},
            "workload": slow,
        },
        "rag": {"kind": "fast", "max_requests": 1, "retrieval": 1},
        "replay": {"kind": "fast", "arrivals": {"pattern": "trace"}, "workload": {"prompts": "trace.jsonl"}},
        "steady": {
            "kind": "fast",
            "arrivals": {"pattern": "constant", "stages": [{"rate": 10, "duration": 1}, {"rate": 2, "duration": 1}]},
        },
        "serial": {
            "kind": "buffered",
            "retrieval": 0.4,
            "batch": {"items": 8, "fan_out": 2},
            "workload": {"output_tokens": 80},
        },
        "overlapped": {
            "kind": "buffered",
            "retrieval": 0.4,
            "batch": {"items": 8, "fan_out": 2, "overlap": True},
            "workload": {"output_tokens": 80},
        },
    }
    scenario = ROOMY | {"seed": 7, "workload": SHORT, "clients": clients, "sweep": {"grace": [2, 3]}}
    return run(folder, scenario, "--sim", "--workers", 2)


def rows(result, client, cell=1):
    return sorted(result.requests(client=client, cell=cell), key=lambda row: (row["user"], row["due_at"]))


@pytest.mark.parametrize("client", ["varied", "native", "whole", "prefixed"])
def test_prompts_and_outputs_have_the_asked_length(mixed, client):
    truth, found = mixed.truth(), rows(mixed, client)
    assert found
    for row in found:
        served = truth[row["seed"]]
        assert (served["prompt_tokens"], served["tokens"]) == (row["asked_prompt_tokens"], row["asked_tokens"])
        assert row["output_tokens"] == served["tokens"]
    assert client == "varied" or {row["prompt_tokens"] for row in found} in ({300}, {500})


def test_the_seed_makes_a_workload_reproducible(mixed):
    first, second = (
        [(row["prompt_tokens"], row["output_tokens"]) for row in rows(mixed, "varied", cell)] for cell in (1, 2)
    )
    assert first == second
    assert len(set(first)) == 10
    assert all(40 <= prompt <= 900 and 2 <= output <= 20 for prompt, output in first)


def test_no_prompt_is_cached_unless_the_scenario_asks(mixed):
    truth = mixed.truth()
    cached = {
        client: [truth[row["seed"]]["cached_tokens"] for row in rows(mixed, client, 2)]
        for client in mixed.cells[1]["clients"]
    }
    assert max(cached["varied"] + cached["native"] + cached["whole"]) < 12  # the template's own tokens
    hits = {name: client["cache_hits"] for name, client in mixed.cells[1]["clients"].items()}
    assert (hits["varied"], hits["native"], hits["prefixed"]) == (0, 0, 2)
    assert cached["prefixed"][0] < 12  # though the first cell had a shared prefix too
    assert min(cached["prefixed"][1:]) >= 400
    assert min(cached["same"][1:]) >= 490
    assert [row["cached_tokens"] for row in rows(mixed, "prefixed", 2)] == cached["prefixed"]


def test_a_conversation_sends_its_history(mixed):
    turns = rows(mixed, "talker")
    assert [row["turn"] for row in turns] == [1, 2, 3]
    for earlier, later in pairwise(turns):
        assert later["prompt_tokens"] >= earlier["prompt_tokens"] + 110
        assert later["cached_tokens"] >= earlier["prompt_tokens"] - 5


def test_a_lazy_reader_keeps_its_pace(mixed):
    (row,) = rows(mixed, "lazy")
    assert row["last_token_at"] - row["first_token_at"] == pytest.approx(100 / 40, rel=0.2)
    assert (row["outcome"], row["paced"]) == ("completed", True)


def test_a_stalled_reader_pauses_and_goes_on(mixed):
    (row,), (brief,) = rows(mixed, "tab"), rows(mixed, "brief")
    assert (row["outcome"], row["frames"]) == ("completed", 200)
    assert 5 <= row["paused_frames"] <= 6
    assert row["resumed_at"] - row["paused_at"] == pytest.approx(2.2, abs=0.21)
    assert (brief["outcome"], brief["backpressure"]) == ("completed", False)  # its own pause is no gap of the server's


def test_retries_back_off(mixed):
    tries = rows(mixed, "retrier")
    assert [(row["retry"], row["outcome"]) for row in tries] == [(0, "timed_out"), (1, "timed_out"), (2, "timed_out")]
    waits = [later["due_at"] - earlier["closed_at"] for earlier, later in pairwise(tries)]
    assert waits == [pytest.approx(0.5, abs=0.101), pytest.approx(0.9, abs=0.101)]


def test_with_retrieval_the_clock_starts_at_the_users_input(mixed):
    (row,) = rows(mixed, "rag")
    assert row["sent_at"] - row["due_at"] >= 1
    assert row["ttft_s"] == pytest.approx(row["first_token_at"] - row["due_at"], abs=1e-4)


def test_a_trace_is_replayed_on_time(mixed):
    replayed = rows(mixed, "replay")
    assert [row["due_at"] - replayed[0]["due_at"] for row in replayed] == pytest.approx([0, 0.5, 2], abs=0.05)
    assert [row["output_tokens"] for row in replayed] == [3, 4, 5]


def test_stages_follow_one_another_across_workers(mixed):
    arrivals = rows(mixed, "steady")
    expected = [index / 10 for index in range(10)] + [1, 1.5]
    assert [row["due_at"] - arrivals[0]["due_at"] for row in arrivals] == pytest.approx(expected, abs=0.02)
    assert len({row["worker"] for row in arrivals}) == 2


def test_a_batch_keeps_its_fan_out_and_overlap_shortens_it(mixed):
    def job_s(client):
        items = rows(mixed, client)
        assert sorted(row["item"] for row in items) == list(range(8))
        assert (
            max(sum(other["sent_at"] <= row["sent_at"] < other["closed_at"] for other in items) for row in items) == 2
        )
        return max(row["closed_at"] for row in items) - items[0]["due_at"]

    assert job_s("serial") >= 4 * 0.79  # four rounds of 0.4 s of retrieval and 0.4 s of generation
    assert 5 * 0.39 <= job_s("overlapped") < job_s("serial") - 0.5


def test_open_loop_latency_counts_from_the_due_time(tmp_path):
    """50 requests a second are due, 2 are served at once, and each takes 200 ms."""
    arrivals = {"pattern": "constant", "rate": 50, "max_in_flight": 2, "max_wait": 1}
    workload = {"prompt_tokens": 20, "output_tokens": 40}
    result = run(
        tmp_path,
        ROOMY | {"duration": 3, "workload": workload, "clients": {"api": {"kind": "fast", "arrivals": arrivals}}},
        "--sim",
    )

    measured = result.requests(phase="measure")
    served = [row for row in measured if row["outcome"] == "completed"]
    assert len(measured) == pytest.approx(150, abs=1)
    assert 25 <= len(served) <= 42  # 10 a second, for the window and the last arrival's wait
    assert median(row["ttft_s"] for row in served) > 0.7
    assert all(row["ttft_s"] > row["start_lag_s"] for row in served)
    assert result.cells[0]["dropped_starts"] == len(measured) - len(served)
    assert result.cells[0]["late_starts"] >= len(served) - 4
    assert result.truth("received").keys() >= {row["seed"] for row in served}


def test_no_warm_up_request_enters_the_latency_figures(tmp_path):
    """32 users start together on 2 slots, and ask once, so that only the opening burst queues for long."""
    clients = {"burst": {"kind": "fast", "users": 32, "max_requests": 1}}
    clients["chat"] = {"kind": "fast", "think_time": 0.3}
    scenario = ROOMY | {
        "server": {"parallel": 2},
        "warmup": 2.5,
        "duration": 3,
        "workload": {"prompt_tokens": 20, "output_tokens": 20},
    }
    result = run(tmp_path, scenario | {"clients": clients}, "--sim")

    warm, measured = result.requests(phase="warmup", client="burst"), result.requests(phase="measure")
    ttft = result.cells[0]["ttft"]
    assert len(warm) == 32
    assert fmean(row["ttft_s"] for row in warm) > 0.7
    assert ttft["n"] == len(measured) > 0
    assert ttft["p99"] <= max(row["ttft_s"] for row in measured)
