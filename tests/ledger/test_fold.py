"""The ledger on made-up polls, for what a real server seldom shows on demand. Times are seconds into the window."""

import math
from random import Random

import pytest

from ledger.folding import PolledSlot, fold
from slothound.ledger.inputs import RequestTimes, SlotPoll
from slothound.records.types import Attempt, ServerFacts
from slothound.report.findings.reason_wording import explain

T0 = 1000.0
IDLE = (False, None, None)


def snapshot_of(requests, polls, window_s=12.0, model_slots=None, queued=None):
    """`polls` maps a time, or a slow poll's two, to each slot's (busy, seed, decoded). The seed doubles as the task.

    With `model_slots`, each client asks for the model of its own name. `queued` is by the poll's time.
    """
    clients = {request.client: request.client for request in requests}
    server = ServerFacts("url", model_slots=model_slots or {}, client_models=clients)
    attempt = Attempt(1, 1, 1, {}, {"grace": 2, "clients": clients}, server, 0, T0, T0, T0 + window_s, T0 + 99)
    polls = {at if isinstance(at, tuple) else (at - 0.002, at): slots for at, slots in polls.items()}
    polls = [
        SlotPoll(
            T0 + sent,
            T0 + at,
            [PolledSlot(slot, busy, seed, seed, decoded) for slot, (busy, seed, decoded) in enumerate(slots)],
            (queued or {}).get(at),
        )
        for (sent, at), slots in polls.items()
    ]
    return fold(attempt, sorted(requests, key=lambda request: request.sent_at), polls)


def request(seed, client, outcome, sent, closed, first=None, last=None, **fields):
    times = [None if at is None else T0 + at for at in (sent, first, last, closed)]
    return RequestTimes(seed, client, outcome, *times, **({"asked_tokens": 1000} | fields))


def lazy(**fields):
    return request(1, "phone", "cut", 0, 99, 0.1, 99, frames=500, paced=True, backpressure=True, **fields)


def every_two_seconds(*slots):
    return {0: [IDLE] * len(slots)} | {
        2 * step: list(sample) for step, sample in enumerate(zip(*slots, strict=True), 1)
    }


def test_the_states_sum_to_slots_times_time_and_the_grace_is_left_out():
    orphan = [(True, 1, 200 * step) for step in range(1, 5)] + [(False, 1, 900)] * 2
    account = snapshot_of(
        [request(1, "backend", "timed_out", 0, 1, asked_tokens=900)], every_two_seconds(orphan, [(True, 77, 5)] * 6)
    ).account
    assert account.slot_s == pytest.approx(24)
    assert account.state_s["orphaned"] == pytest.approx(8, abs=0.01)  # from the close at 1 s to the 900th token at 9 s
    # For certain, it held the slot only from the poll at 2 s to the one at 8 s.
    assert account.leaked_s == pytest.approx((4, 6, 7), abs=0.01)
    assert account.state_s["foreign"] >= 10
    assert account.clients["backend"].tokens_for_nobody.estimate == pytest.approx(800, abs=5)


def test_a_request_that_was_closed_in_the_queue_gets_its_grace_from_the_slots_start():
    slot = [(True, 77, 1), (True, 77, 2), (True, 1, 100), (False, 1, 150), (False, 1, 150), (False, 1, 150)]
    assert snapshot_of([request(1, "backend", "timed_out", 0, 1)], every_two_seconds(slot)).account.leaked_s.low == 0


@pytest.mark.parametrize(("depth", "orphaned_s"), [(2, 0.8), (0, 0)], ids=["still queued", "dropped"])
def test_closed_requests_that_the_queue_still_counts_each_take_a_prefill(depth, orphaned_s):
    timings = {"server_prefill_s": 0.4, "server_decode_s": 2.1, "output_tokens": 1000}
    requests = [
        request(1, "chat", "completed", 0, 2.5, 0.4, 2.5, frames=1000, **timings),
        request(2, "quitter", "timed_out", 0.5, 0.9),
        request(3, "quitter", "timed_out", 1, 1.4),
        request(4, "chat", "completed", 3.9, 6.4, 4.3, 6.4, frames=1000, **timings),
    ]
    slot = [(True, 1, 760), (True, 4, 1000), (True, 4, 810), (False, 4, 1000)]
    account = snapshot_of(requests, every_two_seconds(slot), 8, queued={2: depth, 4: 0}).account
    assert account.state_s["orphaned"] == pytest.approx(orphaned_s, abs=0.01)


