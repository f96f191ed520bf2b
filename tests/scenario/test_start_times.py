"""When open-loop requests fall due, and when closed-loop users first ask."""

from itertools import islice, pairwise
from random import Random
from statistics import fmean, stdev

import pytest

from slothound.scenario.clients import Arrivals
from slothound.scenario.model import Scenario
from slothound.scenario.start_times import arrival_times, first_wait_s
from support.runs import run

USERS = 20_000
# A think time, its mean, and the mean of what is left of it at a random moment: E[T²] / 2E[T].
THINK_TIMES = [
    (60, 60, 30),
    ({"dist": "exponential", "mean": 60}, 60, 60),
    ({"dist": "uniform", "min": 30, "max": 90}, 60, 32.5),
    ({"dist": "normal", "mean": 60, "sd": 12}, 60, 31.2),
    ({"dist": "lognormal", "median": 50, "p95": 113.8}, 56.66, 36.37),  # a sigma of 0.5
    ({"dist": "choice", "values": [20, 180], "weights": [3, 1]}, 60, 70),
]


def chat(think_time=3600, **keys):
    return {"clients": {"chat": {"kind": "fast", "think_time": think_time, **keys}}}


def waits(document, users):
    scenario, rng = Scenario.model_validate(document), Random(1)
    return [first_wait_s(scenario, name, rng, leads=not user) for name in scenario.clients for user in range(users)]


@pytest.mark.parametrize(("think_time", "mean_s", "residual_s"), THINK_TIMES)
def test_users_ask_at_their_steady_rate_from_the_first_second(think_time, mean_s, residual_s):
    found = waits(chat(think_time), USERS)
    assert sum(wait < 3 for wait in found) == pytest.approx(USERS * 3 / mean_s, rel=0.12)
    assert fmean(found) == pytest.approx(residual_s, rel=0.03)
    assert found[0] == 0


@pytest.mark.parametrize(
    "document",
    [
        chat(0),
        chat({"dist": "choice", "values": [0]}),
        chat(max_requests=1),
        chat(max_requests=3, workload={"turns": 3}),
    ],
)
def test_those_who_never_think_between_conversations_start_at_once(document):
    assert waits(document, 5) == [0] * 5


def test_every_client_asks_in_the_window_but_not_all_together():
    assert 4 < waits(chat(start_after=1) | {"warmup": 5}, 1)[0] < 4.1
    many = {f"c{number}": chat()["clients"]["chat"] for number in range(10)}
    assert waits({"clients": many, "duration": 10}, 1) == pytest.approx(list(range(10)))


def test_the_start_is_seeded_and_the_same_for_any_number_of_workers(tmp_path):
    scenario = chat(100) | {"seed": 7, "users": 400, "duration": 3, "workload": {"output_tokens": 2}}
    starts = []
    for workers in (1, 2):
        result = run(tmp_path, scenario, "--sim", "--workers", workers, out=f"run{workers}", code=None)
        began_at = result.attempts[-1]["started_at"]
        starts.append({row["user"]: row["due_at"] - began_at for row in result.requests(phase="measure")})
    assert 5 <= len(starts[0]) <= 25  # 400 users ask 4 times a second
    assert starts[0].keys() == starts[1].keys()
    later = [user for user, after_s in starts[0].items() if after_s > 1.5]  # when every user had long been spawned
    assert later
    assert [starts[0][user] for user in later] == pytest.approx([starts[1][user] for user in later], abs=0.01)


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
