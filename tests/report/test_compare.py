import json
import random
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from records import Trial, leak_hunt, summary_of, write_run
from slothound.analysis.comparison import compare_runs
from slothound.cli.compare import compare
from slothound.errors import BadInput


def run(tokens=1000, ttft=0.2, spread=0.0, seed=0, failing=0, **trial):
    rng, staged = random.Random(seed), Trial({"clients": {"chat": {"kind": "fast"}}, "duration": 100}, **trial)
    for second in range(100):
        luck = 1 + rng.uniform(-spread, spread)
        outcome = "server_error" if second < failing else "completed"
        staged.request(at=second, ttft=ttft * luck, total=1, tokens=round(tokens * luck), outcome=outcome)
    return [staged]


@pytest.fixture
def compared(tmp_path, capsys):
    def go(base, new, tolerance=0.05):
        paths = [write_run(tmp_path / name, trials).path for name, trials in (("base", base), ("new", new))]
        code = compare(*paths, tolerance, tmp_path / "out")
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
        ({"failing": 20}, 1, "error share rose from 0% to 20%"),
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
    code, output = compared([Trial().user(ttft=1, total=10)], [Trial().user(ttft=5, total=10)])
    assert code == 0 and "got worse with too few samples to judge" in output


def test_a_millisecond_is_no_regression(compared):
    assert compared(run(ttft=0.002), run(ttft=0.003))[0] == 0


def test_a_new_leak_is_a_regression_at_any_tolerance(compared, tmp_path):
    leaking, clean = leak_hunt()
    leaking.attempt.settings.clear()
    clean.attempt.settings.clear()
    code, output = compared([clean], [leaking], tolerance=1)
    assert code == 1 and "backend was clean, and now leaks" in output and "scenarios differ in clients" in output
    assert json.loads((tmp_path / "out/comparison.json").read_text())["cells"][0]["new_verdict"] == "leak"
    assert "WORSE" in (tmp_path / "out/comparison.md").read_text()
    assert ElementTree.parse(tmp_path / "out/comparison.xml").getroot().get("failures") == "1"


def test_cells_match_by_their_settings_and_not_their_order(compared):
    base = run(settings={"users": 1}) + run(tokens=2000, cell=2, settings={"users": 2})
    new = run(tokens=2000, settings={"users": 2.0}) + run(cell=2, settings={"users": 4})
    code, output = compared(base, new)
    assert code == 0 and "No regression in 1 cell" in output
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
    assert sum(compare_runs(base, new, 0).exit_code for base, new in pairwise(summaries)) <= 1
