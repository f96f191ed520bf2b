"""A watch's trace.csv: a workload file that grows by whole rows, and loses its oldest ones at its cap."""

import os
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

TRACE = "trace.csv"
LengthsFrom = Literal["log", "slots", "metrics", "estimate"]
_KEPT_SHARE = 0.75  # of the cap, so that the file is seldom copied
_LONGEST_ROW = 65_536


class TracedRequest(NamedTuple):
    at: float  # its arrival
    prompt_tokens: int
    output_tokens: int
    lengths_from: LengthsFrom  # of the prompt
    at_error_s: float
    shared_parts: str = ""  # see scenario/prompts/held_prompts.py

    def line(self) -> bytes:
        at = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        cells = self._replace(at_error_s=round(self.at_error_s, 2))[1:]
        return f"{at},{','.join(map(str, cells))}\n".encode()


_HEADER = ",".join(TracedRequest._fields).encode() + b"\n"


class TraceFile:
    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self.path, self._cap_bytes = folder / TRACE, cap_bytes

    def append(self, requests: Sequence[TracedRequest]) -> None:
        """Raises OSError, and has then added none of them."""
        if not requests:
            return
        with self.path.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            tail = os.pread(file.fileno(), _LONGEST_ROW, max(0, size - _LONGEST_ROW))
            whole = size - len(tail) + tail.rfind(b"\n") + 1
            if whole < size:  # a crash tore its last row
                file.truncate(whole)
            data = _HEADER * (not whole) + b"".join(map(TracedRequest.line, requests))
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(whole)
                raise
            full = file.tell() > self._cap_bytes
        if full:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        """A reader that has the file open goes on with the old one. On a full disk, the next rows try again."""
        shorter = self.path.with_name(f".{TRACE}")
        try:
            with self.path.open("rb") as old, shorter.open("wb") as new:
                old.seek(-int(_KEPT_SHARE * self._cap_bytes), os.SEEK_END)
                old.readline()
                new.write(_HEADER)
                shutil.copyfileobj(old, new)
            shorter.replace(self.path)
        except OSError:
            shorter.unlink(missing_ok=True)
