"""Rules that hold for any records, tried on seeded random histories."""

from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random
from statistics import fmean

import pytest

from ledger.batch_server import GRACE_S, T0, WINDOW_S, random_history
from ledger.folding import fold, records_of
from slothound.ledger.ledger import Ledger
from slothound.records.types import Attempt, ServerFacts

HISTORIES = 200


def attempt_of(history):
    scenario = {"grace": GRACE_S, "clients": dict.fromkeys(history.leaked_s)}
    server = ServerFacts("url", slots=history.slots)
    return Attempt(1, 1, 1, {}, scenario, server, 0, T0, T0, T0 + WINDOW_S, T0 + WINDOW_S)


def account_of(history, polls):
    return fold(attempt_of(history), history.requests, polls).account


@cache
def cases():
    histories = [random_history(Random(seed)) for seed in range(HISTORIES)]
    return [(seed, history, account_of(history, history.polls)) for seed, history in enumerate(histories)]


def test_advancing_in_steps_over_shuffled_records_gives_the_same_account():
    for seed, history, account in cases()[:30]:
        ledger, records = Ledger(attempt_of(history)), [*history.requests, *records_of(history.polls)]
        # A poll's slots come in order, and nothing else need.
        for record in sorted(records, key=lambda record: Random(record.sent_at).random()):
            ledger.add(record)
        for second in range(2000):
            ledger.advance(T0 + second)
        assert ledger.snapshot(T0 + WINDOW_S).account == account, seed


def test_the_histories_reach_every_verdict():
    verdicts = Counter(account.verdict for _, _, account in cases())
    assert min(verdicts[verdict] for verdict in ("leak", "clean", "unknown")) >= 20


def test_the_bounds_hold_each_clients_true_leak():
    for seed, history, account in cases():
        for name, client in account.clients.items():
            unobserved_s = account.state_s["unobserved"]
            assert client.leaked_s.low - 0.01 <= history.leaked_s[name] <= client.leaked_s.high + unobserved_s + 0.01, (
                seed,
                name,
            )


def test_the_estimates_are_near_the_truth():
    errors = {
        "leaked": [(a.leaked_s.estimate - sum(history.leaked_s.values())) / a.slot_s for _, history, a in cases()],
        "busy": [(a.slot_s - a.state_s["idle"] - history.busy_s) / a.slot_s for _, history, a in cases()],
    }
    for shares in errors.values():
        assert abs(fmean(shares)) < 0.01
        assert sorted(map(abs, shares))[HISTORIES * 95 // 100] < 0.05


def check_agreement(account):
    assert account.slot_s == pytest.approx(account.slots * WINDOW_S)
    for part in (account, *account.clients.values()):
        low, estimate, high = part.leaked_s
        assert 0 <= low <= estimate <= high + 1e-9
        assert (part.verdict == "leak") == (low > 0 and account.measurable)
        assert part.verdict != "clean" or (estimate == 0 and high <= 0.2 * account.slot_s)


def test_a_verdict_never_contradicts_its_figure_or_its_bounds():
    for _, history, account in cases():
        check_agreement(account)
        if account.verdict == "clean":
            assert sum(history.leaked_s.values()) < 0.03 * account.slot_s


def blank(field):
    def remove(polls, rng):
        share = rng.choice([0.3, 1])
        seeds = {sample.seed for poll in polls for sample in poll.slots}
        lost = {seed for seed in sorted(seeds - {None}) if rng.random() < share}
        return [
            replace(
                poll,
                slots=[sample._replace(**{field: None}) if sample.seed in lost else sample for sample in poll.slots],
            )
            for poll in polls
        ]

    return remove


REMOVALS = {
    "some polls": lambda polls, rng: [poll for poll in polls if rng.random() > 0.15],
    "one poll": lambda polls, rng: polls[: (index := rng.randrange(len(polls)))] + polls[index + 1 :],
    "the last polls": lambda polls, rng: polls[: rng.randrange(len(polls))],
    "the first polls": lambda polls, rng: polls[rng.randrange(len(polls)) :],
    "the queue's depth": lambda polls, rng: [replace(poll, queued=None) for poll in polls],
    "seeds": blank("seed"),
    "token counts": blank("decoded"),
}


@pytest.mark.parametrize("removed", REMOVALS)
def test_removing_evidence_never_makes_a_verdict_clean(removed):
    for seed, history, whole in cases():
        account = account_of(history, REMOVALS[removed](history.polls, Random(seed)))
        check_agreement(account)
        for name, client in account.clients.items():
            assert client.verdict != "clean" or whole.clients[name].verdict == "clean", (seed, name)
