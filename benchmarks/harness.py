"""What the benchmarks share: a paced server on one core, and a measured process tree on the other."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SLOTHOUND = [sys.executable, "-m", "slothound"]
PACED = {
    "profile": "fixed",
    "parallel": 2048,
    "ctx_size": 2048 * 65536,
    "tokens_per_s": 50,
    "slowdown": 0,
    "first_token_s": 0.2,
    "prefill_tokens_per_s": 1e9,
}
SERVER_CORE, TOOL_CORE = 0, 1


def _on_core(core: int) -> Any:
    """macOS cannot pin a process, so there both sides float."""
    return (lambda: os.sched_setaffinity(0, {core})) if hasattr(os, "sched_setaffinity") else None


@dataclass(frozen=True)
class Server:
    url: str
    log: Path

    def truth(self) -> list[dict[str, Any]]:
        lines = map(json.loads, self.log.read_text().splitlines())
        return [line for line in lines if line["event"] == "ended"]


def paced_server(**settings: object) -> AbstractContextManager[Server]:
    return simulator(PACED | settings, pin=True)


@contextmanager
def simulator(settings: dict[str, object], *, pin: bool) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "truth.jsonl")
        command = [sys.executable, "-m", "slothound.simulator", "--truth", str(log)]
        command += ["--settings", json.dumps(settings)]
        pinned = _on_core(SERVER_CORE) if pin else None
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=pinned) as process:
            try:
                assert process.stdout
                yield Server(process.stdout.readline().split()[-1], log)
            finally:
                process.terminate()


@dataclass(frozen=True)
class Cost:
    started_at: float
    wall_s: float
    cpu_s: float
    peak_bytes: int  # resident, summed over the tree


def measure(
    command: Sequence[object], *, cwd: Path, env: dict[str, str] | None = None, pin: bool = True, limit_s: float = 600
) -> Cost:
    """Counts every process that the command starts. Raises if it fails."""
    started_at, peak_bytes = time.time(), 0
    seen_cpu_s: dict[int, float] = {}
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=os.environ | (env or {}),
            preexec_fn=_on_core(TOOL_CORE) if pin else None,
        )
        sample_at = 0.0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.01)
            if time.time() > started_at + limit_s:
                process.kill()
            if time.time() >= sample_at:
                sample_at, resident = time.time() + 0.25, 0
                with suppress(psutil.Error):
                    for member in (process, *process.children(recursive=True)):
                        seen_cpu_s[member.pid] = sum(member.cpu_times()[:2])
                        resident += member.memory_info().rss
                peak_bytes = max(peak_bytes, resident)
        wall_s = time.time() - started_at
        if ended[1]:
            output.seek(0)
            raise RuntimeError(f"{command[0]} failed:\n{output.read().decode(errors='replace')[-2000:]}")
    # The kernel's total leaves out children that nobody waited for, and the samples leave out their last moments.
    return Cost(started_at, wall_s, max(ended[2].ru_utime + ended[2].ru_stime, sum(seen_cpu_s.values())), peak_bytes)


def write_scenario(folder: Path, scenario: dict[str, Any]) -> Path:
    path = folder / "scenario.yaml"
    path.write_text(json.dumps(scenario))
    return path
