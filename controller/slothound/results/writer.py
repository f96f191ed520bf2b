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
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path
from typing import IO

import msgspec

from slothound.errors import BadInput, CannotMeasure
from slothound.results import tables
from slothound.results.folder import ATTEMPTS, RUN, TRACES, RunFolder, trace_path
from slothound.results.records import Attempt, Request, Row, RunInfo

_KINDS: dict[str, type[Row]] = {name: kind for kind, name in tables.FILES.items()} | {tables.IN_FLIGHT: Request}
_OURS = (RUN, ATTEMPTS, TRACES, *_KINDS, "summary.json", "audit.json", "report.html", "report.md", "junit.xml")
_DRAFT = f".{RUN}"
_RESERVE_BYTES = 8 * 1024 * 1024
_TAIL_BYTES = 16 * 1024 * 1024  # no line is longer


class RunWriter:
    """It locks the folder, so that two runs never write to one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[str, FileIO] = {}
        self._reserve: IO[bytes] | None = None
        self._trouble: OSError | None = None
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
    def claim(cls, out: Path | None, name: str) -> "RunWriter":
        """A folder for a new run: `out`, or a new one under runs/."""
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
            raise BadInput(
                f"{out} already holds a run. Choose another --out, or finish that one with: "
                f"slothound resume {shlex.quote(str(out))}"
            )
        if taken := [name for name in _OURS if (out / name).exists()]:
            raise BadInput(f"{out} already holds {taken[0]}, which a run would overwrite. Choose another --out.")
        writer._made_folder = made_folder
        return writer

    def check(self) -> None:
        """Raises once the disk has refused a write."""
        if self._trouble:
            raise CannotMeasure(
                f"Cannot write to {self.path}: {self._trouble.strerror}. What was written is intact. "
                "Make room there, or check that it may be written to."
            )

    def _try(self, write: Callable[[], object]) -> None:
        while not self._broken:
            try:
                write()
                return
            except OSError as error:
                self._trouble, self._broken = self._trouble or error, self._reserve is None
                self._release()

    def _release(self) -> None:
        if self._reserve:
            self._reserve.close()
            self._reserve = None

    def begin(self, info: RunInfo) -> None:
        def write() -> None:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(info)) + b"\n")
            draft.rename(self.path / RUN)

        draft = self.path / _DRAFT
        try:
            self.reopen()
            self._try(write)
            self.check()
        except CannotMeasure:
            self.discard()
            raise

    def reopen(self) -> None:
        self._try(self._open_files)
        self.check()
        with suppress(OSError):  # it has no name, so not even `kill -9` leaves it behind
            reserve = self._reserve = tempfile.TemporaryFile(dir=self.path, buffering=0)  # noqa: SIM115
            reserve.write(bytes(min(_RESERVE_BYTES, shutil.disk_usage(self.path).free // 2)))

    def _open_files(self) -> None:
        """Cuts off any torn last line, which readers already leave out."""
        (self.path / TRACES).mkdir(exist_ok=True)
        for name in (ATTEMPTS, *_KINDS):
            file = self._files[name] = FileIO(self.path / name, "a+")
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            if not file.truncate(start + file.readall().rfind(b"\n") + 1) and name in _KINDS:
                _append(file, tables.header(_KINDS[name]))
            file.seek(0)
            if name in _KINDS and file.readline() != tables.header(_KINDS[name]):
                raise BadInput(
                    f"{self.path / name} has other columns than this slothound writes, so it cannot be added to. "
                    "Resume with the version in its run.json, on the files as that wrote them."
                )

    def _write(self, name: str, data: bytes) -> None:
        self._try(lambda: _append(self._files[name], data))

    def add(self, rows: Sequence[Row], name: str | None = None) -> None:
        """Rows of one kind."""
        if rows:
            self._write(name or tables.FILES[type(rows[0])], tables.lines(rows))

    def add_attempt(self, attempt: Attempt) -> None:
        self._write(ATTEMPTS, msgspec.json.encode(attempt) + b"\n")

    def add_trace(self, cell: int, attempt: int, seed: int, text: str) -> None:
        self._try(lambda: trace_path(self.path, cell, attempt, seed).write_text(text))

    def offsets(self) -> dict[str, int]:
        return {name: self._files[name].seek(0, os.SEEK_END) for name in _KINDS}

    def end_open_attempts(self, folder: RunFolder) -> None:
        """Writes down what a dead controller could not: its `lost` requests, and the end of its attempt."""
        for attempt in folder.attempts():
            if attempt.stopped_at is None:
                (records,) = folder.records([attempt])
                written = tables.read(
                    self.path / tables.FILES[Request], Request, attempt.offsets[tables.FILES[Request]]
                )
                self.add([Request(*row) for row in records.requests.join(written, on="seed", how="anti").iter_rows()])
                self.add_attempt(records.attempt)
        self.check()

    def discard(self) -> None:
        """Takes back a run that never got to its first cell, so that the folder can be used again. Logs stay."""
        for name in (RUN, _DRAFT, ATTEMPTS, *_KINDS):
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


def _append(file: FileIO, data: bytes) -> None:
    end = file.seek(0, os.SEEK_END)
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        file.truncate(end)  # or the next write would join a torn line
        raise


def _new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')[:60] or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
