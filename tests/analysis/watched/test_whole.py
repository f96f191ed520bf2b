"""The whole watch from its periods. The expected figures are added up by hand."""

import tracemalloc

import msgspec
import pytest
from pytest import approx

from slothound.analysis.watched.whole import summarise_watch
from support.watch_periods import AGENT, BACKEND, HOUR_S, INFO, START_AT, episode, period, six_hours


def whole(*periods):
    return summarise_watch(INFO, periods)


def test_the_figures_add_up_under_a_runs_names():
    summary = whole(*six_hours())
    assert (summary.verdict, summary.periods) == ("leak", {"clean": 2, "leak": 3, "unknown": 1})
    assert (summary.leaked_s, summary.leaked_requests, summary.tokens_for_nobody) == (756, 7, 14_700)
    assert summary.leaked_share == approx(756 / (6 * 4 * HOUR_S))
    assert summary.bounds["leaked_s"] == approx((0.9 * 756, 1.1 * 756 + 4 * HOUR_S))
    assert sum(summary.states.values()) == approx(1)
    assert (summary.queue.mean, summary.queue.max) == approx((150 / (5 * HOUR_S), 5))
    assert (summary.freeze.total_s, summary.cache.lost_tokens) == (24, 9000)
    assert (summary.reason.client, next(iter(summary.clients))) == (BACKEND, BACKEND)
    assert summary.clients[BACKEND].leaked_share == approx(720 / (6 * 4 * HOUR_S))


def test_an_episode_that_outlasts_periods_is_one_and_is_kept_though_its_parts_are_cheap():
    def part(cell, ongoing):
        others = [episode("leak", (cell - 1) * HOUR_S + number, 9, 9, AGENT) for number in range(1, 15)]
        return period(cell, episode("leak", 3000, cell * HOUR_S - 3000, 5, BACKEND, 1, 10, ongoing), *others)

    summary = whole(part(1, True), part(2, True), part(3, False))
    worst = summary.episodes[0]
    assert (worst.client, worst.cost_s.estimate, worst.tokens, worst.ongoing) == (BACKEND, 15, 30, False)
    assert (worst.start_at, worst.end_at) == (START_AT + 3000, START_AT + 3 * HOUR_S)
    assert (summary.episode_totals["leak"].n, summary.episode_totals["leak"].cost_s) == (43, 15 + 42 * 9)
    assert len(summary.episodes) == 20


def test_an_episode_stays_one_when_its_client_gets_a_fuller_name():
    first = period(1, *(episode("leak", 3000, 600, 5, name, ongoing=True) for name in ("127.0.0.1", AGENT)))
    second = period(2, episode("leak", 3000, 700, 1, AGENT), episode("leak", 3000, 700, 2, BACKEND))
    assert [(each.client, each.cost_s.estimate) for each in whole(first, second).episodes] == [(BACKEND, 7), (AGENT, 6)]


def test_lost_slot_time_ranks_before_a_full_server():
    summary = whole(
        period(1, episode("saturation", 0, 3000, 12_000), episode("freeze", 9, 3, 3), episode("queueing", 0, 9, 99))
    )
    assert [each.kind for each in summary.episodes] == ["freeze", "queueing", "saturation"]


def test_a_total_says_when_episodes_are_missing_from_it():
    totals = whole(period(1, episode("freeze", 0, 3, 3), counts={"freeze": 70}), period(2)).episode_totals["freeze"]
    assert (totals.n, totals.cost_s, totals.at_least) == (70, 3, True)


@pytest.mark.parametrize(
    ("periods", "verdict", "code"),
    [
        ([], "unknown", "unobserved"),
        ([period(1, serving_s=0)], "clean", "idle"),
        ([period(1, serving_s=0), period(2, serving_s=0), period(3)], "clean", "all_connected"),
        ([*map(period, range(1, 9)), period(9, gap_s=HOUR_S, unknown="no_sockets")], "clean", "all_connected"),
        ([*map(period, range(1, 9)), period(9, unknown="too_brief")], "unknown", "too_brief"),
        ([period(1), period(2, gap_s=HOUR_S)], "unknown", "unobserved"),
        ([period(1), period(5)], "unknown", "unobserved"),
        ([msgspec.structs.replace(period(1), unobserved_s=0.3 * HOUR_S)], "clean", "all_connected"),
    ],
)
def test_clean_needs_evidence(periods, verdict, code):
    summary = whole(*periods)
    assert (summary.verdict, summary.reason.code) == (verdict, code)
    assert summary.leaked_share == (0 if verdict == "clean" else None)


def test_a_gap_is_never_idle_and_its_parts_are_joined():
    summary = whole(
        period(1, serving_s=0, gap_s=600), period(2, gap_s=HOUR_S), period(3, serving_s=0), period(6, serving_s=0)
    )
    gaps = [(gap.start_at - START_AT, gap.end_at - START_AT, gap.cause) for gap in summary.gaps]
    assert gaps == [(3 * HOUR_S, 5 * HOUR_S, "not_running"), (3000, 2 * HOUR_S, "suspended")]
    assert summary.gap_s == 600 + 3 * HOUR_S
    assert summary.states["idle"] == approx((3000 + 2 * HOUR_S) / (6 * HOUR_S))


def test_size_and_memory_do_not_grow_with_periods_or_clients():
    def periods(n):
        for cell in range(1, n + 1):
            leaks = (episode("leak", (cell - 1) * HOUR_S + k, 5, 1, f"client {cell}-{k}") for k in range(20))
            yield period(cell, *leaks, gap_s=60)

    tracemalloc.start()
    summary = summarise_watch(INFO, periods(300))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(client.leaked_s for client in summary.clients.values()) == 6000
    assert (len(summary.clients), len(summary.episodes), len(summary.gaps)) == (51, 20, 20)
    assert peak_bytes < 1_500_000  # the periods alone take over twice that
