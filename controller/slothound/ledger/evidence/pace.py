"""The pace of a reference stream, which slows while others share its batch, and recovers only when they really stop.

    control: alone, crowd │ several hang up ┄┄ grace ┄┄ reference │ control: alone, crowd

A busy machine slows a stream too, but never speeds one up. So each time is a low one of several, each round lies
between two controls, and a round that shows only a small difference has to be repeated.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from slothound.ledger.evidence.reading import SPEED_MARGIN, Reading, closed_at, sent_at
from slothound.ledger.evidence.sockets import HALF_CLOSED, Sockets, peers
from slothound.records.types import Poll, Request

HANG_UPS = 7  # at once; the crowd of a control has one more, for the reference
REFERENCES = 4
MOST_ROUNDS = 6
_LEAST_DIP = 1.25
_RECOVERED, _STILL_SLOW = 0.35, 0.55  # shares of the way from the time alone to the time in the crowd
# What the rounds' ratios must multiply to, each less the noise between the controls. tests/ledger/evidence/ tries them.
_TO_CLEAR, _TO_BLAME, _NOISE_WEIGHT = 3.5, 3.0, 0.75


def _token_times_s(requests: Sequence[Request]) -> list[float]:
    smooth = (each for each in requests if each.outcome == "completed" and each.token_reads > each.frames / 2)
    return sorted(each.tpot_s for each in smooth if each.tpot_s)


def token_s(references: Sequence[Request]) -> float | None:
    """The second shortest time per token: the shortest may be that of a first token that was delivered late."""
    return times[1] if len(times := _token_times_s(references)) > 1 else None


def crowd_token_s(crowd: Sequence[Request]) -> float | None:
    """The median, since the first and the last of a crowd have the server to themselves for a while."""
    return statistics.median_low(times) if (times := _token_times_s(crowd)) else None


class PaceControl(NamedTuple):
    """Seconds per token."""

    alone_s: float
    crowd_s: float

    @classmethod
    def of(cls, alone: Sequence[Request], crowd: Sequence[Request]) -> "PaceControl | None":
        alone_s, crowd_s = token_s(alone), crowd_token_s(crowd)
        return cls(alone_s, crowd_s) if alone_s and crowd_s else None


class PaceRound(NamedTuple):
    alone_s: float  # the better of the controls', as is the next
    crowd_s: float
    after_s: float
    slowest_alone_s: float
    slowest_crowd_s: float
    after_hang_up_s: float  # when the reference had been timed
    at: float
    sockets_until: float | None  # the server kept the sockets of all that hung up

    @property
    def noise(self) -> float:
        """By what factor the two controls differ, on average."""
        return math.sqrt(self.slowest_alone_s / self.alone_s * self.slowest_crowd_s / self.crowd_s)

    @property
    def _share(self) -> float:
        return (self.after_s - self.alone_s) / max(self.crowd_s - self.alone_s, 1e-9)

    @property
    def recovered(self) -> bool:
        return self._share <= _RECOVERED and self.crowd_s >= _LEAST_DIP * max(self.alone_s, self.after_s)

    @property
    def still_slow(self) -> bool:
        return self._share >= _STILL_SLOW and min(self.after_s, self.crowd_s) >= _LEAST_DIP * self.slowest_alone_s


def read_round(
    controls: Sequence[PaceControl | None],
    hung_up: Sequence[Request],
    references: Sequence[Request],
    polls: Sequence[Poll],
    from_at: float,
) -> PaceRound | None:
    """A reference counts if it began after `from_at`, and while the closed answers could not yet have ended."""
    known = [control for control in controls if control]
    if len(known) < len(controls):
        return None
    alone_s, crowd_s = map(min, zip(*known, strict=True))
    lasts_until = min(sent_at(each) + each.asked_tokens * crowd_s / SPEED_MARGIN for each in hung_up)
    timed = [each for each in references if from_at <= sent_at(each) < lasts_until]
    if (after_s := token_s(timed)) is None:
        return None
    at = sorted(closed_at(each) for each in timed if each.tpot_s and each.tpot_s <= after_s)[1]
    slowest_alone_s, slowest_crowd_s = map(max, zip(*known, strict=True))
    after_hang_up_s, kept_at = at - max(map(closed_at, hung_up)), Sockets(polls).held_until(hung_up, from_at)
    return PaceRound(alone_s, crowd_s, after_s, slowest_alone_s, slowest_crowd_s, after_hang_up_s, at, kept_at)


def may_run_on(first_reading: PaceRound | None, polls: Sequence[Poll]) -> bool:
    """Whether the next control must wait for the closed requests. `polls` include those after the load."""
    if first_reading and first_reading.sockets_until:
        return bool(peers(polls[-1], HALF_CLOSED))
    return not (first_reading and first_reading.recovered)


def read(rounds: Sequence[PaceRound]) -> tuple[Reading, PaceRound] | None:
    """With the round that it cites. None while the rounds settle nothing."""
    recovered, slow = [each for each in rounds if each.recovered], [each for each in rounds if each.still_slow]
    noise = statistics.geometric_mean([each.noise for each in rounds] or [1]) ** _NOISE_WEIGHT
    if recovered:
        # Kept sockets or a slow round speak against it, so it then has to show twice.
        doubts = len(slow) + any(each.sockets_until for each in recovered)
        speed_up = math.prod(each.crowd_s / max(each.after_s, each.alone_s) / noise for each in rounds)
        if len(recovered) > doubts and speed_up >= _TO_CLEAR:
            last = recovered[-1]
            return Reading("pace", False, last.at, math.ceil(HANG_UPS * (1 - _RECOVERED))), last
        return None
    slowdown = math.prod(min(each.after_s, each.crowd_s) / each.slowest_alone_s / noise for each in rounds)
    if (kept := [each for each in slow if each.sockets_until]) and slowdown >= _TO_BLAME:
        return Reading("sockets", True, kept[-1].sockets_until or 0, HANG_UPS), kept[-1]
    if len(slow) > 1 and slowdown >= _TO_BLAME:
        return Reading("pace", True, slow[-1].at, HANG_UPS), slow[-1]
    return None
