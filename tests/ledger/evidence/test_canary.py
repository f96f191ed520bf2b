"""When a crowd shows that the server is full. Each request is (sent, first token, last token)."""

import pytest

from slothound.ledger.evidence import canary


def wait(requests):
    return canary.wait_when_fullest([sent for sent, *_ in requests], [tuple(span) for _, *span in requests])


@pytest.mark.parametrize(
    ("requests", "at_once", "longest_s", "without_limit_s"),
    [
        # mlx-lm, which has room for 32: ten connect late, and the first answer ends just before the last begins.
        ([(0, 0.05, 1.9), *[(0, 0.7, 6)] * 6, *[(1, 1.4, 6.3)] * 9, (1, 2, 6.3)], 16, 0.5, 2),
        # The last one connected after the first had ended, and never waited.
        ([(0, 0.1, 2), (0, 0.1, 5), (3, 3.1, 5)], 2, 0, 2),
        # One slot: the third waits through two answers.
        ([(0, 0.1, 1.4), (0, 1.5, 2.8), (0, 2.9, 4.2)], 1, 2.6, 2),
        # Two slots, with slow prefills.
        ([(0, 0.7, 4), (0, 1.4, 4.5), (0, 4.7, 7)], 2, 2.6, 2.8),
    ],
)
def test_only_the_time_that_a_sent_request_waited_on_the_fullest_server_counts(
    requests, at_once, longest_s, without_limit_s
):
    assert canary.at_once([tuple(span) for _, *span in requests]) == at_once
    assert wait(requests) == pytest.approx((longest_s, without_limit_s))
