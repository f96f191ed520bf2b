"""Each way to use slothound, beside the plain fast reader, on a small and a large input.

python benchmarks/features.py [clients] [requests] [streams] [commands]
"""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import SLOTHOUND, Cost, measure, paced_server, write_scenario
from slothound.servers.launch.commands import free_port

STREAMS = 256
CLIENTS: dict[str, dict[str, Any]] = {
    "fast": {"kind": "fast"},
    "fast, no traces": {"kind": "fast", "traces": 0},
    "fast, every request traced": {"kind": "fast", "traces": STREAMS},
    "fast, /v1/completions": {"kind": "fast", "workload": {"endpoint": "completions"}},
    "fast, /completion": {"kind": "fast", "workload": {"endpoint": "completion"}},
    "fast, /v1/messages": {"kind": "fast", "workload": {"endpoint": "messages"}},
    "fast, /v1/responses": {"kind": "fast", "workload": {"endpoint": "responses"}},
    "fast, TLS": {"kind": "fast", "tls": True},
    "fast, `join`": {"kind": "fast", "parser": "join"},
    "fast, `sseclient`": {"kind": "fast", "parser": "sseclient"},
    "fast, `render`": {"kind": "fast", "render": {"per_chunk": 0.002}},
    "lazy, 40 tokens/s": {"kind": "lazy", "tokens_per_s": 40},
    "stalled for 1 s": {"kind": "stalled", "pause": 1},
    "abandoning after 100": {"kind": "abandoning", "after_tokens": 100},
    "buffered, `stream: true`": {"kind": "buffered", "stream": True},
}
SHORT = {"prompt_tokens": 32, "output_tokens": 1}
REQUESTS: dict[str, dict[str, Any]] = {
    "buffered, 1 token, 16 users": {"users": 16, "client": {"kind": "buffered"}},
    "the same, a connection each": {"users": 16, "client": {"kind": "buffered", "keep_alive": False}},
    "open loop, 1,000 a second": {"client": {"kind": "buffered", "arrivals": {"rate": 1000}}},
    "32,000-token prompts, 2 users": {"users": 2, "client": {"kind": "fast", "workload": {"prompt_tokens": 32000}}},
}


