"""How near `slothound tune` comes to a full grid on the simulator, and what it does to a real server's freezes.

    python benchmarks/tune.py grid [WORKLOAD ...] [--keep DIR] [--seeds 3]
    python benchmarks/tune.py freeze MODEL.gguf [--llama-server PATH] [--keep DIR]

A grid takes about 20 minutes. One that is in --keep already is not run again.
"""

import argparse
import json
import random
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import SLOTHOUND, write_scenario
from slothound.scenario.gates import parse_gate

BATCH, SLOTS = "server.flags.batch-size", "server.parallel"
GRID = {BATCH: [32, 64, 128, 256, 512, 1024, 2048], SLOTS: [2, 4, 8, 16, 32]}
DEFAULTS = {BATCH: 2048, SLOTS: 4}


def client(prompt: object, output: object, **keys: object) -> dict[str, Any]:
    return {"kind": "fast", "workload": {"prompt_tokens": prompt, "output_tokens": output}, **keys}


def thinking(mean: str) -> dict[str, str]:
    return {"dist": "exponential", "mean": mean}


WORKLOADS: dict[str, dict[str, Any]] = {
    "chat-and-documents": {
        "simulator": {"prefill_tokens_per_s": 2000, "batch_cost": "30ms"},
        "clients": {
            "chat": client(60, 40, users=8, think_time=thinking("500ms")),
            "documents": client(1800, 10, users=1, think_time="1500ms"),
        },
        "gates": ["clients.chat.gap.max < 400ms", "clients.chat.ttft.p95 < 2s", "clients.documents.ttft.p50 < 3s"],
    },
    "crowd": {
        "simulator": {"prefill_tokens_per_s": 8000, "batch_cost": "5ms", "slowdown": 0.15},
        "clients": {"chat": client(200, 50, users=20, think_time=thinking("1s"))},
        "gates": ["ttft.p95 < 2s", "tpot.p50 < 40ms"],
    },
    "retrieval": {
        "simulator": {"prefill_tokens_per_s": 6000, "batch_cost": "40ms"},
        "clients": {
            "search": client({"dist": "uniform", "min": 1000, "max": 2500}, 30, users=5, think_time=thinking("2s")),
            "voice": client(40, 60, users=2, think_time="300ms"),
        },
        "gates": ["clients.search.ttft.p50 < 1s", "clients.voice.gap.max < 300ms"],
    },
    "arrivals": {
        "simulator": {"prefill_tokens_per_s": 4000, "batch_cost": "10ms", "slowdown": 0.05},
        "clients": {
            "api": client(100, 80, arrivals={"pattern": "poisson", "rate": 3.5}),
            "summaries": client(3000, 20, arrivals={"pattern": "constant", "rate": 0.3}),
        },
        "gates": ["clients.api.total.p50 < 3s", "clients.api.gap.max < 250ms", "clients.summaries.total.p50 < 4s"],
    },
}
CHAT_BESIDE_LONG_PROMPTS = {
    "name": "chat-and-documents",
    "server": {"flags": {"threads": 1}},
    "clients": {
        "chat": client(80, 100, think_time="200ms"),
        "documents": client(1100, 8, think_time="3s", start_after="1s"),
    },
    "gates": ["clients.chat.gap.max < 2s", "clients.documents.ttft.max < 30s"],
}


def slothound(command: str, scenario: dict[str, Any], out: Path, *arguments: object) -> float:
    """How long it took. What it printed is beside `out`."""
    with tempfile.TemporaryDirectory() as scratch, out.with_suffix(".log").open("w") as log:
        words = [*SLOTHOUND, command, write_scenario(Path(scratch), scenario), "--out", out, *arguments]
        began_at = time.monotonic()
        subprocess.run(list(map(str, words)), stdout=log, stderr=log, check=False)
        return time.monotonic() - began_at


def used(cell: dict[str, Any]) -> float:
    """The largest share of a gate's limit."""
    return max(float(gate["value"] or "inf") / float(parse_gate(gate["gate"]).value) for gate in cell["gates"])


def cells_of(folder: Path) -> dict[tuple[int, ...], float]:
    cells = json.loads((folder / "summary.json").read_text())["cells"]
    return {tuple(cell["settings"][key] for key in GRID): used(cell) for cell in cells if cell["valid"]}


