"""Long answers from a server that ignores `ignore_eos`, or through an API that drops it.

The prompt asks the model to write on. It may stop all the same, and from outside that looks like a cancel. So the other
answers serve as controls: they tell how likely it is that an answer had ended by itself.
"""

from collections.abc import Iterable
from typing import NamedTuple

WRITE_ON = " Write a very long story in one hundred numbered chapters."
DOUBT = 0.05  # the highest chance of a false "it was cancelled" that a verdict allows


class AnswerLength(NamedTuple):
    tokens: int  # that it is known to have had
    ended: bool  # by itself; otherwise it reached its limit or was closed, and might have gone on


def chance_of_end(tokens: float, answers: Iterable[AnswerLength]) -> float:
    """That one more such answer ends by itself within so many tokens, by Laplace's rule of succession.

    An answer that was closed sooner says nothing. With none that does, the chance is a half.
    """
    ended = [each.tokens < tokens for each in answers if each.ended or each.tokens >= tokens]
    return (sum(ended) + 1) / (len(ended) + 2)


def proven(chance: float) -> bool:
    """Whether requests that were seen to stop were cancelled, given the chance that all of them ended by themselves."""
    return chance <= DOUBT