def test_one_count_within_the_grace_period_is_no_evidence_of_a_leak():
    timings = {"server_prefill_s": 0.2, "server_decode_s": 2, "output_tokens": 100, "asked_tokens": 100}
    requests = [
        request(1, "chat", "completed", 0, 2.5, 0.5, 2.5, frames=100, **timings),
        request(2, "backend", "timed_out", 0.5, 1.5, stream=False),
        request(3, "chat", "completed", 5, 8, 6, 8, frames=100, **timings),
    ]
    slot = [(True, 1, 75), (True, 2, 60), (True, 3, 1), (False, 3, 100)]
    account = snapshot_of(requests, every_two_seconds(slot), 8, queued={2: 1, 4: 1, 6: 0}).account
    assert account.leaked_s.estimate == 0
    assert account.leaked_s.high > 0


def test_a_slot_is_not_idle_while_the_next_request_waits_for_it():
    timings = {"server_prefill_s": 0.2, "server_decode_s": 2.8, "output_tokens": 1000}
    requests = [
        request(1, "quitter", "timed_out", 0, 1.9),
        request(2, "chat", "completed", 1, 6, 3.2, 6, frames=1000, **timings),
    ]
    slot = [(True, 1, 0), (True, 2, 290), (True, 2, 990)]
    account = snapshot_of(requests, every_two_seconds(slot), 6).account
    assert (account.state_s["idle"], account.state_s["orphaned"]) == pytest.approx((0, 1.1), abs=0.02)


def test_a_clock_that_may_be_off_widens_the_bounds():
    slot = [(True, 1, 200), (True, 1, 400), (True, 1, 600)] + [(False, 1, 650)] * 3
    verdicts = [
        snapshot_of(
            [request(1, "backend", "timed_out", 0, 3.7, clock_error_s=error_s)], every_two_seconds(slot)
        ).account.verdict
        for error_s in (0, 0.5)
    ]
    assert verdicts == ["leak", "unknown"]


def test_a_stale_count_during_a_long_prefill_is_not_pinned():
    reader = request(1, "phone", "cut", 0, 99, 11, 99, frames=400, paced=True, backpressure=True)
    account = snapshot_of([reader], every_two_seconds([(True, 1, 1000)] * 5 + [(True, 1, 90)])).account
    assert (account.state_s["pinned"], account.leaked_s.low) == (0, 0)


def test_a_pause_for_a_neighbours_prefill_is_not_pinned():
    paused = [(True, 1, 200)] * 5 + [(True, 1, 300)]
    prefill = [(True, 2, 0)] * 5 + [(True, 2, 100)]
    account = snapshot_of(
        [lazy(), request(2, "chat", "cut", 1.9, 99, 11, 99, frames=900)], every_two_seconds(paused, prefill)
    ).account
    assert (account.state_s["pinned"], account.state_s["stuck"], account.leaked_s.low) == (0, 0, 0)


@pytest.mark.parametrize("gain", [0, 10], ids=["stopped", "throttled"])
def test_a_slot_that_lags_its_neighbour_for_a_reader_is_pinned(gain):
    held = [(True, 1, 100 + gain * step) for step in range(6)]
    running = [(True, 2, 150 * step) for step in range(1, 7)]
    account = snapshot_of(
        [lazy(), request(2, "chat", "cut", 0, 99, 0.1, 99, frames=7400)], every_two_seconds(held, running)
    ).account
    assert (account.clients["phone"].verdict, account.clients["chat"].leaked_s.high) == ("leak", 0)
    assert account.state_s["pinned"] >= 10


def test_no_progress_for_a_reader_that_keeps_up_is_stuck():
    account = snapshot_of(
        [request(1, "chat", "cut", 0, 99, 0.1, 1, frames=100)], every_two_seconds([(True, 1, 100)] * 6)
    ).account
    assert (account.state_s["stuck"], account.leaked_s.high, account.verdict) == (pytest.approx(10), 0, "unknown")


def test_time_without_polls_is_unobserved_and_in_the_upper_bound():
    chat = request(1, "chat", "completed", 0, 3, 0.1, 3, frames=1000)
    account = snapshot_of([chat], {0: [IDLE], 2: [(True, 1, 600)], 4: [(False, 1, 1000)]}).account
    assert account.state_s["unobserved"] == account.leaked_s.high == pytest.approx(8)
    assert account.verdict == "unknown"


def test_seeds_that_never_echo_give_no_verdict():
    quits = [
        request(seed, "quitter", "abandoned", seed, seed + 0.2, seed + 0.1, seed + 0.2, frames=10)
        for seed in range(1, 9)
    ]
    account = snapshot_of(quits, every_two_seconds([(True, 4294967295, 5)] * 6)).account
    assert (account.verdict, account.measurable) == ("unknown", False)


