"""Each case is a history whose truth is plain from its times, read with the server's timings and without them."""

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from pytest import approx

from slothound.ledger.freezes.blame import find_freezes
from slothound.ledger.freezes.live import LiveFreezes
from slothound.ledger.freezes.stretches import Stretches
from slothound.records.long_gaps import gap_fields, latest_gap_fields
from slothound.records.types import Request
from support.frozen_records import FrozenAttempt, one_freeze, steps
from support.synthetic_records import T0, cell_of

GAVE_UP = {"outcome": "timed_out", "reason": "first_token"}


@pytest.fixture(params=[True, False], ids=["timings", "no timings"])
def attempt(request):
    return FrozenAttempt(timings=request.param)


def blame(attempt, client="chat"):
    return attempt.cell().clients[client].stalled_by


def near(**seconds):
    return approx(seconds, rel=0.05)


def test_a_long_prompt_is_blamed_and_its_victim_is_not(attempt):
    cell = attempt.chat((5, 15)).ask("agent", 5, 15, prompt=2000).cell()
    chat = cell.clients["chat"]
    assert (chat.stalled_by, cell.clients["agent"].stalled_by) == (near(agent=10), {})
    assert cell.clients["agent"].diagnosis.cause == "prefill"
    assert (chat.freeze.longest_s, chat.freeze.share, chat.freeze.stalls) == approx((10, 10 / 39.8, 1), rel=0.01)


@pytest.mark.parametrize(
    "third",
    [
        pytest.param({"sent": 4.999, "first": 15}, id="its tiny prompt rode in the same batch"),
        pytest.param({"sent": 8, "first": 15.2, "began": 15}, id="it waited for the next batch"),
        pytest.param({"sent": 1, "first": 1.2, "end": 20, "gaps": [(5, 15)]}, id="it was decoding"),
        pytest.param({"sent": 5.1, "first": 60, "began": 40, "prompt": 4000}, id="its long prompt was queued"),
        pytest.param({"sent": 5.1, "first": None, "end": 12, "prompt": 4000, **GAVE_UP}, id="it left the queue"),
        pytest.param({"sent": 5, "first": None, "end": 5.1, "prompt": 4000, "outcome": "rejected"}, id="refused"),
        pytest.param(
            {"sent": 4.999, "first": 15, "prompt": 4000, "cached": 3980, "reusable_tokens": 3980}, id="it was cached"
        ),
    ],
)
def test_a_client_that_was_only_present_is_spared(attempt, third):
    if "cached" in third and not attempt.timings:
        attempt.ask("third", 50, 50.2)  # one more short prompt, to show the server's speed
    assert blame(attempt.chat((5, 15)).ask("agent", 5, 15, prompt=2000).ask("third", **third)) == near(agent=10)


def test_a_queued_prompt_is_spared_though_its_victim_left_before_its_turn(attempt):
    attempt.chat(end=12, last_token_at=5, outcome="timed_out", reason="gap").ask("third", 0, 0.2)
    attempt.ask("agent", 5, 15, prompt=2000).ask("third", 5.1, 21, began=15, prompt=2000)
    assert blame(attempt) == near(agent=7)


def test_two_prompts_in_one_batch_share_it_by_their_tokens(attempt):
    attempt.chat((5, 15)).ask("agent", 5, 15, prompt=1500).ask("third", 5, 15, prompt=500)
    assert blame(attempt) == near(agent=7.5, third=2.5)


def test_two_prompts_that_share_one_of_two_batches(attempt):
    attempt.chat((5, 15), (15, 20)).ask("agent", 5, 15, 21, prompt=1500, gaps=[(15, 20)])
    attempt.ask("third", 5, 20, prompt=1500)
    assert (blame(attempt), blame(attempt, "agent")) == (near(agent=7.5, third=7.5), near(third=5))


def test_many_short_prompts_at_once_are_a_cause(attempt):
    attempt.chat((5, 9))
    for _ in range(8):
        attempt.ask("third", 5, 9, prompt=100)
    assert blame(attempt) == near(third=4)


