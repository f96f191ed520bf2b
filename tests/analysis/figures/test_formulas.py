import random

import pytest
from pytest import approx

from slothound.analysis.requests import totals
from support.synthetic_records import CHAT, SyntheticAttempt, cell_of

BUFFERED = {"clients": {"chat": {"kind": "buffered"}}}


def spaced(times, scenario=CHAT, **keys):
    attempt = SyntheticAttempt(scenario, **keys)
    for index, ttft in enumerate(times):
        attempt.request(at=index / 100, ttft=ttft, total=ttft + 1)
    return attempt


def test_percentiles_are_nearest_rank():
    times = [n / 100 for n in range(1, 101)]
    random.Random(1).shuffle(times)
    cell = spaced(times).cell()
    assert (cell.ttft.p50, cell.ttft.p95, cell.ttft.p99, cell.ttft.max, cell.ttft.n) == (0.5, 0.95, 0.99, 1, 100)
    assert cell.bounds["ttft.p50"] == (0.40, 0.61)


def test_p99_of_71_requests_is_marked_as_too_few():
    cell = spaced([0.1] * 71).cell()
    assert "p99" in cell.ttft.too_few and "p50" not in cell.ttft.too_few
    assert cell.bounds["ttft.p99"][1] is None


def test_timeouts_stand_beside_the_percentiles_and_count_against_goodput():
    attempt = spaced([0.1] * 90)
    for _ in range(10):
        attempt.request(at=2, ttft=None, total=5, outcome="timed_out")
    chat = attempt.cell().clients["chat"]
    assert (chat.ttft.p95, chat.ttft.n, chat.ttft.failures, chat.total.failures) == (0.1, 90, 10, 10)
    assert (chat.good_share, chat.error_share) == (0.9, 0.1)
    assert chat.goodput_requests_per_s == approx(3)


def test_no_warm_up_or_drain_request_enters_the_latency_figures():
    attempt = SyntheticAttempt({**CHAT, "warmup": 5})
    for index in range(32):
        attempt.request(at=0, ttft=index, total=index + 1)
    attempt.request(at=10, ttft=0.3)
    attempt.request(at=36, ttft=9, total=10, outcome="timed_out")
    cell = attempt.cell()
    assert (cell.requests, cell.ttft.n, cell.ttft.max, cell.outcomes["timed_out"]) == (1, 1, 0.3, 0)


def test_reasoning_sets_ttft_and_the_answer_is_kept_apart():
    attempt = SyntheticAttempt()
    attempt.request(at=1, ttft=0.1, first_answer_s=1.0)
    assert (attempt.cell().ttft.p50, attempt.cell().first_answer.p50) == (0.1, 1.0)


@pytest.mark.parametrize("scenario", [CHAT, BUFFERED])
def test_throughput_is_the_true_rate_with_a_10_s_window_and_8_s_requests(scenario):
    attempt = (
        SyntheticAttempt({**scenario, "warmup": 5, "duration": 10})
        .user(total=8, tokens=400)
        .user(start=3, total=8, tokens=400)
    )
    cell = attempt.cell()
    assert cell.tokens_per_s == approx(100)
    assert cell.requests_per_s == approx(2 / 8)
    assert cell.throughput_interval == "batch means"


def cut_at_the_end(scenario):
    attempt = SyntheticAttempt({**scenario, "duration": 10, "drain": 0})
    attempt.request(at=0, total=8, tokens=400)
    attempt.request(at=8, total=2, tokens=100, asked_tokens=400, outcome="cut")
    return attempt.cell()


def test_a_cut_stream_is_neither_lost_nor_a_failure():
    cell = cut_at_the_end(CHAT)
    assert (cell.tokens_per_s, cell.requests_per_s) == approx((50, 1 / 8))
    assert (cell.outcomes["cut"], cell.error_share, cell.good_share, cell.total.n) == (1, 0, 1, 1)


def test_a_cut_buffered_request_makes_throughput_unknown_within_bounds():
    cell = cut_at_the_end(BUFFERED)
    low, high = cell.bounds["tokens_per_s"]
    assert cell.tokens_per_s is None and "drain" in cell.unknown["tokens_per_s"]
    assert low <= 40 and high >= 80


def test_a_negligible_cut_request_leaves_throughput_known():
    attempt = SyntheticAttempt(BUFFERED).user(total=0.2, tokens=10)
    attempt.request(at=29.9, total=0.1, tokens=10, outcome="cut")
    assert attempt.cell().tokens_per_s == approx(50)


def test_batch_means_widen_with_an_uneven_rate():
    attempt = SyntheticAttempt({**CHAT, "duration": 10})
    for second in range(10):
        attempt.request(at=second, total=1, tokens=40 if second % 2 else 60)
    assert attempt.cell().bounds["tokens_per_s"] == approx((50 - 7.54, 50 + 7.54), abs=0.01)


