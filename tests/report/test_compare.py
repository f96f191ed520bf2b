import json
import random
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slothound.analysis.sweeps.comparison import compare_runs
from slothound.cli.compare import compare
from slothound.errors import BadInput
from slothound.report.comparison import changes_table
from slothound.report.findings.comparison_wording import worded_comparison
from support.synthetic_records import CHAT, SyntheticAttempt, leak_hunt, search_run, summary_of, write_run


def run(tokens=1000, ttft=0.2, spread=0.0, seed=0, failing=0, **options):
    rng, built = (
        random.Random(seed),
        SyntheticAttempt({"clients": {"chat": {"kind": "fast"}}, "duration": 100}, **options),
    )
    for second in range(100):
        luck = 1 + rng.uniform(-spread, spread)
        outcome = "server_error" if second < failing else "completed"
        built.request(at=second, ttft=ttft * luck, total=1, tokens=round(tokens * luck), outcome=outcome)
    return [built]


def comparison_of(base, new, tolerance, *described):
    return worded_comparison(compare_runs(base, new, tolerance), *described)


@pytest.fixture
def compared(tmp_path, capsys):
    def go(base, new, tolerance=0.05):
        paths = [write_run(tmp_path / name, attempts).path for name, attempts in (("base", base), ("new", new))]
        code = compare(*paths, tolerance, tmp_path / "out")
        totals = ElementTree.parse(tmp_path / "out/comparison.xml").getroot().attrib
        assert code == (1 if int(totals["failures"]) else 3 if int(totals["errors"]) else 0)
        return code, " ".join(capsys.readouterr().out.split())

    return go


@pytest.mark.parametrize(
    ("new", "code", "text"),
    [
        ({}, 0, "No regression in 1 cell"),
        ({"tokens": 970}, 0, "within tolerance"),
        ({"tokens": 800}, 1, "throughput fell from 1,000 to 800 tokens/s (-20%)"),
        ({"tokens": 1200}, 0, "BETTER"),
        ({"ttft": 0.3}, 1, "chat's median TTFT rose from 200 ms to 300 ms"),
        ({"failing": 20}, 1, "share failed or timed out rose from 0% to 20%"),
        ({"failing": 1}, 0, "No regression"),
    ],
)
def test_a_regression_is_worse_beyond_the_tolerance(compared, new, code, text):
    found, output = compared(run(), run(**new))
    assert found == code and text in output


def test_a_change_inside_the_noise_is_none_even_with_no_tolerance(compared):
    code, output = compared(run(spread=0.5, seed=1), run(spread=0.5, seed=2), tolerance=0)
    assert code == 0 and "noise" in output


def test_a_change_that_too_few_samples_cannot_judge_is_said(compared):
    code, output = compared([SyntheticAttempt().user(ttft=1, total=10)], [SyntheticAttempt().user(ttft=5, total=10)])
    assert code == 3 and "PASS" not in output
    # A median needs 6 samples, and a repeat gave 3.
    assert "median TTFT rose from 1 s to 5 s (+400%), which is not proven: about 3 repeats" in output
    code, output = compared([SyntheticAttempt().user(ttft=1, total=10)], [SyntheticAttempt().user(ttft=1.2, total=10)])
    assert code == 0 and "got worse with too few samples to judge" in output


def test_a_millisecond_is_no_regression(compared):
    assert compared(run(ttft=0.002), run(ttft=0.003))[0] == 0


def test_a_new_leak_is_a_regression_at_any_tolerance(compared, tmp_path):
    leaking, clean = leak_hunt()
    leaking.attempt.settings.clear()
    clean.attempt.settings.clear()
    code, output = compared([clean], [leaking], tolerance=1)
    assert (
        code == 1
        and "backend was clean, and now leaks" in output
        and "clients.backend.stream from true to false" in output
    )
    assert json.loads((tmp_path / "out/comparison.json").read_text())["cells"][0]["new_verdict"] == "leak"
    assert "WORSE" in (tmp_path / "out/comparison.md").read_text()
    assert ElementTree.parse(tmp_path / "out/comparison.xml").getroot().get("failures") == "1"


def test_cells_match_by_their_settings_and_not_their_order(compared):
    base = run(settings={"users": 1}) + run(tokens=2000, cell=2, settings={"users": 2})
    new = run(tokens=2000, settings={"users": 2.0}) + run(cell=2, settings={"users": 4})
    code, output = compared(base, new)
    assert code == 3 and "PASS" not in output and "WORSE" not in output
    assert "cell 2 (users: 4) has no match in the base run" in output
    assert "cell 1 (users: 1) has no match in the new run" in output


