"""Places the prefills that no first token and no timings date: those of a buffered request, or of a hang-up.

Such a request gets the standstill that began when its turn came, if no other prefill explains that.
"""

from dataclasses import dataclass

import numpy as np

from slothound.ledger.freezes.stretches import Stretches, Times
from slothound.records.long_gaps import SHORTEST_S


@dataclass
class Unplaced:
    row: int
    sent_at: float
    until_at: float  # its first token, or its close. After a hang-up, a prefill that has begun may go on.
    usual_s: float  # what its tokens usually take
    most_s: float
    start_at: float = 0
    end_at: float = 0


def place(
    candidates: list[Unplaced], gaps: Stretches, short: Stretches, handovers: Times, slack_s: float
) -> list[Unplaced]:
    """Gives each gap to the request that had the one before, or was just sent, or has waited longest for a slot.

    `candidates` are in the order sent, and `handovers` are the times, in order, at which a waiting request could start.
    `short` is the time that the short prompts with a first token needed. A gap that was mostly theirs is passed over.
    """
    coming, waiting = candidates[::-1], list[Unplaced]()
    last, began_at, ended_at, batch_s = None, -np.inf, -np.inf, 0.0  # of the run of gaps that is under way
    theirs_s = short.seconds_in(gaps.starts, gaps.ends).tolist()
    for start_at, end_at, short_s in zip(gaps.starts.tolist(), gaps.ends.tolist(), theirs_s, strict=True):
        if start_at > ended_at + slack_s:
            last, began_at = None, start_at
        ended_at = end_at
        if end_at - start_at < max(SHORTEST_S / 2, 2 * short_s):
            continue
        while coming and coming[-1].sent_at <= start_at + slack_s:
            waiting.append(coming.pop())
        waiting = [each for each in waiting if each.until_at > began_at and each.end_at - each.start_at < slack_s]
        alike = end_at - start_at > batch_s / 3  # as the batches of one prompt are
        batch_s = end_at - start_at
        able = [each for each in waiting if each is not last and each.most_s >= batch_s]
        if last and alike and end_at - last.start_at <= (2 * last.usual_s if able else last.most_s):
            last.end_at = end_at
            continue
        just_sent = [each for each in able if each.sent_at >= began_at - 2 * slack_s]
        handed_over = np.any(handovers[np.searchsorted(handovers, start_at - slack_s) :][:1] <= start_at + slack_s)
        if last := next(iter(just_sent or able * bool(last or handed_over)), None):
            last.start_at, last.end_at = max(start_at, last.sent_at), max(end_at, last.sent_at)
    return [each for each in candidates if each.end_at]
