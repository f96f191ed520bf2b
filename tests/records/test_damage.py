"""A damaged run folder is refused, and one that was only saved again gives the same result."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from slothound.errors import BadInput
from slothound.records.integrity.damage import intact_folder
from slothound.report.outputs import write_reports
from support.faults import started
from support.runs import run, slothound

pytestmark = pytest.mark.xdist_group("damage")

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
RECORDS = ["requests.csv", "slots.csv", "polls.csv", "health.csv", "gaps.csv"]
SCENARIO = {
    "workload": {"prompt_tokens": 8, "output_tokens": 40},
    "clients": {"chat": {"kind": "fast"}},
    "users": 3,
    "warmup": 0,
    "duration": 2.5,
    "traces": 1,
}


def by_lines(change):
    return lambda data: b"".join(change(data.splitlines(keepends=True)))


def by_rows(change, **format):
    def rewrite(data):
        out = io.StringIO()
        rows = change(list(csv.reader(io.StringIO(data.decode()))))
        csv.writer(out, **{"lineterminator": "\n"} | format).writerows(rows)
        return out.getvalue().encode()

    return rewrite


def in_15_digits(rows):
    return [[f"{float(text):.15g}" if text.replace(".", "", 1).isdigit() else text for text in row] for row in rows]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut in its header": lambda data: data[:9],
    "cut to its header": by_lines(lambda lines: lines[:1]),
    "cut in a row": lambda data: data[:-2],
    "cut after a row": by_lines(lambda lines: lines[: len(lines) * 2 // 3]),
    "without an early row": by_lines(lambda lines: lines[:2] + lines[3:]),
    "with a row twice": by_lines(lambda lines: lines[:3] + lines[2:]),
    "twice over": by_lines(lambda lines: lines + lines[1:]),
    "without a column": by_rows(lambda rows: [row[:3] + row[4:] for row in rows]),
    "without its header": by_lines(lambda lines: lines[1:]),
    "sorted": by_lines(lambda lines: lines[:1] + lines[:0:-1]),
    "with semicolons": by_rows(list, delimiter=";"),
    "in UTF-16": lambda data: data.decode().encode("utf-16"),
}
HARMLESS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CRLF but for the last line": lambda data: data.replace(b"\n", b"\r\n")[:-2],
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "TRUE": lambda data: data.replace(b"True", b"TRUE").replace(b"False", b"FALSE"),
    "quoted": by_rows(list, quoting=csv.QUOTE_ALL),
    "blank lines at the end": lambda data: data + b"\n\n",
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A run of today, and one with no row counts or checksums. Each has its reports."""
    base = tmp_path_factory.mktemp("originals")
    old = shutil.copytree(FORMAT_1, base / "format 1")
    write_reports(intact_folder(old))
    return {"today": run(base, SCENARIO, "--sim", code=None).path, "format 1": old}


@pytest.fixture(params=["today", "format 1"])
def folder(request, originals, tmp_path):
    return shutil.copytree(originals[request.param], tmp_path / "run")


def refusal(folder, name, change):
    path, original = folder / name, (folder / name).read_bytes()
    path.write_bytes(change(original))
    try:
        intact_folder(folder)
    except BadInput as error:
        return str(error)
    finally:
        path.write_bytes(original)
    return ""


@pytest.mark.parametrize("name", RECORDS)
def test_each_kind_of_damage_is_refused_by_the_files_name(folder, name):
    said = {kind: refusal(folder, name, change) for kind, change in DAMAGE.items()}
    assert {kind: text for kind, text in said.items() if name not in text} == {}


@pytest.mark.parametrize("name", RECORDS[:4])
def test_times_that_a_spreadsheet_rounded_are_refused(folder, name):
    assert "spreadsheet" in refusal(folder, name, by_rows(in_15_digits))


def test_attempts_that_were_cut_short_are_refused(folder):
    cuts = [
        by_lines(lambda lines: lines[:-2]),
        by_lines(lambda lines: lines[:-3]),
        lambda data: data[:-9],
        lambda _: b"",
    ]
    assert all("attempts.jsonl is damaged" in refusal(folder, "attempts.jsonl", cut) for cut in cuts)


def test_a_cut_never_makes_a_failed_attempt_a_valid_one(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    *lines, last = (folder / "attempts.jsonl").read_text().splitlines(keepends=True)
    last = last.replace('"problems":[]', '"problems":[{"kind":"server_down","message":"it died"}]')
    (folder / "attempts.jsonl").write_text("".join([*lines, last]))
    write_reports(intact_folder(folder))
    assert "the server's failure in cell 2" in refusal(folder, "attempts.jsonl", by_lines(lambda lines: lines[:-1]))


def test_checksums_find_a_changed_value_and_row_counts_stand_in_for_them(originals, tmp_path):
    folder = shutil.copytree(originals["today"], tmp_path / "run")
    (folder / "summary.json").unlink()
    trace = f"traces/{next((folder / 'traces').iterdir()).name}"
    assert "not the trace that the run wrote" in refusal(folder, trace, DAMAGE["cut after a row"])
    assert "its values" in refusal(folder, "requests.csv", lambda data: data.replace(b",200,", b",500,", 1))
    assert "lines that the run wrote" in refusal(folder, "attempts.jsonl", by_lines(lambda lines: lines[:-1]))
    (folder / "checksums.jsonl").unlink()
    assert "it has 0 rows, and the run wrote" in refusal(folder, "in_flight.csv", DAMAGE["cut to its header"])


@pytest.mark.parametrize("kind", HARMLESS)
def test_a_file_that_was_only_saved_again_gives_the_same_summary(folder, kind):
    summary = json.loads((folder / "summary.json").read_text())
    for path in folder.glob("*.csv"):
        path.write_bytes(HARMLESS[kind](path.read_bytes()))
    write_reports(intact_folder(folder))
    assert json.loads((folder / "summary.json").read_text()) == summary
    with pytest.raises(BadInput, match="to which a run cannot add"):
        intact_folder(folder, to_append=True)


@pytest.mark.parametrize("command", ["report", "resume", "compare"])
def test_a_command_refuses_before_it_changes_anything(originals, tmp_path, command):
    folder = shutil.copytree(originals["today"], tmp_path / "run")
    (folder / "requests.csv").write_bytes((folder / "requests.csv").read_bytes()[:-40])
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    done = slothound(command, folder, *((FORMAT_1, "--out", tmp_path / "out") if command == "compare" else ()))
    assert (done.returncode, done.stdout) == (2, "")
    assert "requests.csv is damaged: it ends in the middle of a row" in done.stderr
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before
    assert not (tmp_path / "out").exists()


def test_a_killed_run_opens_and_is_whole_once_it_is_resumed(tmp_path):
    with started(tmp_path, SCENARIO, "--sim") as running:
        running.under_load(requests=4)
        running.process.kill()
    with (running.path / "requests.csv").open("a") as file:
        file.write("1,1,chat,fa")
    assert write_reports(intact_folder(running.path)).cells[0].partial
    with started(tmp_path, None) as resumed:
        done = resumed.finish()
    for attempt in done.attempts:
        assert attempt["rows"]["requests.csv"] == sum(row["attempt"] == attempt["attempt"] for row in done.all_requests)
    assert "in attempt 1 of cell 1" in refusal(done.path, "requests.csv", DAMAGE["without an early row"])
