"""Verdicts through an API that cannot force a length, or carries no request id."""

import pytest

from ledger.folding import fold
from ledger.test_fold import IDLE, T0, every_two_seconds, quits, request, snapshot_of
from slothound.records.types import Attempt, ServerFacts


@pytest.mark.parametrize(
    ("last_count", "other_lengths", "verdict"),
    [(22, [], "clean"), (60, [], "unknown"), (60, [900, 900], "clean"), (60, [900, 30], "unknown")],
    ids=["stopped at once", "may have ended", "other answers ran on", "other answers ended too"],
)
def test_an_answer_that_was_free_to_end_counts_as_cancelled_only_if_that_is_unlikely(
    last_count, other_lengths, verdict
):
    others = [
        request(50 + index, "other", "completed", -9, -1, output_tokens=tokens)
        for index, tokens in enumerate(other_lengths)
    ]
    requests = [each._replace(fixed_length=False) for each in (*others, *quits())]
    polls = every_two_seconds([(False, min(n, 5), last_count) for n in range(1, 7)], [IDLE] * 6)
    for at in polls:  # so that the others' absence says nothing
        polls[at][1] = (False, 50, None)
    assert snapshot_of(requests, polls).account.clients["quitter"].verdict == verdict


@pytest.mark.parametrize(
    ("workload", "outcome", "verdict", "code"),
    [
        ({"endpoint": "embeddings"}, "completed", "clean", "answered"),
        ({"endpoint": "rerank"}, "timed_out", "unknown", "no_id_field"),
        ({"endpoint": "messages", "body": {"top_p": 1, "temperature": 1}}, "completed", "unknown", "no_spare_field"),
        ({"endpoint": "responses", "body": {"seed": 1}}, "completed", "unknown", "fixed_seed"),
    ],
)
def test_a_client_without_request_ids(workload, outcome, verdict, code):
    scenario = {"clients": {"c": {"workload": workload}}}
    attempt = Attempt(1, 1, 1, {}, scenario, ServerFacts("url"), 0, T0, T0, T0 + 12, T0 + 12)
    requests = [request(n, "c", each, n, n + 1, attributable=False) for n, each in enumerate(["completed", outcome])]
    account = fold(attempt, requests, []).account.clients["c"]
    assert (account.verdict, account.reason.code) == (verdict, code)
