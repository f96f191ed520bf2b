"""`slothound.load_run`, against the run folder as the standard library reads it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slothound import load_run
from slothound.errors import BadInput
from support.runs import Run, rows, run, slothound

ROOT = Path(__file__).parents[1]


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "run"))


def rewrite_attempts(folder, change):
    lines = [json.dumps(attempt | change(attempt)) + "\n" for attempt in Run(folder).attempts]
    (folder / "attempts.jsonl").write_text("".join(lines))


def test_the_summary_is_that_of_report_and_nothing_is_written(folder):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    summary = load_run(str(folder)).summary
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    slothound("report", folder)
    assert summary == Run(folder).summary


def test_each_row_has_its_cells_settings_and_each_busy_slot_its_client(folder):
    loaded, stored = load_run(folder), Run(folder)
    added = {(each["cell"], each["attempt"]): each["settings"] | {"repeat": each["repeat"]} for each in stored.attempts}
    assert all(len(each) > 1 for each in added.values())
    clients = {row["seed"]: row["client"] for row in stored.all_requests}
    expected = [row | added[row["cell"], row["attempt"]] for row in stored.all_requests]
    assert loaded.requests.select(list(expected[0])).to_dicts() == expected
    expected = [
        row | added[row["cell"], row["attempt"]] | {"client": clients[row["seed"]] if row["busy"] else None}
        for row in rows(folder / "slots.csv")
    ]
    assert loaded.slots.select(list(expected[0])).to_dicts() == expected


@pytest.mark.parametrize(("invalid", "left"), [({1}, {2}), ({1, 2}, set())])
def test_invalid_attempts_are_left_out(folder, invalid, left):
    columns = load_run(folder).requests.columns
    lag = {"problems": [{"kind": "generator_lag", "message": "it lagged"}]}
    rewrite_attempts(folder, lambda attempt: lag if attempt["cell"] in invalid else {})
    loaded = load_run(folder)
    assert set(loaded.requests["cell"]) == set(loaded.slots["cell"]) == left
    assert loaded.requests.columns == columns


def test_a_swept_key_of_any_type_becomes_one_column(tmp_path):
    sweep = {
        "workload.output_tokens": [4, {"dist": "uniform", "min": 4, "max": 6}],
        "clients.chat.timeouts.total": [30.5, None],
    }
    result = run(tmp_path, {"clients": {"chat": {"kind": "fast"}}, "requests": 1, "sweep": sweep}, "--sim", code=None)
    requests = load_run(result.path).requests
    assert requests["clients.chat.timeouts.total"].to_list() == [30.5, None] * 2
    assert [json.loads(text) for text in requests["workload.output_tokens"]] == [
        4,
        4,
        *[{"dist": "uniform", "min": 4, "max": 6}] * 2,
    ]


def test_what_is_not_a_whole_run_folder_is_refused(folder, tmp_path):
    with pytest.raises(BadInput, match="is not a run folder"):
        load_run(tmp_path)
    (folder / "requests.csv").unlink()
    with pytest.raises(BadInput, match=r"requests\.csv"):
        load_run(folder)


def test_the_example_in_the_docs_runs_and_imports_neither_locust_nor_gevent(folder):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/run-folder.md").read_text(), re.DOTALL)
    code = example.replace("runs/leak-hunt-20270102-150654", str(folder))
    code += "import sys; assert not {'locust', 'gevent'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "backend" in done.stdout
