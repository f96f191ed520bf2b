"""What `slothound report` costs on the largest runs: time, peak memory, and the weight of report.html.

Each folder is made up, with a quarter of its slots held by a client that leaks. The time to read its CSV files with
polars alone stands beside each result, as the floor.

    python benchmarks/report_size.py [SHAPE]...
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from slothound.records import tables
from slothound.records.reader import ATTEMPTS, RUN
from slothound.records.types import FORMAT, Attempt, GapCount, Health, Poll, Request, RunInfo, ServerFacts, SlotSample
from slothound.scenario.model import Scenario

# name -> (cells, slots, seconds of each cell, seconds of a request)
SHAPES = {
    "small": (2, 8, 30, 1.0),
    "million": (1, 64, 4140, 0.2),
    "slots": (1, 1024, 300, 2.0),
    "cells": (1000, 8, 30, 1.0),
}
START_AT, POLL_S, LEAK_S, TOKENS = 1_800_000_000.0, 1.75, 8.0, 100
FLOOR = "import sys, pathlib, polars; [polars.read_csv(path) for path in pathlib.Path(sys.argv[1]).glob('*.csv')]"


def rows(kind, /, **columns) -> pl.DataFrame:
    defaults = {field.name: None if field.required else field.default for field in msgspec.structs.fields(kind)}
    values = (defaults | columns).items()
    return pl.select(pl.Series(n, v) if isinstance(v, np.ndarray) else pl.lit(v).alias(n) for n, v in values)


def one_cell(slots: int, duration_s: int, request_s: float) -> dict[type, pl.DataFrame]:
    """Each slot serves one client back to back. Times run from zero."""
    polls_at = np.arange(0.05, duration_s + 2, POLL_S)
    requests, samples = [], []
    for leaks, own in ((True, np.arange(slots // 4)), (False, np.arange(slots // 4, slots))):
        held_s = LEAK_S if leaks else request_s
        turn, slot = (grid.ravel() for grid in np.meshgrid(np.arange(int(duration_s / held_s)), own))
        at, ttft_s = turn * held_s, np.random.default_rng(1).uniform(0.05, 0.2, turn.size) * request_s
        common = {"worker": "w1", "phase": "measure", "seed": turn * slots + slot + 1, "asked_tokens": TOKENS}
        gone = {"client": "backend", "kind": "buffered", "outcome": "timed_out", "stream": False, "closed_at": at + 1}
        done = {"client": "chat", "kind": "fast", "outcome": "completed", "closed_at": at + held_s, "total_s": held_s}
        done |= {"first_token_at": at + ttft_s, "last_token_at": at + held_s, "ttft_s": ttft_s, "first_shown_s": ttft_s}
        done |= {"server_prefill_s": ttft_s, "server_decode_s": held_s - ttft_s, "tpot_s": (held_s - ttft_s) / TOKENS}
        done |= {"output_tokens": TOKENS, "tokens_counted_by": "server", "frames": TOKENS, "token_reads": TOKENS}
        requests.append(rows(Request, **common, due_at=at, sent_at=at, **(gone if leaks else done)))
        at, slot = (grid.ravel() for grid in np.meshgrid(polls_at, own))
        seed = (at // held_s).astype(int) * slots + slot + 1
        task = {"seed": seed, "task": seed, "decoded": (at % held_s / held_s * TOKENS).astype(int)}
        busy = at < int(duration_s / held_s) * held_s
        samples.append(rows(SlotSample, sent_at=at, answered_at=at + 0.001, slot=slot, busy=busy, **task))
    beat = {"cpu": 0.2, "loop_delay_mean_s": 0.001, "loop_delay_max_s": 0.004, "in_flight": slots, "rss_bytes": 10**8}
    return {
        Request: pl.concat(requests, how="vertical_relaxed").sort("closed_at"),
        SlotSample: pl.concat(samples).sort("sent_at", "slot"),
        Poll: rows(Poll, sent_at=polls_at, answered_at=polls_at + 0.001, queued=np.arange(polls_at.size) % 5),
        Health: rows(Health, worker="w1", at=np.arange(float(duration_s)), **beat),
        GapCount: rows(GapCount, client="chat", gap_s=np.geomspace(0.005, 0.05, 100), count=50),
    }


def write_folder(path: Path, cells: int, slots: int, duration_s: int, request_s: float) -> int:
    clients = {"chat": {"kind": "fast"}, "backend": {"kind": "buffered"}}
    scenario = Scenario.model_validate({"clients": clients, "duration": duration_s}).model_dump(mode="json")
    server = ServerFacts("http://127.0.0.1:8080", "made up", slots, simulated=True)
    info = RunInfo(FORMAT, "benchmark", "benchmark", "run", START_AT, scenario, 1, True, {}, {}, server)
    (path / RUN).write_bytes(msgspec.json.encode(info))
    starts_at = [START_AT + index * (duration_s + 10) for index in range(cells)]
    with (path / ATTEMPTS).open("wb") as file:
        for index, at in enumerate(starts_at):
            settings = {"users": 1 + index // 25, "workload.prompt_tokens": 100 * (1 + index % 25)}
            ends = (at + duration_s, at + duration_s + 1)
            file.write(
                msgspec.json.encode(Attempt(index + 1, 1, 1, settings, scenario, server, 0, at, at, *ends)) + b"\n"
            )
    frames = one_cell(slots, duration_s, request_s)
    each = pl.DataFrame({"number": range(1, cells + 1), "start": starts_at})
    for kind, frame in frames.items():
        moved = [pl.col(name).cast(float) + pl.col("start") for name in frame.columns if name.split("_")[-1] == "at"]
        whole = each.join(frame, how="cross", maintain_order="left_right").with_columns(
            *moved, cell="number", attempt=1
        )
        whole.select(frame.columns).write_csv(path / tables.FILES[kind], float_precision=6)
    frames[Request].clear().write_csv(path / tables.IN_FLIGHT)
    return cells * frames[Request].height


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main(shapes: list[str]) -> None:
    print("| shape | cells | slots | requests | seconds | × reading the CSVs | peak MB | report.html MB |")
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own: a child's peak memory starts from its parent's.
            requests = int(subprocess.check_output([sys.executable, __file__, "--write", shape, folder]))
            floor_s, _ = measure("-c", FLOOR, folder)
            took_s, peak_mb = measure("-m", "slothound", "report", folder)
            page_mb = Path(folder, "report.html").stat().st_size / 1e6
        cells, slots, *_ = SHAPES[shape]
        figures = f"{took_s:.1f} | {took_s / floor_s:.0f} | {peak_mb:.0f} | {page_mb:.1f}"
        print(f"| {shape} | {cells:,} | {slots:,} | {requests:,} | {figures} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        print(write_folder(Path(sys.argv[3]), *SHAPES[sys.argv[2]]))
    else:
        main(sys.argv[1:] or list(SHAPES))
