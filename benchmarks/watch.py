"""What does `slothound watch` cost, and does that stay flat?

    python benchmarks/watch.py live     # the command on a real llama-server under traffic, for 2 minutes
    python benchmarks/watch.py month    # 30 days on a virtual clock, and then their report; 10 minutes of CPU

`live` measures the whole process tree with every source and the Prometheus port on. `month` feeds the same recorder,
ledger, folder and outputs with a made-up server's rows, a poll every 1.9 s, without the waits and the HTTP.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import redirect_stderr
from pathlib import Path

import psutil

from harness import SLOTHOUND, measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

MB, DAY_S = 1e6, 86_400
SETTLE_S, SCRAPE_S = 10, 15


def live(folder: Path, time_s: float, influx: str | None) -> None:
    from support.llama import free_port, llama
    from support.traffic import Traffic

    with llama(folder, "-np", 4) as url, Traffic(url) as traffic:
        traffic.repeat(stream=True, tokens=1500, pause_s=0.5, keep_alive=True)
        traffic.repeat(stream=False, tokens=3000, patience_s=1, pause_s=10)
        traffic.idle_connection()
        port, log = free_port(), next(folder.glob("llama-*.log"))
        command = [*SLOTHOUND, "watch", "--url", url, "--out", folder / "watch", "--log", log, "--period", "30s"]
        command += ["--prometheus-port", port, *(["--influx", influx] if influx else [])]
        watch = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            time.sleep(SETTLE_S)
            began_at, used_s, resident = time.monotonic(), tree_cpu_s(watch), []
            while time.monotonic() < began_at + time_s:
                time.sleep(1)
                resident.append(sum(each.memory_info().rss for each in (watch, *watch.children(recursive=True))))
                if len(resident) % SCRAPE_S == 0:
                    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                    opener.open(f"http://127.0.0.1:{port}/metrics").read()
            share = (tree_cpu_s(watch) - used_s) / (time.monotonic() - began_at)
        finally:
            watch.send_signal(signal.SIGTERM)
            peak = os.wait4(watch.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(traffic.sent)} requests in {time_s:g} s: {share:.2%} of a core, after {used_s:.1f} s of CPU to start")
    print(f"{max(resident) / MB:.0f} MB while it watched, and {peak / MB:.0f} MB at its peak, with the final review")


def tree_cpu_s(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def month(folder: Path, days: int, minutes: float) -> None:
    from slothound.recording.prometheus.exporter import PrometheusExporter
    from slothound.recording.watch.display import WatchLog
    from slothound.report.watched.outputs import write_summary
    from support.virtual_watch import START_AT, VirtualWatch

    print(f"{'day':>4} {'resident MB':>12} {'% of a core':>12} {'folder MB':>10}")
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        watch = None
        real, time.time = time.time, lambda: watch.now if watch else START_AT  # the exporter keeps this as its clock
        observers, time.time = [WatchLog(), PrometheusExporter("127.0.0.1", 0)], real
        watch = VirtualWatch(folder / "watch", observers=observers, busy=0.03, leaking=0.05)
        for day in range(1, days + 1):
            used_s = time.process_time()
            for hour in range(24 * day - 23, 24 * day + 1):
                watch.run(60 * minutes)
                if minutes < 60:
                    watch.skip(START_AT + 3600 * hour - watch.now, "suspended")
            summary_s = time.process_time()
            write_summary(watch.folder)
            share = (summary_s - used_s + 24 * (time.process_time() - summary_s)) / DAY_S  # a watch writes it hourly
            if day in (1, days) or day % 5 == 0:
                size = sum(path.stat().st_size for path in watch.folder.path.rglob("*"))
                resident = psutil.Process().memory_info().rss
                print(f"{day:4} {resident / MB:12.1f} {100 * share:12.3f} {size / MB:10.0f}", flush=True)
    cost = measure([*SLOTHOUND, "report", watch.folder.path], cwd=folder, pin=False)
    page_mb = (watch.folder.path / "report.html").stat().st_size / MB
    print(f"The report took {cost.wall_s:.1f} s and {cost.peak_bytes / MB:.0f} MB. Its page has {page_mb:.1f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("live", "month"))
    parser.add_argument("--minutes", type=float, help="of `live`; in `month`, those of each hour that are not a gap")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--influx", metavar="URL", help="also feed this InfluxDB in `live`")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is stopped
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "live":
            live(Path(folder), 60 * (options.minutes or 2), options.influx)
        else:
            month(Path(folder), options.days, options.minutes or 60)


if __name__ == "__main__":
    main()
