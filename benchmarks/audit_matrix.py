"""Starts each installed real server, audits it, and prints the verdicts as a Markdown table of servers by checks.

    python benchmarks/audit_matrix.py                              every installed server, once
    python benchmarks/audit_matrix.py ollama vllm --repeats 10     whether audits in a row agree
    python benchmarks/audit_matrix.py litellm --endpoint responses --only stream-disconnect
    python benchmarks/audit_matrix.py 8224=PATH                    another llama-server

Ollama has the trained model, and its default of one request at a time. LiteLLM stands before llama-server 9222 with the
trained model, and `litellm-cancel` has `cancel_on_disconnect` set. The others have a tiny model with random weights.
A check whose repeats disagree shows each verdict with its count, and the exit code is then 1.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness import SLOTHOUND
from real_servers import SERVERS, NotInstalled, Start, Target, launched

Audit = dict[str, Any]


def audit(folder: Path, target: Target, *arguments: str, wrap: str = "") -> Audit:
    command = [*shlex.split(wrap), *SLOTHOUND, "audit", "--out", str(folder), *target.arguments, *arguments]
    env = os.environ | {"SLOTHOUND_API_KEY": target.api_key}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    if not (folder / "audit.json").exists():
        raise SystemExit(done.stderr)
    result: Audit = json.loads((folder / "audit.json").read_text())
    return result


def print_table(rows: list[list[str]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")


def spread(values: list[float]) -> str:
    return f"{median(values):.0f}" + f" ({min(values):.0f} to {max(values):.0f})" * (len(values) > 1)


def heading(name: str, server: dict[str, Any]) -> str:
    """conda-forge's llama-server says that it is build 1, so there the name has the build."""
    if server["gateway"]:
        return f"{server['gateway']} {server['gateway_build']}" + " with `cancel_on_disconnect`" * ("cancel" in name)
    return f"{server['name']} {name.removeprefix('llama-') if server['command'] else server['build']}"


def verdicts(repeats: list[Audit], check: str) -> Counter[str]:
    found = (each for result in repeats for each in result["checks"] if each["id"] == check)
    return Counter(each["verdict"] if each["applies"] else "n/a" for each in found)


def shown(counts: Counter[str]) -> str:
    bold = {"fail": "**fail**"}
    return ", ".join(bold.get(name, name) + f" ×{n}" * (len(counts) > 1) for name, n in counts.most_common())


def report(audits: dict[str, list[Audit]]) -> bool:
    """Returns whether each server's audits agree."""
    checks, columns = [check["id"] for check in next(iter(audits.values()))[0]["checks"]], audits.values()
    rows = [["check", *(heading(name, repeats[0]["server"]) for name, repeats in audits.items())]]
    rows += [[f"`{check}`", *(shown(verdicts(repeats, check)) for repeats in columns)] for check in checks]
    sources = [{check["source"] for each in repeats for check in each["checks"]} for repeats in columns]
    rows.append(["evidence", *(", ".join(sorted(each - {None, "client"})) for each in sources)])
    rows.append(["tokens/s", *(spread([each["measured"]["tokens_per_s"] or 0 for each in r]) for r in columns)])
    rows.append(["seconds", *(spread([each["duration_s"] for each in repeats]) for repeats in columns)])
    print_table(rows)
    differing = {name: [each for each in checks if len(verdicts(audits[name], each)) > 1] for name in audits}
    for name, repeats in audits.items():
        if len(repeats) > 1:
            outcome = f"disagree on {', '.join(differing[name])}" if differing[name] else "agree"
            print(f"\nThe {len(repeats)} audits of {name} {outcome}.")
    return not any(differing.values())


def server(text: str) -> tuple[str, Start]:
    name, _, path = text.partition("=")
    if not (path or name in SERVERS):
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(SERVERS)}, nor NAME=PATH of a llama-server")
    return name, partial(launched, path) if path else SERVERS[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("servers", nargs="*", type=server, metavar="SERVER", help=f"{', '.join(SERVERS)} or NAME=PATH")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", metavar="CHECK,...", help="run only these checks")
    parser.add_argument("--thorough", action="store_true", help="so that no check is skipped for the machine's speed")
    parser.add_argument("--endpoint", default="chat", help="the API to audit through")
    parser.add_argument("--out", type=Path, help="keep the audits here; those that it already holds are not run again")
    parser.add_argument("--wrap", default="", help="a command to run each audit under, such as taskset or flock")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats is at least 1")
    arguments = ["--disruptive", "--endpoint", options.endpoint, *["--only", options.only] * bool(options.only)]
    arguments += ["--thorough"] * options.thorough
    audits: dict[str, list[Audit]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, start in options.servers or SERVERS.items():
            folders = [Path(options.out or scratch, f"{name}-{repeat + 1}") for repeat in range(options.repeats)]
            try:
                if missing := [folder for folder in folders if not (folder / "audit.json").exists()]:
                    with start(Path(scratch)) as target:
                        for folder in missing:
                            took_s = audit(folder, target, *arguments, wrap=options.wrap)["duration_s"]
                            print(f"{folder.name}: {took_s:.0f} s", file=sys.stderr)
            except NotInstalled as reason:
                if options.servers:
                    parser.error(str(reason))
                print(f"Left out {name}: {reason}", file=sys.stderr)
            else:
                audits[name] = [json.loads((folder / "audit.json").read_text()) for folder in folders]
    if not audits:
        parser.error("no server is installed")
    return 0 if report(audits) else 1


if __name__ == "__main__":
    sys.exit(main())
