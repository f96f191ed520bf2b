"""Cache figures and their findings, from records whose losses are known."""

import pytest

from slothound.protocol.prompt_cache import CacheUse
from support.synthetic_records import SyntheticAttempt, said, summary_of

CLIENTS = {"clients": {name: {"kind": "fast"} for name in ("coder", "chat", "reader")}}


def session(attempt, *cached, at=0, user=0, client="coder", **fields):
    """A turn each 4 s, with prompts of 1,000, 1,100 ... tokens. A token takes a millisecond to read."""
    for turn, hit in enumerate([0, *cached], 1):
        reusable = (800 + 100 * turn) * (turn > 1)
        lost = None if hit is None else reusable - hit
        counts = {"prompt_tokens": 900 + 100 * turn, "reusable_tokens": reusable, "cached_tokens": hit}
        counts |= {"rewritten_tokens": lost if fields.get("rewrite") else 0, "lost_prefill_s": lost and lost / 1000}
        attempt.request(client, at=at + 4 * (turn - 1), total=1, user=user, item=0, turn=turn, **counts | fields)
    return attempt


def losses(attempt):
    return [(each.cause, each.lost_tokens, each.between) for each in attempt.cell().clients["coder"].cache.losses]


@pytest.mark.parametrize(
    ("counts", "reusable", "lost", "missed", "lost_s"),
    [
        ((1100, 1000, 1020), 1020, 0, False, 0),  # the answer was cached too
        ((1100, 1000, 100), 1000, 900, True, 1.8),
        ((1100, 1000, 896), 1000, 104, False, pytest.approx(2 * 104 / 204)),  # blocks of 128
        ((1000, 1000, 999), 999, 0, False, 0),
        ((1100, 1000, None), 1000, None, None, None),
    ],
)
def test_one_requests_loss(counts, reusable, lost, missed, lost_s):
    use = CacheUse.of(*counts)
    assert (use.reusable_tokens, use.lost_tokens, use.missed, use.lost_prefill_s(2)) == (reusable, lost, missed, lost_s)


def test_sums_and_turns():
    attempt = session(session(SyntheticAttempt(CLIENTS), 1000, 100), 1000, 1100, at=2, user=1)
    cache = attempt.cell().clients["coder"].cache
    assert (cache.n, cache.reusable_tokens, cache.cached_tokens, cache.lost_tokens) == (4, 4200, 3200, 1000)
    assert (cache.lost_share, cache.lost_prefill_s, cache.misses, cache.kept_turns) == (1000 / 4200, 1, 1, 3)
    by_turn = [
        (each.turn, each.n, each.reusable_tokens, each.cached_tokens, each.lost_prefill_s) for each in cache.turns
    ]
    assert by_turn == [(1, 2, 0, 0, 0), (2, 2, 1000, 1000, 0), (3, 2, 1100, 600, 0.5)]
    assert attempt.cell().figure("cache.lost_tokens") == 1000
    assert attempt.cell().clients["chat"].cache is None


def test_an_eviction_names_who_came_between_and_spares_who_only_streamed_on():
    attempt = session(SyntheticAttempt(CLIENTS), 1000, 0)
    attempt.request("reader", at=0, total=20)
    attempt.request("chat", at=6, total=1)
    assert losses(attempt) == [("evicted", 1100, ["chat"])]
    assert said(summary_of([attempt]), "cache_loss").startswith(
        "coder's prompt was evicted from the cache between turns, while the server worked for chat. The server read "
        "1,100 tokens again (52% of what could have come from the cache), which cost its requests 1.1 s of prefill."
    )


def test_with_no_turn_kept_an_eviction_is_only_probable():
    attempt = session(session(SyntheticAttempt(CLIENTS), 0, 0), 0, 0, at=2, user=1)
    assert "probably evicted" in (text := said(summary_of([attempt]), "cache_loss"))
    assert "with one user" in text


def test_a_miss_with_nothing_between_clears_the_others():
    attempt = session(SyntheticAttempt(CLIENTS), 0, 0)
    attempt.request("chat", at=6, total=1)
    text = said(summary_of([attempt]), "cache_loss")
    assert ("2,100 tokens again" in text, "evicted" in text, "chat" in text) == (True, False, False)


def test_a_client_that_changes_its_prefix_is_not_evicted():
    attempt = session(SyntheticAttempt(CLIENTS), 10, 10, rewrite="prefix")
    attempt.request("chat", at=6, total=1)
    assert losses(attempt) == [("prefix", 2080, [])]


def test_no_count_is_unknown_and_passes_no_gate():
    summary = summary_of([session(SyntheticAttempt(CLIENTS | {"gates": ["cache.lost_prefill_s < 1s"]}), None, None)])
    cache = summary.cells[0].clients["coder"].cache
    assert (cache.reusable_tokens, cache.cached_tokens, cache.lost_share, cache.lost_prefill_s) == (2100, *[None] * 3)
    assert [gate.status for gate in summary.gates] == ["unknown"]
    assert "unknown" in said(summary, "cache_loss")


@pytest.mark.parametrize("gate", ["cache.lost_share < 5%", "cache.lost_prefill_s < 1s", "cache.misses < 1"])
def test_turns_that_timed_out_may_have_been_the_misses(gate):
    attempt = session(SyntheticAttempt(CLIENTS | {"gates": [gate]}), 1000)
    attempt.request("coder", at=8, ttft=None, outcome="timed_out", item=0, turn=3, reusable_tokens=1100)
    cell = attempt.cell()
    assert (cell.cache.lost_share, cell.bounds["cache.lost_share"]) == (None, (0, 1100 / 2100))
    assert [gate.status for gate in cell.gates] == ["unknown"]


def sessions_sweep(cached_by_users, **fields):
    attempts = []
    for cell, (users, cached) in enumerate(cached_by_users.items(), 1):
        scenario = {"clients": {"coder": {"kind": "fast"}}, "users": users}
        attempts.append(SyntheticAttempt(scenario, cell=cell, settings={"users": users}, slots=2))
        for user in range(users):
            session(attempts[-1], cached, at=user / 2, user=user, **fields)
    return attempts


@pytest.mark.parametrize(
    ("cached_by_users", "answer"),
    [
        ({1: 1000, 2: 1000, 4: 0}, "holds 2 of coder's sessions at once on 2 slots. With 4 they evict each other"),
        ({1: 1000, 4: 1000}, "at least 4 of coder's sessions at once on 2 slots, so the server keeps prompts outside"),
        ({1: 0, 2: 0}, "Even with 1 session, coder loses its cache"),
        ({1: None, 2: None}, "holds is unknown"),
    ],
)
def test_a_sweep_of_users_leads_with_how_many_sessions_fit(cached_by_users, answer):
    assert answer in summary_of(sessions_sweep(cached_by_users)).findings[0].sentence


def test_sessions_that_failed_or_changed_their_prefix_are_not_counted_as_held():
    assert said(summary_of(sessions_sweep({1: 10, 4: 10}, rewrite="prefix")), "sessions") == ""
    attempts = sessions_sweep({1: 1000, 4: 1000})
    attempts[1].request("coder", at=0, ttft=None, outcome="rejected")
    assert "Whether it holds 4 is unknown: 1 request failed" in said(summary_of(attempts), "sessions")
