import random
from collections import Counter

import pytest

from records import CHAT, Trial, summary_of
from slothound.analysis.capacity import boundary, max_probes, next_probe
from slothound.analysis.summary import gates_pass
from slothound.scenario.model import Search


def searched(search, passes):
    history = []
    while (value := next_probe(search, history)) is not None:
        history.append((value, passes(value, sum(value == probed for probed, _ in history))))
    return history


@pytest.mark.parametrize("capacity", range(66))
def test_the_search_lands_on_any_capacity_in_few_probes(capacity):
    search = Search(min=1, max=64)
    history = searched(search, lambda value, _: value <= capacity)
    expected = (min(capacity, 64) or None, capacity + 1 if capacity < 64 else None, True)
    assert boundary(search, history) == expected
    assert len(history) <= 7 + 2


def test_probes_lie_on_a_fractional_grid():
    search = Search(min=0.1, max=2.05, step=0.1)
    history = searched(search, lambda value, _: value <= 0.75)
    assert boundary(search, history) == (0.7, 0.8, True)
    assert {value for value, _ in history} <= {n / 10 for n in range(1, 21)}


@pytest.mark.parametrize(("fluke", "capacity"), [(32, 50), (32, 10), (11, 10)])
def test_a_confirmation_that_disagrees_moves_the_search_on(fluke, capacity):
    search = Search(min=1, max=64)
    history = searched(search, lambda value, seen: (value <= capacity) != (value == fluke and not seen))
    assert boundary(search, history)[:2] == (capacity, capacity + 1)


@pytest.mark.parametrize("seed", range(30))
def test_pure_noise_is_bounded_and_the_answer_never_failed(seed):
    rng, search = random.Random(seed), Search(min=1, max=1000)
    history = searched(search, lambda *_: rng.random() < 0.5)
    assert len(history) <= max_probes(search)
    assert max(Counter(value for value, _ in history).values()) <= 2
    assert (boundary(search, history).passes, False) not in history


def search_run(capacities):
    search, trials, cells = Search(min=1, max=16), [], {}
    scenario = {**CHAT, "search": {"max": 16}, "gates": ["ttft.p50 < 1s"]}
    for parallel, capacity in capacities.items():
        history = []
        while (value := next_probe(search, history)) is not None:
            repeat = 1 + sum(value == probed for probed, _ in history)
            cell = cells.setdefault((parallel, value), len(cells) + 1)
            settings = {"server.parallel": parallel, "users": int(value)}
            trial = Trial(scenario, cell=cell, attempt=repeat, repeat=repeat, settings=settings)
            trials.append(trial.user(ttft=0.3 * repeat if value <= capacity else 2, total=3))
            history.append((value, gates_pass(trial.analysis())))
    return summary_of(trials)


def test_each_combination_gets_its_capacity_and_failing_probes_do_not_fail_the_run():
    summary = search_run({2: 5, 4: 11})
    found = [(each.settings, each.value, each.fails_at, each.confirmed) for each in summary.capacity]
    assert found == [({"server.parallel": 2}, 5, 6, True), ({"server.parallel": 4}, 11, 12, True)]
    assert summary.exit_code == 0
    assert all(gate.passed for gate in summary.cells[summary.capacity[0].cell - 1].gates)
    assert summary.findings[0].sentence.startswith("The server meets the gates with 5 users")
    assert "With 6 users, ttft.p50 < 1s fails" in summary.findings[0].sentence


def test_no_passing_value_fails_the_run():
    summary = search_run({2: 0})
    assert (summary.capacity[0].value, summary.exit_code) == (None, 1)
