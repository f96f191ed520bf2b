from itertools import islice, pairwise
from random import Random
from statistics import fmean, stdev

import pytest

from slothound.scenario.clients import Arrivals
from slothound.scenario.start_times import arrival_times


def times(count=20, recorded=(), **keys):
    return list(islice(arrival_times(Arrivals(**keys), recorded, Random(1)), count))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"pattern": "constant", "rate": 4, "count": 4}, [0, 0.25, 0.5, 0.75]),
        ({"pattern": "bursty", "rate": 2, "burst": 3, "count": 7}, [0, 0, 0, 1.5, 1.5, 1.5, 3]),
        ({"pattern": "trace", "speed": 2, "recorded": [0, 1, 5]}, [0, 0.5, 2.5]),
        (
            {"pattern": "constant", "stages": [{"rate": rate, "duration": 1} for rate in (2, 0, 4)]},
            [0, 0.5, 2, 2.25, 2.5, 2.75],
        ),
    ],
)
def test_fixed_patterns(keys, expected):
    assert times(**keys) == pytest.approx(expected)


def test_poisson_waits_are_exponential():
    waits = [later - earlier for earlier, later in pairwise(times(20_000, pattern="poisson", rate=50))]
    assert (fmean(waits), stdev(waits)) == pytest.approx((0.02, 0.02), rel=0.03)
