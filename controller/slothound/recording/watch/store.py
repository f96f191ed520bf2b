"""Writes a watch's folder, and keeps it within its retention and its cap.

A write never raises. What the disk refuses waits in memory, in order, and is tried again with each later write. Nothing
that is on the disk is deleted to make room for it.
"""

import os
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from slothound.analysis.watched.model import PeriodSummary
from slothound.errors import BadInput, CannotMeasure
from slothound.formatting import size
from slothound.records import tables
from slothound.records.reader import RUN, SUMMARY
from slothound.records.trace_file import TracedRequest, TraceFile
from slothound.records.watch_folder import PERIOD, PERIODS, WatchFolder, WatchPeriod
from slothound.records.watched import WATCHED_FILES, WatchedRow, WatchGap, time_of
from slothound.records.writer import append_whole

PERIOD_SHARE = 0.125  # of the cap. A period whose rows take more ends early, so that they can be deleted in their turn.
TRACE_SHARE = 0.1
_WAITING_ROWS_BYTES = 2_000_000  # about two hours of rows
_WAITING_BYTES = 8_000_000  # the rest is for summaries
_WAITING_REQUESTS = 10_000
_BLOCK_BYTES = 4096


class DiskLimits(NamedTuple):
    retention_s: float
    cap_bytes: int


class _Write(NamedTuple):
    path: Path
    data: bytes
    header: bytes | None = None  # of a table, which is added to. Any other file is replaced.

    def perform(self) -> None:
        if not self.path.parent.is_dir():
            self.path.parent.parent.mkdir(exist_ok=True)
            self.path.parent.mkdir()
        if self.header is not None:
            with FileIO(self.path, "a") as file:
                append_whole(file, self.data if file.tell() else self.header + self.data)
            return
        draft = self.path.with_name(".draft")
        with FileIO(draft, "w") as file:
            append_whole(file, self.data)
            os.fsync(file.fileno())
        draft.replace(self.path)


class _KeptPeriod(NamedTuple):
    cell: int
    end_at: float
    size_bytes: int


