import re

import pytest

from slothound.report.outputs import write_reports
from slothound.report.views import cells_table
from support.synthetic_records import CHAT, SyntheticAttempt, leak_hunt, summary_of, write_run


def gated(gate, fast=200, **options):
    built = SyntheticAttempt({**CHAT, "gates": [gate]}, **options)
    for index in range(fast):
        built.request(at=index / 10, ttft=0.1 + index / 1000)
    return built


def result(attempt):
    (gate,) = attempt.cell().gates
    return gate


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("ttft.p50 < 250ms", "pass"),
        ("ttft.p50 < 205ms", "unknown"),  # the median is 199 ms, and its interval reaches 214 ms
        ("ttft.p50 < 195ms", "fail"),
        ("ttft.p50 > 195ms", "unknown"),
        ("ttft.p50 > 205ms", "fail"),
        ("ttft.p50 > 150ms", "pass"),
        ("ttft.p50 != 200ms", "unknown"),
        ("clients.chat.outcomes.timed_out == 0", "pass"),
        ("error_share <= 0", "pass"),
        ("requests != 200", "fail"),
        ("requests == 199", "fail"),
    ],
)
def test_a_pass_needs_the_bound_and_a_breach_the_figure(gate, status):
    summary = summary_of([gated(gate)])
    code, label = {"pass": (0, "PASS"), "fail": (1, "FAIL"), "unknown": (3, "UNKNOWN")}[status]
    assert (summary.gates[0].status, summary.exit_code, summary.findings[0].label) == (status, code, label)


def test_where_only_the_bound_fails_the_gate_is_not_proven():
    summary = summary_of([gated("ttft.p50 < 205ms")])
    assert "is not proven: 199 ms, but it may be as much as 214 ms" in summary.findings[0].sentence
    assert (summary.findings[0].tone, cells_table(summary).rows[0][-1]) == ("warning", "not proven")


@pytest.mark.parametrize(("fast", "failed", "status"), [(195, 5, "unknown"), (185, 15, "fail"), (5, 5, "fail")])
def test_failures_are_a_breach_once_they_reach_the_percentile(fast, failed, status):
    attempt = gated("ttft.p95 < 1s", fast=fast)
    for _ in range(failed):
        attempt.request(at=1, ttft=None, outcome="server_error")
    assert result(attempt).status == status
    assert f"{failed} requests failed" in result(attempt).reason


def test_a_breach_outranks_a_gate_that_cannot_be_judged():
    attempt = SyntheticAttempt({**CHAT, "gates": ["ttft.p99 < 9s", "ttft.p50 < 100ms"]}).user()
    summary = summary_of([attempt])
    assert (summary.exit_code, [each.label for each in summary.findings[:2]]) == (1, ["FAIL", "UNKNOWN"])


def test_a_gate_that_fails_in_several_cells_quotes_the_worst():
    scenario = {**CHAT, "gates": ["ttft.p50 < 100ms"]}
    attempts = [
        SyntheticAttempt(scenario, cell=cell).user(ttft=ttft) for cell, ttft in enumerate((0.3, 0.9, 0.05, 0.5), 1)
    ]
    assert summary_of(attempts).findings[0].sentence.endswith("fails in cells 1, 2 and 4. The worst is cell 2: 900 ms.")


@pytest.mark.parametrize(("key", "values"), [("timeouts.total", (1, 5)), ("stream", (False, True)), ("users", (1, 2))])
def test_a_client_that_is_swept_away_takes_its_gates_and_settings_with_it(tmp_path, key, values):
    attempts = []
    for backend, value in [(None, None), (None, None), *(({"kind": "buffered"}, value) for value in values)]:
        scenario = {"clients": {"chat": {"kind": "fast"}, "backend": backend}}
        scenario["gates"] = ["clients.backend.error_share < 1%"]
        settings = {"clients.backend": backend, f"clients.backend.{key}": value}
        attempts.append(SyntheticAttempt(scenario, cell=len(attempts) + 1, settings=settings).user())
        if backend:
            attempts[-1].user("backend")
    summary = write_reports(write_run(tmp_path, attempts))
    assert ([gate.cell for gate in summary.gates], summary.exit_code) == ([3, 4], 0)
    assert not any(re.search(r"(null|off) (and|to) \1|at null:", each.sentence) for each in summary.findings)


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
    attempt = gated("ttft.p95 < 1s", fast=90)
    assert result(attempt).passed
    for _ in range(10):
        attempt.request(at=1, **unserved)
    assert (result(attempt).status, result(attempt).judged_on) == ("fail", None)
    assert "10 requests failed or went unserved" in result(attempt).reason


def test_a_few_failures_do_not_break_a_median_nor_a_fresh_cut_a_tail():
    median, tail = gated("ttft.p50 < 1s"), gated("ttft.p95 < 1s")
    for _ in range(10):
        median.request(at=1, ttft=None, outcome="timed_out")
        tail.request(at=29.99, ttft=None, total=0.01, outcome="cut")
    assert result(median).passed and result(tail).passed


def test_nothing_but_failures_fails():
    attempt = gated("total.p50 < 10s", fast=0)
    attempt.request(at=1, outcome="timed_out")
    assert result(attempt).status == "fail"


@pytest.mark.parametrize(
    ("attempt", "status", "why"),
    [
        (lambda: gated("ttft.p99 < 1s", fast=71), "unknown", "p99 needs 368, and there are 71"),
        (lambda: gated("ttft.p99 < 1ms", fast=71), "fail", "170 ms, and at least 167 ms"),
        (lambda: gated("ttft.p50 < 1s", problem="generator_lag"), "unknown", "invalid"),
        (lambda: gated("ttft.p50 < 1s", problem="interrupted"), "unknown", "interrupted"),
        (lambda: gated("queue.max < 5"), "unknown", "--metrics"),
        (lambda: gated("leaked_share < 2%"), "unknown", "verdict is unknown"),
        (lambda: gated("leaked_share < 2%").poll(), "unknown", "verdict is unknown"),
        (lambda: gated("verdict != leak"), "unknown", "verdict is unknown"),
    ],
)
def test_what_is_not_known_does_not_pass_and_says_why(attempt, status, why):
    gate = result(attempt())
    assert gate.status == status and why in gate.reason


def test_leak_gates():
    gates = ["leaked_share < 2%", "verdict == clean", "clients.chat.verdict == clean"]
    leaking, cured = summary_of(leak_hunt(gates=gates)).cells
    assert [gate.passed for gate in leaking.gates] == [False, False, True]
    assert leaking.gates[0].judged_on == leaking.bounds["leaked_share"][1]
    assert all(gate.passed for gate in cured.gates)


def test_a_leak_without_a_gate_is_only_a_finding():
    assert summary_of(leak_hunt()).exit_code == 0