def test_late_and_dropped_starts_are_reported():
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast", "arrivals": {"rate": 50}}}})
    attempt.request(at=0, ttft=0.2)
    attempt.request(at=0.02, ttft=4.2, total=5, start_lag_s=4)
    attempt.request(at=0.04, ttft=None, outcome="dropped", sent_at=None, total_s=None, start_lag_s=10)
    cell = attempt.cell()
    assert (cell.late_starts, cell.dropped_starts, cell.start_lag.max) == (1, 1, 4)
    assert (cell.ttft.max, cell.ttft.failures, cell.clients["chat"].users) == (4.2, 1, None)


def test_prompt_cache_hits_are_reported_and_unknown_without_counts():
    attempt = SyntheticAttempt()
    attempt.request(at=0)
    assert (attempt.cell().cache_hits, attempt.cell().cached_share) == (None, None)
    attempt.request(at=1, prompt_tokens=100, cached_tokens=0)
    attempt.request(at=2, prompt_tokens=100, cached_tokens=80)
    assert (attempt.cell().cache_hits, attempt.cell().cached_share) == (
        1,
        None,
    )  # 128 of 328 tokens are not accounted for
    assert attempt.cell().bounds["cached_share"] == (80 / 328, 208 / 328)
    attempt.request(at=3, prompt_tokens=1800, cached_tokens=720)
    assert (attempt.cell().cache_hits, attempt.cell().cached_share) == (2, 0.4)


def test_paced_readers_stay_out_of_the_cells_times():
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast"}, "phone": {"kind": "lazy"}}})
    attempt.request("chat", at=0, ttft=0.1)
    attempt.request("phone", at=0, ttft=3, total=20, stalls=4, backpressure=True)
    cell = attempt.gaps("chat", {0.02: 98, 0.5: 2}).gaps("phone", {0.2: 500}).cell()
    assert (cell.ttft.max, cell.gap.p50, cell.gap.p99, cell.gap.n, cell.stalls) == (0.1, 0.02, 0.5, 100, 0)
    phone = cell.clients["phone"]
    assert (phone.ttft.p50, phone.gap.p50, phone.paced, phone.backpressure_share) == (3, 0.2, True, 1)


def test_an_unstreamed_requests_ttft_target_is_judged_on_its_whole_answer():
    attempt = SyntheticAttempt({**BUFFERED, "targets": {"ttft": 1}})
    attempt.request(at=0, total=0.5)
    attempt.request(at=1, total=3)
    cell = attempt.cell()
    assert (cell.good_share, cell.ttft.p50, cell.first_shown.max) == (0.5, None, 3)
    assert cell.goodput_tokens_per_s == approx(cell.tokens_per_s / 2)


def test_hanging_up_on_purpose_is_not_bad_service_but_running_out_of_patience_is():
    attempt = SyntheticAttempt()
    attempt.request(at=0)
    attempt.request(at=0, outcome="abandoned", reason="after_tokens")
    assert attempt.cell().good_share == 1
    attempt.request(at=0, ttft=None, outcome="abandoned", reason="patience")
    assert (attempt.cell().good_share, attempt.cell().error_share) == (0.5, 0)


def test_rejections_have_a_share_and_a_time():
    attempt = spaced([0.1] * 3)
    attempt.request(at=1, ttft=None, total=0.004, outcome="rejected", retry=1)
    cell = attempt.cell()
    assert (cell.rejected_share, cell.time_to_rejection.p50, cell.retries) == (0.25, 0.004, 1)


def test_repeats_pool_with_a_t_interval():
    repeats = [
        SyntheticAttempt(attempt=n, repeat=n).user(total=1, tokens=tokens) for n, tokens in enumerate((48, 50, 52), 1)
    ]
    cell = cell_of(repeats)
    assert (cell.requests, cell.attempts, cell.throughput_interval) == (90, [1, 2, 3], "repeats")
    assert cell.bounds["tokens_per_s"] == approx((50 - 4.968, 50 + 4.968), abs=0.01)


def test_repeats_that_disagree_widen_a_percentiles_interval():
    cell = cell_of([spaced([ttft] * 20, attempt=n, repeat=n) for n, ttft in enumerate((0.9, 1.0, 1.1), 1)])
    assert cell.bounds["ttft.p50"] == approx((1 - 0.248, 1 + 0.248), abs=0.001)


def test_slicing_the_requests_changes_nothing(monkeypatch):
    attempt = spaced([n / 50 for n in range(1, 40)])
    whole = attempt.cell()
    monkeypatch.setattr(totals, "SLICE_ROWS", 7)
    assert (attempt.cell().ttft, attempt.cell().outcomes) == (whole.ttft, whole.outcomes)
