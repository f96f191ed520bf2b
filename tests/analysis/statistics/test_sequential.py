import runpy

import numpy as np
import pytest

from slothound.analysis.statistics.sequential import CLOSED_LOOP, OPEN_LOOP, correlation_time, ruled_out, share_test
from slothound.shipped_files import shipped

SIMULATION = runpy.run_path(str(shipped("benchmarks") / "sequential_test.py"))
STEPS = 60


@pytest.mark.parametrize("name", ["independent, Pareto with no variance", "queue of 17 users on 8 slots"])
def test_repeated_looks_seldom_give_a_wrong_verdict(name):
    """At a true rate of 5%, 60 steps have more than 6 errors once in 34 times. The seed is fixed."""
    low, high = (SIMULATION["verdicts"](name, share, STEPS) for share in (0.05 / 3, 0.15))
    assert low["fail"] <= 6 and high["pass"] <= 6
    assert low["pass"] >= 45 and high["fail"] >= 50


def test_the_correlation_time_of_a_known_process():
    rng = np.random.default_rng(0)
    assert correlation_time(rng.normal(size=20_000)) == pytest.approx(1, abs=0.1)
    assert correlation_time(rng.normal(size=4_000).repeat(7)) == pytest.approx(7, rel=0.15)


def test_the_same_misses_prove_less_in_one_spell_than_spread_out():
    spread = np.where(np.arange(120) % 8 == 0, 2.0, 0.1)
    assert share_test(spread, 0.05, CLOSED_LOOP).shown
    assert not share_test(np.sort(spread), 0.05, CLOSED_LOOP).shown


def test_a_queue_that_creeps_up_to_the_limit_does_not_pass():
    assert not share_test(np.linspace(0.1, 0.99, 150), 0.05, CLOSED_LOOP).shown
    assert share_test(np.linspace(0.1, 0.3, 150), 0.05, CLOSED_LOOP).settled


def test_an_open_loop_needs_a_longer_calm():
    assert [share_test(np.zeros(n), 0.05, OPEN_LOOP).settled for n in (150, 300)] == [False, True]


def test_where_no_miss_is_allowed_one_settles_it_and_no_calm_does():
    assert share_test(np.array([0.1, 1.5]), 0, CLOSED_LOOP) == (2, 1, "fail", True, True)
    assert not share_test(np.zeros(10_000), 0, CLOSED_LOOP).shown


@pytest.mark.parametrize("tolerance", [0.01, 0.1, 0.2])
@pytest.mark.parametrize("allowed", [1e-6, 0.01, 0.05, 0.5, 0.99])
def test_the_shares_that_are_ruled_out_enclose_the_allowed_one(allowed, tolerance):
    low, high = ruled_out(allowed, tolerance)
    assert 0 < low < allowed < high < 1
