"""How far other answers prove that one would have run on."""

import pytest

from slothound.protocol.long_answers import AnswerLength, chance_of_end, proven

LONG, SHORT, CLOSED_EARLY = AnswerLength(400, False), AnswerLength(30, True), AnswerLength(30, False)


@pytest.mark.parametrize(
    ("answers", "chance"),
    [
        ([], 1 / 2),
        ([CLOSED_EARLY] * 9, 1 / 2),
        ([LONG], 1 / 3),
        ([LONG, AnswerLength(101, True)], 1 / 4),
        ([LONG, SHORT, SHORT], 3 / 5),
    ],
)
def test_the_chance_of_an_end_within_100_tokens(answers, chance):
    assert chance_of_end(100, answers) == pytest.approx(chance)


def test_one_long_control_proves_nothing_of_one_hang_up():
    assert not proven(chance_of_end(100, [LONG]))
    assert proven(chance_of_end(100, [LONG] * 3) ** 2)
