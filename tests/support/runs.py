"""Runs the real command in a subprocess, and reads its run folder with nothing but the standard library."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

COMMAND = [sys.executable, "-m", "slothound"]


def slothound(*arguments, env=None, timeout=180, cwd=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _typed(text):
    if text in ("", "True", "False"):
        return {"": None, "True": True, "False": False}[text]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def rows(path):
    with Path(path).open(newline="") as file:
        return [{name: _typed(text) for name, text in row.items()} for row in csv.DictReader(file)]


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@dataclass
class Run:
    path: Path
    code: int = 0
    stdout: str = ""
    stderr: str = ""

    @cached_property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def cells(self):
        return self.summary["cells"]

    @cached_property
    def attempts(self):
        """The last line of each, in the order in which they ran."""
        return list(
            {(each["cell"], each["attempt"]): each for each in json_lines(self.path / "attempts.jsonl")}.values()
        )

    @cached_property
    def all_requests(self):
        return rows(self.path / "requests.csv")

    def requests(self, **equal):
        """Those of each repeat's last attempt: on a busy machine, a first one may have lagged."""
        last = {(each["cell"], each["repeat"]): (each["cell"], each["attempt"]) for each in self.attempts}
        return [
            row
            for row in self.all_requests
            if (row["cell"], row["attempt"]) in last.values()
            and all(row[name] == value for name, value in equal.items())
        ]

    def truth(self, event="ended"):
        """The log of a simulator that the run launched, by seed."""
        return {line["seed"]: line for line in json_lines(self.path / "truth.jsonl") if line["event"] == event}


def scenario_file(folder, scenario):
    path = Path(folder) / "scenario.yaml"
    path.write_text(yaml.safe_dump(scenario, sort_keys=False))
    return path


def run(folder, scenario, *arguments, code=0, env=None, out="run"):
    """`scenario` is a dict, or a name or path. `code` is the exit code to insist on; None takes any.

    A run that other tests starved says so and measures nothing, so it is made once more.
    """
    name = scenario_file(folder, scenario) if isinstance(scenario, dict) else scenario
    done = slothound("run", name, "--out", Path(folder) / out, *arguments, env=env)
    if done.returncode == 3 and code not in (None, 3) and "If other programs held it up" in done.stderr:
        shutil.rmtree(Path(folder) / out)
        done = slothound("run", name, "--out", Path(folder) / out, *arguments, env=env)
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return Run(Path(folder) / out, done.returncode, done.stdout, done.stderr)
