"""Against the gaps of a made-up server's own streams."""

from itertools import pairwise
from random import Random

import pytest
from msgspec.structs import replace
from pytest import approx

from ledger.watched.prefills.batch_server import EVERY_SOURCE, ZERO_AT, Asked, BatchServer

POLLED = [each for each in EVERY_SOURCE if "slots" in each]


def chat(at=0.5, output=900):
    return Asked(at, output=output)


def agent(at=6.0, prompt=1500, **more):
    return Asked(at, prompt, client="agent", **more)


@pytest.mark.parametrize("sources", EVERY_SOURCE)
@pytest.mark.parametrize("at", [6, 6.6, 7.2])
def test_a_freeze_has_the_length_of_the_gap_and_names_its_cause(sources, at):
    victims, culprit = [chat(), chat(1)], agent(at)
    (freeze,), _ = BatchServer([*victims, culprit, Asked(at + 2, client="innocent")]).watched(sources)
    gap_s = victims[0].longest_gap_s
    assert (freeze.kind, freeze.client, freeze.requests) == ("freeze", "agent", 2)
    assert freeze.tokens == (None if sources == "slots" else 1500)
    assert freeze.start_at - ZERO_AT == approx(culprit.started_at, abs=0.1)
    assert freeze.longest_s.estimate == approx(gap_s, rel=0.02)
    assert freeze.longest_s.low <= gap_s <= freeze.longest_s.high
    assert freeze.cost_s.estimate == approx(2 * gap_s, rel=0.02)


@pytest.mark.parametrize("sources", EVERY_SOURCE)
def test_several_batches_are_one_freeze_whose_longest_gap_is_one_batch(sources):
    victim = chat()
    (freeze,), _ = BatchServer([victim, Asked(2), agent(prompt=3000)], batch=1024).watched(sources)
    assert freeze.longest_s.low <= victim.longest_gap_s <= freeze.longest_s.high
    assert freeze.longest_s.estimate == approx(victim.longest_gap_s, rel=0.05)
    assert freeze.cost_s.estimate == approx(12, rel=0.05)


@pytest.mark.parametrize("sources", POLLED)
def test_a_prompt_that_is_cancelled_in_its_prefill_froze_the_others_all_the_same(sources):
    (freeze,), _ = BatchServer([chat(), agent(prompt=4000, cancel_at=7)]).watched(sources)
    assert (freeze.client, freeze.longest_s.estimate) == ("agent", approx(8.2, rel=0.02))


@pytest.mark.parametrize(("sources", "blamed"), [("slots", None), ("slots log", "agent")])
def test_the_request_that_takes_over_a_cancelled_prompts_slot_gets_no_blame(sources, blamed):
    asked = [chat(), agent(cancel_at=7), Asked(8, client="innocent")]
    (freeze,), _ = BatchServer(asked, slots=2).watched(sources)
    assert (freeze.client, freeze.requests) == (blamed, 1)


@pytest.mark.parametrize("sources", EVERY_SOURCE)
def test_a_tiny_prompt_in_the_same_batch_gets_no_blame(sources):
    (freeze,), _ = BatchServer([chat(), agent(6.001), Asked(6.002, client="innocent")]).watched(sources)
    assert (freeze.client, freeze.requests) == ("agent", 1)


@pytest.mark.parametrize("sources", EVERY_SOURCE)
@pytest.mark.parametrize(
    ("asked", "batch"),
    [
        pytest.param(lambda: [agent()], 2048, id="alone"),
        pytest.param(lambda: [chat(output=200), agent(5)], 2048, id="the stream has just ended"),
        pytest.param(lambda: [agent(), chat(7)], 2048, id="the other only waits"),
        pytest.param(lambda: [Asked(0), Asked(0), agent(output=1), agent(output=1)], 2048, id="both in prefill"),
        pytest.param(lambda: [chat(), agent(prompt=3000)], 128, id="small batches"),
        pytest.param(lambda: [chat(), agent(prompt=8000, cached=7900)], 2048, id="cached"),
    ],
)
def test_no_freeze(sources, asked, batch):
    assert BatchServer(asked(), batch=batch).watched(sources)[0] == []


