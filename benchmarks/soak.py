"""Does slothound's memory stay flat over a long cell, and grow no faster than the job?

    python benchmarks/soak.py                          # 30 minutes, 16 users
    python benchmarks/soak.py --minutes 1 --users 16 160

It runs a mix with hang-ups and lazy readers against the simulator, on a pseudo-terminal so that the live ledger runs
too, and samples the resident memory of the controller and of its worker while the load is on.
"""

import argparse
import json
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MB = 1024 * 1024
SAMPLES = 10


def scenario(users: int, duration_s: float) -> dict[str, object]:
    return {
        "name": "soak",
        "server": {"parallel": users, "ctx_size": 1024 * users},
        "simulator": {"tokens_per_s": 20, "slowdown": 0},
        "workload": {"prompt_tokens": 32, "output_tokens": 10},
        "users": users,
        "clients": {
            "chat": {"kind": "fast", "weight": 3},
            "phone": {"kind": "lazy", "tokens_per_s": 5, "weight": 2},
            "tab": {"kind": "stalled", "after_tokens": 3, "pause": 3},
            "abandoner": {"kind": "abandoning", "after_tokens": 3, "think_time": 0.2},
            "backend": {
                "kind": "buffered",
                "timeouts": {"total": 1},
                "think_time": 5,
                "workload": {"output_tokens": 99},
            },
        },
        "duration": duration_s + 10,  # the last sample is taken under load
    }


def soak(users: int, duration_s: float, folder: Path) -> None:
    (folder / "soak.yaml").write_text(json.dumps(scenario(users, duration_s)))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "slothound", "run", "soak.yaml", "--sim", "--workers", "1", "--out", "run"]
    env = os.environ | {"CI": "", "TERM": "xterm"}
    with psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=terminal) as controller:

        def wait(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while (left_s := deadline - time.monotonic()) > 0:
                if select.select([screen], [], [], left_s)[0]:
                    os.read(screen, 65536)

        try:
            attempts = folder / "run/attempts.jsonl"
            while not (attempts.exists() and attempts.stat().st_size):
                assert controller.poll() is None, "the run did not start"
                wait(0.1)
            (worker,) = (each for each in controller.children() if "slothound.locust_bridge.worker" in each.cmdline())
            print(f"\n{users} users\n{'minute':>7} {'requests':>9} {'controller MB':>14} {'worker MB':>10}")
            for sample in range(1, SAMPLES + 1):
                wait(duration_s / SAMPLES)
                requests = (folder / "run/requests.csv").read_bytes().count(b"\n") - 1
                own_mb, worker_mb = (each.memory_info().rss / MB for each in (controller, worker))
                minute = sample * duration_s / SAMPLES / 60
                print(f"{minute:7.1f} {requests:9,} {own_mb:14.1f} {worker_mb:10.1f}", flush=True)
        finally:
            controller.send_signal(signal.SIGINT)
            while controller.poll() is None:
                wait(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--users", type=int, nargs="+", default=[16])
    options = parser.parse_args()
    for users in options.users:
        with tempfile.TemporaryDirectory() as folder:
            soak(users, options.minutes * 60, Path(folder))


if __name__ == "__main__":
    main()
