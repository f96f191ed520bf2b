import math
from fractions import Fraction

import pytest
from pytest import approx

from slothound.analysis.statistics.intervals import rank_interval, t_margin, wilson
from slothound.figure_table import samples_needed


@pytest.mark.parametrize(("df", "t"), [(1, 12.706), (4, 2.776), (11, 2.201), (30, 2.042), (120, 1.980)])
def test_t_margin_follows_the_published_table(df, t):
    values = [1.0] + [0.0] * df  # its standard error is 1 / n
    assert t_margin(values) * (df + 1) == approx(t, abs=0.002)


@pytest.mark.parametrize("n", [1, 5, 6, 71, 72, 100, 367, 368, 600])
@pytest.mark.parametrize("percentile", [50, 95, 99])
def test_rank_interval_is_the_exact_binomial(n, percentile):
    p, below, cumulative = Fraction(percentile, 100), [], 0
    for k in range(n + 1):
        cumulative += math.comb(n, k) * p**k * (1 - p) ** (n - k)
        below.append(cumulative)
    expected = (sum(each < 0.025 for each in below), sum(each < 0.975 for each in below) + 1)
    assert rank_interval(n, percentile) == expected
    assert (expected[1] <= n) == (n >= samples_needed(percentile))


def test_wilson_interval_of_no_failures():
    assert wilson(0, 100) == approx((0, 0.037), abs=0.001)
