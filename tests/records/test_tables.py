"""One reader serves a file that is whole and a file that is still growing."""

import pytest

from slothound.errors import BadInput
from slothound.records import tables

HEADER = b"cell,attempt,client,gap_s,count\n"
ROWS = b"1,1,chat,0.5,1\n2,1,chat,0.5,2\n1,1,tab,0.25,3\n"


def test_a_file_that_grows_byte_by_byte_gives_each_row_once(tmp_path):
    path, counts = tmp_path / "gaps.csv", []
    reader = tables.TableReader(path, only=(1, 1))
    for size in range(len(ROWS) + 1):
        path.write_bytes(HEADER + ROWS[:size])
        counts += reader.read()["count"].to_list()
    assert (counts, reader.rows) == ([1, 3], 2)


@pytest.mark.parametrize("chunk_bytes", [1, 15, 20, 1000])
def test_it_reads_from_an_offset_to_an_end_in_chunks_of_any_size(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(tables, "_CHUNK_BYTES", chunk_bytes)
    (tmp_path / "gaps.csv").write_bytes(HEADER + ROWS * 3 + b"1,1,torn")
    reader = tables.TableReader(tmp_path / "gaps.csv", len(HEADER + ROWS))
    assert reader.read(end=len(HEADER + ROWS * 2))["count"].to_list() == [1, 2, 3]
    assert reader.read()["count"].to_list() == [1, 2, 3]


def test_a_column_that_the_file_lacks_is_null(tmp_path):
    (tmp_path / "gaps.csv").write_bytes(b"cell,attempt,count,client\n1,1,5,chat\n")
    assert tables.TableReader(tmp_path / "gaps.csv").read().rows() == [(1, 1, "chat", None, 5)]


def test_a_value_that_cannot_be_read_names_its_file(tmp_path):
    (tmp_path / "gaps.csv").write_bytes(HEADER + b"1,1,chat,soon,1\n")
    with pytest.raises(BadInput, match=r"gaps\.csv cannot be read: could not parse `soon`"):
        tables.TableReader(tmp_path / "gaps.csv").read()