def test_a_tiny_prompt_that_follows_a_brief_prefill_is_spared(attempt):
    attempt.chat((5, 5.9), (5.9, 6.2)).ask("agent", 5, 5.9, prompt=700).ask("third", 5.9, 6.2, prompt=80)
    assert blame(attempt) == near(agent=0.9)


def test_short_prompts_one_at_a_time_are_none(attempt):
    attempt.chat(*((at, at + 0.3) for at in range(2, 38, 2)))
    for at in range(2, 38, 2):
        attempt.ask("third", at, at + 0.3, prompt=60)
    assert blame(attempt) == {}


def test_a_tiny_prompt_is_no_cause_however_slow_the_server(attempt):
    attempt.ask("chat", 0, 1.5, 40, gaps=[(5, 6.5)]).ask("third", 5, 6.5)
    assert blame(attempt) == {}


def test_a_client_can_freeze_its_own_other_users(attempt):
    assert blame(attempt.chat((5, 15)).ask("chat", 5, 15, prompt=2000, user=1)) == near(chat=10)


@pytest.mark.parametrize("batches", [1, 16])
@pytest.mark.parametrize(
    ("client", "culprit"),
    [
        pytest.param("agent", {"first": 15}, id="streamed"),
        pytest.param("job", {"first": 15, "end": 30}, id="buffered"),
        pytest.param("agent", {"first": None, "end": 7, **GAVE_UP}, id="hung up"),
        pytest.param(
            "agent",
            {"first": 15, "end": 30, "first_token_at": 30, "token_reads": 1},
            id="held back by a proxy",
        ),
    ],
)
def test_a_culprit_needs_no_first_token_and_no_gap_need_be_a_stall(attempt, client, culprit, batches):
    attempt.chat(*steps(5, 15, batches)).ask(client, 5, prompt=2000, **culprit).ask("third", 1, 1.2)
    chat = attempt.cell().clients["chat"]
    assert (chat.stalled_by, chat.freeze.longest_s) == (near(**{client: 10}), approx(10 / batches, rel=0.05))


def test_a_hang_up_does_not_get_the_gaps_of_short_prompts_that_followed_it(attempt):
    attempt.chat(*steps(5, 8, 10), (8, 8.3), (8.3, 8.6)).ask("agent", 5, None, 7.9, prompt=2000, **GAVE_UP)
    attempt.ask("third", 7.9, 8.3, began=8, prompt=60).ask("third", 8.3, 8.6, prompt=60)
    assert blame(attempt) == near(agent=3)


def test_a_stream_may_end_in_the_middle_of_a_prefill(attempt):
    assert blame(attempt.chat(*steps(5, 10, 10), end=10.01).ask("agent", 5, 15, prompt=2000)) == near(agent=5)


def test_a_buffered_prompt_that_waited_for_a_slot_is_blamed_from_then(attempt):
    attempt.chat((12, 22)).ask("third", 1, 1.2, 12).ask("job", 3, 22, 25, began=12, prompt=2000)
    assert blame(attempt) == near(job=10)


@pytest.mark.parametrize(
    "present",
    [
        pytest.param({"client": "third", "sent": 30, "first": 30.2}, id="nobody"),
        pytest.param({"client": "third", "sent": 5.01, "first": 15}, id="a tiny prompt"),
        pytest.param({"client": "job", "sent": 0, "first": 0.2, "end": 30, "prompt": 2000}, id="a buffered answer"),
        pytest.param({"client": "agent", "sent": 9, "first": None, "end": 11, "prompt": 2000, **GAVE_UP}, id="late"),
    ],
)
def test_a_stall_with_no_prefill_of_ours_is_nobodys(attempt, present):
    chat = attempt.chat((5, 15)).ask(**present).cell().clients["chat"]
    assert (chat.stalled_by, chat.diagnosis.cause, chat.diagnosis.sign) == ({}, "stalls", "stalling")