class WatchStore:
    def __init__(self, folder: WatchFolder, limits: DiskLimits, note: Callable[[str], None]) -> None:
        self.folder, self._limits, self._note = folder, limits, note
        self.error: str | None = None  # why writes are waiting
        self._waiting: deque[_Write] = deque()
        self._waiting_bytes = self._period_bytes = 0
        self._dropped_since: float | None = None
        self._over_cap = False
        self._trace = TraceFile(folder.path, int(TRACE_SHARE * limits.cap_bytes))
        self._untraced: deque[TracedRequest] = deque(maxlen=_WAITING_REQUESTS)
        self._summary_bytes = _folder_bytes(folder.path / PERIODS)
        self._kept: deque[_KeptPeriod] = deque()  # those that have ended and still have rows, the oldest first
        for cell in folder.raw_cells():
            with suppress(BadInput):
                self._keep(cell, folder.summary(cell, PeriodSummary).end_at)

    @property
    def period_is_full(self) -> bool:
        return self._period_bytes > PERIOD_SHARE * self._limits.cap_bytes

    def check(self) -> None:
        try:
            (self.folder.path / RUN).stat()
        except (FileNotFoundError, NotADirectoryError):
            raise CannotMeasure(
                f"{self.folder.path} was moved or deleted, so the watch has stopped. Start it again, and copy a folder "
                "that is in use instead of moving it."
            ) from None
        except OSError:
            pass  # the next write will say so

    def write_period(self, period: WatchPeriod) -> None:
        self._write(_Write(self.folder.raw_path(period.cell) / PERIOD, msgspec.json.encode(period) + b"\n"))

    def add(self, period: WatchPeriod, rows: Sequence[WatchedRow]) -> None:
        self.flush()
        if self._waiting_bytes > _WAITING_ROWS_BYTES:
            self._dropped_since = self._dropped_since or time_of(rows[0])
            return
        if self._dropped_since is not None:
            since_at, self._dropped_since = max(self._dropped_since, period.start_at), None
            rows = [WatchGap(period.cell, 1, since_at, max(since_at, time_of(rows[0])), "disk"), *rows]
        folder = self.folder.raw_path(period.cell)
        for kind, of_kind in groupby(rows, type):
            data = tables.lines(of_kind)
            self._period_bytes += len(data)
            self._write(_Write(folder / WATCHED_FILES[kind], data, tables.header(kind)))

    def add_traced(self, requests: Sequence[TracedRequest]) -> None:
        self._untraced += requests
        with suppress(OSError):  # the next rows will say so
            self._trace.append(self._untraced)
            self._untraced.clear()

    def write_summary(self, summary: PeriodSummary) -> None:
        data = msgspec.json.encode(summary) + b"\n"
        self._write(_Write(self.folder.summary_path(summary.cell), data))
        self._summary_bytes += _on_disk(len(data))
        self._keep(summary.cell, summary.end_at, self._period_bytes)
        self._period_bytes = 0

    def _keep(self, cell: int, end_at: float, least_bytes: int = 0) -> None:
        self._kept.append(_KeptPeriod(cell, end_at, max(least_bytes, _folder_bytes(self.folder.raw_path(cell)))))

    def _write(self, write: _Write) -> None:
        if self._waiting_bytes < _WAITING_BYTES:
            self._waiting.append(write)
            self._waiting_bytes += len(write.data)
        if not self.error:
            self.flush()

    def flush(self) -> None:
        try:
            while self._waiting:
                self._waiting[0].perform()
                self._waiting_bytes -= len(self._waiting.popleft().data)
        except OSError as error:
            if not self.error:
                self.check()
                self._note(
                    f"Cannot write to {self.folder.path}: {error.strerror}. What was written is intact. The watch goes "
                    "on, and holds its records in memory until there is room."
                )
            self.error = error.strerror or str(error)
            return
        if self.error:
            self.error = None
            self._note(f"{self.folder.path} can be written again.")

    def discard(self, cell: int) -> None:
        """A period that never got a reading."""
        shutil.rmtree(self.folder.raw_path(cell), ignore_errors=True)

    def close(self) -> None:
        self.flush()
        if self.error:
            self._note(f"The records since the disk first refused one are lost: {self.error}. The others are intact.")

    def prune(self, now: float) -> None:
        """Between two periods. It leaves room for the next one's rows, the trace, and a draft of summary.json."""
        retention_s, cap_bytes = self._limits
        lasting_bytes = self._summary_bytes + _folder_bytes(self.folder.path) + _file_bytes(self.folder.path / SUMMARY)
        room_bytes = cap_bytes * (1 - PERIOD_SHARE - TRACE_SHARE) - lasting_bytes
        kept_bytes = sum(each.size_bytes for each in self._kept)
        while self._kept and (kept_bytes > room_bytes or self._kept[0].end_at < now - retention_s):
            if self.error and not self.folder.summary_path(self._kept[0].cell).exists():
                break
            oldest = self._kept.popleft()
            shutil.rmtree(self.folder.raw_path(oldest.cell), ignore_errors=True)
            kept_bytes -= oldest.size_bytes
        if room_bytes < 0 and not self._over_cap:
            self._note(
                f"The summaries and reports in {self.folder.path} leave no room under its cap of {size(cap_bytes)}. "
                "They stay, so it will outgrow that, and only the running period has raw samples. Give a larger "
                "--max-disk, or a new --out."
            )
        self._over_cap = room_bytes < 0


def _on_disk(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES) * _BLOCK_BYTES


def _file_bytes(path: Path) -> int:
    try:
        return _on_disk(path.stat().st_size)
    except OSError:
        return 0


def _folder_bytes(path: Path) -> int:
    """Without what lies in its own folders."""
    try:
        return _file_bytes(path) + sum(map(_file_bytes, path.iterdir()))
    except OSError:
        return 0
