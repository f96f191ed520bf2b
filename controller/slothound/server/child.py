"""A process that never outlives the controller, even after `kill -9`.

Each child leads a process group of its own, so Ctrl-C reaches only the controller. Beside it waits a shell that reads
a pipe from the controller, and ends that group when the pipe closes. This works on macOS, which has no death signal.
"""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slothound.errors import CannotMeasure
from slothound.secrets import redacted
from slothound.text import one_line

_JANITOR = 'read line; kill -s TERM -- "-$1" && sleep 2 && kill -s KILL -- "-$1"'
_TAIL_BYTES = 4096


class Child:
    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None, *, stdin: bool = False
    ) -> None:
        self.command, self._log = list(command), log
        try:
            with log.open("ab") as output:
                self._log_start = output.tell()
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    start_new_session=True,
                )
        except OSError as error:
            raise CannotMeasure(f"{one_line(command[0])} cannot be started: {error.strerror}.") from None
        self.pid = self._process.pid
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "slothound-janitor", str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, which its owner finds out in its own way
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def log_tail(self, lines: int = 8) -> str:
        """What it last wrote, indented, to follow a message."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last = log.read().decode("utf-8", "replace").splitlines()[-lines:]
        return "".join(f"\n    {line}" for text in last if (line := one_line(redacted(text))))

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
            os.killpg(self.pid, number)

    def stop(self, patience_s: float = 0.5) -> None:
        self.signal(signal.SIGTERM)
        deadline = time.monotonic() + patience_s
        while self.alive and time.monotonic() < deadline:
            time.sleep(0.005)
        self.signal(signal.SIGKILL)
        self._janitor.kill()
        for process in (self._process, self._janitor):
            while process.poll() is None:
                time.sleep(0.002)
            if process.stdin:
                process.stdin.close()