def test_a_prefill_beside_which_streams_flow_did_not_cause_a_stall_inside_it(attempt):
    assert blame(attempt.chat((8, 9.5)).ask("agent", 5, 15, prompt=2000)) == {}


def test_streams_that_cannot_show_a_freeze_have_a_reason_and_no_zero(attempt):
    attempt.ask("phone", 0, 0.2, 40, gaps=steps(0.2, 40, 20)).ask("job", 0, 0.2, 40).ask("agent", 5, 15, prompt=2000)
    cell = attempt.chat(first_token_at=40, token_reads=1).cell()
    for name, words in {"phone": "its own pace", "job": "only a stream", "chat": "in one piece"}.items():
        assert cell.clients[name].stalled_by is cell.figure(f"clients.{name}.stalled_by.agent") is None
        assert words in cell.why_unknown(f"clients.{name}.stalled_by.agent")


def test_a_measured_stream_counts_whole_and_any_other_inside_the_window():
    attempt = FrozenAttempt(scenario={"warmup": 10, "duration": 20})
    attempt.chat((5, 15), end=20).ask("agent", 5, 15, prompt=2000)
    attempt.chat((28, 38), sent=25).ask("third", 28, 38, prompt=2000)
    assert blame(attempt) == near(agent=5, third=10)


def test_another_model_of_a_router_is_another_server(attempt):
    attempt.chat((5, 15)).ask("agent", 5, 15, prompt=2000)
    server = replace(attempt.attempt.server, client_models={"chat": "small", "agent": "large"})
    attempt.attempt = replace(attempt.attempt, server=server)
    assert blame(attempt) == {}


def test_repeats_add_up():
    cell = cell_of([one_freeze(batches, attempt=n, repeat=n) for n, batches in ((1, 1), (2, 2))])
    assert cell.clients["chat"].stalled_by == near(agent=20)
    assert cell.bounds["clients.chat.freeze.longest_s"] == approx((5, 10), rel=0.01)


def test_an_old_folder_has_null_and_no_zero():
    attempt = one_freeze()
    attempt.rows[Request] = [replace(row, usual_gap_s=None, long_gaps=None) for row in attempt.rows[Request]]
    cell = attempt.cell()
    for path in ("states.blocked", "freeze.total_s", "clients.chat.stalled_by.agent", "first_token_wait.queue_s"):
        assert cell.figure(path) is None
        assert "did not record" in cell.why_unknown(path)


def test_the_victims_slot_is_blocked_and_the_culprits_is_serving():
    attempt = one_freeze()
    cell, spans = attempt.cell(), attempt.analysis().snapshot.spans
    assert [(s.slot, s.start_at - T0, s.end_at - T0) for s in spans if s.state == "blocked"] == [approx((0, 5, 15))]
    assert cell.states["blocked"] == cell.clients["chat"].states["blocked"] == approx(10 / 120)
    assert sum(cell.states.values()) == approx(1)


def test_a_buffered_victim_is_blocked_only_if_something_shows_it():
    attempt = FrozenAttempt(slots=2).ask("job", 0, 0.2, 40, slot=0).ask("job", 5, 15, 17, prompt=2000, slot=1).poll()
    assert "no stream was under way" in attempt.cell().why_unknown("states.blocked")
    records = attempt.records()
    slow = records.polls.with_columns(answered_at=pl.lit(T0 + 15)).filter(pl.col("sent_at").is_between(T0 + 6, T0 + 7))
    blocked = find_freezes(records.attempt, records.requests, slow).blocked["job"]
    assert blocked.between(T0, T0 + 60) == [approx((T0 + 5, T0 + 15), abs=0.01)]


def test_the_wait_is_split_into_queue_others_prefills_and_its_own(attempt):
    attempt.chat((5, 15), (18, 20)).ask("agent", 5, 15, 18, prompt=2000).ask("third", 8, 20, began=18, prompt=400)
    wait = attempt.cell().clients["third"].first_token_wait
    assert (wait.queue_s, wait.others_prefill_s, wait.own_prefill_s) == approx((3, 7, 2), abs=0.05)


