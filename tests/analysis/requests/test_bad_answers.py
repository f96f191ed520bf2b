"""Answers that are not what was asked for, and what the figures and findings make of them."""

import random

import pytest
from msgspec.structs import replace
from pytest import approx

from slothound.records.types import SlotSample
from support.synthetic_records import CHAT, T0, SyntheticAttempt, said, summary_of

BUFFERED = {"clients": {"chat": {"kind": "buffered"}}}
PAIR = {"clients": {"chat": {"kind": "fast"}, "side": {"kind": "fast"}}}
NO_COUNT = {"output_tokens": None, "tokens_counted_by": None}


@pytest.mark.parametrize("scenario", [CHAT, BUFFERED])
def test_short_answers_are_named(scenario):
    summary = summary_of([SyntheticAttempt(scenario).user(total=3, tokens=10, asked_tokens=200, finish_reason="stop")])
    assert "10 of 10 answers had 10 of 200 tokens on average" in said(summary, "short")


@pytest.mark.parametrize(
    ("workload", "request_"),
    [
        ({"ignore_eos": False}, {"tokens": 10, "finish_reason": "stop"}),
        ({}, {"tokens": 67, "tokens_counted_by": "frames", "finish_reason": "length"}),
        ({}, {"tokens": 199}),
        ({}, {"tokens": 10, "outcome": "abandoned"}),
    ],
)
def test_answers_that_may_be_short_are_not(workload, request_):
    assert not said(
        summary_of([SyntheticAttempt({**CHAT, "workload": workload}).user(asked_tokens=200, **request_)]), "short"
    )


@pytest.mark.parametrize(("counted", "named"), [(2048, True), (5990, False), (7400, False)])
def test_a_prompt_that_the_server_counts_short_may_be_cut(counted, named):
    text = said(summary_of([SyntheticAttempt().user(asked_prompt_tokens=6000, prompt_tokens=counted)]), "cut_prompts")
    assert ("2,048 prompt tokens on average, for 6,000" in text, bool(text)) == (named, named)


@pytest.mark.parametrize(("counts", "cut"), [((900, 1800, 2048, 2048), 1), ((900, 1800, 2700, 3600), 0)])
def test_a_conversation_whose_prompt_stops_growing_is_being_cut(counts, cut):
    attempt = SyntheticAttempt()
    for item in (0, 1):
        for turn, tokens in enumerate(counts, 1):
            attempt.request(at=turn, item=item, turn=turn, prompt_tokens=tokens, asked_prompt_tokens=None)
    assert attempt.cell().cut_prompts.n == 2 * cut


def test_filtered_answers_are_counted_named_and_not_good():
    attempt = (
        SyntheticAttempt().user(total=3).user(total=3, tokens=40, asked_tokens=100, finish_reason="content_filter")
    )
    summary = summary_of([attempt])
    (cell,) = summary.cells
    assert (cell.filtered_answers, cell.error_share, cell.good_share, cell.short_answers.n) == (10, 0, 0.5, 0)
    assert (cell.tokens_per_s, cell.goodput_tokens_per_s) == approx((140 / 3, 100 / 3))
    assert "10 of 20 answers finished with content_filter" in said(summary, "filtered")


def test_answers_with_no_count_leave_every_token_figure_unknown():
    clients = {"chat": {"kind": "fast"}, "job": {"kind": "buffered", "batch": {"items": 10}}}
    scenario = {"clients": clients, "price": {"output": 1}, "gates": ["clients.job.tokens_per_s < 5"]}
    summary = summary_of([SyntheticAttempt(scenario).user(total=2).user("job", total=3, **NO_COUNT)])
    (cell,) = summary.cells
    figures = ["tokens_per_s", "goodput_tokens_per_s", "cost.tokens_read", "cost.tokens_generated", "cost.price"]
    for path in (*figures, *(f"clients.job.{each}" for each in (*figures, "job.tokens_per_s"))):
        assert cell.figure(path) is None and "no token count" in cell.why_unknown(path), path
    assert (cell.clients["chat"].tokens_per_s, cell.clients["job"].requests_per_s) == approx((50, 1 / 3))
    assert summary.exit_code == 3
    assert "The throughput of job is unknown" in said(summary, "throughput")


def two_turns(second, retries=0):
    client = {"kind": "buffered", "batch": {"items": 2}, "workload": {"turns": 2}, "retries": {"max": retries}}
    attempt = SyntheticAttempt({"clients": {"chat": client}, "gates": ["clients.chat.job.completion_s < 9s"]})
    for item in (0, 1):
        attempt.request(at=0, total=1, item=item)
        if second:
            attempt.request(at=1, total=1, item=item, turn=2, outcome=second)
    return summary_of([attempt])


@pytest.mark.parametrize(
    ("second", "retries", "expected", "code"),
    [
        ("completed", 0, (2, 2, 200), 0),
        ("server_error", 0, (0, 2, 0), 1),
        ("server_error", 1, (0, None, None), 3),  # the cell ended before the retry
        (None, 0, (0, None, None), 3),  # or between the turns
    ],
)
def test_an_item_is_completed_with_its_last_turn(second, retries, expected, code):
    summary = two_turns(second, retries)
    job = summary.cells[0].clients["chat"].job
    assert ((job.completed, job.completion_s, job.tokens_per_s), summary.exit_code) == (expected, code)


def test_failures_come_before_a_gate_that_holds():
    attempt = SyntheticAttempt({**CHAT, "gates": ["requests > 1"]}).user(total=3)
    first = summary_of([attempt.user(total=3, outcome="server_error", error="HTTP 500: oops")]).findings[0]
    assert (first.label, first.tone) == ("ERRORS", "bad")
    assert '10 of 20 requests failed (server_error), most often with "HTTP 500: oops"' in first.sentence


