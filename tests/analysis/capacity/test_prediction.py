"""The expected knees follow from queueing theory, and not from the model."""

import pytest

from slothound.analysis.capacity.alone import longest_fit, suspect
from slothound.analysis.capacity.boundary import Aim, SearchState, Step
from slothound.analysis.capacity.prediction import QueueModel
from slothound.records.steps import IdleSpeed
from slothound.scenario.model import Scenario, Search

SPEED = IdleSpeed(4, [(10, 0.001), (1000, 0.1)], [(1, 0.01), (4, 0.01)], False)
LENGTHS = {"chat": [(10, 101)]}  # a second


def scenario(gate, **client):
    return Scenario.model_validate({"clients": {"chat": {"kind": "fast", **client}}, "gates": [gate]})


def test_users_who_never_pause_wait_a_whole_answer_for_each_round_of_slots():
    assert QueueModel(Search(), scenario("ttft.p95 < 2.5s"), SPEED, LENGTHS).aim() == (12, 12, 13)


def test_a_time_per_token_that_grows_with_the_batch():
    speed = IdleSpeed(32, SPEED.prefill, [(1, 0.01), (31, 0.04)], False)
    assert QueueModel(Search(), scenario("tpot.p50 < 20.5ms"), speed, LENGTHS).aim().knee == 11


def test_poisson_arrivals_on_one_slot_wait_as_often_as_it_is_busy():
    search = Search(key="clients.chat.arrivals.rate", min=0.05, max=50, step=0.05)
    one_slot = IdleSpeed(1, SPEED.prefill, SPEED.decode[:1], False)
    model = QueueModel(search, scenario("ttft.p50 < 2ms", arrivals={"rate": 1}), one_slot, LENGTHS)
    assert model.aim().knee in (0.45, 0.5)


def test_a_step_that_was_much_slower_moves_the_knee_down():
    model = QueueModel(Search(), scenario("ttft.p95 < 2.5s"), SPEED, LENGTHS)
    model.correct(12, 6)  # and not 3 s
    assert model.aim().knee == 8


def searched(capacity, aim, **step):
    search, steps = Search(max=1000), []
    while (value := SearchState(search, steps).next_value(aim)) is not None:
        steps.append(Step(value, "pass" if value <= capacity else "fail", True, **step))
    return SearchState(search, steps).boundary(), steps


@pytest.mark.parametrize("capacity", [0, 1, 7, 100, 333, 1000])
@pytest.mark.parametrize("predicted", [0, 10, 100, 1000])
def test_a_sudden_limit_is_found_exactly_however_wrong_the_prediction(capacity, predicted):
    found, steps = searched(capacity, Aim(predicted, predicted, predicted + 1), rounds=1)
    assert (found.passes or 0, found.confirmed) == (capacity, True)
    assert len(steps) <= 17


def test_a_gradual_limit_takes_two_steps_where_the_prediction_is_right():
    found, steps = searched(100, Aim(96, 100, 106), rounds=1.2, misses=True)
    assert (found.passes, found.fails, len(steps)) == (96, 106, 2)


@pytest.mark.parametrize(("rounds", "within"), [(1.2, 1.1), (4, 1.2)])
def test_a_gradual_limit_ends_within_the_tolerance(rounds, within):
    found, _ = searched(100, Aim(10, 11, 13), rounds=rounds, misses=True)
    assert found.passes <= 100 < found.fails <= within * found.passes + 1


@pytest.mark.parametrize(("long_ones", "prompt"), [(5, None), (6, 30_000)])
def test_one_request_is_suspected_only_if_more_are_as_long_than_may_miss(long_ones, prompt):
    lengths = {"chat": [(10, 10)] * (100 - long_ones) + [(30_000, 10)] * long_ones}
    found = suspect(scenario("ttft.p95 < 2s"), SPEED, lengths)
    assert (found and found.scenario.clients["chat"].workload.prompt_tokens) == prompt


def test_a_gate_on_all_clients_is_not_broken_by_one_of_them_alone():
    both = {"clients": {"chat": {"kind": "fast"}, "rag": {"kind": "fast"}}}
    lengths = {"chat": [(10, 10)], "rag": [(30_000, 10)]}
    gates = ("ttft.p95 < 2s", "clients.rag.ttft.p95 < 2s")
    found = [suspect(Scenario.model_validate(both | {"gates": [gate]}), SPEED, lengths) for gate in gates]
    assert found[0] is None and list(found[1].scenario.clients) == ["rag"]


def test_later_turns_and_cached_prompts_count_as_quick():
    lengths = {"chat": [(10, 10)] * 90 + [(30_000, 10)] * 10}
    assert suspect(scenario("ttft.p95 < 2s"), SPEED, lengths)
    assert not suspect(scenario("ttft.p95 < 2s", workload={"turns": 2}), SPEED, lengths)
    assert not suspect(scenario("ttft.p95 < 2s", workload={"unique": False}), SPEED, lengths)


def test_a_prompt_does_not_fit_if_one_of_about_its_length_took_much_longer():
    prefill = [(64, 0.5), (256, 1.5), (300, 2.1), (427, 3.7)]
    assert longest_fit(IdleSpeed(1, prefill, []), 2) == (256, 1.5)
    assert longest_fit(IdleSpeed(1, sorted([*prefill, (260, 4.8)]), []), 2) == (64, 0.5)


def test_the_search_comes_close_to_a_value_that_is_not_proven():
    steps = [Step(13, "pass", True, 1.4), Step(19, "fail", True, 4), Step(15, "not proven", False, 2)]
    assert SearchState(Search(), steps).next_value() == 14