@pytest.mark.parametrize(
    ("new", "text"),
    [
        ({"simulated": True}, "the new run is simulated and the other is real"),
        ({"problem": "generator_lag"}, "invalid in the new run"),
        ({"settings": {"users": 3}}, "no match"),
    ],
)
def test_nothing_comparable_is_exit_3(compared, new, text):
    code, output = compared(run(), run(**new))
    assert code == 3 and text in output


@pytest.mark.parametrize("tolerance", [-0.1, 5, float("nan")])
def test_a_tolerance_is_a_share(tmp_path, tolerance):
    with pytest.raises(BadInput, match="--tolerance"):
        compare(tmp_path, tmp_path, tolerance, None)


def test_equal_runs_are_seldom_called_a_regression():
    summaries = [summary_of(run(spread=0.9, seed=seed)) for seed in range(31)]
    codes = [comparison_of(base, new, 0).exit_code for base, new in pairwise(summaries)]
    assert codes.count(1) <= 1 and codes.count(0) >= 27


def two_cells(**second):
    return run(settings={"users": 1}) + run(cell=2, settings={"users": 2}, **second)


@pytest.mark.parametrize(
    ("problem", "code"),
    [("server_down", 1), ("server_hung", 1), ("no_answers", 1), ("generator_lag", 3), ("interrupted", 3)],
)
def test_a_cell_that_the_new_run_lost_is_no_pass(compared, problem, code):
    found, output = compared(two_cells(), two_cells(problem=problem))
    assert (found, "PASS" in output, f"synthetic {problem}" in output) == (code, False, True)


def test_a_crash_in_one_repeat_is_a_regression(compared):
    assert compared(run(), run() + run(attempt=2, repeat=2, problem="server_down"))[0] == 1


def test_a_cell_that_is_new_or_mended_is_no_obstacle(compared):
    assert compared(two_cells()[:1], two_cells())[0] == 0
    assert compared(two_cells(problem="server_down"), two_cells())[0] == 0


def test_a_new_run_that_lacks_repeats_is_said_to_be_unfinished(compared):
    code, output = compared([SyntheticAttempt().user()], [SyntheticAttempt({**CHAT, "repeats": 3}).user()])
    assert code == 3 and "stopped after 1 of 3 repeats" in output


def with_verdict(attempt, verdict):
    attempt.attempt.settings.clear()
    summary = summary_of([attempt])
    (cell,) = summary.cells
    clients = cell.clients | {"backend": replace(cell.clients["backend"], verdict=verdict)}
    return replace(summary, cells=[replace(cell, verdict=verdict, clients=clients)])


@pytest.mark.parametrize(
    ("before", "after", "code"), [("unknown", "leak", 1), ("clean", "unknown", 3), ("leak", "unknown", 0)]
)
def test_a_verdict_that_changed_to_or_from_unknown(before, after, code):
    comparison = comparison_of(with_verdict(leak_hunt()[0], before), with_verdict(leak_hunt()[0], after), 0.05)
    assert comparison.exit_code == code
    assert "leaked_share" not in [change.difference.path for change in comparison.cells[0].changes]


def repeats(ttfts, **scenario):
    attempts = [SyntheticAttempt({**CHAT, **scenario}, attempt=n, repeat=n) for n in range(1, len(ttfts) + 1)]
    return [attempt.user(ttft=ttft, total=6, every=0.25) for attempt, ttft in zip(attempts, ttfts, strict=True)]


def test_two_repeats_leave_a_large_change_not_proven_and_say_how_many_would_do(compared):
    code, output = compared(repeats([1.1, 1.3]), repeats([3.6, 4.6]))
    assert code == 3 and "which is not proven: about 3 repeats of each run would settle it" in output
    assert compared(repeats([1.1, 1.2, 1.3]), repeats([3.6, 4.1, 4.6]))[0] == 1


def test_a_gate_that_now_fails_is_a_regression_however_wide_the_noise(compared):
    gates = ["ttft.p95 < 3s"]
    code, output = compared(repeats([1.1, 1.3], gates=gates), repeats([3.6, 4.6], gates=gates))
    assert code == 1 and "the gate ttft.p95 < 3s held (1.3 s" in output and "now fails (4.6 s)" in output


def holding(users):
    def load(attempt, settings, _):
        ttft = 0.3 if settings["users"] <= users else 2
        attempt.user(ttft=ttft, total=ttft + 1, every=3)

    return search_run(load)


