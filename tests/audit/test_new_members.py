"""A new kind of evidence and a new check each need their own few lines, and one registration."""

import subprocess
import sys
from pathlib import Path

import pytest

from audit.audits import Audit
from support.sim import simulator

pytestmark = pytest.mark.xdist_group("audit-new-members")

STREAM, BUSY = "stream-disconnect", "buffered-disconnect-busy"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    with simulator(folder, profile="llama-server", parallel=2, tokens_per_s=100) as server:
        command = [sys.executable, Path(__file__).with_name("toy_members.py"), server.truth_path, "audit"]
        options = ["--url", server.url, "--out", folder / "audit", "--only", f"{STREAM},{BUSY},token-count"]
        done = subprocess.run([*command, *options], capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return Audit(folder / "audit", done.returncode, done.stdout, done.stderr)


def test_the_checks_use_a_new_kind_of_evidence(found):
    assert (found.verdicts[STREAM], found.verdicts[BUSY]) == ("pass", "fail"), found.stdout
    assert found.checks[STREAM]["source"] == found.checks[BUSY]["source"] == "log"
    assert "ran on, says the log" in found.checks[BUSY]["evidence"]
    assert "| server log |" in (found.path / "report.md").read_text()


def test_a_new_check_runs_and_is_reported(found):
    check = found.checks["token-count"]
    assert (check["question"], check["evidence"]) == ("How many tokens come?", "It made 7 tokens.")
    found.assert_outputs_agree()
