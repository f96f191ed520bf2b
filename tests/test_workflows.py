"""The project's GitHub workflow, and the one that the manual offers."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from support.components import program

ROOT = Path(__file__).parents[1]
EXAMPLE = re.search(r"```yaml\n(# \.github/.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]


@pytest.mark.real
@pytest.mark.parametrize("text", [EXAMPLE, (ROOT / ".github/workflows/macos.yml").read_text()], ids=["manual", "macos"])
def test_actionlint_finds_nothing(text):
    done = subprocess.run([program("actionlint"), "-"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_example_saves_a_baseline_after_a_regression_and_drops_no_run():
    workflow = yaml.safe_load(EXAMPLE)
    job = workflow["jobs"]["load"]
    after_the_run = job["steps"][[step.get("id") for step in job["steps"]].index("load") + 1 :]
    assert all("!cancelled()" in step["if"] for step in after_the_run)  # or GitHub adds `success()`
    assert "concurrency" not in workflow | job
    assert "head.repo.full_name == github.repository" in job["if"]