def locked_out(first="abandoned", status=429, outcome="rejected", **later):
    attempt = SyntheticAttempt(PAIR)
    attempt.request(at=0, total=2)
    attempt.request("side", at=1, total=1.5, outcome=first)
    attempt.user(start=3, every=3, ttft=None, total=0.01, outcome=outcome, status=status)
    if later:
        attempt.request("side", **later)
    return summary_of([attempt])


@pytest.mark.parametrize(("status", "outcome"), [(429, "rejected"), (503, "rejected"), (500, "server_error")])
def test_a_server_that_refuses_everything_after_our_hang_ups(status, outcome):
    first = locked_out(status=status, outcome=outcome).findings[0]
    assert first.label == "REFUSED" and "the last 9 requests, over 24 s, after 1 hang-up" in first.sentence


@pytest.mark.parametrize(
    "change",
    [{"first": "completed"}, {"at": 28, "total": 1}, {"at": 2, "total": 80, "outcome": "cut"}],
    ids=["nobody hung up", "it took one again", "one of ours was in flight"],
)
def test_other_refusals_are_no_lockout(change):
    assert locked_out(**change).cells[0].lockout is None


def bystander(break_times, hang_up_times=(2, 8, 14, 20), silent=False):
    """chat always has a request under way, and side hangs up after waiting for 1 s."""
    attempt, at = SyntheticAttempt(PAIR), 0
    for broke_at in break_times:
        ending = {"outcome": "timed_out", "reason": "gap", "last_token_at": T0 + broke_at}
        total = broke_at - at + 0.9 * silent
        attempt.request(at=at, total=total, **(ending if silent else {"outcome": "truncated"}))
        at += total
    attempt.user(start=at, total=5)
    for hung_up_at in hang_up_times:
        attempt.request("side", at=hung_up_at - 1, total=1, ttft=None, outcome="timed_out", reason="total")
    return summary_of([attempt])


@pytest.mark.parametrize(
    ("break_times", "silent"), [([2.3, 8.2, 14.4, 20.3], False), ([1.9, 7.95, 14, 19.9], True), ([2.02], False)]
)
def test_failures_that_follow_anothers_hang_ups(break_times, silent):
    first = bystander(break_times, silent=silent).findings[0]
    assert first.sentence.startswith("chat's failures followed side's hang-ups.")
    assert ("4 of the 4 answers" if len(break_times) == 4 else "The one answer") in first.sentence


def test_failures_near_hang_ups_are_no_evidence_where_any_moment_is():
    assert not said(bystander([2.3, 8.2, 14.4, 20.3], [1 + n / 25 for n in range(700)]), "collateral")
    assert not said(bystander([2.3]), "collateral")


def test_chance_is_seldom_taken_for_harm():
    rng = random.Random(1)
    runs = [bystander(sorted(rng.uniform(1, 24) for _ in range(rng.randint(1, 5)))) for _ in range(40)]
    assert sum(bool(said(summary, "collateral")) for summary in runs) <= 2


@pytest.mark.parametrize(
    ("request_", "noted"),
    [
        ({"cached_tokens": 25, "template_tokens": 30}, False),
        ({"cached_tokens": 25, "template_tokens": 4, "asked_prompt_tokens": 40}, False),  # no tokenizer to ask
        ({"cached_tokens": 69, "template_tokens": 30}, True),
    ],
)
def test_the_chat_template_alone_is_no_cache_hit(request_, noted):
    attempt = SyntheticAttempt().user(**{"prompt_tokens": 70, "asked_prompt_tokens": 70} | request_)
    assert bool(said(summary_of([attempt]), "cache")) is noted


def test_someone_elses_slot_time_is_noted():
    attempt = SyntheticAttempt().user(slot=0).poll()
    assert not said(summary_of([attempt]), "foreign")
    attempt.rows[SlotSample] = [
        replace(each, busy=True, seed=7, task=7, decoded=index) if each.slot == 3 else each
        for index, each in enumerate(attempt.rows[SlotSample])
    ]
    assert "25% of slot time" in said(summary_of([attempt]), "foreign")


@pytest.mark.parametrize(("ttft", "worst", "noted"), [(0.281, 0.24, True), (2.0, 0.24, False), (0.007, 0.01, False)])
def test_our_own_delay_is_noted_where_it_rivals_a_figure(ttft, worst, noted):
    text = said(summary_of([SyntheticAttempt().user(ttft=ttft).health(worst=worst)]), "own_delay")
    assert ("240 ms late at worst, and chat's p95 TTFT is 281 ms" in text, bool(text)) == (noted, noted)


@pytest.mark.parametrize("kind", ["lazy", "stalled"])
@pytest.mark.parametrize("pressed", [True, False, None])
def test_a_slow_reader_that_pressed_on_nothing_is_named(kind, pressed):
    summary = summary_of([SyntheticAttempt({"clients": {"chat": {"kind": kind}}}).user(backpressure=pressed)])
    assert said(summary, "backpressure").startswith(f"chat ({kind}) was never seen") is not pressed


def test_each_field_that_was_left_out_is_noted():
    attempt = SyntheticAttempt().user()
    left_out = {"ignore_eos": "answers may end early", "seed": "slots cannot be told apart"}
    attempt.attempt = replace(attempt.attempt, server=replace(attempt.attempt.server, left_out=left_out))
    assert said(summary_of([attempt]), "left_out") == (
        "The server refuses `ignore_eos`, so answers may end early. "
        "The server refuses `seed`, so slots cannot be told apart."
    )