def table(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def worker_cpu_s(run: Path) -> float:
    """From the worker's own health rows, which leave its start-up out."""
    started_at = json.loads((run / "attempts.jsonl").read_text().splitlines()[0])["started_at"]
    rows = [{"at": str(started_at)}, *table(run / "health.csv")]
    return sum(float(row["cpu"]) * (float(row["at"]) - float(before["at"])) for before, row in pairwise(rows))


@contextmanager
def behind_tls(url: str, folder: Path) -> Iterator[dict[str, Any]]:
    """The scenario keys for nginx with TLS in front of `url`."""
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "key.pem")
    port = free_port("127.0.0.1")
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
        http {{ access_log off; server {{ listen 127.0.0.1:{port} ssl; ssl_certificate key.pem;
        ssl_certificate_key key.pem;
        location / {{ proxy_pass {url}; proxy_http_version 1.1; proxy_buffering off; }} }} }}"""
    )
    with subprocess.Popen(["nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            time.sleep(0.3)
            yield {"url": f"https://127.0.0.1:{port}", "ca_file": "ca.pem"}
        finally:
            nginx.terminate()


def run(folder: Path, scenario: dict[str, Any], out: str = "run") -> Cost:
    return measure([*SLOTHOUND, "run", write_scenario(folder, scenario), "--out", out], cwd=folder)


def clients() -> None:
    print(f"| Client, {STREAMS} streams | Worker CPU per frame | Against `fast` |\n|---|---|---|")
    base_s = None
    for name, keys in CLIENTS.items():
        client = {key: value for key, value in keys.items() if key not in ("traces", "tls")}
        with paced_server(parallel=2 * STREAMS) as server, tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            scenario = {"users": STREAMS, "requests": STREAMS, "traces": keys.get("traces", 3)}
            scenario |= {"workload": {"output_tokens": 250}, "clients": {"client": client}}
            if "tls" in keys:
                with behind_tls(server.url, folder) as target:
                    run(folder, scenario | {"server": target})
            else:
                run(folder, scenario | {"server": {"url": server.url}})
            cpu_s = worker_cpu_s(folder / "run") / sum(int(row["frames"]) for row in table(folder / "run/requests.csv"))
        base_s = base_s or cpu_s
        print(f"| {name} | {cpu_s * 1e6:.1f} µs | {cpu_s / base_s:.2f} |", flush=True)


def requests() -> None:
    print("| Load | Requests per second | Worker CPU per request |\n|---|---|---|")
    for name, keys in REQUESTS.items():
        with paced_server(parallel=16, first_token_s=0.005) as server, tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            scenario = {"server": {"url": server.url}, "duration": 4, "workload": SHORT, "users": keys.get("users")}
            run(folder, scenario | {"clients": {"client": keys["client"]}})
            rows = table(folder / "run/requests.csv")
            rate = sum(row["phase"] == "measure" and row["attempt"] == rows[-1]["attempt"] for row in rows) / 4
            print(f"| {name} | {rate:,.0f} | {worker_cpu_s(folder / 'run') / len(rows) * 1e6:,.0f} µs |", flush=True)


def streams() -> None:
    print("| Streams on one worker | Valid | Worker's peak CPU | Timers late by, on average |\n|---|---|---|---|")
    for count in (1024, 1500):
        with paced_server(parallel=count) as server, tempfile.TemporaryDirectory() as scratch:
            scenario = {"server": {"url": server.url}, "users": count, "requests": count}
            scenario |= {"workload": {"output_tokens": 400}, "clients": {"chat": {"kind": "fast"}}}
            with suppress(RuntimeError):  # an invalid cell is a result too
                run(Path(scratch), scenario)
            (cell,) = json.loads(Path(scratch, "run/summary.json").read_text())["cells"]
        cpu, delay_s = cell["generator"]["cpu_peak"], cell["generator"]["loop_delay_mean_s"]
        print(f"| {count:,} | {'yes' if cell['valid'] else 'no'} | {cpu:.0%} | {delay_s * 1000:.1f} ms |", flush=True)


def commands() -> None:
    print("| Command | Wall time, median of 5 |\n|---|---|")
    with paced_server(parallel=8, first_token_s=0.01) as server, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scenario = {"server": {"url": server.url}, "requests": 4, "workload": SHORT, "clients": {"c": {"kind": "fast"}}}
        firsts_s, betweens_s = [], []
        for index in range(5):
            command = [*SLOTHOUND, "run", write_scenario(folder, scenario | {"repeats": 4}), "--out", f"run{index}"]
            cost = measure(command, cwd=folder, pin=False)
            rows = table(folder / f"run{index}/requests.csv")
            firsts_s.append(float(rows[0]["sent_at"]) - cost.started_at)
            changes = [(last, first) for last, first in pairwise(rows) if last["attempt"] != first["attempt"]]
            betweens_s.append([float(first["sent_at"]) - float(last["closed_at"]) for last, first in changes])
        print(f"| `run`, until the first request | {statistics.median(firsts_s):.2f} s |")
        print(f"| between the first two cells | {statistics.median(gaps[0] for gaps in betweens_s):.2f} s |")
        print(f"| between later cells | {statistics.median(gaps[-1] for gaps in betweens_s):.2f} s |")
        for arguments in ("--help", "check leak-hunt", "report run0", "compare run0 run0", "resume run0"):
            times_s = [measure([*SLOTHOUND, *arguments.split()], cwd=folder, pin=False).wall_s for _ in range(5)]
            print(f"| `{arguments.replace('run0', 'DIR')}` | {statistics.median(times_s):.2f} s |", flush=True)


if __name__ == "__main__":
    parts = {"clients": clients, "requests": requests, "streams": streams, "commands": commands}
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
