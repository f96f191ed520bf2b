"""A broken row shows whether a part of a file was read. How fast that goes is in benchmarks/traces.py."""

import gzip
from random import Random

import pytest

from scenario.prompts.reading_support import lengths, lines, read
from slothound.errors import BadInput
from slothound.scenario.prompts import reading
from slothound.scenario.prompts.reading import Need

HEADER = "Timestamp,Request tokens,Response tokens\n"
ROWS = 30_000


@pytest.fixture(autouse=True)
def few_rows_are_a_small_file(monkeypatch):
    monkeypatch.setattr(reading, "LEAST_ROWS", 1500)


def table(seconds=range(ROWS), broken=()):
    """One row a second, whose prompt's length tells which it is."""
    return HEADER + "".join("x,y,z,?\n" if at in broken else f"{100 + at},{at + 1},5\n" for at in seconds)


def expected(start, count):
    return [(at, start + at + 1, 5) for at in range(count)]


@pytest.mark.parametrize("start", [0, 999, 1000, 12_345, ROWS - 10])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl"])
def test_a_slice_holds_exactly_its_rows(saved, name, start):
    text = table()
    if name == "t.jsonl":
        text = lines(*({"at": at, "prompt_tokens": at + 1, "output_tokens": 5} for at in range(ROWS)))
    path = saved(name, gzip.compress(text.encode(), 1) if name.endswith(".gz") else text)
    file = read(path, trace=True, slice={"start": start, "duration": 10})
    assert (lengths(file.entries), file.whole) == (expected(start, 10), True)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_rows_far_from_the_slice_are_not_read(saved, name):
    text = table(broken=(5000, 29_000)).encode()
    path = saved(name, gzip.compress(text, 1) if name.endswith(".gz") else text)
    assert lengths(read(path, trace=True, slice={"start": 20_000, "duration": 3}).entries) == expected(20_000, 3)
    with pytest.raises(BadInput, match=r":29002: this row has 4 fields"):
        read(path, trace=True, slice={"start": 28_990, "duration": 20})


@pytest.mark.parametrize("need", [Need(True, until_s=2000), Need(False, entries=2000)])
def test_reading_stops_once_the_cells_have_enough(saved, need):
    file = read(saved("t.csv", table(broken=[2100])), need=need)
    assert (len(file.entries), file.whole) == (pytest.approx(2000, abs=1), False)


def test_past_the_limit_the_first_entries_are_used(saved, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ENTRIES", 3)
    file = read(saved("t.csv", table(range(9), broken=[])), trace=True)
    assert (lengths(file.entries), file.whole) == (expected(0, 3), False)


@pytest.mark.parametrize("order", ["newest first", "shuffled", "as they ended", "one early row"])
def test_a_file_out_of_order_gives_the_same_slice(saved, order):
    rng, seconds = Random(0), list(range(5000))
    keys = {
        "newest first": lambda at: -at,
        "shuffled": lambda at: rng.random(),
        "as they ended": lambda at: at + rng.uniform(0, 50),
        "one early row": lambda at: at or 1200,
    }
    path = saved("t.csv", table(sorted(seconds, key=keys[order])))
    for start in (0, 3000):
        assert lengths(read(path, trace=True, slice={"start": start, "duration": 100}).entries) == expected(start, 100)


def test_the_files_of_a_folder_may_cover_the_same_time(saved, tmp_path):
    saved("even.csv", table(range(0, 4000, 2)))
    saved("odd.csv", table(range(1, 4000, 2)))
    assert lengths(read(tmp_path, trace=True, slice={"start": 50, "duration": 6}).entries) == expected(50, 6)


def test_a_slice_may_start_at_a_date(saved):
    path = saved("t.csv", "time,input_tokens\n" + "".join(f"2025-03-0{day}T09:00:00,{day}\n" for day in range(1, 6)))
    for start in ("2025-03-02 09:00", "2025-03-02T10:00+01:00", "1d", "2025-03-02"):
        assert [each.prompt_tokens for each in read(path, slice={"start": start, "duration": "2d"}).entries] == [2, 3]
    with pytest.raises(BadInput, match=r"no request lies in workload\.slice.* 2025-03-01 09:00 UTC.* 96\.0 h"):
        read(path, slice={"start": "5d"})


def test_scaling(saved):
    path = saved("t.csv", HEADER + "0,1000,200\n1,3,1\n")
    assert lengths(read(path, trace=True, scale="10%").entries) == [(0, 100, 20), (1, 1, 1)]
    assert lengths(read(path, trace=True, scale=0.1, output_scale=1).entries)[0] == (0, 100, 200)