def against_the_grid(name: str, folder: Path, seeds: int) -> None:
    """The best of 35 cells is partly luck, so both choices are judged in longer runs, on requests that neither saw."""
    scenario = {"name": name, "duration": "30s", "server": {"ctx_size": 131072}, **WORKLOADS[name]}
    scenario["simulator"] = {**scenario["simulator"], "batch_size": DEFAULTS[BATCH]}
    grid, took = folder / f"{name}-grid", folder / f"{name}-grid.seconds"
    if not took.exists():
        took.write_text(str(slothound("run", scenario | {"seed": 0, "sweep": GRID}, grid, "--sim")))
    grid_s, shares = float(took.read_text()), cells_of(grid)

    def judged(choice: tuple[int, ...]) -> float:
        out = folder / f"{name}-judged-{'-'.join(map(str, choice))}"
        if not (out / "summary.json").exists():
            sweep = {key: [value] for key, value in zip(GRID, choice, strict=True)}
            slothound("run", scenario | {"seed": 1000, "duration": "90s", "sweep": sweep}, out, "--sim")
        return cells_of(out)[choice]

    best = min(shares, key=shares.__getitem__)
    for seed in range(1, seeds + 1):
        out = Path(tempfile.mkdtemp(prefix=f"{name}-tune-{seed}-", dir=folder))
        tune_s = slothound("tune", scenario | {"seed": seed}, out, "--sim", "--budget", f"{0.19 * grid_s:.0f}s")
        result = json.loads((out / "tune.json").read_text())
        chosen = tuple((DEFAULTS | result["best"]["settings"])[key] for key in GRID)
        print(
            f"{name}, seed {seed}: the grid's best is {best} after {grid_s:.0f} s, and uses {judged(best):.2f} of a "
            f"limit. tune chose {chosen} ({result['verdict']}) from {len(result['candidates'])} candidates in "
            f"{tune_s / grid_s:.0%} of that time, which uses {judged(chosen) / judged(best) - 1:+.1%}.",
            flush=True,
        )


def token_times(port: int, words: int, tokens: int) -> list[float]:
    """One stream over a raw socket, with none of slothound's code."""
    prompt = " ".join(random.choices(["the", "cat", "sat", "on", "a", "mat", "and", "ran"], k=words))
    body = json.dumps({"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "stream": True})
    head = f"POST /completion HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
        connection.sendall((head + body).encode())
        return [time.monotonic() for chunk in iter(lambda: connection.recv(65536), b"") if b'"content"' in chunk]


def worst_freeze_s(line: str) -> float:
    """Of a stream beside a prompt of 1,100 tokens, on the server that a shell starts from `line`."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    shell = ["sh", "-c", f"exec {line} --host 127.0.0.1 --port {port}"]
    with subprocess.Popen(shell, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            with ThreadPoolExecutor() as pool:
                chat = pool.submit(token_times, port, 80, 200)
                time.sleep(1.5)
                long_prompt_sent_at = time.monotonic()
                token_times(port, 1100, 1)
                times = chat.result()
            if not times[0] < long_prompt_sent_at < times[-1]:
                raise RuntimeError("The stream was not running when the long prompt was sent.")
            return max(later - earlier for earlier, later in pairwise(times))
        finally:
            server.terminate()


def freeze(model: str, program: str, folder: Path) -> None:
    out = Path(tempfile.mkdtemp(prefix="freeze-", dir=folder))
    target = ("--model", model, "--llama-server", program)
    took_s = slothound("tune", CHAT_BESIDE_LONG_PROMPTS, out, *target, "--budget", "8min")
    result = json.loads((out / "tune.json").read_text())
    lines = shlex.join(result["baseline"]["command"]), out.with_suffix(".log").read_text().splitlines()[-1]
    before_s, after_s = (result[side]["figures"]["clients.chat.gap.max"] for side in ("baseline", "best"))
    print(f"tune took {took_s:.0f} s, and measured {before_s:.2f} s against {after_s:.2f} s for: {lines[1]}")
    for _ in range(3):
        before_s, after_s = map(worst_freeze_s, lines)
        print(f"A raw socket froze for {before_s:.2f} s against {after_s:.2f} s: {before_s / after_s:.1f} times less")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["grid", "freeze"])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD|MODEL")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if args.what == "freeze":
            freeze(args.names[0], args.llama_server, folder)
        for name in (args.names or WORKLOADS) if args.what == "grid" else ():
            against_the_grid(name, folder, args.seeds)


if __name__ == "__main__":
    main()
