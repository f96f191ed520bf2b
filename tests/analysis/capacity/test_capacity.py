import random
from collections import Counter

import pytest

from slothound.analysis.capacity.boundary import SearchState, Step, max_steps
from slothound.report.views import cells_table, clients_table
from slothound.scenario.model import Search
from support.synthetic_records import search_run, summary_of


def boundary(search, history):
    return SearchState(search, [Step(*each) for each in history]).boundary()


def searched(search, passes):
    history = []
    while (value := SearchState(search, [Step(*each) for each in history]).next_value()) is not None:
        result = passes(value, sum(value == probed for probed, _ in history))
        history.append((value, {True: "pass", False: "fail"}.get(result, result)))
    return history


@pytest.mark.parametrize("capacity", range(66))
def test_the_search_lands_on_any_capacity_in_few_probes(capacity):
    search = Search(min=1, max=64)
    history = searched(search, lambda value, _: value <= capacity)
    expected = (min(capacity, 64) or None, capacity + 1 if capacity < 64 else None, True, None)
    assert boundary(search, history) == expected
    assert len(history) <= 7 + 2


def test_probes_lie_on_a_fractional_grid():
    search = Search(min=0.1, max=2.05, step=0.1)
    history = searched(search, lambda value, _: value <= 0.75)
    assert boundary(search, history) == (0.7, 0.8, True, None)
    assert {value for value, _ in history} <= {n / 10 for n in range(1, 21)}


@pytest.mark.parametrize(("fluke", "capacity"), [(32, 50), (32, 10), (11, 10)])
def test_a_confirmation_that_disagrees_moves_the_search_on(fluke, capacity):
    search = Search(min=1, max=64)
    history = searched(search, lambda value, seen: (value <= capacity) != (value == fluke and not seen))
    assert boundary(search, history)[:2] == (capacity, capacity + 1)


@pytest.mark.parametrize("proven", [0, 3, 17, 23])
def test_values_that_are_not_proven_lie_between_the_answer_and_the_breach(proven):
    search = Search(min=1, max=64)
    history = searched(search, lambda value, _: value <= proven or (value <= 24 and "not proven"))
    assert boundary(search, history) == (proven or None, 25, False, 24)


def test_a_gate_that_cannot_be_judged_never_sends_the_search_down():
    search = Search(min=1, max=64)
    history = searched(search, lambda value, _: value <= 24 and "unknown")
    assert boundary(search, history) == (None, 25, False, 24)
    assert min(value for value, _ in history) == 16


@pytest.mark.parametrize("seed", range(30))
def test_pure_noise_is_bounded_and_the_answer_never_failed(seed):
    rng, search = random.Random(seed), Search(min=1, max=1000)
    history = searched(search, lambda *_: rng.choice(["pass", "fail", "unknown", "not proven"][: 2 + seed % 3]))
    assert len(history) <= max_steps(search)
    assert max(Counter(value for value, _ in history).values()) <= 2
    assert (boundary(search, history).passes, "fail") not in history


def holding(capacities):
    def load(attempt, settings, repeat):
        holds = settings["users"] <= capacities[settings["server.parallel"]]
        attempt.user(ttft=0.3 * repeat if holds else 2, total=3)

    return search_run(load, [{"server.parallel": parallel} for parallel in capacities])


def test_each_combination_gets_its_capacity_and_failing_probes_do_not_fail_the_run():
    summary = summary_of(holding({2: 5, 4: 11}))
    found = [(each.settings, each.value, each.fails_at, each.confirmed) for each in summary.capacity]
    assert found == [({"server.parallel": 2}, 5, 6, True), ({"server.parallel": 4}, 11, 12, True)]
    assert summary.exit_code == 0
    assert all(gate.passed for gate in summary.cells[summary.capacity[0].cell - 1].gates)
    assert summary.findings[0].sentence.startswith("The server meets the gates with 5 users")
    assert "With 6 users, ttft.p50 < 1s fails" in summary.findings[0].sentence


def test_no_passing_value_fails_the_run():
    summary = summary_of(holding({2: 0}))
    assert (summary.capacity[0].value, summary.exit_code) == (None, 1)


def test_a_search_that_stopped_early_could_not_measure():
    summary = summary_of(holding({2: 11})[:2])
    assert (summary.capacity[0].value, summary.exit_code) == (8, 3)
    assert summary.findings[0].sentence.startswith("The search did not finish")


def test_too_few_samples_leave_the_capacity_unknown_and_fail_nothing():
    def load(attempt, settings, _):
        attempt.user(ttft=0.3 if settings["users"] <= 10 else 2, total=3)

    summary = summary_of(search_run(load, gate="ttft.p95 < 1s"))
    (found,) = summary.capacity
    assert (found.value, found.unproven_at, found.fails_at, summary.exit_code) == (None, 10, 11, 3)
    assert summary.findings[0].tone == "warning"
    assert {row[1]: row[-1] for row in cells_table(summary).rows} == {
        "8": "unknown",
        "10": "unknown",
        "11": "fail",
        "12": "fail",
    }


def test_a_probe_with_two_repeats_has_one_figure_in_its_finding_and_its_table():
    def load(attempt, settings, repeat):
        for index in range(10):  # ten from 1.4 s, and then ten from 1.2 s: the tenth of the twenty is 1.29 s
            attempt.request(at=index, ttft=0.1 if settings["users"] < 6 else 1.6 - 0.2 * repeat + index / 100)

    summary = summary_of(search_run(load))
    assert "With 6 users, ttft.p50 < 1s fails (1.29 s)" in summary.findings[0].sentence
    cell = summary.capacity[0].failed_gates[0].cell
    assert "1.29 s" in next(row for row in clients_table(summary).rows if row[0] == str(cell))


def test_one_repeat_over_the_limit_keeps_a_value_from_being_proven():
    def load(attempt, settings, repeat):
        lucky = settings["users"] < 6 or (settings["users"] == 6 and repeat == 1)
        attempt.user(ttft=0.3 if lucky else 2, total=2.5, every=0.3 if lucky else 3)

    (found,) = summary_of(search_run(load)).capacity
    assert (found.value, found.unproven_at, found.fails_at) == (5, 6, 7)
