"""Audits llama-server builds with the tiny model, and prints their verdicts side by side as a Markdown table.

    python benchmarks/audit_matrix.py 6999=PATH 9222=PATH     the matrix
    python benchmarks/audit_matrix.py 9222=PATH --repeats 10  whether audits in a row agree

A check whose repeats disagree shows each verdict with its count, and the exit code is then 1.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from harness import SLOTHOUND


def audit(folder: Path, *arguments: object, wrap: str = "") -> dict[str, Any]:
    command = [*shlex.split(wrap), *SLOTHOUND, "audit", "--out", str(folder), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not (folder / "audit.json").exists():
        raise SystemExit(done.stderr)
    result: dict[str, Any] = json.loads((folder / "audit.json").read_text())
    return result


def print_table(rows: list[list[str]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")


def spread(values: list[float]) -> str:
    return f"{median(values):.0f}" + f" ({min(values):.0f} to {max(values):.0f})" * (len(values) > 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("builds", nargs="+", metavar="NAME=PATH")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the audits here")
    parser.add_argument("--wrap", default="", help="a command to run each audit under, such as taskset or flock")
    options = parser.parse_args()
    audits: dict[str, list[dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, _, path in (build.partition("=") for build in options.builds):
            target = ["--model", "tiny", "--llama-server", path, "--set", "server.parallel=2"]
            folders = [Path(options.out or scratch, f"{name}-{repeat + 1}") for repeat in range(options.repeats)]
            audits[name] = [audit(folder, *target, wrap=options.wrap) for folder in folders]
    rows, agreed = [["check", *audits]], True
    for index, check in enumerate(next(iter(audits.values()))[0]["checks"]):
        rows.append([f"`{check['id']}`"])
        for repeats in audits.values():
            verdicts = Counter(each["checks"][index]["verdict"] for each in repeats)
            agreed &= len(verdicts) == 1
            rows[-1].append(", ".join(name + f" ×{n}" * (options.repeats > 1) for name, n in verdicts.items()))
    rows.append(["tokens/s", *(spread([each["measured"]["tokens_per_s"] or 0 for each in r]) for r in audits.values())])
    rows.append(["seconds", *(spread([each["duration_s"] for each in repeats]) for repeats in audits.values())])
    print_table(rows)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
