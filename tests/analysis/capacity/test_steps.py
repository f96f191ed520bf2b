"""One step: how its gates are judged, when it may end, and what it blames."""

import pytest
from msgspec.structs import replace

from slothound.analysis.capacity.result import capacity_of
from slothound.analysis.capacity.stopping import has_verdict, is_over
from slothound.analysis.gates import step_tests
from slothound.records.steps import AloneTrial, IdleSpeed, StepPlan
from slothound.scenario.model import Search
from support.synthetic_records import CHAT, SyntheticAttempt, summary_of

SPEED = IdleSpeed(4, [(100, 0.5), (350, 1.8), (500, 2.6)], [(1, 0.02)])


def step(*gates, plan=StepPlan(), **scenario):  # noqa: B008
    scenario = {**CHAT, "search": {"max": 4}, "gates": list(gates), "duration": 200, **scenario}
    attempt = SyntheticAttempt(scenario, settings={"users": 1})
    attempt.attempt = replace(attempt.attempt, step=plan)
    return attempt


def with_waits(attempt, waits_s):
    for index, wait_s in enumerate(waits_s):
        attempt.request(at=index / 2, ttft=wait_s, total=wait_s + 1)
    return attempt


def over(attempt, most_rounds=5):
    analysis = attempt.analysis()
    return is_over(step_tests([analysis]), analysis.scenario, most_rounds, analysis.window_s)


@pytest.mark.parametrize(
    ("waits_s", "status", "ends"),
    [
        ([0.1] * 71, "unknown", False),
        ([0.1] * 72, "pass", True),
        ([0.1, 0.1, 3] * 5, "fail", True),
        ([0.1] * 30 + [3] * 4, "unknown", False),  # one bad moment
        (([0.1] * 29 + [3]) * 8, "pass", True),  # 3.3% miss, which the plain interval cannot tell from 5%
        (([0.1] * 15 + [3]) * 5, "fail", False),  # the figure breaks the limit, and may yet recover
        ([index / 80 for index in range(150)], "unknown", False),  # a queue that grows
    ],
)
def test_the_report_and_the_stop_agree(waits_s, status, ends):
    attempt = with_waits(step("ttft.p95 < 2s"), waits_s)
    assert (attempt.cell().gates[0].status, over(attempt)) == (status, ends)


def test_a_step_ends_once_it_has_had_its_rounds():
    assert over(with_waits(step("ttft.p95 < 2s"), ([0.1] * 15 + [3]) * 5), most_rounds=1)


def test_a_step_that_the_budget_ends_counts_only_with_a_verdict():
    analyses = [with_waits(step("ttft.p95 < 2s"), [0.1] * n).analysis() for n in (40, 80)]
    assert [has_verdict(step_tests([each]), each.scenario) for each in analyses] == [False, True]


def test_a_request_that_was_cut_while_it_waited_breaks_a_maximum():
    attempt = with_waits(step("ttft.max < 2s"), [0.1] * 5)
    attempt.request(at=3, ttft=None, total=2.5, outcome="cut")
    assert (attempt.cell().gates[0].status, over(attempt)) == ("fail", True)


def test_quick_requests_behind_one_that_may_still_miss_do_not_count():
    attempt = with_waits(step("total.p50 < 5s"), [0.1] * 40)
    attempt.request(at=15.2, total=4, outcome="cut")
    (test,) = step_tests([attempt.analysis()]).tests.values()
    assert test.requests == 31


@pytest.mark.parametrize("gate", ["tokens_per_s > 1", "ttft.max < 2s", "verdict != leak", "error_share == 0"])
def test_a_gate_without_a_test_needs_the_whole_cell(gate):
    assert not over(with_waits(step("ttft.p95 < 2s", gate), [0.1] * 300))


def test_a_share_of_failures_waits_until_one_failure_would_fit():
    attempts = [with_waits(step("ttft.p50 < 2s", "error_share < 1%"), [0.1] * n) for n in (99, 100)]
    assert list(map(over, attempts)) == [False, True]


def test_a_clients_gate_counts_only_its_own_requests():
    clients = {"chat": {"kind": "fast"}, "rare": {"kind": "fast"}}
    attempt = with_waits(step("clients.rare.ttft.p50 < 1s", clients=clients), [3] * 100)
    attempt.request("rare", at=1, ttft=0.1)
    assert not over(attempt)


@pytest.mark.parametrize(
    ("gate", "request_", "cause"),
    [
        ("ttft.p50 < 1s", {"ttft": 3, "server_prefill_s": 0.1}, "queueing"),
        ("ttft.p50 < 1s", {"ttft": 3, "server_prefill_s": 2.9, "prompt_tokens": 2000}, "prefill"),
        ("tpot.p50 < 20ms", {"ttft": 0.1, "server_prefill_s": 0.1, "usual_gap_s": 0.039}, "decode"),
        ("total.p50 < 2s", {"ttft": 3, "server_prefill_s": 0.1, "usual_gap_s": 0.01}, "queueing"),
        ("error_share < 1%", {"outcome": "server_error", "error": "Context size has been exceeded."}, "context"),
        ("error_share < 1%", {"outcome": "rejected", "error": "busy"}, "errors"),
        ("tokens_per_s > 1000", {}, "unknown"),
    ],
)
def test_the_cause_is_where_the_requests_that_missed_spent_their_time(gate, request_, cause):
    attempt = step(gate).user(total=4, **request_)
    limit = capacity_of(Search(max=4), [attempt.analysis()]).limit
    assert (limit.gate.gate, limit.cause) == (gate, cause)


def test_the_gate_that_is_furthest_off_breaks_first():
    attempt = step("tpot.p50 < 9ms", "ttft.p50 < 1s").user(ttft=3, total=4)
    assert capacity_of(Search(max=4), [attempt.analysis()]).limit.gate.gate == "ttft.p50 < 1s"


def alone(*waits_s):
    plan = StepPlan(SPEED, AloneTrial("ttft", 2, 0.06))
    return summary_of([with_waits(step("ttft.p95 < 2s", plan=plan, workload={"prompt_tokens": 1200}), waits_s)])


def test_one_request_that_misses_in_every_try_ends_the_search():
    summary = alone(6.5, 6)
    (found,) = summary.capacity
    assert (summary.exit_code, found.value, found.finished, found.steps) == (1, None, True, [])
    assert (found.alone.measured_s, found.alone.prompt_tokens, found.alone.fits_prompt_tokens) == (6, 1200, 350)


@pytest.mark.parametrize("waits_s", [(6, 1.9, 6), (1, 1, 1), (6,)])
def test_tries_that_do_not_all_miss_prove_nothing(waits_s):
    summary = alone(*waits_s)
    assert (summary.exit_code, summary.capacity[0].alone, summary.cells[0].gates[0].status) == (3, None, "unknown")


def test_only_a_full_context_makes_a_step_without_answers_a_breach():
    full, broken = "every request failed, most with: Context size has been exceeded.", "most with: Compute error"
    assert [StepPlan(SPEED).load_explains(each) for each in (full, broken)] == [True, False]
    assert not StepPlan().load_explains(full)  # nothing showed that one request fits


@pytest.mark.parametrize(("window_s", "ends"), [(8, False), (16, True)])
def test_one_burst_does_not_fail_a_step(window_s, ends):
    assert over(with_waits(step("ttft.p95 < 2s", duration=window_s), [2.5] * 16)) == ends
