"""Writes a run folder as the run goes. Nothing is buffered here, and nothing is ever overwritten."""

import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import count
from pathlib import Path

import msgspec

from slothound.errors import BadInput, CannotMeasure
from slothound.results import tables
from slothound.results.folder import ATTEMPTS, RUN, TRACES, RunFolder
from slothound.results.records import Attempt, Request, Row, RunInfo

_KINDS: dict[str, type[Row]] = {name: kind for kind, name in tables.FILES.items()} | {tables.IN_FLIGHT: Request}
_OURS = (RUN, ATTEMPTS, TRACES, *_KINDS, "summary.json", "audit.json", "report.html", "report.md", "junit.xml")
_TAIL_BYTES = 16 * 1024 * 1024  # no line is longer


class RunWriter:
    """It locks the folder, so that two runs never write to one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[str, FileIO] = {}
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another slothound is writing to {path}. Wait for it, or use another folder.") from None

    @classmethod
    def claim(cls, out: Path | None, name: str) -> "RunWriter":
        """A folder for a new run: `out`, or a new one under runs/."""
        try:
            if out is None:
                return cls(_new_folder(name))
            out.mkdir(parents=True, exist_ok=True)
            writer = cls(out)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise BadInput(
                f"Cannot write a run to {out or 'runs/'}: {cause}. Choose another folder with --out."
            ) from None
        if (out / RUN).exists():
            raise BadInput(
                f"{out} already holds a run. Choose another --out, or finish that one with: slothound resume {out}"
            )
        if taken := [name for name in _OURS if (out / name).exists()]:
            raise BadInput(f"{out} already holds {taken[0]}, which a run would overwrite. Choose another --out.")
        return writer

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CannotMeasure(
                f"Cannot write to {self.path}: {error.strerror}. What was written is intact. "
                f"Make room, and go on with: slothound resume {self.path}"
            ) from None

    def begin(self, info: RunInfo) -> None:
        self.reopen()
        with self._disk():
            draft = self.path / f".{RUN}"
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(info)) + b"\n")
            draft.rename(self.path / RUN)

    def reopen(self) -> None:
        """Cuts off any torn last line, which readers already leave out."""
        with self._disk():
            (self.path / TRACES).mkdir(exist_ok=True)
            for name in (ATTEMPTS, *_KINDS):
                file = self._files[name] = FileIO(self.path / name, "a+")
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                if not file.truncate(start + file.readall().rfind(b"\n") + 1) and name in _KINDS:
                    self._write(name, tables.header(_KINDS[name]))

    def _write(self, name: str, data: bytes) -> None:
        file = self._files[name]
        with self._disk():
            end = file.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(end)  # or the next write would join a torn line
                raise

    def add(self, rows: Sequence[Row], name: str | None = None) -> None:
        """Rows of one kind."""
        if rows:
            self._write(name or tables.FILES[type(rows[0])], tables.lines(rows))

    def add_attempt(self, attempt: Attempt) -> None:
        self._write(ATTEMPTS, msgspec.json.encode(attempt) + b"\n")

    def add_trace(self, path: Path, text: str) -> None:
        with self._disk():
            path.write_text(text)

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

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        os.close(self._lock)
        with suppress(OSError):
            self.path.rmdir()  # only if the run never began, and left no log


def _new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')[:60] or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
