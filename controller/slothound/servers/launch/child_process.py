"""A process that never outlives the controller, even after `kill -9`.

A shell starts first, as the leader of a new process group, and the child joins that group, so Ctrl-C reaches only the
controller. The shell reads a pipe from the controller, and ends its group when the pipe closes. This works on macOS,
which has no death signal.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

from slothound.errors import CannotMeasure
from slothound.security.log_filter import CONCEALED
from slothound.security.secrets import concealed, redacted
from slothound.text import one_line

_WATCHDOG = "trap '' TERM HUP; read line; \"$@\"; kill -s TERM 0; sleep 2; kill -s KILL 0"
_FOR_PYTHON = ("HOME", "PYTHONPATH")
_TAIL_BYTES = 4096


class ChildProcess:
    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        *,
        stdin: bool = False,
        when_orphaned: Sequence[str] = (),
    ) -> None:
        """`when_orphaned` is a command that the shell runs before it ends the group."""
        self.command, self._log = list(command), log
        self._writers: list[subprocess.Popen[bytes]] = []  # of the log
        self._stopped = False
        try:
            with ExitStack() as ours:
                output: IO[Any] | None = ours.enter_context(log.open("ab"))
                self._log_start = log.stat().st_size
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG, "slothound-watchdog", *when_orphaned],
                    stdin=PIPE,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    env={"PATH": os.defpath} | {name: os.environ[name] for name in _FOR_PYTHON if name in os.environ},
                    process_group=0,
                )
                if values := concealed():
                    reading, writing = (ours.enter_context(open(*end)) for end in zip(os.pipe(), "rw", strict=True))  # noqa: PTH123
                    filter_env = os.environ | {CONCEALED: json.dumps(values)}
                    self._spawn([sys.executable, "-m", "slothound.security.log_filter"], reading, output, filter_env)
                    output = writing
                self._process = self._spawn(command, PIPE if stdin else DEVNULL, output, env)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            raise CannotMeasure(one_line(f"{command[0]} cannot be started ({cause}).")) from None
        self.pid, self.group = self._process.pid, self._watchdog.pid

    def _spawn(
        self, command: Sequence[str], stdin: IO[Any] | int, output: IO[Any] | None, env: Mapping[str, str] | None
    ) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            command, stdin=stdin, stdout=output, stderr=output, env=env, process_group=self._watchdog.pid
        )
        self._writers.append(process)
        return process

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_text(self) -> str:
        """How it ended."""
        code = self._process.poll() or 0
        return f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"

    def write_line(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, which its owner finds out in its own way
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def log_tail(self, lines: int = 8) -> str:
        """A sentence to follow a message, with what it last wrote. Empty if it wrote nothing."""
        self._wait(0 if self.alive else 1)
        last: list[str] = []
        with suppress(OSError), self._log.open("rb") as log:  # its folder may have been moved
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last = log.read().decode("utf-8", "replace").splitlines()[-lines:]
        tail = "".join(f"\n    {line}" for text in last if (line := one_line(redacted(text))))
        return tail and f" The end of its log:{tail}"

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
            os.killpg(self._watchdog.pid, number)

    def _wait(self, limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        while any(process.poll() is None for process in self._writers) and time.monotonic() < deadline:
            time.sleep(0.003)

    def stop(self, patience_s: float = 0.5) -> None:
        if self._stopped:  # by now the group's number may be another's
            return
        self.signal(signal.SIGTERM)
        self._wait(patience_s)
        self.signal(signal.SIGKILL)
        self._stopped = True
        self._writers.append(self._watchdog)
        self._wait(5)  # a large model takes a while to give back its memory, and its port
        for process in self._writers:
            if process.stdin:
                process.stdin.close()
