"""How soon the shipped `capacity` answers, and how well. Each run is the real command, timed from its start to its end.

python benchmarks/capacity.py long                 # plain cells of 25 minutes on the simulator, for the true answer
python benchmarks/capacity.py seeds --answer 16    # the search, with 20 seeds
python benchmarks/capacity.py alone MODEL.gguf     # one thread, where no user fits; held against the server's log
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from harness import SLOTHOUND

WITHIN, LIMIT_S = 0.1, 240
_PREFILL = re.compile(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens")


class Finished(NamedTuple):
    exit_code: int
    took_s: float
    summary: dict[str, Any]


def run(folder: Path, *options: str, **settings: object) -> Finished:
    sets = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    began_at = time.monotonic()
    done = subprocess.run([*SLOTHOUND, "run", "capacity", "--out", str(folder), *options, *sets], capture_output=True)
    took_s = time.monotonic() - began_at
    if not (folder / "summary.json").exists():
        raise RuntimeError(done.stderr.decode())
    return Finished(done.returncode, took_s, json.loads((folder / "summary.json").read_text()))


def long_runs(out: Path, options: argparse.Namespace) -> None:
    def cell(users: int) -> str:
        plain = {"search": "null", "users": users, "seed": users, "warmup": "20s", "duration": options.duration}
        (found,) = run(out / f"long-{users}", "--sim", **plain).summary["cells"]
        return f"{users} users: p95 TTFT {found['ttft']['p95']:.2f} s in {found['requests']:,} requests"

    with ThreadPoolExecutor(len(options.users)) as pool:
        print(*pool.map(cell, options.users), sep="\n")


def seeds(out: Path, options: argparse.Namespace) -> None:
    def search(seed: int) -> tuple[bool, float]:
        time.sleep(5 * (seed - options.first) * (seed - options.first < options.at_once))  # not all start at once
        done = run(out / f"seed-{seed}", "--sim", seed=seed)
        (found,) = done.summary["capacity"]
        steps = ", ".join(f"{step['value']:g} {step['result']} ({step['requests']})" for step in found["steps"])
        times = f"{done.took_s:.0f} s ({sum(step['took_s'] for step in found['steps']):.0f} s in steps)"
        print(f"seed {seed}: {found['value']} users in {times}, exit {done.exit_code}; {steps}", flush=True)
        close = done.exit_code == 0 and abs(found["value"] - options.answer) <= WITHIN * options.answer
        return close, done.took_s

    with ThreadPoolExecutor(options.at_once) as pool:
        found = list(pool.map(search, range(options.first, options.first + options.seeds)))
    times_s = sorted(took_s for _, took_s in found)
    print(
        f"Of {len(found)}: {sum(close for close, _ in found)} within {WITHIN:.0%} of {options.answer}, "
        f"{sum(each < LIMIT_S for each in times_s)} under {LIMIT_S} s, and "
        f"{sum(close and took_s < LIMIT_S for close, took_s in found)} both. "
        f"The median took {times_s[len(found) // 2]:.0f} s, and the slowest {times_s[-1]:.0f} s."
    )


def alone(out: Path, options: argparse.Namespace) -> None:
    target = ["--model", options.model, "--llama-server", options.llama_server]
    done = run(out / "alone", *target, **{"server.flags.threads": 1})
    if not (found := done.summary["capacity"][0]["alone"]):
        raise SystemExit("One request alone meets the targets on this machine.")
    log = "".join(path.read_text(errors="replace") for path in (out / "alone").glob("**/*.log"))
    logged = [(int(tokens), float(ms) / 1000) for ms, tokens in _PREFILL.findall(log)]
    print(f"Exit {done.exit_code} after {done.took_s:.0f} s: {found['gate']} cannot hold.")
    for tokens, took_s in (found["prompt_tokens"], found["measured_s"]), (found["fits_prompt_tokens"], found["fits_s"]):
        if tokens:  # the server leaves out the tokens of its template that it has cached
            read, log_s = min(logged, key=lambda each: (not 0 <= tokens - each[0] < 40, abs(each[1] - took_s)))
            print(
                f"{tokens:,} prompt tokens took {took_s:.2f} s; the log has {log_s:.2f} s for {read:,} uncached ones."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    commands = parser.add_subparsers(required=True)
    (command := commands.add_parser("long")).set_defaults(work=long_runs)
    command.add_argument("--users", type=int, nargs="+", default=[15, 16, 17])
    command.add_argument("--duration", default="25min")
    (command := commands.add_parser("seeds")).set_defaults(work=seeds)
    for name, default in (("answer", 16), ("seeds", 20), ("first", 1), ("at-once", 5)):
        command.add_argument(f"--{name}", type=int, default=default)
    (command := commands.add_parser("alone")).set_defaults(work=alone)
    command.add_argument("model")
    command.add_argument("--llama-server", default="llama-server")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.work(options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
