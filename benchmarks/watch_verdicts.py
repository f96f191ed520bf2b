"""Counts a watch's wrong verdicts on random made-up histories, whose truth is known. It needs no server."""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.made_up_server import History, random_users

EVIDENCE = {
    "slots-gauge": ("slots", "gauge", "sockets", "times", "cpu"),
    "slots": ("slots", "sockets", "times"),
    "gauge-log": ("gauge", "sockets", "times", "log"),
    "gauge": ("gauge", "sockets", "times", "cpu"),
    "cpu": ("sockets", "times", "cpu"),
    "macos-slots-gauge": ("slots", "gauge", "sockets", "cpu"),
    "macos-gauge": ("gauge", "sockets"),
    "macos-cpu": ("sockets", "cpu"),
}
COLUMNS = ("Leaks", "Leaks found", "False `leak`", "False `clean`", "Upper bound too low")
FIRST_SEED = 20_000
ROUNDING_S = 0.05


def outcomes(shows: tuple[str, ...], seed: int) -> list[str]:
    rng = random.Random(seed)
    history = History(random_users(rng), seed, 60, rng.choice([1, 2, 4, 8]), rng.random() < 0.6, shows)
    snapshot = history.snapshot()
    true_s, leak, clean = history.leaked_s(snapshot.end_at), snapshot.verdict == "leak", snapshot.verdict == "clean"
    short = snapshot.slots and snapshot.leaked_s.high < true_s - ROUNDING_S
    holds = (true_s, true_s and leak, leak and not true_s, true_s and clean, short)
    return [column for column, held in zip(COLUMNS, holds, strict=True) if held]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=2000)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().histories)
    print("| Evidence |", " | ".join(COLUMNS), "|\n|" + "---|" * (len(COLUMNS) + 1))
    for name, shows in EVIDENCE.items():
        counts = Counter(column for seed in seeds for column in outcomes(shows, seed))
        print(f"| `{name}` |", " | ".join(str(counts[column]) for column in COLUMNS), "|", flush=True)


if __name__ == "__main__":
    main()
