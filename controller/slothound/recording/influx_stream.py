"""The controller's end of `--influx`. It never talks to InfluxDB once the load has begun.

A follower in a process of its own reads the run folder and sends it, so neither an outage nor the work of sending can
hold up the controller's loop. It hears of the run on its standard input, and answers in a status file.
"""

import json
import math
import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from slothound.errors import BadInput
from slothound.formatting import cells_text
from slothound.influx.database import Database, Unreachable
from slothound.influx.names import END, FollowerStatus, dashboard_link, grafana_url, publish_command
from slothound.recording.observer import Observer
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt
from slothound.servers.launch.child_process import ChildProcess

WAIT = "SLOTHOUND_INFLUX_WAIT_S"
WAIT_S = 3


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not end the run
        print(text, file=sys.stderr, flush=True)


def wait_s() -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(os.environ.get(WAIT, "").strip().removesuffix("s") or WAIT_S)) < math.inf:
            return seconds
    raise BadInput(f"{WAIT} must be a number of seconds, such as 10.")


class InfluxStream(Observer):
    def __init__(self, url: str) -> None:
        """Raises BadInput for a wrong token or bucket. An InfluxDB that is down may come back, so the run goes on."""
        self._database, self._wait_s = Database(url), wait_s()
        self._grafana = grafana_url(self._database.url)
        self.link: str | None = None  # opens the run in Grafana
        self._folder: RunFolder | None = None
        self._error: str | None = None
        try:
            self._database.check()
        except Unreachable as error:
            self._report(str(error))
        self._scratch = tempfile.TemporaryDirectory(prefix="slothound-")
        self._status_path = Path(self._scratch.name, "status")
        # It loads now, before the load does, and has one thread: the server needs the cores.
        threads = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
        self._follower = ChildProcess(
            [sys.executable, "-m", "slothound.influx.publish", self._database.url, str(self._status_path)],
            Path(self._scratch.name, "log"),
            os.environ | threads,
            stdin=True,
        )

    def run_started(self, folder: RunFolder) -> None:
        self._folder = folder
        self._follower.write_line(json.dumps([str(folder.path), len(folder.attempts())]))
        self._show_link(folder, live=True)

    def tick(self, live: object) -> None:
        self._report(self._status().error)

    def attempt_ended(self, analysis: object) -> None:
        assert self._folder
        self._follower.write_line(str(len(self._folder.attempts())))

    def close(self) -> None:
        folder, self._folder = self._folder, None
        with self._scratch, ExitStack() as stack, suppress(BadInput):  # the writer says what became of the folder
            stack.callback(self._follower.stop, patience_s=0)
            if folder and (attempts := folder.attempts()):
                self._finish(folder, attempts)

    def _finish(self, folder: RunFolder, attempts: list[Attempt]) -> None:
        self._follower.write_line(END)
        deadline = time.monotonic() + self._wait_s
        while self._follower.alive and time.monotonic() < deadline:
            time.sleep(0.02)
        status = self._status()
        if cells := sorted({attempt.cell for attempt in attempts[status.whole :]}):
            cause = status.error or f"They were not sent within {self._wait_s:g} s of the run's end."
            if not (status.error or self._follower.alive):
                cause = f"The process that sends them {self._follower.exit_text}.{self._follower.log_tail(1)}"
            say(
                f"InfluxDB lacks points of {cells_text(cells)}. {cause}\nThe run folder has them all. "
                f"Send them with: {publish_command(folder.path, self._database.url)}"
            )
        self._show_link(folder, live=False)

    def _show_link(self, folder: RunFolder, *, live: bool) -> None:
        self.link = dashboard_link(self._grafana, folder, live=live)
        say(f"Dashboard: {self.link}")

    def _status(self) -> FollowerStatus:
        with suppress(OSError):  # it has not written one yet
            return msgspec.json.decode(self._status_path.read_bytes(), type=FollowerStatus)
        return FollowerStatus(error=self._error)

    def _report(self, error: str | None) -> None:
        if error and not self._error:
            say(f"{error} The run goes on, and its folder keeps everything.")
        elif self._error and not error:
            say("InfluxDB is taking points again.")
        self._error = error
