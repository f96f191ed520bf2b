"""The pace's statistics, on a model of a batching server whose machine slows by chance."""

import math
from collections import Counter
from random import Random

import pytest

from slothound.ledger.evidence import pace
from slothound.ledger.evidence.pace import PaceRound

PROBES = 2000


def verdict(rng, *, leaks, crowd, noise, sockets):
    """The machine's load wanders from one experiment to the next. `crowd` is how much eight streams slow each other."""
    level = rng.gauss(0, noise)

    def timed(true_s):
        nonlocal level
        level = 0.6 * level + 0.8 * rng.gauss(0, noise)
        return true_s * math.exp(abs(level)) * rng.uniform(0.97, 1.03)

    before, rounds = (timed(1), timed(crowd)), []
    for _ in range(pace.MOST_ROUNDS):
        after_s = timed(crowd if leaks else 1)
        later = timed(1), timed(crowd)
        alone, crowds = zip(before, later, strict=True)
        rounds.append(
            PaceRound(min(alone), min(crowds), after_s, max(alone), max(crowds), 3, 0, 5 if sockets else None)
        )
        if settled := pace.read(rounds):
            return "leak" if settled[0].held else "clean"
        before = later
    return "unknown"


def verdicts(**server):
    rng = Random(1)
    return Counter(verdict(rng, **server) for _ in range(PROBES))


@pytest.mark.parametrize("noise", [0.05, 0.3, 0.6])
@pytest.mark.parametrize("crowd", [1, 1.5, 2.5, 6])
@pytest.mark.parametrize("sockets", [False, True])
def test_noise_hardly_ever_gives_the_wrong_verdict(noise, crowd, sockets):
    """At 0.6, one time in three is slowed 1.8-fold or more."""
    assert verdicts(leaks=True, crowd=crowd, noise=noise, sockets=sockets)["clean"] <= PROBES / 500
    assert verdicts(leaks=False, crowd=crowd, noise=noise, sockets=sockets)["leak"] <= PROBES / 500


@pytest.mark.parametrize(("crowd", "noise"), [(1.6, 0.02), (2.5, 0.15), (6, 0.4)])
def test_a_difference_above_the_noise_is_settled(crowd, noise):
    assert verdicts(leaks=True, crowd=crowd, noise=noise, sockets=True)["leak"] >= 0.98 * PROBES
    assert verdicts(leaks=True, crowd=crowd, noise=noise, sockets=False)["leak"] >= 0.95 * PROBES
    assert verdicts(leaks=False, crowd=crowd, noise=noise, sockets=False)["clean"] >= 0.98 * PROBES


def test_streams_that_do_not_slow_each_other_settle_nothing():
    assert verdicts(leaks=True, crowd=1, noise=0.05, sockets=True) == {"unknown": PROBES}
