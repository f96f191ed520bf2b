"""The simulator in its own process, for any test: `with simulator(tmp_path, profile="fixed") as sim`."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Simulator:
    url: str
    pid: int
    truth_path: Path

    def truth(self, at_least=0, timeout_s=30):
        """The `ended` rows, once there are `at_least` so many. After the `with` block, every request has one."""
        return self._rows("ended", at_least, timeout_s)

    def received(self, at_least=0, timeout_s=30):
        """The `received` rows, once there are `at_least` so many."""
        return self._rows("received", at_least, timeout_s)

    def _rows(self, event, at_least, timeout_s):
        deadline = time.monotonic() + timeout_s
        while True:
            whole_lines = self.truth_path.read_text().split("\n")[:-1]
            rows = [row for row in map(json.loads, whole_lines) if row["event"] == event]
            if len(rows) >= at_least:
                return rows
            assert time.monotonic() < deadline, f"only {len(rows)} of {at_least} requests {event}"
            time.sleep(0.01)


@contextmanager
def simulator(tmp_path, *, api_key="", port=0, **settings):
    """`settings` are those of slothound.simulator.settings.SimulatorSettings."""
    truth_path = Path(tmp_path) / f"truth-{uuid.uuid4().hex[:8]}.jsonl"
    errors_path = truth_path.with_suffix(".stderr")
    options = ["--port", str(port), "--settings", json.dumps(settings), "--truth", str(truth_path)]
    with (
        errors_path.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "slothound.simulator", *options],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | {"LLAMA_API_KEY": api_key},
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, f"the simulator did not start: {errors_path.read_text()}"
            yield Simulator(line.split()[-1], process.pid, truth_path)
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
    assert "Traceback" not in errors_path.read_text(), errors_path.read_text()
