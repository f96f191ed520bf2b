"""Standard output and error that never fail, so that no file and no exit code depends on who reads them."""

import io
import os
import select
import sys
from contextlib import suppress
from typing import Any

_STDOUT, _STDERR = 1, 2


class _LossyFile(io.FileIO):
    """Drops what a closed pipe, a lost terminal or a full disk does not take."""

    _warned = False

    def write(self, data: Any, /) -> int:
        try:
            while (written := super().write(data)) is None:  # another program has made it non-blocking
                select.select([], [self], [])
        except OSError as error:
            if self.fileno() == _STDOUT and not (self._warned or isinstance(error, BrokenPipeError)):
                self._warned = True
                with suppress(OSError):
                    os.write(_STDERR, f"Standard output cannot be written: {error.strerror}.\n".encode())
            return memoryview(data).nbytes
        return written


def ignore_write_errors() -> None:
    while (spare := os.open(os.devnull, os.O_RDWR)) <= _STDERR:  # or a closed one's number would go to a run's file
        os.set_inheritable(spare, True)
    os.close(spare)
    for name, descriptor in (("stdout", _STDOUT), ("stderr", _STDERR)):
        given = getattr(sys, name)
        stream = io.TextIOWrapper(
            io.BufferedWriter(_LossyFile(descriptor, "w", closefd=False)),
            encoding=given.encoding if given else "utf-8",
            errors="backslashreplace",
            line_buffering=True,
        )
        setattr(sys, name, stream)
