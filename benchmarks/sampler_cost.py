"""The throughput that a real llama-server loses to the sampler.

Runs differ by far more than the sampler costs, so two things are measured: the CPU time that the server spends on one
poll, which bounds the loss since a poll comes every 1.75 s, and throughput with and without the sampler, interleaved.

    python benchmarks/sampler_cost.py PATH/TO/llama-server
"""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from harness import SLOTHOUND, write_scenario
from slothound.servers.launch.commands import free_port
from slothound.servers.launch.tiny_model import tiny_model

POLLS, PERIOD_S, SLOTS = 500, 1.75, 8


def main(program: str) -> None:
    port = free_port("127.0.0.1")
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} -t 1 -np {SLOTS} -c 16384 --slots --metrics".split()
    scenario = {"users": SLOTS, "duration": 5, "repeats": 6, "clients": {"chat": {"kind": "fast"}}}
    scenario |= {"workload": {"output_tokens": 100}, "sweep": {"slots": ["ignore", "sample"]}}
    command = [program, "-m", tiny_model(), *options]
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(2)
            out = Path(scratch, "run")
            run = [*SLOTHOUND, "run", write_scenario(Path(scratch), scenario), "--url", url, "--out", out]
            subprocess.run(run, check=True, capture_output=True)
            before_s = sum(psutil.Process(server.pid).cpu_times()[:2])
            for _ in range(POLLS):  # every slot now shows a task, as it does under load
                for path in ("/slots", "/metrics"):
                    urllib.request.urlopen(url + path).read()
            poll_s = (sum(psutil.Process(server.pid).cpu_times()[:2]) - before_s) / POLLS
        finally:
            server.kill()
        cells = json.loads((out / "summary.json").read_text())["cells"]
    print(
        f"One poll of {SLOTS} slots costs the server {poll_s * 1000:.2f} ms of CPU: {poll_s / PERIOD_S:.3%} of a core."
    )
    for cell in cells:
        low, high = cell["bounds"]["tokens_per_s"]
        print(f"slots: {cell['settings']['slots']}: {cell['tokens_per_s']:.0f} tokens/s ({low:.0f} to {high:.0f})")


if __name__ == "__main__":
    main(sys.argv[1])
