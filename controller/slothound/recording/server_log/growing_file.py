"""The new lines of a file that another program writes, and that is rotated, emptied or replaced.

llama-server never reopens its log. So a file that was renamed or deleted is read on, beside the one that has its name.
"""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slothound.scenario.prompts.log_lines import LONGEST_LINE

MOST_BYTES = 2_000_000  # of one read; what lies before them is passed over
_CHECK_BYTES = 256
_SILENT_READS = 300  # then a file is closed whose successor has lines


class NewLines(NamedTuple):
    lines: list[str]  # whole ones, cut to the length that the parser reads
    written_at: float  # the last of them, by the wall clock


class _OpenFile:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.state = os.fstat(self.descriptor)
        self.offset = self.silent_reads = 0
        self._path, self._last_bytes, self._unfinished = path, b"", b""

    def read(self) -> list[bytes]:
        before, self.state = self.state, os.fstat(self.descriptor)
        if self.state.st_size == self.offset and self.state.st_mtime_ns == before.st_mtime_ns:
            self.silent_reads += 1
            return []
        self.silent_reads, lines = 0, []
        if not self._is_continued_in(self.descriptor):
            lines = self._rest_of_copy()
            self.offset, self._last_bytes, self._unfinished = 0, b"", b""
        return lines + self._lines(self.descriptor, self.state.st_size)

    def _is_continued_in(self, descriptor: int) -> bool:
        return os.pread(descriptor, len(self._last_bytes), self.offset - len(self._last_bytes)) == self._last_bytes

    def _rest_of_copy(self) -> list[bytes]:
        """What was written between the last read and a rotation that copied the file, and then emptied it."""
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                if path.name.startswith(self._path.stem) and path.is_file():
                    with suppress(OSError), path.open("rb") as copy:
                        state = os.fstat(copy.fileno())
                        if state.st_mtime > self.state.st_mtime - 60 and self._is_continued_in(copy.fileno()):
                            return self._lines(copy.fileno(), state.st_size)
        return []

    def _lines(self, descriptor: int, size: int) -> list[bytes]:
        start = max(self.offset, size - MOST_BYTES)
        data = os.pread(descriptor, max(0, size - start), start)
        if start > self.offset:
            self._last_bytes, self._unfinished = b"", b"-"  # so that the rest of a line matches nothing
        self.offset, self._last_bytes = start + len(data), (self._last_bytes + data[-_CHECK_BYTES:])[-_CHECK_BYTES:]
        # A writer that does not append goes on at its old place in an emptied file, with zeros before it.
        zeros_end = data.rfind(b"\0" * 8) + 1
        *lines, rest = (data[zeros_end:].lstrip(b"\0") if zeros_end else self._unfinished + data).split(b"\n")
        self._unfinished = rest[:LONGEST_LINE]
        return lines


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self.error: OSError | None = None  # why nothing can be read
        self._path, self._files = path, list[_OpenFile]()

    def read(self) -> NewLines:
        lines: list[bytes] = []
        written_at = 0.0
        try:
            self._open_newest()
            self.error = None
        except OSError as error:
            self.error = None if self._files and error.errno == errno.ENOENT else error
        for file in self._files:
            try:
                if new := file.read():
                    lines, written_at = lines + new, max(written_at, file.state.st_mtime)
            except OSError as error:
                self.error = error
        if len(self._files) > 1 and self._files[1].offset and self._files[0].silent_reads > _SILENT_READS:
            os.close(self._files.pop(0).descriptor)
        return NewLines([line[:LONGEST_LINE].decode(errors="replace") for line in lines], written_at)

    def _open_newest(self) -> None:
        state = self._path.stat()
        if any(os.path.samestat(state, file.state) for file in self._files):
            return
        if not stat.S_ISREG(state.st_mode):
            raise OSError(errno.EINVAL, "it is a folder, a pipe or a device, and not a file")
        self._files.append(_OpenFile(self._path))
        if len(self._files) > 2:  # after a second rotation, the server may still write to the first file
            os.close(self._files.pop(0 if self._files[1].offset else 1).descriptor)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop().descriptor)