@pytest.mark.parametrize("sources", EVERY_SOURCE)
def test_healthy_mixed_traffic_raises_nothing(sources):
    rng, asked = Random(1), []
    for at in range(0, 400, 2):
        at += rng.uniform(0, 1.5)
        cancel_at = at + rng.choice([0.05, 1, 99, 99])
        asked.append(Asked(at, rng.randint(10, 110), rng.randint(1, 500), cancel_at=cancel_at))
    assert BatchServer(asked).watched(sources)[0] == []


@pytest.mark.parametrize(("sources", "freezes"), [("slots", 1), ("slots stopped", 0)])
def test_a_request_with_no_token_yet_is_blamed_only_if_the_server_was_seen_to_run(sources, freezes):
    assert len(BatchServer([chat(), agent(prompt=2060)]).watched(sources)[0]) == freezes


def test_each_model_of_a_router_is_a_server_of_its_own():
    server = BatchServer([chat(), agent(output=200), agent(20, 300)], slots=2)
    rows = [
        row if isinstance(row, tuple) or row.slot is None else replace(row, process=f"900{row.slot}", slot=0)
        for row in server.rows
        if isinstance(row, tuple) or row.kind != "arrived"
    ]
    episodes, trace = server.watched("slots log", rows, model_slots={"a": 1, "b": 1})
    assert (episodes, [row.prompt_tokens for row in trace]) == ([], [30, 1500, 300])


@pytest.mark.parametrize("told", [False, True])
def test_an_answer_that_a_starved_watch_reads_late_is_no_freeze(told):
    server = BatchServer([chat(), Asked(6.9, output=400)], first_poll_at=1.6)
    polls = [row for row in server.rows if isinstance(row, tuple)]
    index = next(n for n, (_, samples) in enumerate(polls) if samples[1].busy)
    late_at = polls[index][0].answered_at + 5
    late = (
        replace(polls[index][0], answered_at=late_at),
        [replace(each, answered_at=late_at) for each in polls[index][1]],
    )
    late[1][1] = replace(late[1][1], decoded=1)
    gap = [lambda fold: fold.interrupt(late_at)] * told
    rows = [*polls[:index], *gap, late, *(row for row in polls if row[0].sent_at > late_at)]
    assert server.watched("slots", rows)[0] == []


@pytest.mark.parametrize("sources", POLLED)
def test_a_sleep_of_the_machine_within_a_prefill_is_no_part_of_a_freeze(sources):
    server, rows = BatchServer([chat(), agent(prompt=3000)], batch=128), []
    slept_at = ZERO_AT + 10
    for row in server.rows:
        if isinstance(row, tuple) and row[0].answered_at > slept_at:
            times = {"sent_at": row[0].sent_at + 3600, "answered_at": row[0].answered_at + 3600}
            rows += [lambda fold: fold.interrupt(slept_at + 3600)] * (not any(map(callable, rows)))
            row = replace(row[0], **times), [replace(each, **times) for each in row[1]]
        elif not isinstance(row, tuple) and row.at > slept_at:
            rows += [lambda fold: fold.interrupt(slept_at + 3600)] * (not any(map(callable, rows)))
            row = replace(row, at=row.at + 3600)
        rows.append(row)
    assert server.watched(sources, rows)[0] == []


@pytest.mark.parametrize("seed", range(12))
def test_under_random_traffic_no_freeze_is_made_up_and_no_long_one_is_missed(seed):
    rng = Random(seed)
    asked = [Asked(rng.uniform(0, 90), rng.randint(10, 100), rng.randint(5, 500)) for _ in range(22)]
    asked += [agent(at + rng.uniform(0, 5), rng.randint(200, 2000)) for at in range(5, 90, 18)]
    server = BatchServer(asked, batch=rng.choice([256, 1024, 2048]))
    times = [each.token_times for each in asked]
    gaps = {(a + ZERO_AT, b + ZERO_AT) for each in times for a, b in pairwise(each) if b - a > 1}
    for sources in EVERY_SOURCE:
        freezes = [each for each in server.watched(sources)[0] if each.kind == "freeze"]
        for freeze in freezes:
            inside_s = [b - a for a, b in gaps if a < freeze.end_at and b > freeze.start_at]
            assert freeze.longest_s.low <= max(inside_s, default=0), sources
            assert freeze.client in ("agent", None), sources
        for a, b in gaps if "log" in sources else ():
            assert b - a < 4.1 or any(each.start_at < (a + b) / 2 < each.end_at for each in freezes), sources
