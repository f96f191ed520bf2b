import statistics
from random import Random

import pytest

from slothound.errors import BadInput
from slothound.scenario.distributions import draw, draw_length, largest, typical
from slothound.scenario.model import Scenario
from slothound.scenario.target import Proxy, checked_url


def scenario(clients, **keys):
    return Scenario.model_validate({"clients": {n: {"kind": "fast", **c} for n, c in clients.items()}, **keys})


def time(value):
    return scenario({"a": {"think_time": value}}).clients["a"].think_time


@pytest.mark.parametrize(
    ("given", "mean", "top"),
    [
        ("250ms", 0.25, 0.25),
        ({"dist": "uniform", "min": 1, "max": "3s"}, 2, 3),
        ({"dist": "normal", "mean": 10, "sd": 1}, 10, 13.09),
        ({"dist": "normal", "mean": 0, "sd": 1}, 0.3989, 3.09),
        ({"dist": "exponential", "mean": 2}, 2, 13.82),
        ({"dist": "exponential", "mean": 1, "max": 1}, 0.6321, 1),
        ({"dist": "lognormal", "median": 1, "p95": 5.18}, 1.6487, 21.98),
        ({"dist": "choice", "values": [1, 5, 9], "weights": [3, 1, 0]}, 2, 5),
    ],
)
def test_distributions_have_their_textbook_means_and_tails(given, mean, top):
    value, rng = time(given), Random(1)
    draws = [draw(value, rng) for _ in range(20_000)]
    assert min(draws) >= 0
    assert statistics.fmean(draws) == pytest.approx(mean, rel=0.04)
    assert typical(value) == pytest.approx(mean, rel=0.005)
    assert largest(value) == pytest.approx(top, rel=0.005)


def test_draws_repeat_with_their_seed_and_lengths_are_whole():
    value = time({"dist": "uniform", "min": 0, "max": 3})
    first, second = ([draw_length(value, rng) for _ in range(50)] for rng in (Random(7), Random(7)))
    assert first == second
    assert set(first) == {1, 2, 3}


@pytest.mark.parametrize(
    ("users", "clients", "counts"),
    [
        (None, [{"weight": 4}, {"users": 3}], [1, 3]),
        (10, [{"weight": 4}, {}], [8, 2]),
        (10, [{}, {}, {}], [4, 3, 3]),
        (7, [{"weight": 5}, {"weight": 3}, {"weight": 2}], [4, 2, 1]),
        (4, [{"weight": 100}, {}, {}], [2, 1, 1]),
        (9, [{"users": 8}, {}], [8, 1]),
        (3, [{"arrivals": {"rate": 1}}, {}, {"batch": {"items": 2}}], [3]),
    ],
)
def test_users_are_shared_out(users, clients, counts):
    named = {f"c{index}": client for index, client in enumerate(clients)}
    assert list(scenario(named, users=users).user_counts().values()) == counts


@pytest.mark.parametrize(
    ("clients", "keys", "window_s"),
    [
        ({"a": {}}, {}, 30),
        ({"a": {}}, {"duration": "2min"}, 120),
        ({"a": {}}, {"requests": 5}, None),
        ({"a": {"max_requests": 1}, "b": {"batch": {"items": 3}}}, {}, None),
        ({"a": {"arrivals": {"stages": [{"rate": 1, "duration": 5}]}}}, {}, None),
        ({"a": {"max_requests": 1}, "b": {"arrivals": {"rate": 1}}}, {}, 30),
    ],
)
def test_the_window(clients, keys, window_s):
    assert scenario(clients, **keys).window_s() == window_s


def test_a_client_inherits_the_workload_and_survives_a_round_trip():
    own = {"output_tokens": 256, "headers": {"x-a": "own"}, "body": {"top_k": 1}, "endpoint": "/completion"}
    shared = {
        "prompt_tokens": {"dist": "choice", "values": ["1.1k"]},
        "output_tokens": 9,
        "headers": {"X-A": "shared", "X-B": 2},
        "body": {"seed": 4},
    }
    built = scenario({"a": {"workload": own}, "b": {}}, workload=shared)
    workload = built.clients["a"].workload
    assert (workload.prompt_tokens.values, workload.output_tokens, workload.endpoint) == ([1100], 256, "completion")
    assert workload.headers == {"x-a": "own", "X-B": "2"}
    assert workload.body == {"seed": 4, "top_k": 1}
    assert built.clients["b"].workload == built.workload
    assert Scenario.model_validate(built.model_dump(mode="json")) == built


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("localhost:8080", "http://localhost:8080"),
        (" HTTPS://localhost/llm/v1/ ", "https://localhost/llm/v1/"),
        ("[::1]:8080", "http://[::1]:8080"),
    ],
)
def test_urls(given, url):
    assert checked_url(given) == url


@pytest.mark.parametrize(
    "given",
    ["", "ftp://x", "http://", "http://x:0", "x:99999", "http://a b", "http://[", "http:/x", "a..b", "x/?key=hunter2"],
)
def test_bad_urls(given):
    with pytest.raises(BadInput, match="The URL") as caught:
        checked_url(given)
    assert "hunter2" not in str(caught.value)


def test_a_proxy_template_leaves_other_dollars_alone():
    proxy = Proxy(command=["x"], config="${port} $host $$ $${host} ${cap}", settings={"cap": 5})
    assert proxy.render(proxy.config, {"port": 80, "host": "h"}) == "80 $host $$ ${host} 5"
