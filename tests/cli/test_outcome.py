"""What happens to the run folder, or to standard output, changes nothing silently."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from slothound.errors import CannotMeasure
from slothound.records.writer import RunWriter
from support.faults import STEADY, faults, started
from support.runs import COMMAND, Run, scenario_file, slothound
from support.synthetic_records import SyntheticAttempt, leak_hunt, run_info, write_run

FULL = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


def test_a_folder_that_is_moved_ends_the_run_and_is_whole(tmp_path):
    with started(tmp_path, STEADY | {"duration": 600, "traces": 100}, "--sim") as running:
        running.under_load()
        moved = running.path.rename(tmp_path / "moved")
        said = running.finish(3).stderr
    assert f"was moved during the run, which has therefore stopped. Its records are intact, in {moved}." in said
    assert not running.path.exists()
    assert slothound("report", moved).returncode == 3
    assert faults(Run(moved), 1) == [["interrupted"]]


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (shutil.rmtree, "was deleted during the run"),
        (lambda path: (path / "slots.csv").unlink(), "slots.csv was deleted, replaced or changed"),
        (lambda path: (path / "requests.csv").write_text(""), "requests.csv was deleted, replaced or changed"),
    ],
)
def test_the_writer_notices_what_is_taken_from_under_it(tmp_path, harm, said):
    with closing(RunWriter.claim(tmp_path / "run", "synthetic")) as writer:
        writer.begin(run_info([SyntheticAttempt()]))
        harm(writer.path)
        with pytest.raises(CannotMeasure, match=said):
            writer.check()


def code_of(arguments, redirection):
    """Standard output and error are a pipe whose reader has left, unless `redirection` says otherwise."""
    reading, writing = os.pipe()
    os.close(reading)
    command = f"exec {shlex.join([*COMMAND, *map(str, arguments)])} {redirection}"
    try:
        return subprocess.run(["sh", "-c", command], stdout=writing, stderr=writing, timeout=120).returncode
    finally:
        os.close(writing)


@pytest.mark.parametrize("redirection", ["", "<&- >&- 2>&-", pytest.param(">/dev/full 2>&1", marks=FULL)])
def test_the_exit_code_and_the_files_do_not_depend_on_a_reader(tmp_path, redirection):
    good = write_run(tmp_path / "good", leak_hunt()).path
    assert code_of(["compare", good, good, "--out", tmp_path / "out"], redirection) == 0
    assert {path.suffix for path in (tmp_path / "out").iterdir()} >= {".json", ".html", ".md"}
    assert code_of(["check", "no-such-scenario"], redirection) == 2
    scenario = scenario_file(tmp_path, STEADY | {"duration": 1.5})
    code = code_of(["run", scenario, "--sim", "--out", tmp_path / "run"], redirection)
    assert code == json.loads((tmp_path / "run/summary.json").read_text())["exit_code"] != 1
    assert (tmp_path / "run/report.html").exists()