@pytest.mark.parametrize(
    ("hang_ups", "asked", "verdict"), [(3, 1000, "clean"), (2, 1000, "unknown"), (5, 30, "unknown")]
)
def test_clean_needs_three_hang_ups_that_would_have_shown_a_leak(hang_ups, asked, verdict):
    quits = [
        request(
            n, "quitter", "abandoned", 2 * n - 1.5, 2 * n - 1.3, 2 * n - 1.5, 2 * n - 1.3, frames=21, asked_tokens=asked
        )
        for n in range(1, hang_ups + 1)
    ]
    assert (
        snapshot_of(quits, every_two_seconds([(False, min(n, hang_ups), 22) for n in range(1, 7)])).account.verdict
        == verdict
    )


def quits(client="quitter", first_seed=1, every_s=2):
    """Five streams that are hung up on after 21 tokens."""
    times = [(every_s * n + 0.5, every_s * n + 0.7) for n in range(5)]
    return [request(first_seed + n, client, "abandoned", *each, *each, frames=21) for n, each in enumerate(times)]


@pytest.mark.parametrize("shown_busy", [False, True], ids=["gone at the answer", "still there"])
def test_a_prefill_that_holds_a_poll_up_is_leaked_for_a_client_that_left(shown_busy):
    agent = request(1, "agent", "timed_out", 0, 1, asked_tokens=16, asked_prompt_tokens=1500)
    polls = {0: [IDLE], (1.8, 8): [(shown_busy, 1, 1)], 10: [(False, 1, 1)], 12: [(False, 1, 1)]}
    account = snapshot_of([agent], polls).account
    client = account.clients["agent"]
    assert (client.verdict, explain(client.reason)) == (
        "leak",
        "1 request stayed in prefill, for nobody, after it hung up",
    )
    assert client.leaked_s_by_cause["prefill"] == pytest.approx(5, abs=0.01)  # from 1 s and 2 s of grace, to 8 s
    assert account.state_s["idle"] == pytest.approx(4, abs=0.3)


def test_a_slow_poll_proves_nothing_while_others_get_tokens():
    agent = request(1, "agent", "timed_out", 0, 1, asked_tokens=16)
    chat = request(2, "chat", "completed", 0, 11, 0.1, 11, frames=1000, gap_max_s=0.02)
    rest = [(False, 1, 1), (False, 2, 1000)]
    account = snapshot_of([agent, chat], {0: [IDLE] * 2, (1.8, 8): [(False, 1, 1), (True, 2, 700)], 12: rest}).account
    assert (account.clients["agent"].verdict, account.leaked_s.low) == ("unknown", 0)
    assert account.state_s["unobserved"] > 6


def test_a_server_whose_polls_are_always_slow_proves_no_prefill():
    agent = request(1, "agent", "timed_out", 0, 1, asked_tokens=16)
    account = snapshot_of([agent], {(-5, 0): [IDLE], (1.8, 6.8): [(False, 1, 0)], (8.5, 13.5): [(False, 1, 0)]}).account
    assert (account.verdict, account.leaked_s.low) == ("unknown", 0)


def test_a_hang_up_that_waits_for_a_neighbours_prefill_is_named_as_that():
    quitter = request(1, "quitter", "abandoned", 0, 3, 0.1, 1, frames=90)
    rag = request(2, "rag", "completed", 1, 9.5, 9, 9.5, frames=50, asked_tokens=50)
    polls = {0: [IDLE] * 2, (1.8, 9): [(False, 1, 91), (True, 2, 1)], 11: [(False, 1, 91), (False, 2, 50)]}
    clients = snapshot_of([quitter, rag], polls, window_s=11).account.clients
    assert clients["quitter"].leaked_s_by_cause == {"neighbour": pytest.approx(4)}
    assert clients["rag"].verdict == "clean"


def test_slots_that_pass_from_one_hang_up_to_the_next_leak_nothing_and_are_not_idle():
    waiting = [request(n, "quitter", "abandoned", n / 4, n / 4 + 1) for n in range(1, 41)]
    polls = {0: [IDLE]} | {at: [(True, 4 * at - 3, 1)] for at in (2, 4, 6, 8, 10)} | {12: [(False, 40, 1)]}
    account = snapshot_of(waiting, polls, window_s=10).account
    assert account.leaked_s.estimate == 0
    assert account.state_s["idle"] < 0.5


@pytest.mark.parametrize("model_slots", [None, {"chat": 1, "backend": 1}], ids=["not watched", "watched"])
def test_a_client_on_another_model_is_judged_on_that_models_slots(model_slots):
    chat = [
        request(n, "chat", "completed", 4 * n - 4, 4 * n - 1, 4 * n - 3.9, 4 * n - 1, frames=1000) for n in (1, 2, 3)
    ]
    backend = [request(10 + n, "backend", "timed_out", n, n + 1, asked_tokens=9000, stream=False) for n in (0, 3, 6, 9)]
    own = [shown for n in (1, 2, 3) for shown in ((True, n, 650), (False, n, 1000))]
    other = [(True, 10, 600 * step) for step in range(1, 7)]
    polls = every_two_seconds(own, other) if model_slots else every_two_seconds(own)
    clients = snapshot_of(chat + backend, polls, model_slots=model_slots).account.clients
    assert (clients["chat"].verdict, clients["backend"].verdict) == ("clean", "leak" if model_slots else "unknown")


