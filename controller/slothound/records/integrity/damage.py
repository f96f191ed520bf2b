"""Refuses a run folder whose records are not what the run wrote, before anything is made of them.

Files that match their checksums are not even parsed. Any other is held against the attempts' row counts and offsets,
the other files, and the last summary. Only the last attempt of a run that was killed may end anywhere.
"""

import io
from collections.abc import Iterator
from pathlib import Path

import msgspec

from slothound.errors import BadInput
from slothound.records import tables
from slothound.records.checksums import CHECKSUMS, Checksum, Checksums
from slothound.records.integrity import Damage
from slothound.records.reader import ATTEMPTS, PROBES, SUMMARY, RunFolder
from slothound.records.resaved import is_resaved, open_as_written
from slothound.records.types import Attempt
from slothound.text import one_line

_SHOWN_AFTERWARDS = ("server_down", "server_hung")  # an attempt's last line may be the only one with these
_LINE_BYTES = 64 * 1024


class _SummarisedCell(msgspec.Struct):
    cell: int
    valid: bool
    attempts: list[int]
    requests: int | None = None
    problems: list[dict[str, object]] = []


class _StoredSummary(msgspec.Struct):
    id: str
    cells: list[_SummarisedCell]


def intact_folder(path: Path, *, to_append: bool = False) -> RunFolder:
    """Raises BadInput, with the file and what is wrong with it."""
    folder = RunFolder(path)
    if folder.info.command == "watch":
        raise BadInput(
            f"{path} is a watch's folder, and this command takes only a run's: a watch sends no load that could be "
            "repeated or compared. `slothound report` gives its review, and `slothound watch --out` goes on with it."
        )
    try:
        for name, fault in _damage(folder, to_append=to_append):
            raise BadInput(
                f"{path / name} is damaged: {fault}. Nothing was changed or sent. Put the original file back, or "
                "measure again; to work in a spreadsheet, open a copy."
            )
    except OSError as error:
        raise BadInput(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    if any(attempt.probes for attempt in folder.attempts()):
        intact_folder(path / PROBES, to_append=to_append)
    return folder


def _damage(folder: RunFolder, *, to_append: bool) -> Iterator[Damage]:
    """The caller stops at the first, so each check may rely on those before it."""
    sums = Checksums.read(folder.path)  # first, so that a run that is still writing is only ever ahead of them
    attempts, summarised = folder.attempts(), _summarised_cells(folder)
    yield from ((ATTEMPTS, fault) for fault in _attempt_faults(folder.path, attempts, sums, summarised))
    cut_off = bool(attempts) and not attempts[-1].valid
    changed, unproven = [], False
    for name, kind in tables.KINDS.items():
        if to_append and is_resaved(folder.path / name):
            yield name, "another program has saved it in a format of its own, to which a run cannot add"
        with open_as_written(folder.path / name) as file:
            yield from (
                (name, fault) for fault in _column_faults(file.readline(_LINE_BYTES), tables.required_columns(kind))
            )
            size_bytes, expected = file.seek(-1, io.SEEK_END) + 1, sums.files.get(name)
            if file.read() != b"\n" and not (cut_off and size_bytes > (expected.size_bytes if expected else 0)):
                yield name, "it ends in the middle of a row"
            if expected and Checksum.of(file, expected.size_bytes) != expected:
                changed.append(name)
            unproven |= not expected or size_bytes != expected.size_bytes
    if changed or unproven:
        from slothound.records.integrity.cross_checks import row_damage

        counted = {(cell.cell, *cell.attempts): cell.requests or 0 for cell in summarised}
        yield from row_damage(folder, attempts, counted)
        if to_append:
            folder.records()  # which raises for a value that cannot be read
    for name in changed:
        fault = "its values, or the order of its rows, are not those that the run wrote, as after a spreadsheet's save"
        yield name, f"{fault} (if you meant to change them, delete {CHECKSUMS})"
    for name, expected in sums.files.items():
        if name not in tables.KINDS and (trace := folder.path / name).is_file():
            with open_as_written(trace) as file:
                if Checksum.of(file, expected.size_bytes + 1) != expected:
                    yield name, "it is not the trace that the run wrote (delete it to do without its chart)"
    yield from _offset_damage(folder.path, [attempt for attempt in attempts if not attempt.rows])


def _summarised_cells(folder: RunFolder) -> list[_SummarisedCell]:
    """The summary is only derived, so one that cannot be read, or is another run's, says nothing."""
    try:
        summary = msgspec.json.decode((folder.path / SUMMARY).read_bytes(), type=_StoredSummary)
    except (OSError, ValueError):
        return []
    return summary.cells if summary.id == folder.info.id else []


def _attempt_faults(
    path: Path, attempts: list[Attempt], sums: Checksums, summarised: list[_SummarisedCell]
) -> Iterator[str]:
    text = (path / ATTEMPTS).read_bytes()
    if (lines := text.count(b"\n")) < sums.attempt_lines:
        yield f"it has {lines:,} of the {sums.attempt_lines:,} lines that the run wrote"
    by_key = {attempt.key: attempt for attempt in attempts}
    for cell in summarised:
        for number in cell.attempts:
            attempt = by_key.get((cell.cell, number))
            if attempt is None or (cell.valid and attempt.stopped_at is None):
                yield f"it lacks the end of attempt {number} of cell {cell.cell}, which {SUMMARY} has"
        kinds = {problem.kind for attempt in attempts if attempt.cell == cell.cell for problem in attempt.problems}
        if not kinds and any(problem.get("kind") in _SHOWN_AFTERWARDS for problem in cell.problems):
            yield f"it lacks the line on the server's failure in cell {cell.cell}, which {SUMMARY} has"
    if summarised and text.rpartition(b"\n")[2] and attempts[-1].stopped_at is not None:
        yield "it ends in the middle of a line"
    for attempt in attempts[:-1]:
        if attempt.offsets and attempt.stopped_at is None:
            yield f"it lacks the end of attempt {attempt.attempt} of cell {attempt.cell}, though others followed that"


def _column_faults(header: bytes, columns: list[str]) -> Iterator[str]:
    names = header.decode(errors="replace").rstrip("\n").split(",")
    missing = [name for name in columns if name not in names]
    if not header:
        yield "it is empty"
    if not header.endswith(b"\n"):
        yield "it ends in the middle of its first line"
    if len(missing) == len(columns):
        yield f"its first line ({one_line(','.join(names), 40)!r}) is not the columns' names with commas between them"
    if missing:
        yield f"it lacks the column{'s' * (len(missing) > 1)} {one_line(', '.join(missing), 80)}"


def _offset_damage(path: Path, attempts: list[Attempt]) -> Iterator[Damage]:
    """Any change in the length of the rows before an attempt's moves them off the byte at which they began."""
    order = {f"{attempt.cell},{attempt.attempt}".encode(): index for index, attempt in enumerate(attempts)}
    for name in tables.KINDS:
        with open_as_written(path / name) as file:
            for index, attempt in enumerate(attempts):
                if offset := attempt.offsets.get(name):
                    start = file.seek(max(0, offset - _LINE_BYTES))
                    before = file.read(offset - start)
                    last_key = b",".join(before[:-1].rpartition(b"\n")[2].split(b",")[:2])
                    if start + len(before) < offset or not before.endswith(b"\n") or order.get(last_key, -1) >= index:
                        before_cell = f"before those of cell {attempt.cell}"
                        yield name, f"rows or columns {before_cell} were removed, added or changed"
