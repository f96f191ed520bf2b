"""Servers that answer and generate nothing, and sound ones that only look so.

The rules are in test_generation_progress.py."""

import re

import pytest

from support.faults import faults, message
from support.runs import run
from support.wedging import wedging

BASE = {"server": {"hang_timeout": 2}, "workload": {"prompt_tokens": 16, "output_tokens": 10}}
CHAT, WHOLE = {"kind": "fast"}, {"kind": "buffered"}
HUNG = re.compile(r"the server hung: it answers, but has generated nothing for (\d+) s")
HANGS = {
    "in the warm-up": ({"clients": {"chat": CHAT, "whole": WHOLE}, "warmup": 100, "duration": 100}, {"noise": "pings"}),
    "mid-stream, with frozen slots": ({"clients": {"chat": CHAT}, "requests": 50}, {"noise": "one token", "slots": 2}),
    "behind the clients' timeouts": (
        {"clients": {"chat": CHAT | {"arrivals": {"rate": 5}, "timeouts": {"total": 0.6}}}, "duration": 100},
        {"noise": "empty frames", "slots": 8},
    ),
    "as the cell ends": ({"clients": {"whole": WHOLE}, "duration": 2.5, "drain": 0, "server": {"hang_timeout": 4}}, {}),
}


@pytest.mark.parametrize("case", HANGS)
def test_a_server_that_stops_generating_ends_the_run_and_is_not_tried_again(tmp_path, case):
    scenario, manner = HANGS[case]
    with wedging(lambda number, _: number > 2, **manner) as server:
        result = run(tmp_path, BASE | scenario | {"sweep": {"grace": [2, 3]}}, "--url", server.url, code=3)
    assert (faults(result, 1), faults(result, 2)) == ([["server_hung"]], [])
    assert 2 <= int(HUNG.match(message(result, 1))[1]) < 60
    assert "it does not answer a request for one token. Restart it." in result.stderr


def test_a_request_that_is_never_served_is_not_cut_as_if_all_were_well(tmp_path):
    scenario = BASE | {"server": {"hang_timeout": 4}, "clients": {"chat": CHAT, "whole": WHOLE}}
    with wedging(lambda _, body: not body["stream"]) as server:
        result = run(tmp_path, scenario | {"duration": 5, "drain": 0}, "--url", server.url, code=3)
    assert faults(result, 1) == [["server_hung"]]
    assert "for a request of whole, while it served later ones" in message(result, 1)


def test_long_silent_work_and_impatient_clients_are_no_hang(tmp_path):
    """Each cell has nothing to show for over three times the hang_timeout."""
    clients = [
        CHAT | {"max_requests": 1, "workload": {"prompt_tokens": 3500}},
        WHOLE | {"max_requests": 1, "workload": {"output_tokens": 350}},
        WHOLE | {"max_requests": 20, "timeouts": {"total": 0.2}, "workload": {"output_tokens": 40}},
    ]
    scenario = BASE | {"server": {"hang_timeout": 1}, "clients": {"one": CHAT}, "sweep": {"clients.one": clients}}
    scenario["probe_hang_ups"] = False
    with wedging(lambda *_: False, prompt_token_s=0.001) as server:
        result = run(tmp_path, scenario, "--url", server.url, code=None)
    assert [faults(result, cell)[-1] for cell in (1, 2, 3)] == [[], [], []]
    assert [row["outcome"] for cell in (1, 2) for row in result.requests(cell=cell)] == ["completed"] * 2
    assert len(result.requests(cell=3, outcome="timed_out")) == 20
