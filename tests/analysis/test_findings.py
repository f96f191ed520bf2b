import pytest
from msgspec.structs import replace
from pytest import approx

from records import Trial, leak_hunt, run_info, summary_of
from slothound.analysis import wording
from slothound.analysis.summary import summarize


def said(summary, kind):
    return " ".join(finding.sentence for finding in summary.findings if finding.kind == kind)


def test_the_leak_leads_with_its_culprit_its_victim_and_its_cure():
    first = summary_of(leak_hunt()).findings[0]
    assert first.label == "LEAK"
    assert first.sentence.startswith("backend (buffered) left 6 requests running after it hung up: ")
    assert "Cell 2 (backend.stream: true) had no leak, and there chat's" in first.sentence
    assert "TTFT fell from 1.5 s to 100 ms" in first.sentence
    assert "1.2 GB" in first.sentence


def test_a_leak_cites_no_harm_that_it_did_not_measure():
    alone = summary_of(leak_hunt(simulated=True)[:1]).findings[0].sentence
    assert "chat" not in alone
    assert "memory" not in alone


def test_a_clean_bill_names_its_cell_when_another_is_invalid():
    trials = [Trial(cell=1).user(slot=0).poll(), Trial(cell=2, problem="generator_lag").user(slot=0).poll()]
    assert said(summary_of(trials), "clean") == "No client leaked a slot in cell 1."


def test_cells_that_never_ran_are_said():
    trial = Trial(settings={"users": 1, "grace": 1}).user()
    info = replace(run_info([trial]), scenario={"sweep": {"users": [1, 2, 4], "grace": [1, 2]}})
    assert said(summarize(info, [trial.analysis()]), "partial").startswith("The run stopped after 1 of 6 cells")


def test_clean_and_unknown_are_said():
    assert said(summary_of(leak_hunt()[1:]), "clean").startswith("No client leaked a slot.")
    summary = summary_of([Trial().user()])
    assert summary.cells[0].clients["chat"].reason in said(summary, "unknown")
    assert not said(summary, "clean")


def jittery(trial, tokens, **request):
    for second in range(30):
        trial.request(at=second, total=1, tokens=tokens + (3 if second // 3 % 2 else -3), **request)
    return trial


@pytest.mark.parametrize(("tokens", "expected"), [(101, "inside the noise"), (150, "rose from 100 to 150 tokens/s")])
def test_a_settings_effect_is_named_or_called_noise(tokens, expected):
    trials = [jittery(Trial(cell=n, settings={"users": n}), each) for n, each in enumerate((100, tokens), 1)]
    assert expected in said(summary_of(trials), "setting")


def test_a_large_change_on_three_requests_is_not_called_noise():
    trials = [Trial(cell=n, settings={"users": n}).user(ttft=n, total=10) for n in (1, 5)]
    assert "too few requests ran to tell" in said(summary_of(trials), "setting")


def streamed_and_buffered(streamed_tokens):
    trials = []
    for users, stream in ((1, False), (1, True), (8, False), (8, True)):
        scenario = {"users": users, "clients": {"chat": {"kind": "buffered", "stream": stream}}}
        trial = Trial(scenario, cell=len(trials) + 1, settings={"users": users, "clients.chat.stream": stream})
        trials.append(jittery(trial, streamed_tokens[users] if stream else 100, ttft=0.4))
    return summary_of(trials)


def test_streamings_cost_has_an_interval_for_each_user_count():
    summary = streamed_and_buffered({1: 99, 8: 80})
    one, eight = summary.streaming
    assert (one.users, one.cost, one.ttft_s, one.buffered_total_s) == approx((1, 0.01, 0.4, 1))
    assert (eight.users, eight.buffered_tokens_per_s, eight.streamed_tokens_per_s) == approx((8, 100, 80))
    assert one.cost_bounds[0] < 0 < eight.cost_bounds[0] < 0.2 < eight.cost_bounds[1]
    assert "with 1 user is inside the noise" in said(summary, "streaming")
    assert "Streaming cost chat 20% of its throughput" in said(summary, "streaming")


def test_streaming_is_not_priced_between_clients_that_time_out():
    assert summary_of(leak_hunt()).streaming[0].cost is None


def timeout_sweep(key, limits, needs_s):
    """A user whose requests take each of `needs_s` in turn, and are killed at the limit."""
    trials = []
    for cell, limit in enumerate(limits, 1):
        trial, at = Trial({"clients": {"chat": {"kind": "fast"}}, "duration": 120}, cell=cell, settings={key: limit}), 0
        for need in needs_s * (120 // len(needs_s)):
            killed = key.startswith("clients") and limit is not None and need > limit
            total = limit if killed else need
            trial.request(at=at, total=total, outcome="timed_out" if killed else "completed", slot=0)
            at += 3
        trials.append(trial.poll())
    return summary_of(trials)


def test_a_timeout_that_changed_nothing_is_said_to():
    summary = timeout_sweep("server.timeout", [120, 5], [1, 2])
    assert summary.timeouts[0].best_cell is None
    assert said(summary, "timeout").startswith("server.timeout changed nothing: at 5 s and 120 s")


def test_a_timeout_that_only_kills_good_requests_is_not_the_best():
    summary = timeout_sweep("clients.chat.timeouts.total", [1.5, None, 10], [1, 2])
    (advice,) = summary.timeouts
    assert [(each.value, each.killed, each.killed_share) for each in advice.measured] == [
        (1.5, 20, 0.5),
        (10, 0, 0),
        (None, 0, 0),
    ]
    assert advice.best_cell == 3
    assert "1.5 s kills 50% of the good requests" in said(summary, "timeout")


def test_a_cap_that_frees_slot_time_is_the_best():
    leaking, cured = leak_hunt()
    for trial, cap in ((leaking, "0s"), (cured, "2s")):
        trial.attempt.settings.clear()
        trial.attempt.settings["proxy.settings.write_timeout"] = cap
    summary = summary_of([leaking, cured])
    (advice,) = summary.timeouts
    assert (advice.best_cell, advice.measured[0].freed_share) == (2, approx(6 * 6.9 / 120, abs=0.05))
    assert "is best at 2s" in said(summary, "timeout") and "frees 3" in said(summary, "timeout")


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (wording.seconds, None, "–"),
        (wording.seconds, 0.0042, "4.2 ms"),
        (wording.seconds, 0.9999, "1 s"),
        (wording.seconds, 1234.5, "1,234 s"),
        (wording.number, 99.99, "100"),
        (wording.percent, 0.0001, "<0.1%"),
        (wording.percent, 0.996, "99.6%"),
        (wording.percent, 0.31, "31%"),
        (wording.signed_percent, -0.00001, "+0.0%"),
        (wording.size, 1_234_000_000, "1.23 GB"),
        (wording.size, 0, "0 B"),
    ],
)
def test_number_formats(show, value, text):
    assert show(value) == text
