"""What reading a slice costs as the trace around it grows, and what generated text costs.

Each read is `slothound check` in a process of its own, on a made-up trace of ten requests a second.
"""

import gzip
import shutil
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from harness import SLOTHOUND, measure
from slothound.protocol.filler_words import Words, assumed_tokens

PER_S = 10
SLICE_S = 600


def write_trace(path: Path, entries: int) -> Path:
    rng, zero = Random(0), datetime(2025, 1, 1)
    with path.open("w") as file:
        file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n" * (path.suffix == ".csv"))
        for index in range(entries):
            prompt, output = rng.randint(1100, 1500), rng.randint(1, 500)
            if path.suffix == ".csv":
                file.write(f"{zero + timedelta(seconds=index / PER_S):%F %T.%f}0,{prompt},{output}\n")
            else:
                lengths = f'"input_length": {prompt}, "output_length": {output}'
                blocks = [0, 2 * index + 1, 2 * index + 2]
                file.write(f'{{"timestamp": {index * 1000 // PER_S}, {lengths}, "hash_ids": {blocks}}}\n')
    return path


def read(path: Path, start_s: int, duration_s: int) -> tuple[float, int]:
    part = f"workload.slice={{start: {start_s}, duration: {duration_s}}}"
    costs = [measure([*SLOTHOUND, "check", path, "--set", part], cwd=path.parent, pin=False) for _ in range(2)]
    return min(cost.cpu_s for cost in costs), max(cost.peak_bytes for cost in costs)


def main() -> None:
    print("| Trace | Slice | CPU | Against the first | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        small = write_trace(Path(scratch, "small.csv"), 30_000)
        table, lines = (write_trace(Path(scratch, f"large.{suffix}"), 1_000_000) for suffix in ("csv", "jsonl"))
        with table.open("rb") as plain, gzip.open(packed := Path(scratch, "large.csv.gz"), "wb", 1) as file:
            shutil.copyfileobj(plain, file)
        late_s, first_s = 1_000_000 // PER_S - 6000, None
        for trace, path, start_s, duration_s in (
            ("30,000 rows of CSV", small, 0, SLICE_S),
            ("1,000,000 rows of CSV", table, 0, SLICE_S),
            ("1,000,000 rows of CSV", table, late_s, SLICE_S),
            ("1,000,000 rows of CSV", table, late_s, 10 * SLICE_S),
            ("1,000,000 JSON lines", lines, 0, SLICE_S),
            ("1,000,000 JSON lines", lines, late_s, SLICE_S),
            ("1,000,000 rows of CSV, in gzip", packed, 0, SLICE_S),
            ("1,000,000 rows of CSV, in gzip", packed, late_s, SLICE_S),
        ):
            cpu_s, peak_bytes = read(path, start_s, duration_s)
            first_s = first_s or cpu_s
            part = f"{duration_s * PER_S:,} requests, {'late' if start_s else 'early'}"
            print(
                f"| {trace} | {part} | {cpu_s:.2f} s | {cpu_s / first_s:.2f} | {peak_bytes / 1e6:.0f} MB |", flush=True
            )
    words, began_s = Words(assumed_tokens()), time.process_time()
    for seed in range(1000):
        words.text(30_000, Random(seed))
    print(f"\nA prompt of 30,000 tokens takes {time.process_time() - began_s:.2f} ms of CPU to generate.")


if __name__ == "__main__":
    main()
