"""Times `slothound publish` into a real influxd. In tests/: python -m influx.measure_publish CELLS REQUESTS_EACH"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

from influx.influxd import influxdb
from slothound.records import tables
from slothound.records.types import Request
from support.runs import COMMAND
from support.synthetic_records import CHAT, SyntheticAttempt, write_run

PER_S = 1000


def staged(path, cells, requests):
    path.mkdir()
    write_run(path, [])
    for cell in range(1, cells + 1):
        synthetic = SyntheticAttempt(CHAT | {"duration": requests / PER_S}, cell=cell, slots=8).poll().health()
        offsets = {name: (path / name).stat().st_size for name in tables.FILES.values()}
        with (path / "attempts.jsonl").open("ab") as file:
            file.write(msgspec.json.encode(msgspec.structs.replace(synthetic.attempt, offsets=offsets)) + b"\n")
        for start in range(0, requests, PER_S):
            for index in range(start, min(start + PER_S, requests)):
                synthetic.request(at=synthetic.scenario.warmup + index / PER_S, ttft=0.002, total=0.008, tokens=16)
            for kind, name in tables.FILES.items():
                with (path / name).open("ab") as file:
                    file.write(tables.lines(synthetic.rows[kind]))
                synthetic.rows[kind].clear()
    return (path / tables.FILES[Request]).stat().st_size


def measure(cells, requests):
    with tempfile.TemporaryDirectory() as scratch, influxdb(Path(scratch)) as influx:
        size_bytes, bucket = staged(Path(scratch, "run"), cells, requests), influx.bucket()
        began_at, peak_bytes = time.monotonic(), 0
        command = [*COMMAND, "publish", Path(scratch, "run"), "--influx", influx.url]
        process = psutil.Popen(command, env=os.environ | bucket.env, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak_bytes, cpu_s = max(peak_bytes, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.02)
        took_s = time.monotonic() - began_at
        (row,) = bucket.rows("SELECT count(seed) FROM request")
        print(
            f"{cells} x {requests:,} requests ({size_bytes / 1e6:.0f} MB): {row['count']:,} stored in {took_s:.1f} s, "
            f"{cpu_s:.1f} s of slothound's CPU, peak memory {peak_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
