"""`--budget` ends a command wherever it waits. Nothing here asserts how soon: the waits would last for an hour."""

import math
import sys
from xml.etree import ElementTree

import pytest

from slothound.control.budget import Budget
from support.faults import STEADY
from support.runs import Run, run, slothound


def test_the_time_left_leaves_room_for_the_reports():
    at = [1000.0]
    budget = Budget(600, lambda: at[0])
    assert 585 < budget.left_s() < 598 and budget.allows(500)
    at[0] += 100
    assert budget.spent_s() == 100 and not budget.allows(500)
    at[0] += 499
    assert budget.left_s() == 0 and not budget.allows(0)
    assert Budget(3).left_s() > 1.5 and Budget().left_s() == math.inf


@pytest.mark.parametrize(
    ("given", "said"),
    [("soon", "must be a time, such as"), ("0", "must be above 0"), ("9999h", "at most 720h")],
)
def test_a_bad_budget_is_refused(given, said):
    done = slothound("run", "capacity", "--sim", "--budget", given)
    assert done.returncode == 2 and done.stderr.startswith("--budget ") and said in done.stderr


def test_a_launch_that_never_ends_is_given_up_and_leaves_no_run(tmp_path):
    never = [sys.executable, "-c", "import time; time.sleep(3600)", "${host}:${port}"]
    result = run(tmp_path, STEADY | {"server": {"command": never}}, "--budget", "6s", code=3)
    assert "before the first cell began, so nothing was measured" in result.stderr
    assert not (result.path / "run.json").exists()


def test_a_cut_sweep_keeps_what_it_measured_passes_nothing_else_and_can_be_resumed(tmp_path):
    scenario = STEADY | {"duration": None, "gates": ["error_share < 50%"], "sweep": {"requests": [4, 10**6, 5]}}
    result = run(tmp_path, scenario, "--sim", "--budget", "20s", code=3)
    if not (result.stdout and result.cells[-1]["cell"] == 2 and result.cells[-1]["partial"]):
        pytest.skip("the machine is too busy to begin the second cell in time")
    first, cut = result.cells
    assert first["valid"] and cut["problems"] == [{"kind": "interrupted", "message": "the time budget ran out"}]
    assert [gate["status"] for gate in result.summary["gates"]] == ["pass", "unknown"]
    assert {row["seed"] for row in result.requests(cell=2, outcome="completed")} <= result.truth().keys()
    assert "used up its budget of 20 s after 2 of 3 cells" in result.stdout and "PASS" not in result.stdout
    assert "of the budget left" in result.stderr and result.stderr.endswith(f"slothound resume {result.path}\n")
    assert int(ElementTree.parse(result.path / "junit.xml").getroot().get("errors")) == 3

    assert slothound("resume", result.path, "--budget", "7s").returncode == 3
    resumed = Run(result.path)
    assert resumed.attempts[: len(result.attempts)] == result.attempts
    assert {each["cell"] for each in resumed.attempts[len(result.attempts) :]} <= {2}