@pytest.mark.parametrize(
    ("after", "tolerance", "code", "text"),
    [
        (8, 0.05, 1, "Capacity fell from 12 users to 8 users (-33%). With 9 users, ttft.p50 < 1s now fails (2 s)."),
        (0, 0.05, 1, "Capacity fell from 12 users to none proven."),
        (12, 0.05, 0, "Capacity is 12 users in both runs."),
        (15, 0.05, 0, "Capacity rose from 12 users to 15 users (+25%)."),
    ],
)
def test_a_change_in_capacity_leads(after, tolerance, code, text):
    comparison = comparison_of(summary_of(holding(12)), summary_of(holding(after)), tolerance)
    assert comparison.exit_code == code and comparison.findings[0].sentence.startswith(text)
    assert comparison.skipped == []


def test_an_unfinished_search_is_not_a_fall_in_capacity():
    assert comparison_of(summary_of(holding(12)), summary_of(holding(12)[:1]), 0.05).exit_code == 3


@pytest.mark.parametrize("seed", range(5))
def test_an_interval_holds_only_possible_values(seed):
    comparison = comparison_of(summary_of(run(spread=0.9, seed=seed)), summary_of(run(20, 0.004, 0.9, seed + 9)), 0.05)
    for change in comparison.cells[0].changes:
        each = change.difference
        if not each.path.endswith("_share"):
            assert -1 <= each.change_low <= each.change + 1e-9 <= each.change_high + 2e-9
            assert (each.change_low > 0 or each.change_high < 0) == each.beyond_noise
    lowest = [
        float(row[4].split("%")[0].replace(",", "")) for row in changes_table(comparison).rows if "pt" not in row[4]
    ]
    assert -100 <= min(lowest) < -95


def test_the_runs_are_named_with_their_builds_and_what_differed():
    base, new = (replace(summary_of(run()), build=build) for build in ("b6999", "b9222"))
    scenarios = [
        {
            "seed": n,
            "users": 4 * n,
            "proxy": {"config": f"key-{n}"},
            "workload": {"headers": {"X": f"v-{n}"}},
        }
        for n in (1, 2)
    ]
    comparison = comparison_of(base, new, 0.05, scenarios, ("runs/before", "runs/after"))
    assert comparison.base_title == "runs/before (synthetic, tiny, build b6999, 2027-01-15 08:00 UTC)"
    assert comparison.differing[:3] == ["the server's build from b6999 to b9222", "users from 4 to 8", "proxy.config"]
    assert not any(secret in str(comparison) for secret in ("key-1", "v-1"))


def test_answers_that_were_thrown_away_are_no_gain():
    def half(outcome, tokens):
        attempt = SyntheticAttempt().user(total=1, every=2)
        return summary_of([attempt.user(start=1, total=0.5, every=2, tokens=tokens, outcome=outcome)])

    comparison = comparison_of(half("timed_out", 10), half("timed_out", 900), 0.05)
    assert [change.judgement for change in comparison.cells[0].changes if "tokens" in change.difference.path] == [
        "noise"
    ]


def test_a_time_that_fell_because_slow_requests_failed_is_no_improvement():
    def slow_ones(outcome):
        attempt = SyntheticAttempt().user(total=1, every=0.5).user(total=9, every=0.25, outcome=outcome)
        return summary_of([attempt])

    comparison = comparison_of(slow_ones("completed"), slow_ones("timed_out"), 0.05)
    assert (comparison.exit_code, [each for each in comparison.findings if each.label == "BETTER"]) == (1, [])


def test_a_job_that_got_slower_in_one_repeat_is_not_proven():
    def job(item_s):
        attempt = SyntheticAttempt({"clients": {"chat": {"kind": "buffered", "batch": {"items": 10}}}})
        for item in range(10):
            attempt.request(at=item * item_s, total=item_s, item=item)
        return summary_of([attempt])

    (cell,) = comparison_of(job(1), job(2), 0.05).cells
    assert any(
        "chat's job time rose from 10 s to 20 s (+100%), which is not proven: about 3 repeats" in clause
        for clause in cell.open_questions
    )


def test_the_comparison_is_decided_without_words():
    leaking, clean = leak_hunt()
    (pair,) = compare_runs(with_verdict(clean, "clean"), with_verdict(leaking, "leak"), 1).pairs
    assert (pair.status, pair.regressions[0].code, pair.regressions[0].client) == ("failure", "leak", "backend")
