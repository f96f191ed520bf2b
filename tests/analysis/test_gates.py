import pytest

from records import CHAT, Trial, leak_hunt, summary_of


def gated(gate, fast=200, **trial):
    staged = Trial({**CHAT, "gates": [gate]}, **trial)
    for index in range(fast):
        staged.request(at=index / 10, ttft=0.1 + index / 1000)
    return staged


def result(trial):
    (gate,) = trial.cell().gates
    return gate


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("ttft.p50 < 250ms", "pass"),
        ("ttft.p50 < 205ms", "fail"),  # the median is 199 ms, and its interval reaches 214 ms
        ("ttft.p50 > 195ms", "fail"),
        ("ttft.p50 > 150ms", "pass"),
        ("ttft.p50 != 200ms", "fail"),
        ("clients.chat.outcomes.timed_out == 0", "pass"),
        ("error_share <= 0", "pass"),
        ("requests != 200", "fail"),
        ("requests == 199", "fail"),
    ],
)
def test_a_gate_is_judged_on_the_unfavourable_bound(gate, status):
    summary = summary_of([gated(gate)])
    assert (summary.gates[0].status, summary.exit_code) == (status, int(status != "pass"))


@pytest.mark.parametrize(
    "unserved",
    [
        {"outcome": "timed_out", "ttft": None},
        {"outcome": "server_error", "ttft": 0.1},
        {"outcome": "abandoned", "ttft": None, "reason": "patience"},
        {"outcome": "cut", "ttft": None, "total": 60},
    ],
)
def test_the_unserved_count_as_infinitely_slow(unserved):
    trial = gated("ttft.p95 < 1s", fast=90)
    assert result(trial).passed
    for _ in range(10):
        trial.request(at=1, **unserved)
    assert (result(trial).status, result(trial).judged_on) == ("fail", None)
    assert "10 requests failed or went unserved" in result(trial).reason


def test_a_few_failures_do_not_break_a_median_nor_a_fresh_cut_a_tail():
    median, tail = gated("ttft.p50 < 1s"), gated("ttft.p95 < 1s")
    for _ in range(10):
        median.request(at=1, ttft=None, outcome="timed_out")
        tail.request(at=29.99, ttft=None, total=0.01, outcome="cut")
    assert result(median).passed and result(tail).passed


def test_nothing_but_failures_fails():
    trial = gated("total.p50 < 10s", fast=0)
    trial.request(at=1, outcome="timed_out")
    assert result(trial).status == "fail"


@pytest.mark.parametrize(
    ("trial", "status", "why"),
    [
        (lambda: gated("ttft.p99 < 1s", fast=71), "unknown", "p99 needs 368, and there are 71"),
        (lambda: gated("ttft.p99 < 1ms", fast=71), "fail", "too few samples"),
        (lambda: gated("ttft.p50 < 1s", problem="generator_lag"), "unknown", "invalid"),
        (lambda: gated("ttft.p50 < 1s", problem="interrupted"), "unknown", "interrupted"),
        (lambda: gated("queue.max < 5"), "unknown", "--metrics"),
        (lambda: gated("leaked_share < 2%"), "unknown", "verdict is unknown"),
        (lambda: gated("leaked_share < 2%").poll(), "unknown", "verdict is unknown"),
        (lambda: gated("verdict != leak"), "unknown", "verdict is unknown"),
    ],
)
def test_what_is_not_known_does_not_pass_and_says_why(trial, status, why):
    gate = result(trial())
    assert gate.status == status and why in gate.reason


def test_leak_gates():
    gates = ["leaked_share < 2%", "verdict == clean", "clients.chat.verdict == clean"]
    leaking, cured = summary_of(leak_hunt(gates=gates)).cells
    assert [gate.passed for gate in leaking.gates] == [False, False, True]
    assert leaking.gates[0].judged_on == leaking.bounds["leaked_share"][1]
    assert all(gate.passed for gate in cured.gates)


def test_a_leak_without_a_gate_is_only_a_finding():
    assert summary_of(leak_hunt()).exit_code == 0
