import pytest
from msgspec.structs import replace
from pytest import approx

from slothound.analysis.statistics.differences import difference
from slothound.analysis.summary import summarize
from slothound.analysis.sweeps.timeouts import timeout_advice
from slothound.records.types import Problem
from slothound.report.findings.registry import worded
from support.synthetic_records import CHAT, SyntheticAttempt, leak_hunt, run_info, said, summary_of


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


def test_a_clean_verdict_names_its_cell_when_another_is_invalid():
    attempts = [
        SyntheticAttempt(cell=1).user(slot=0).poll(),
        SyntheticAttempt(cell=2, problem="generator_lag").user(slot=0).poll(),
    ]
    assert said(summary_of(attempts), "clean").startswith("No client leaked a slot in cell 1.")


def test_cells_that_never_ran_are_said():
    attempt = SyntheticAttempt(settings={"users": 1, "grace": 1}).user()
    info = replace(run_info([attempt]), scenario={"sweep": {"users": [1, 2, 4], "grace": [1, 2]}})
    assert said(worded(summarize(info, [attempt.analysis()]), info), "partial").startswith(
        "The run stopped after 1 of 6 cells"
    )


def test_clean_and_unknown_are_said():
    assert said(summary_of(leak_hunt()[1:]), "clean").startswith("No client leaked a slot.")
    summary = summary_of([SyntheticAttempt().user()])
    assert summary.cells[0].clients["chat"].reason in said(summary, "unknown")
    assert not said(summary, "clean")


