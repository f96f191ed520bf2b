"""Holds `slothound watch` against real servers, with traffic from raw sockets.

    python benchmarks/watch_leaks.py [CASE ...] [--seconds 40] [--out DIR]
    python benchmarks/watch_leaks.py healthy --seconds 1200

A leak's true size comes from llama-server's own log and the clients' clock.
"""

import argparse
import random
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from real_servers import llama, servers, trained_model
from support.traffic import Traffic
from support.watched_leaks import true_leaked_s, watching


@contextmanager
def _llama(folder: Path, *flags: object, trained: bool = False, slots: int = 4) -> Any:
    source = ["-m", trained_model()] if trained else None
    with llama(folder, "-np", slots, "-c", 4096 * slots, *flags, source=source) as url:
        yield url, folder / f"llama-{url.rpartition(':')[2]}.log"


@contextmanager
def _mlx_lm(folder: Path) -> Any:
    with servers.mlx_lm(folder) as server:
        yield server.url, None


def leaking(traffic: Traffic, tokens: int, *, reset: bool = False, idle: int = 0, pause_s: float = 3) -> None:
    """A chat user, and a backend that gives up after a second."""
    traffic.repeat(stream=True, tokens=tokens // 2, keep_alive=True)
    traffic.repeat(stream=False, tokens=tokens, patience_s=1, reset=reset, after_s=0.7, pause_s=pause_s)
    for _ in range(idle):
        traffic.idle_connection()


def healthy(traffic: Traffic) -> None:
    between = random.Random(1).uniform
    tokens, pause_s = (lambda: int(between(10, 70))), (lambda: between(1, 25))
    traffic.repeat(stream=True, tokens=tokens, pause_s=pause_s, keep_alive=True)
    traffic.repeat(stream=False, tokens=tokens, pause_s=pause_s, keep_alive=True, after_s=2)
    hang_up = {"patience_s": lambda: between(0.3, 3), "reset": lambda: between(0, 1) < 0.5}
    traffic.repeat(stream=True, tokens=2000, pause_s=pause_s, after_s=4, **hang_up)
    traffic.idle_connection()


def beside_one_stream(traffic: Traffic) -> None:
    """Nothing ends, so only the stream's pace shows that the others run."""
    traffic.repeat(stream=True, tokens=30_000)
    traffic.repeat(stream=False, tokens=30_000, patience_s=1, after_s=0.7, pause_s=3, times=4)


def queued_streams(traffic: Traffic) -> None:
    """With a seed, mlx-lm takes one request at a time. So these hang up in its queue, and cost it next to nothing."""
    traffic.repeat(stream=True, tokens=1500, seed=1)
    traffic.repeat(stream=True, tokens=1500, seed=1, patience_s=1, after_s=4, pause_s=3)


_TRAINED = partial(_llama, trained=True)
CASES: dict[str, tuple[Any, Any]] = {
    "fin": (_llama, partial(leaking, tokens=1500)),
    "fin-log": (_llama, partial(leaking, tokens=1500)),
    "reset-idle": (_llama, partial(leaking, tokens=1500, reset=True, idle=3)),
    "reset-idle-log": (_llama, partial(leaking, tokens=1500, reset=True, idle=3)),
    "fin-queue": (partial(_llama, slots=2), partial(leaking, tokens=1500, pause_s=1)),
    "reset-queue": (partial(_llama, slots=2), partial(leaking, tokens=1500, reset=True, pause_s=1)),
    "gauge": (lambda folder: _llama(folder, "--no-slots"), partial(leaking, tokens=1500, idle=3)),
    "trained": (_TRAINED, partial(leaking, tokens=120, idle=3)),
    "trained-reset": (_TRAINED, partial(leaking, tokens=120, reset=True, idle=3)),
    "mlx-lm": (_mlx_lm, partial(leaking, tokens=600)),
    "mlx-lm-one-stream": (_mlx_lm, beside_one_stream),
    "mlx-lm-queue": (_mlx_lm, queued_streams),
    "healthy": (_TRAINED, healthy),
}


def measure(case: str, seconds: float, folder: Path) -> str:
    start, add_traffic = CASES[case]
    with start(folder) as (url, log), Traffic(url) as traffic:
        with watching(url, folder / case, *["--log", log] * case.endswith("-log")) as watch:
            add_traffic(traffic)
            time.sleep(seconds)
        log_text = log and log.read_text()
    summary = watch.summary
    low, high = summary["bounds"].get("leaked_share", (0, 1))
    true_share = log and true_leaked_s(log_text, traffic.sent, summary["end_at"]) / summary["slot_s"]
    episodes = ", ".join(f"{each['n']} {kind}" for kind, each in summary["episode_totals"].items())
    return (
        f"| {case} | {len(traffic.sent)} | {sum(each.hung_up for each in traffic.sent)} | {summary['verdict']} "
        f"| {summary['leaked_share'] or 0:.1%} ({low:.1%} to {high:.1%}) | {f'{true_share:.1%}' if log else ''} "
        f"| {episodes or 'none'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--out", type=Path, help="keeps the watches' folders here")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Case | Requests | Hang-ups | Verdict | Leaked share | By the log | Episodes |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for case in options.cases or CASES:
            print(measure(case, options.seconds, folder), flush=True)


if __name__ == "__main__":
    main()
