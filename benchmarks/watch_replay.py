"""Watches a freeze on the trained model, with traffic from raw sockets, and then replays the watch's trace.

python benchmarks/watch_replay.py [CASE ...] [--tune SECONDS] [--out DIR]
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import SLOTHOUND
from real_servers import llama, trained_model
from support.components import llama_server
from support.runs import rows
from support.traffic import Traffic
from support.watched_leaks import watching

# The build, whether the log is named, whether /metrics is on, and the long prompt's words.
CASES = {
    "log": (9222, True, False, 800),
    "metrics": (9222, False, True, 800),
    "slots": (9222, False, False, 800),
    "6999-log": (6999, True, False, 250),
}


def _slothound(*arguments: object, out: Path) -> Any:
    done = subprocess.run([*SLOTHOUND, *map(str, arguments), "--out", out], capture_output=True, text=True)
    out.with_suffix(".txt").write_text(done.stdout + done.stderr)
    if done.returncode > 1:
        raise SystemExit(done.stderr)
    return json.loads((out / "summary.json").read_text())


def measure(case: str, folder: Path) -> str:
    build, logged, metrics, words = CASES[case]
    prompt = " ".join(random.choices(["cat", "dog", "house", "tree", "river", "stone"], k=words))
    with llama(folder, "-np", 2, "-c", 8192, build=build, source=["-m", trained_model()], metrics=metrics) as url:
        log = folder / f"llama-{url.rpartition(':')[2]}.log"
        with Traffic(url) as traffic, watching(url, folder / case, *["--log", log] * logged) as watch:
            traffic.repeat(stream=True, tokens=3000, times=1)
            traffic.repeat(stream=False, tokens=16, times=1, after_s=6, prompt=prompt).join()
            time.sleep(4)
        timings = re.findall(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens", log.read_text())
        replay = _slothound("run", folder / case / "trace.csv", "--url", url, out=folder / f"{case}-replay")
    ms, tokens = max(timings, key=lambda each: int(each[1]))
    watched_s = [each["longest_s"][1] for each in watch.summary["episodes"] if each["kind"] == "freeze"]
    traced = max(row["prompt_tokens"] for row in rows(folder / case / "trace.csv"))
    return (
        f"| {case} | {traffic.sent[0].longest_gap_s:.2f} s | {float(ms) / 1000:.2f} s, {tokens} "
        f"| {max(watched_s, default=0):.2f} s | {traced} | {replay['cells'][0]['freeze']['longest_s']:.2f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--tune", type=int, metavar="SECONDS", help="then tunes for the last trace, with this budget")
    parser.add_argument("--out", type=Path, help="keeps the folders here")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Case | The socket's gap | `timings`, tokens | Watched | Traced tokens | Replayed |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for case in options.cases or CASES:
            print(measure(case, folder), flush=True)
        if options.tune:
            server = ("--model", trained_model(), "--llama-server", llama_server(9222))
            limits = ("--set", "server.flags.threads=1", "--budget", f"{options.tune}s")
            _slothound("tune", folder / case / "trace.csv", *server, *limits, out=folder / "tune")
            print((folder / "tune.txt").read_text())


if __name__ == "__main__":
    main()
