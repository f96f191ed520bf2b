"""Opens a CSV file as slothound wrote it, though a spreadsheet, an editor or git has saved it since.

Only what changes no value is undone: a byte order mark, line ends, blank lines, quotes, and the spelling of flags.
"""

import csv
import io
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import fields

from slothound.errors import BadInput
from slothound.records.types import Request, SlotSample

_FLAGS = {each.name for row in (Request, SlotSample) for each in fields(row) if each.type in (bool, bool | None)}


def open_as_written(path: Path) -> BinaryIO:
    if not is_resaved(path):
        return path.open("rb")
    state = path.stat()
    return io.BytesIO(_whole_file(path, (state.st_mtime_ns, state.st_size)))


def is_resaved(path: Path) -> bool:
    """It shows in the first rows, or in blank lines at the end."""
    with path.open("rb") as file:
        head = b"".join(islice(file, 2))
        head = head[: head.rfind(b"\n") + 1] or head * (b"\r" in head)
        file.seek(max(0, file.seek(0, io.SEEK_END) - 2))
        padded = file.read() == b"\n\n"
    try:
        return padded or _as_written(io.StringIO(head.decode("utf-8-sig"), newline="")) != head
    except (UnicodeError, csv.Error):
        return True


@lru_cache(maxsize=6)  # a run's files, each of which is opened once for each attempt
def _whole_file(path: Path, _version: tuple[int, int]) -> bytes:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _as_written(file)
    except (UnicodeError, csv.Error):
        raise BadInput(
            f"{path} is no longer a CSV file in UTF-8, as when a spreadsheet saves it in another format. "
            "Put the original back. Nothing was changed or sent."
        ) from None


def _as_written(lines: Iterable[str]) -> bytes:
    rows, out = (row for row in csv.reader(lines) if any(map(str.strip, row))), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for names in islice(rows, 1):
        writer.writerow(names)
        flags = [index for index, name in enumerate(names) if name in _FLAGS]
        for row in rows:
            for index in flags if len(row) == len(names) else ():
                row[index] = row[index].title()
            writer.writerow(row)
    return out.getvalue().encode()
