"""Every misbehaviour at once, beside a client that is served well."""

from itertools import pairwise

import pytest

from support.hostile import RETRY_AFTER_S, hostile
from support.runs import run

pytestmark = pytest.mark.xdist_group("misbehaving")
DURATION_S = 4
EXPECTED = {
    "endless_line": ("server_error", "an event is larger than"),
    "endless_pings": ("timed_out", ""),
    "endless_stream": ("server_error", "when 5 were asked for"),
    "invalid_utf8": ("completed", ""),  # as in a browser, the bad bytes become U+FFFD
    "invalid_json": ("server_error", "not the JSON of an answer"),
    "wrong_shape": ("server_error", "not the JSON of an answer"),
    "html_error": ("server_error", "HTTP 502: 502 Bad Gateway"),
    "redirect": ("server_error", "HTTP 307"),
    "too_many": ("rejected", "slow down"),
    "too_many_until": ("rejected", "come back later"),
    "aborted": ("server_error", "finish_reason abort"),
    "gzip": ("completed", ""),
    "gzip_bomb": ("server_error", "unpacks to more than"),
    "close_delimited": ("completed", ""),
    "reset_mid_frame": ("truncated", "reset"),
    "refuse": ("server_error", "HTTP 500: out of order"),
}
READERS = {
    "fast": {"kind": "fast"},
    "app": {"kind": "fast", "parser": "sseclient"},
    "whole": {"kind": "buffered"},
}


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    clients = {"good": {"kind": "fast", "think_time": 0.2}}
    for reader, settings in READERS.items():
        for mode in EXPECTED:
            limit = {} if mode in ("refuse", "too_many", "too_many_until") else {"max_requests": 1}
            workload = {"headers": {"X-Mode": mode}}
            clients[f"{reader}-{mode}"] = {
                **settings,
                **limit,
                "timeouts": {"first_token": 2, "total": 3},
                "workload": workload,
            }
    with hostile() as server:
        scenario = {"workload": {"output_tokens": 5}, "clients": clients, "duration": DURATION_S}
        scenario["probe_hang_ups"] = False
        # Unpacking the bombs may make the generator call itself late, which is no matter here.
        yield run(tmp_path_factory.mktemp("run"), scenario, "--url", server.url, code=None), server


@pytest.mark.parametrize("mode", EXPECTED)
def test_each_gets_its_outcome(hostile_run, mode):
    row, (outcome, words) = hostile_run[0].requests(client=f"fast-{mode}")[0], EXPECTED[mode]
    assert row["outcome"] == outcome
    assert words in (row["error"] or "")


@pytest.mark.parametrize("reader", ["app", "whole"])
@pytest.mark.parametrize("mode", [mode for mode, (outcome, _) in EXPECTED.items() if outcome != "completed"])
def test_no_other_reader_takes_it_for_an_answer(hostile_run, reader, mode):
    assert hostile_run[0].requests(client=f"{reader}-{mode}")[0]["outcome"] in (EXPECTED[mode][0], "timed_out")


def test_the_good_client_carries_on(hostile_run):
    rows = hostile_run[0].requests(client="good", phase="measure")
    assert len(rows) >= 5
    assert {(row["outcome"], row["output_tokens"]) for row in rows} == {("completed", 5)}


def test_a_server_that_refuses_everything_is_not_hammered(hostile_run):
    assert 2 <= len(hostile_run[0].requests(client="fast-refuse", phase="measure")) <= 8


@pytest.mark.parametrize("mode", ["too_many", "too_many_until"])
def test_retry_after_is_honoured(hostile_run, mode):
    rows = hostile_run[0].requests(client=f"fast-{mode}")
    assert min(later["sent_at"] - earlier["closed_at"] for earlier, later in pairwise(rows)) >= RETRY_AFTER_S - 0.01


def test_a_cell_of_empty_answers_is_invalid(tmp_path):
    with hostile("empty") as server:
        result = run(tmp_path, {"clients": READERS, "requests": 6}, "--url", server.url, code=3)
    assert {(row["client"], row["outcome"]) for row in result.requests()} == {
        (name, "server_error") for name in READERS
    }
    assert [problem["kind"] for problem in result.attempts[-1]["problems"]] == ["no_answers"]
    assert "the answer is empty" in result.stdout


def test_every_request_has_one_row(hostile_run):
    result, server = hostile_run
    seeds = [row["seed"] for row in result.all_requests]
    assert len(set(seeds)) == len(seeds)
    assert sum(row["outcome"] != "cut" for row in result.all_requests) <= server.count() <= len(seeds)
