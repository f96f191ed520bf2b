"""How often the sequential test is wrong about a p95 gate, on made-up latencies whose true share of misses is known.

Each step is looked at 24 times a round, and ends as a search's does: on a settled verdict, or after five
rounds. Beside it stands the plain 95% interval, looked at just as often. No server is needed:

    python benchmarks/sequential_test.py
"""

import heapq
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from slothound.analysis.statistics.intervals import Floats, rank_interval
from slothound.analysis.statistics.sequential import CLOSED_LOOP, OPEN_LOOP, LoadKind, share_test

ALLOWED, ROUND, ROUNDS, LOOKS = 0.05, 72, 5, 24
SHARES = (0.05 / 3, 0.05, 0.1, 0.15)
Source = Callable[[np.random.Generator, int], Floats]


def drifting(rng: np.random.Generator, n: int) -> Floats:
    values = rng.normal(size=n)
    for index in range(1, n):
        values[index] += 0.8 * values[index - 1]
    return np.exp(values / 3)


def closed_loop(rng: np.random.Generator, n: int) -> Floats:
    """17 users who think for 3 s, on 8 slots."""
    due, free, waits = sorted(rng.exponential(3, 17)), [0.0] * 8, []
    for work_s, think_s in zip(rng.lognormal(0.95, 0.6, n), rng.exponential(3, n), strict=True):
        began = max(due[0], free[0])
        waits.append(began - due[0] + 0.1)
        heapq.heapreplace(free, began + work_s)
        heapq.heapreplace(due, began + work_s + think_s)
    return np.array(waits)


def open_loop(rng: np.random.Generator, n: int, slots: int) -> Floats:
    """Poisson arrivals that keep the slots 70% busy, with Pareto lengths."""
    free, times = [0.0] * slots, []
    for due, work_s in zip(rng.exponential(1.67 / 0.7 / slots, n).cumsum(), 1 + rng.pareto(2.5, n), strict=True):
        began = max(due, free[0])
        times.append(began - due + 0.1)
        heapq.heapreplace(free, began + work_s)
    return np.array(times)


def spells(rng: np.random.Generator, n: int) -> Floats:
    """Runs of 5 equal times on average, with no warning before a slow one."""
    return rng.lognormal(0, 3, n).repeat(rng.geometric(1 / 5, n))[:n]


SOURCES: dict[str, tuple[Source, LoadKind]] = {
    "independent, lognormal": (lambda rng, n: rng.lognormal(0, 1, n), CLOSED_LOOP),
    "independent, Pareto with no variance": (lambda rng, n: 1 + rng.pareto(1.1, n), CLOSED_LOOP),
    "drifting, 0.8 from one to the next": (drifting, CLOSED_LOOP),
    "sudden spells of 5 requests": (spells, CLOSED_LOOP),
    "queue of 17 users on 8 slots": (closed_loop, CLOSED_LOOP),
    "Poisson arrivals on 4 slots, Pareto lengths": (partial(open_loop, slots=4), OPEN_LOOP),
    "Poisson arrivals on 1 slot, Pareto lengths": (partial(open_loop, slots=1), OPEN_LOOP),
}


def looks(load: LoadKind) -> range:
    every = ROUND * load.round_scale // LOOKS
    return range(LOOKS // 3 * every, ROUNDS * LOOKS * every + 1, every)


def sequential(of_limit: Floats, load: LoadKind) -> str:
    for n in looks(load):
        test = share_test(of_limit[:n], ALLOWED, load)
        if test.settled and (test.side == "fail" or n >= ROUND * load.round_scale):
            return test.side
    return test.side if test.shown or test.side == "fail" else "not proven"


def plain(of_limit: Floats, load: LoadKind) -> str:
    met = np.cumsum(of_limit <= 1)
    for n in looks(load):
        low, high = rank_interval(n, 95)
        if not low <= met[n - 1] < high:
            return "pass" if met[n - 1] >= high else "fail"
    return "not proven"


def verdicts(
    name: str, share: float, steps: int, judge: Callable[[Floats, LoadKind], str] = sequential
) -> Counter[str]:
    """The limit is put where that share of all the times lies above it."""
    source, load = SOURCES[name]
    times = source(np.random.default_rng(0), (steps + 1) * looks(load)[-1]).reshape(steps + 1, -1)[1:]
    return Counter(judge(each, load) for each in times / np.quantile(times, 1 - share))


def main(steps: int = 1000) -> None:
    print("latencies | fails at 1.7% | passes at 5%, 10%, 15% | the plain interval: fails at 1.7%, passes at 15%")
    for name in SOURCES:
        found = [verdicts(name, share, steps)["pass" if share >= ALLOWED else "fail"] for share in SHARES]
        found += [verdicts(name, SHARES[0], steps, plain)["fail"], verdicts(name, SHARES[-1], steps, plain)["pass"]]
        print(name, *(f"{each / steps:.1%}" for each in found), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