def test_a_prompt_that_rode_in_a_long_batch_waited_for_the_other(attempt):
    third = attempt.chat((5, 15)).ask("agent", 5, 15, prompt=1960).ask("third", 5, 15).cell().clients["third"]
    assert (third.first_token_wait.others_prefill_s, third.first_token_wait.own_prefill_s) == approx(
        (9.8, 0.2), abs=0.1
    )
    assert third.diagnosis.sign == "others_prefill"


def test_a_wait_behind_a_request_that_shows_nothing_is_not_split(attempt):
    cell = attempt.ask("agent", 1, None, 9, prompt=2000, **GAVE_UP).ask("third", 2, 11.2, began=11).cell()
    assert cell.clients["third"].first_token_wait is None
    assert "neither the server's timings nor a stream" in cell.why_unknown("clients.third.first_token_wait.queue_s")


def test_a_live_reading_sees_a_freeze_before_it_ends_and_keeps_it_once_its_requests_are_forgotten():
    flying = FrozenAttempt().chat((5, 9), outcome="lost", last_token_at=5).ask("third", 1, 1.2)
    flying.ask("agent", 5, None, 9, prompt=2000, outcome="lost")
    requests = flying.records().requests
    live = LiveFreezes(flying.attempt)
    live.add(requests.with_columns(closed_at=pl.when(pl.col("outcome") != "lost").then("closed_at")))
    live.advance(T0 + 9)
    assert live.stalled_by("chat") == near(agent=4)
    ended = FrozenAttempt().chat((5, 15)).ask("third", 1, 1.2).ask("agent", 5, 15, prompt=2000).records().requests
    for now in range(41, 400, 20):
        live.add(ended if now == 41 else ended.clear())
        live.advance(T0 + now)
        assert (live.stalled_by("chat"), live.longest_s("chat")) == (near(agent=10), approx(10, rel=0.01))
    assert not live.recent.prefills


@pytest.mark.parametrize(
    ("gaps_s", "text"),
    [
        pytest.param([0.02] * 50, None, id="even"),
        pytest.param([0.2] * 50, None, id="a slow model"),
        pytest.param([0.02] * 50 + [3] + [0.02] * 5, "1.000+3.000", id="a freeze"),
        pytest.param([0.5, 0.5], "0.000+0.500 0.500+0.500", id="held up throughout"),
        pytest.param([0.02] * 50 + [0.4] + [0] * 19 + [0.02] * 5, None, id="a worker that woke late"),
        pytest.param(([0.4] + [0] * 19) * 5, None, id="a proxy that sends in bursts"),
        pytest.param(([0.4] + [0] * 19) * 5 + [9] + [0] * 19, "2.000+9.000", id="a freeze behind that proxy"),
    ],
)
def test_a_gap_is_recorded_unless_it_is_usual_or_made_up_for(gaps_s, text):
    assert gap_fields(np.cumsum([100, *gaps_s]))["long_gaps"] == text


def test_a_stream_in_flight_reports_its_open_gap_and_few_others():
    gaps = latest_gap_fields(list(range(1000)), 1003.5)["long_gaps"].split()
    assert (len(gaps), gaps[-1]) == (30, "999.000+4.500")


def test_stretches_agree_with_sets_of_seconds():
    rng = np.random.default_rng(0)
    for _ in range(50):
        pairs = [np.sort(rng.integers(0, 40, (rng.integers(0, 6), 2)), axis=1) for _ in range(2)]
        a, b = (Stretches.of(*each.T.astype(float)) for each in pairs)
        x, y = ({second for start, end in each for second in range(start, end)} for each in pairs)
        for found, seconds in ((a | b, x | y), (a - b, x - y), (a & b, x & y)):
            assert found.seconds_in(np.arange(40.0), np.arange(1.0, 41)).tolist() == [s in seconds for s in range(40)]
