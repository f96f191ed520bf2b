"""Runs the real command in the background, so that a test can break things under it."""

import json
import os
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support.llama import free_port, wait_for
from support.runs import COMMAND, Run, scenario_file

RELAY = [sys.executable, str(Path(__file__).with_name("relay.py"))]
# Each user always has a request of about a second under way.
STEADY = {
    "server": {"parallel": 8},
    "simulator": {"profile": "fixed", "tokens_per_s": 40, "slowdown": 0},
    "workload": {"prompt_tokens": 32, "output_tokens": 40},
    "clients": {"chat": {"kind": "fast"}},
    "users": 2,
    "duration": 2,
    "drain": 0,
}
STEADY_SIMULATOR = {"profile": "fixed", "parallel": 8, "tokens_per_s": 40, "slowdown": 0}


def until(condition, what, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.02)
    return result


def whole_lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Running:
    def __init__(self, process, path, outputs):
        self.process, self.path, self._outputs = process, path, outputs

    @property
    def stderr(self):
        return self._outputs[1].read_text()

    def until(self, condition, what):
        def check():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"the run ended before {what}\n{self.stderr}"
            return result

        return until(check, what)

    def under_load(self, cell=1, attempt=1, requests=2):
        """Returns once that attempt has reported so many requests in flight."""
        prefix = f"{cell},{attempt},"
        self.until(
            lambda: sum(line.startswith(prefix) for line in whole_lines(self.path / "in_flight.csv")) >= requests,
            f"attempt {attempt} of cell {cell} was under load",
        )

    def load_stopped(self, cell=1, attempt=1):
        def stopped():
            attempts = map(json.loads, whole_lines(self.path / "attempts.jsonl"))
            return any((each["cell"], each["attempt"]) == (cell, attempt) and each["stopped_at"] for each in attempts)

        self.until(stopped, f"cell {cell} stopped")

    def children(self, word=""):
        """Its living processes that have `word` among their arguments."""
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(word in argument for argument in child.cmdline()):
                    found.append(child)
        return sorted(found, key=psutil.Process.create_time)

    def finish(self, code=0):
        """On a busy machine a cell may lag twice, and 3 is then the right code in place of 0."""
        self.process.wait(150)
        run = Run(self.path, self.process.returncode, self._outputs[0].read_text(), self.stderr)
        assert "Traceback" not in run.stderr, run.stderr
        lagged = code == 0 and run.code == 3 and "lagged" in run.stdout and "To finish" not in run.stderr
        assert run.code == code or lagged, f"exit {run.code}\n{run.stdout}\n{run.stderr}"
        return run


@contextmanager
def background(command, *, env=None, **options):
    """Ends it, and whatever it started, on the way out."""
    process = psutil.Popen(list(map(str, command)), env=os.environ | {"COLUMNS": "400"} | (env or {}), **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process] if process.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


@contextmanager
def started(folder, scenario, *arguments, out=None, prefix=(), **options):
    """`slothound run`, or with no scenario `slothound resume`. `prefix` is a command that runs it."""
    path = out or folder / "run"
    verb = ["run", scenario_file(folder, scenario), "--out", path] if scenario else ["resume", path]
    outputs = folder / "stdout", folder / "stderr"
    with (
        outputs[0].open("w") as stdout,
        outputs[1].open("w") as stderr,
        background([*prefix, *COMMAND, *verb, *arguments], stdout=stdout, stderr=stderr, **options) as process,
    ):
        yield Running(process, path, outputs)


@contextmanager
def relayed(folder, url):
    """Yields the URL of a relay in front of `url`, whose switches are files in `folder`."""
    port = free_port()
    with background([*RELAY, port, url.rpartition(":")[2], folder]) as process:
        wait_for(f"http://127.0.0.1:{port}/health", process)
        yield f"http://127.0.0.1:{port}"


def relay_block(folder):
    """The same relay, as a scenario's `proxy`."""
    return {"command": [*RELAY, "${port}", "${upstream_port}", str(folder)]}


def faults(run, cell):
    """The kinds of problem of each attempt at a cell, but for the lag that a busy machine may add to any."""
    return [
        [problem["kind"] for problem in attempt["problems"] if problem["kind"] != "generator_lag"]
        for attempt in run.attempts
        if attempt["cell"] == cell
    ]


def message(run, cell, attempt=1):
    (found,) = (each for each in run.attempts if (each["cell"], each["attempt"]) == (cell, attempt))
    return "\n".join(problem["message"] for problem in found["problems"])


def outcomes(run, cell, attempt=1):
    return Counter(row["outcome"] for row in run.all_requests if (row["cell"], row["attempt"]) == (cell, attempt))


def assert_one_row_each(run, received=None, killed_at=()):
    """Against the simulator's own log. Only a request that came within a second of a kill may have no row."""
    received = list(run.truth("received").values()) if received is None else received
    assert received
    rows = Counter(row["seed"] for row in run.all_requests)
    assert [seed for seed, count in rows.items() if count > 1] == []
    unrecorded = [line for line in received if line["seed"] not in rows]
    assert [line for line in unrecorded if not any(at - 1 <= line["at"] <= at + 2 for at in killed_at)] == []
    seeds = {line["seed"] for line in received}
    assert [row for row in run.all_requests if row["status"] and row["seed"] not in seeds] == []
