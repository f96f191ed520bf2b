"""The one answer of a sweep over servers, from records whose speeds and leaks are known."""

import random
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slothound.report.outputs import summary_junit
from support.synthetic_records import SyntheticAttempt, said, summary_of

SCENARIO = {"clients": {"chat": {"kind": "fast"}, "backend": {"kind": "buffered"}}, "duration": 30}
STEADY = (1, 1.01, 0.99, 1.02, 0.98)


def server(cell, slownesses, *, leaks=False, key="server.binary", total=2.0, problem=None):
    """An attempt for each of `slownesses`. With `leaks` None, nothing shows its slots."""
    for repeat, slowness in enumerate(slownesses, 1):
        attempt = SyntheticAttempt(
            SCENARIO, cell=cell, attempt=repeat, repeat=repeat, settings={key: f"v{cell}"}, slots=2, problem=problem
        )
        facts = replace(attempt.attempt.server, name="llama-server", build=f"b900{cell}-abc")
        attempt.attempt = replace(attempt.attempt, server=facts)
        attempt.user("chat", ttft=0.2, total=0.2 + total * slowness, slot=0)
        hang_up = {"outcome": "timed_out", "reason": "total", "asked_tokens": 500, "tokens": 40, "slot": 1}
        attempt.user("backend", total=1, every=10 if leaks else 3, held=9.9 if leaks else 1.02, **hang_up)
        yield attempt if leaks is None else attempt.poll()


def answer(base, new):
    summary = summary_of([*base, *new])
    (found,) = summary.server_comparisons
    assert summary.findings[0].kind == "servers"
    assert not said(summary, "setting")
    return (summary.findings[0].label, found.speed, found.leaks, summary.exit_code), summary


@pytest.mark.parametrize(
    ("slowness", "leaks", "expected"),
    [
        (1.3, (False, False), ("WORSE", "slower", "neither leaks", 1)),
        (0.7, (True, True), ("BETTER", "faster", "both leak", 0)),
        (1, (False, True), ("WORSE", "no difference shown", "new leak", 1)),
        (1, (True, False), ("BETTER", "no difference shown", "cured", 0)),
        (1.3, (True, False), ("MIXED", "slower", "cured", 1)),
        (1, (True, None), ("UNKNOWN", "no difference shown", "unknown", 0)),
        (1, (None, True), ("UNKNOWN", "no difference shown", "unknown", 0)),
        (1.03, (True, True), ("COMPARED", "no difference shown", "both leak", 0)),
    ],
)
def test_one_answer_on_speed_and_leaks(slowness, leaks, expected):
    new = server(2, [each * slowness for each in STEADY], leaks=leaks[1])
    assert answer(server(1, STEADY, leaks=leaks[0]), new)[0] == expected


def test_the_interval_holds_the_true_change_and_junit_has_the_answer():
    _, summary = answer(server(1, STEADY), server(2, [each * 1.3 for each in STEADY]))
    changes = {each.path: each for each in summary.server_comparisons[0].changes}
    assert 0.2 < changes["clients.chat.tpot.p50"].change_low < 0.3 < changes["clients.chat.tpot.p50"].change_high < 0.4
    suite = ElementTree.fromstring(summary_junit(summary))
    assert suite.find(".//property").get("value") == "llama-server b9001-abc and llama-server b9002-abc"
    assert suite.find(".//failure").text.startswith("llama-server b9002-abc in cell 2 against llama-server b9001-abc")


def test_a_launch_has_luck_of_its_own_even_where_it_serves_few_requests():
    """Within a repeat every request takes the same time, so only the repeats show the noise."""
    rng = random.Random(1)
    for _ in range(4):
        base, new = (server(cell, [rng.lognormvariate(0, 0.15) for _ in range(4)], total=8) for cell in (1, 2))
        found, summary = answer(base, new)
        assert found[1] == "no difference shown"
        assert "The noise could hide a worsening of up to" in said(summary, "servers")


def test_noise_that_bounds_nothing_is_no_good_news():
    assert answer(server(1, [0.3, 3]), server(2, [3, 0.3]))[0][:2] == ("UNKNOWN", "unknown")


def test_a_leak_in_one_repeat_alone_is_no_difference_between_builds():
    new = [*server(2, STEADY[:1], leaks=True), *list(server(2, STEADY[:3]))[1:]]
    assert answer(server(1, STEADY[:3]), new)[0][2:] == ("unknown", 0)


def test_a_leak_gets_the_remedy_of_its_own_cells_server():
    (first,), (second,) = server(1, [1], key="server.url"), server(2, [1], key="server.url", leaks=True)
    facts = replace(second.attempt.server, name="Ollama", gateway="LiteLLM")
    second.attempt = replace(second.attempt, server=facts)
    advice = said(summary_of([first, second]), "leak")
    assert ("cancel_on_disconnect" in advice, "llama-server" in advice) == (True, False)


def test_a_large_difference_shows_through_large_noise():
    assert answer(server(1, [2, 3, 4]), server(2, [0.3, 0.4, 0.5]))[0][1] == "faster"


def test_one_repeat_settles_no_speed():
    found, summary = answer(server(1, [1]), server(2, [1.5]))
    assert found == ("UNKNOWN", "unknown", "neither leaks", 0)
    assert "set repeats to 3" in said(summary, "servers")


def test_a_build_that_crashes_is_worse():
    assert answer(server(1, STEADY[:2]), server(2, STEADY[:2], problem="server_down"))[0][:2] == ("WORSE", "fails")


def test_another_server_may_be_slower_without_failing_the_run():
    base, new = (server(cell, [each * cell for each in STEADY], key="server.url") for cell in (1, 2))
    assert answer(base, new)[0] == ("WORSE", "slower", "neither leaks", 0)
