"""Run folders are users' data. tests/fixtures/format-1 is a simulated run, never to be edited or made again."""

import json
import re
import shutil
import statistics
from pathlib import Path

import pytest

from influx.influxd import influxdb
from slothound.records import tables
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Poll, RunInfo, ServerFacts
from slothound.records.writer import RunWriter
from support.runs import Run, rows, slothound

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "run")


def test_report_opens_format_1(folder):
    assert slothound("report", folder).returncode == 0
    run = Run(folder)
    assert [cell["clients"]["backend"]["verdict"] for cell in run.cells] == ["leak", "clean"]
    for cell in run.cells:
        assert cell["requests"] == len(run.requests(cell=cell["cell"], phase="measure"))
        waits_s = sorted(row["ttft_s"] for row in run.requests(cell=cell["cell"], client="chat", phase="measure"))
        assert (
            statistics.median_low(waits_s) <= cell["clients"]["chat"]["ttft"]["p50"] <= statistics.median_high(waits_s)
        )


def test_compare_opens_format_1(folder):
    done = slothound("compare", FIXTURE, folder)
    assert done.returncode == 0, done.stderr
    assert "2 cells" in done.stdout


@pytest.mark.real
def test_publish_opens_format_1(folder, tmp_path):
    with influxdb(tmp_path) as server:
        bucket = server.bucket()
        done = slothound("publish", folder, "--influx", server.url, env=bucket.env)
        assert done.returncode == 0, done.stderr
        seeds = sorted(row["seed"] for row in bucket.rows("SELECT seed FROM request"))
    assert seeds == sorted(row["seed"] for row in rows(folder / "requests.csv"))


@pytest.mark.parametrize("command", ["report", "resume"])
def test_a_newer_format_is_refused(folder, command):
    (folder / "run.json").write_text(json.dumps({"format": 2, "everything": "else"}))
    done = slothound(command, folder)
    assert done.returncode == 2
    assert "is in format 2, and this slothound reads up to format 1. Upgrade slothound." in done.stderr


def test_rows_that_are_added_to_an_earlier_versions_file_have_its_columns(tmp_path):
    columns = "cell,attempt,sent_at,answered_at,error,queued,running,server_rss_bytes,server_cpu,free_bytes"
    columns += ",swapped_out_bytes"
    (tmp_path / "polls.csv").write_text(columns + "\n")
    writer = RunWriter(tmp_path)
    writer.begin(RunFolder(FIXTURE).info)
    writer.add([Poll(1, 1, 2.0, 3.0, running=4, sockets="new")])
    writer.finish()
    assert (tmp_path / "polls.csv").read_text() == f"{columns}\n1,1,2.0,3.0,,,4,,,,\n"


def test_resume_never_adds_rows_under_other_columns(folder):
    path = folder / "requests.csv"
    path.write_text(path.read_text().replace("user,item", "item,user", 1))
    before = path.read_bytes()
    done = slothound("resume", folder)
    assert done.returncode == 2
    assert "has other columns than this slothound writes" in done.stderr
    assert path.read_bytes() == before


def test_runs_that_start_in_one_second_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers = [RunWriter.claim(None, "../a name") for _ in range(3)]
    assert len({writer.path for writer in writers}) == 3
    assert {writer.path.parent for writer in writers} == {Path("runs")}
    for writer in writers:
        writer.close()


def test_the_manual_names_every_column_and_key():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/run-folder.md").read_text()))
    for kind in (*tables.FILES, Attempt, RunInfo, ServerFacts):
        assert set(kind.__struct_fields__) - named == set(), kind
