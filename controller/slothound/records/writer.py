"""Writes a run folder as the run goes. Nothing is buffered here, and nothing is ever overwritten.

A write never raises, because it comes from the middle of a teardown as often as not: `check` does. Some room is held
in reserve, so that on a full disk the last records and the reports still fit. If a write fails even so, no later one
is tried, and the folder looks as if the controller had been killed at that moment.
"""

import fcntl
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path
from typing import IO

import msgspec

from slothound.errors import BadInput, CannotMeasure
from slothound.records import tables
from slothound.records.checksums import CHECKSUMS, Checksum, Checksums
from slothound.records.reader import ATTEMPTS, PROBES, RUN, SUMMARY, TRACES, RunFolder, trace_name
from slothound.records.tables import KINDS
from slothound.records.types import Attempt, Request, Row, RunInfo

_APPENDED = (ATTEMPTS, CHECKSUMS, *KINDS)
_RUN_FILES = (RUN, TRACES, PROBES, *_APPENDED, SUMMARY, "audit.json", "report.html", "report.md", "junit.xml")
_DRAFT = f".{RUN}"
_RESERVE_BYTES = 8 * 1024 * 1024
_TAIL_BYTES = 16 * 1024 * 1024  # no line is longer


class RunWriter:
    """It locks the folder, so that two runs never write to one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, int] = {}
        self._files: dict[str, FileIO] = {}
        self._sums: defaultdict[str, Checksum] = defaultdict(Checksum)  # of all that each file holds
        self._rows: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)  # by cell and attempt
        self._new_traces: dict[str, Checksum] = {}
        self._attempt_lines = 0
        self._last: Attempt | None = None  # the last line of attempts.jsonl
        self._reserve: IO[bytes] | None = None
        self._error: OSError | None = None
        self._broken = self._made_folder = False
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise BadInput(f"Another slothound is writing to {path}. Wait for it, or use another folder.") from None
        except OSError:
            pass  # some network file systems have no locks

    @classmethod
    def claim(cls, out: Path | None, name: str, *, again: bool = False) -> "RunWriter":
        """A folder for a new run: `out`, or a new one under runs/. With `again`, it may hold a run already."""
        try:
            made_folder = out is None or not out.exists()
            out = out or _new_folder(name)
            out.mkdir(parents=True, exist_ok=True)
            writer = cls(out)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise BadInput(
                f"Cannot write a run to {out or 'runs/'}: {cause}. Choose another folder with --out."
            ) from None
        if (out / RUN).exists():
            if again:
                return writer
            raise BadInput(
                f"{out} already holds a run. Choose another --out, or finish that one with: "
                f"slothound resume {shlex.quote(str(out))}"
            )
        if taken := [name for name in _RUN_FILES if (out / name).exists()]:
            raise BadInput(f"{out} already holds {taken[0]}, which a run would overwrite. Choose another --out.")
        writer._made_folder = made_folder
        return writer

    @property
    def has_attempts(self) -> bool:
        return self._sums[ATTEMPTS].size_bytes > 0

    def check(self) -> None:
        """Raises once the disk has refused a write, or the folder or a file in it is no longer ours."""
        self.check_place()
        for name, file in self._files.items() if not self._error else ():
            in_place = _is_at(file.fileno(), self.path / name)
            if not in_place or os.fstat(file.fileno()).st_size != self._sums[name].size_bytes:
                raise CannotMeasure(
                    f"{self.path / name} was deleted, replaced or changed while the run was writing it, so the run's "
                    "records are incomplete. Measure again, and work on a copy of the file until that run has ended."
                )
        if self._error:
            raise CannotMeasure(
                f"Cannot write to {self.path}: {self._error.strerror}. What was written is intact. "
                "Make room there, or check that it may be written to."
            )

    def check_place(self) -> None:
        if _is_at(self._lock, self.path):
            return
        if not (now := _path_of(self._lock)):
            raise CannotMeasure(f"{self.path} was deleted during the run, and its records with it. Measure again.")
        raise CannotMeasure(
            f"{self.path} was moved during the run, which has therefore stopped. Its records are intact, in {now}. "
            f"Give that folder to `slothound resume` to finish a sweep, or to `slothound report`."
        )

    def _try(self, write: Callable[..., object], *arguments: object) -> None:
        while not self._broken:
            try:
                write(*arguments)
                return
            except OSError as error:
                self._error, self._broken = self._error or error, self._reserve is None
                self._release()

    def _release(self) -> None:
        if self._reserve:
            self._reserve.close()
            self._reserve = None

    def begin(self, info: RunInfo) -> None:
        try:
            self._open()
            self.write_info(info)
        except CannotMeasure:
            self.discard()
            raise

    def write_info(self, info: RunInfo) -> None:
        draft = self.path / _DRAFT
        self._try(draft.write_bytes, msgspec.json.format(msgspec.json.encode(info.without_secrets())) + b"\n")
        self._try(draft.rename, self.path / RUN)
        self.check()

    def _open(self) -> None:
        self._try(self._open_files)
        self.check()
        with suppress(OSError):  # it has no name, so not even `kill -9` leaves it behind
            reserve = self._reserve = tempfile.TemporaryFile(dir=self.path, buffering=0)  # noqa: SIM115
            reserve.write(bytes(min(_RESERVE_BYTES, shutil.disk_usage(self.path).free // 2)))

    def _open_files(self) -> None:
        """Cuts off any torn last line, which readers already leave out."""
        (self.path / TRACES).mkdir(exist_ok=True)
        for name in _APPENDED:
            file = self._files[name] = FileIO(self.path / name, "a+")
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            if not file.truncate(start + file.readall().rfind(b"\n") + 1) and name in KINDS:
                self._append(name, tables.header(KINDS[name]))
            file.seek(0)
            if name in KINDS:
                self._columns[name] = _column_count(self.path / name, file.readline())
            self._sums[name] = Checksum.of(file, sys.maxsize)
        self._attempt_lines = (self.path / ATTEMPTS).read_bytes().count(b"\n")

    def _append(self, name: str, data: bytes) -> None:
        append_whole(self._files[name], data)
        self._sums[name] = self._sums[name].extended(data)

    def add(self, rows: Sequence[Row], name: str | None = None) -> None:
        """Rows of one kind, and of one attempt."""
        if not rows:
            return
        name, key, last = name or tables.FILES[type(rows[0])], (rows[0].cell, rows[0].attempt), self._last
        self._try(self._append, name, tables.lines(rows, self._columns[name]))
        self._rows[key][name] += len(rows)
        if last and last.valid and last.key == key and name not in tables.POLLED:
            self.add_attempt(last)  # a worker's last records came after it

    def add_attempt(self, attempt: Attempt) -> None:
        """With how many rows it has written, and then the files' checksums."""
        rows, self._last = self._rows[attempt.key], attempt
        stamped = msgspec.structs.replace(attempt.without_secrets(), rows={name: rows[name] for name in KINDS})
        self._try(self._append, ATTEMPTS, msgspec.json.encode(stamped) + b"\n")
        self._attempt_lines += 1
        sums = Checksums(self._attempt_lines, {name: self._sums[name] for name in KINDS} | self._new_traces)
        self._new_traces = {}
        self._try(self._append, CHECKSUMS, msgspec.json.encode(sums) + b"\n")

    def add_traces(self, cell: int, attempt: int, texts: dict[int, str]) -> None:
        for request_id, text in texts.items():
            self._try(self._write_trace, trace_name(cell, attempt, request_id), text.encode())

    def _write_trace(self, name: str, data: bytes) -> None:
        try:
            (self.path / name).write_bytes(data)
            self._new_traces[name] = Checksum().extended(data)
        except (FileNotFoundError, PermissionError) as error:  # the files that are open still take their records
            self._error = self._error or error

    def offsets(self) -> dict[str, int]:
        return {name: self._files[name].seek(0, os.SEEK_END) for name in KINDS}

    def resume(self) -> None:
        """Writes down what a dead controller could not: its `lost` requests, and the end of its attempt."""
        self._open()
        folder = RunFolder(self.path)
        for attempt in folder.attempts():
            if attempt.stopped_at is None:
                (records,) = folder.records([attempt])
                written = {name: folder.follow(attempt, name).read() for name in KINDS}
                self._rows[attempt.key] = Counter({name: rows.height for name, rows in written.items()})
                lost = records.requests.join(written[tables.FILES[Request]], on="seed", how="anti")
                self.add([Request(*row) for row in lost.iter_rows()])
                self.add_attempt(records.attempt)
        self.check()

    def discard(self) -> None:
        """Takes back a run that never got to its first cell, so that the folder can be used again. Logs stay."""
        for name in (RUN, _DRAFT, *_APPENDED):
            with suppress(OSError):
                (self.path / name).unlink()
        with suppress(OSError):
            (self.path / TRACES).rmdir()

    def finish(self) -> None:
        """No more records will come, and the reports may have the room that was held for them."""
        self._release()
        while self._files:
            self._files.popitem()[1].close()

    def close(self) -> None:
        self.finish()
        os.close(self._lock)
        if self._made_folder:
            with suppress(OSError):
                self.path.rmdir()  # only if the run never began, and left no log


def append_whole(file: FileIO, data: bytes) -> None:
    """All of it or, with an OSError, none."""
    end = file.seek(0, os.SEEK_END)
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        file.truncate(end)  # or the next write would join a torn line
        raise


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except PermissionError:
        return True  # for all that can be seen
    except OSError:
        return False


def _path_of(descriptor: int) -> Path | None:
    """Where an open folder is now. None if it is gone."""
    with suppress(OSError):
        if sys.platform == "darwin":
            path = Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
        else:
            path = Path(f"/proc/self/fd/{descriptor}").readlink()
        return path if _is_at(descriptor, path) else None
    return None


def _column_count(path: Path, header: bytes) -> int:
    """An earlier version's file has only the first of today's columns, and the rows that are added to it do too."""
    ours = tables.header(KINDS[path.name])
    if header != ours and not ours.startswith(header.removesuffix(b"\n") + b","):
        raise BadInput(
            f"{path} has other columns than this slothound writes, so it cannot be added to. "
            "Resume with the version in its run.json, on the files as that wrote them."
        )
    return header.count(b",") + 1


def _new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')[:60] or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