def test_no_client_is_clean_while_some_requests_are_served_elsewhere():
    here, there = (request(seed, "chat", "completed", 0, 3, 0.1, 3, frames=1000) for seed in (20, 21))
    polls = every_two_seconds(
        [(False, min(n, 5), 22) for n in range(1, 7)], [(True, 20, 650)] + [(False, 20, 1000)] * 5
    )
    assert snapshot_of([*quits(), here], polls).account.verdict == "clean"
    quitter = snapshot_of([*quits(), here, there], polls).account.clients["quitter"]
    assert (quitter.verdict, "whose slots were not watched" in explain(quitter.reason)) == ("unknown", True)


def test_a_slot_that_stands_still_after_a_hang_up_is_stuck_and_makes_no_tokens():
    side = request(1, "side", "timed_out", 0, 1, 0.02, 1, frames=50)
    settled = snapshot_of([side], every_two_seconds([(True, 1, 50)] * 6))
    client = settled.account.clients["side"]
    assert (client.verdict, client.stuck_requests, client.tokens_for_nobody.estimate) == ("leak", 1, 0)
    assert (settled.account.state_s["stuck"], settled.account.state_s["orphaned"]) == (pytest.approx(11), 0)
    assert [hang_up.stuck for hang_up in settled.hang_ups] == [True]


def test_a_leak_that_no_poll_proves_is_counted_and_drawn_apart():
    first = request(1, "backend", "timed_out", 0, 1, asked_tokens=700, stream=False)
    second = request(2, "backend", "timed_out", 7.6, 8.3, asked_tokens=350, stream=False)
    slot = [(True, 1, 200), (True, 1, 400), (True, 1, 600), (True, 2, 40), (True, 2, 240), (False, 2, 350)]
    settled = snapshot_of([first, second], every_two_seconds(slot))
    assert explain(settled.account.clients["backend"].reason) == "at least 1 request kept running after it hung up"
    assert {(span.seed, span.proven) for span in settled.spans if span.leaked} == {(1, True), (2, False)}


def random_history(rng, leaky):
    """Four slots, each a row of buffered or streamed requests at 100 tokens a second, and what polls would show."""
    stays, requests = [[] for _ in range(4)], []
    for row in stays:
        at = rng.uniform(0, 1)
        while at < 62:
            seed, asked = len(requests) + 1, rng.choice([20, 150, 400, 900])
            end = at + 0.05 + asked / 100
            left = at + rng.uniform(0.1, 1.5) if rng.random() < 0.4 else math.inf
            if left < end:
                requests.append(request(seed, "backend", "timed_out", at, left, asked_tokens=asked))
                end = end if leaky else min(end, left + rng.uniform(0, 1))
            else:
                timings = {"output_tokens": asked, "server_prefill_s": 0.05, "server_decode_s": asked / 100}
                requests.append(
                    request(
                        seed, "chat", "completed", at, end, at + 0.05, end, frames=asked, asked_tokens=asked, **timings
                    )
                )
            row.append((seed, at, end, left))
            at = end + rng.choice([0.001, 0.001, 1])

    def seen(row, at):
        begun = [stay for stay in row if stay[1] <= at]
        if not begun:
            return IDLE
        seed, start, end, _ = begun[-1]
        return at < end, seed, max(0, round((min(at, end) - start - 0.05) * 100))

    polls, at = {}, 0.0
    while at < 76:
        polls[at] = [seen(row, at) for row in stays]
        at += rng.uniform(1.5, 2)
    every = [stay for row in stays for stay in row]
    leaked_s = sum(max(0, min(end, 60) - left - 2) for _, _, end, left in every)
    return requests, polls, leaked_s, sum(max(0, min(end, 60) - start) for _, start, end, _ in every)


@pytest.mark.parametrize("leaky", [True, False])
def test_bounds_hold_on_random_histories(leaky):
    for seed in range(40):
        requests, polls, leaked_s, busy_s = random_history(Random(seed), leaky)
        account = snapshot_of(requests, polls, window_s=60).account
        assert account.slot_s == pytest.approx(240)
        assert account.leaked_s.low <= leaked_s <= account.leaked_s.high + 1e-6
        assert account.leaked_s.estimate == pytest.approx(leaked_s, abs=0.02 * 240)
        assert 240 - account.state_s["idle"] == pytest.approx(busy_s, abs=0.05 * 240)
        assert (account.clients["chat"].verdict, account.verdict) == ("clean", "leak" if leaky else "clean")