def jittery(attempt, tokens, **request):
    for second in range(30):
        attempt.request(at=second, total=1, tokens=tokens + (3 if second // 3 % 2 else -3), **request)
    return attempt


@pytest.mark.parametrize(
    ("tokens", "expected"), [(101, "inside the noise"), (150, "worst at 1 (100 tokens/s) and best at 2 (150 tokens/s)")]
)
def test_a_settings_effect_is_named_or_called_noise(tokens, expected):
    attempts = [
        jittery(SyntheticAttempt(cell=n, settings={"users": n}), each) for n, each in enumerate((100, tokens), 1)
    ]
    assert expected in said(summary_of(attempts), "setting")


def test_a_large_change_on_three_requests_is_not_called_noise():
    attempts = [SyntheticAttempt(cell=n, settings={"users": n}).user(ttft=n, total=10) for n in (1, 5)]
    assert "too few requests ran to tell" in said(summary_of(attempts), "setting")


def streamed_and_buffered(streamed_tokens):
    attempts = []
    for users, stream in ((1, False), (1, True), (8, False), (8, True)):
        scenario = {"users": users, "clients": {"chat": {"kind": "buffered", "stream": stream}}}
        attempt = SyntheticAttempt(
            scenario, cell=len(attempts) + 1, settings={"users": users, "clients.chat.stream": stream}
        )
        attempts.append(jittery(attempt, streamed_tokens[users] if stream else 100, ttft=0.4))
    return summary_of(attempts)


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
    attempts = []
    for cell, limit in enumerate(limits, 1):
        attempt, at = (
            SyntheticAttempt(
                {"clients": {"chat": {"kind": "fast"}}, "duration": 120}, cell=cell, settings={key: limit}
            ),
            0,
        )
        for need in needs_s * (120 // len(needs_s)):
            killed = key.startswith("clients") and limit is not None and need > limit
            total = limit if killed else need
            attempt.request(at=at, total=total, outcome="timed_out" if killed else "completed", slot=0)
            at += 3
        attempts.append(attempt.poll())
    return summary_of(attempts)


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
    for attempt, cap in ((leaking, "0s"), (cured, "2s")):
        attempt.attempt.settings.clear()
        attempt.attempt.settings["proxy.settings.write_timeout"] = cap
    summary = summary_of([leaking, cured])
    (advice,) = summary.timeouts
    assert (advice.best_cell, advice.measured[0].freed_share) == (2, approx(6 * 6.9 / 120, abs=0.05))
    assert "is best at 2s" in said(summary, "timeout") and "frees 3" in said(summary, "timeout")


def test_no_advice_rests_on_a_leak_figure_that_has_no_verdict():
    cells = []
    for number, (attempt, limit) in enumerate(zip(leak_hunt(), (2, 10), strict=True), 1):
        cells.append(replace(attempt.cell(), cell=number, settings={"clients.backend.timeouts.total": limit}))
    cells[1] = replace(cells[1], verdict="unknown", leaked_share=0.0)
    (advice,) = timeout_advice(cells)
    assert [each.freed_share for each in advice.measured] == [None, None]
    assert difference(*cells, "leaked_share") is None
    unpolled = [SyntheticAttempt(cell=n, settings={"server.timeout": n}).user() for n in (1, 2)]
    assert said(summary_of(unpolled), "timeout").endswith("Not every cell has a figure for leaked slot time.")


def test_a_timeout_that_never_fired_gets_no_credit_for_a_faster_cell():
    summary = summary_of(
        [SyntheticAttempt(cell=n, settings={"server.timeout": n}).user(tokens=100 * n) for n in (1, 2)]
    )
    assert summary.timeouts[0].best_cell is None and "it ended no request" in said(summary, "timeout")


def test_the_rate_of_a_single_request_proves_no_difference():
    attempts = [
        SyntheticAttempt(cell=n, settings={"server.parallel": n}).user(total=30, tokens=2000 + 400 * n) for n in (1, 2)
    ]
    assert "is worst at" not in said(summary_of(attempts), "setting")


def test_tokens_that_a_client_threw_away_are_no_gain():
    """In the second cell backend reads 40 tokens every 3 s and gives up, which is a fifth of all the tokens."""
    summary = summary_of(leak_hunt())
    setting = said(summary, "setting")
    assert "goodput rose from 31.2 to 48.1 tokens/s" in setting and "throughput" not in setting
    assert "the time limit that the scenario gives this client" in said(summary, "timed_out")
    assert not said(summary, "failures")


def stalling(longest_gaps_s, **scenario):
    attempts = []
    for cell, (batch, gap_s) in enumerate(longest_gaps_s.items(), 1):
        attempt = SyntheticAttempt({**CHAT, **scenario}, cell=cell, settings={"server.args": batch})
        attempt.user(total=20, every=15, stalls=1, stalled_s=gap_s, gap_max_s=gap_s)
        attempts.append(attempt.gaps("chat", {0.02: 200, gap_s: 2}))
    return summary_of(attempts)


def test_stalls_are_told_by_their_worst_cell():
    (finding,) = [each for each in stalling({"a": 4.5, "b": 15.9, "c": 1.4}).findings if each.kind == "diagnosis"]
    assert "In cell 2, the worst, 100% of streams stalled, and the longest gap was 15.9 s" in finding.sentence
    assert finding.cells == [2, 1, 3]


def test_a_setting_is_judged_by_the_scenarios_target_and_has_a_winner():
    text = said(stalling({"a": 4.5, "b": 15.9, "c": 1.4}, targets={"gap": 1}), "setting")
    assert text.startswith(
        "By longest gap, whose target is 1 s, server.args is worst at b (15.9 s) and best at c (1.4 s)."
    )


def test_meeting_the_target_outranks_throughput():
    attempts = [
        SyntheticAttempt({**CHAT, "targets": {"ttft": 1}}, cell=cell, settings={"server.parallel": cell}).user(
            ttft=ttft, tokens=tokens, total=3, every=0.5
        )
        for cell, (ttft, tokens) in enumerate([(0.5, 100), (2, 900), (0.4, 100)], 1)
    ]
    text = said(summary_of(attempts), "setting")
    assert "met the targets (ttft 1 s), server.parallel is worst at 2 (0%) and best at 1 (100%)" in text
    assert "The noise cannot tell the best from 3." in text


def test_cells_share_a_finding_only_if_they_share_its_reason():
    attempts = [SyntheticAttempt(cell=cell) for cell in (1, 2, 3)]
    for attempt, message in zip(attempts, ("no model", "it does not fit", "no model"), strict=True):
        attempt.attempt = replace(attempt.attempt, problems=[Problem("not_started", message)])
    expected = "There are no figures for cells 1 and 3: no model. There are no figures for cell 2: it does not fit."
    assert said(summary_of(attempts), "invalid") == expected

    summary = summary_of([SyntheticAttempt(cell=1).user(tokens=2), SyntheticAttempt(cell=2).user(ttft=3, total=5)])
    assert sorted(finding.cells for finding in summary.findings if finding.kind == "diagnosis") == [[1], [2]]


def test_a_note_quotes_its_worst_cell():
    attempts = [SyntheticAttempt(cell=cell).user(every=0.1) for cell in (1, 2, 3)]
    for attempt, every in zip(attempts, (30, 3, 10), strict=True):
        attempt.user(every=every, ttft=None, total=0.01, outcome="rejected")
    assert "(cells 1, 2 and 3). In cell 2, the worst, 3.2% were" in said(summary_of(attempts), "rejected")  # 10 of 310


def test_a_load_at_which_people_hang_up_is_not_the_best_for_its_throughput():
    calm, crowded = (SyntheticAttempt(cell=n, settings={"users": n}).user(every=1 / n) for n in (1, 2))
    crowded.user(every=0.5, ttft=None, outcome="abandoned", reason="patience")
    assert "users is worst at 2 (50%) and best at 1 (100%)" in said(summary_of([calm, crowded]), "setting")


def test_a_job_is_not_judged_by_how_long_its_items_wait():
    attempts = []
    for cell, overlap in enumerate((False, True), 1):
        client = {"kind": "buffered", "batch": {"items": 20, "overlap": overlap}}
        attempts.append(
            SyntheticAttempt({"clients": {"chat": client}}, cell=cell, settings={"clients.chat.batch.overlap": overlap})
        )
        for item in range(20):
            attempts[-1].request(at=item * (0.8 if overlap else 1), total=3 if overlap else 1)
    assert "total time" not in said(summary_of(attempts), "setting")
