"""Whether one request's prefill froze the others, by the rules of a run's freezes (ledger/freezes/blame.py).

No client tells its gaps here. But a decoding slot gets one token a batch, so its longest gap is the longest batch.
The prefill is cut at each moment that is known to lie between two batches, and each piece has at least one.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

from slothound.ledger.freezes import TINY_PROMPT
from slothound.ledger.long_batches import SLACK_S
from slothound.ledger.slot_time import ZERO, Bounded
from slothound.ledger.watched.model import Episode
from slothound.ledger.watched.prefills.polls import AnsweredPoll, PolledSlots
from slothound.ledger.watched.prefills.requests import WatchedRequest, largest
from slothound.scenario.model import STALL_S

PREFILL_SPEEDUP = 5  # a guess at how much faster a prompt is read than an answer is written: 3 on a CPU, 10 on a GPU
_BATCH_S = 0.005  # requests that start closer together than this start in one batch
_QUIET_S = 3  # at its default verbosity, 9222 logs each batch only once a prefill has lasted so long


class _Piece(NamedTuple):
    start_at: float
    end_at: float
    victims: list[WatchedRequest]
    batch_s: Bounded  # its longest batch


class FreezeFinder:
    def __init__(self, slots: PolledSlots) -> None:
        self._slots = slots
        self._batch_tokens = 0.0  # one batch is known to have held so many

    def episode(
        self, culprit: WatchedRequest, requests: Collection[WatchedRequest], logged_at: Iterable[float], from_at: float
    ) -> Episode | None:
        """`logged_at` are the times of the lines that the server writes between two batches."""
        in_doubt = culprit.polled and culprit.polled.in_doubt and not culprit.logged
        size, client = (None, None) if in_doubt else (culprit.size, culprit.client)
        start_at, end_at = max(culprit.start_at, from_at), culprit.prefill_end_at
        if end_at is None or end_at - start_at <= STALL_S or (size and size.read <= TINY_PROMPT):
            return None
        if culprit.polled and culprit.polled.maybe_stopped and not (size or culprit.logged):
            return None
        near_s = SLACK_S + culprit.log_error_s
        edges = [start_at]
        for at in sorted([*logged_at, *(poll.at for poll in self._slots.polls)]):
            edges += [at] if edges[-1] + near_s < at < end_at - near_s else []
        pieces = [
            self._piece(culprit, *times, requests, whole=len(edges) == 1)
            for times in pairwise([*edges, end_at])
            if largest(requests, *times) is culprit
        ]
        if size:
            least_s = max((piece.batch_s.low for piece in pieces), default=0)
            self._batch_tokens = max(self._batch_tokens, size.read * least_s / culprit.prefill_s)
        if not (pieces := [piece for piece in pieces if piece.victims]):
            return None
        longest_s = Bounded(*map(max, zip(*(piece.batch_s for piece in pieces), strict=True)))
        tiny_s = 0 if size else TINY_PROMPT / PREFILL_SPEEDUP * (self._slots.least_token_s or 0)
        if longest_s.low <= STALL_S or end_at - start_at <= tiny_s:
            return None
        cost_s = ZERO
        for piece in pieces:
            seconds = (piece.batch_s.low, piece.end_at - piece.start_at, piece.end_at - piece.start_at)
            cost_s = cost_s.plus(Bounded(*(len(piece.victims) * each for each in seconds)))
        cost_s = cost_s.plus(Bounded(0, 0, len(pieces[0].victims) * culprit.start_error_s))
        victims = len({victim for piece in pieces for victim in piece.victims})
        times, tokens = (pieces[0].start_at, pieces[-1].end_at), size.read if size else None
        return Episode("freeze", *times, cost_s, client, culprit.evidence, victims, tokens, longest_s=longest_s)

    def _piece(
        self,
        culprit: WatchedRequest,
        start_at: float,
        end_at: float,
        requests: Collection[WatchedRequest],
        *,
        whole: bool,
    ) -> _Piece:
        near_s, length_s = 2 * SLACK_S + culprit.log_error_s, end_at - start_at
        polls = list(self._slots.polls)
        index = next((n for n in reversed(range(len(polls))) if abs(polls[n].at - end_at) <= near_s), None)
        waited_s, counts = (0, {}) if index is None else (min(polls[index].waited_s, length_s), polls[index].decoded)

        def was_decoding(request: WatchedRequest) -> bool:
            """One that has several tokens at the end of a long batch had them before it."""
            counted = waited_s > STALL_S and counts.get(request, 0) > 1
            since_at = request.polled.decoding_at if request.polled and not request.timed else request.first_token_at
            dated = (since_at or end_at) < min(start_at + near_s, end_at)
            earlier = request is not culprit and request.start_at < start_at - _BATCH_S
            return earlier and not request.unread and (counted or dated)

        victims = [each for each in requests if (each.end_at or end_at) > end_at - near_s and was_decoding(each)]
        if index is not None and not culprit.timed and self._flowed(victims, polls[max(0, index - 1) : index + 2]):
            return _Piece(start_at, end_at, [], ZERO)
        low_s = waited_s
        if culprit.logged and (culprit.timed or waited_s or end_at != culprit.prefill_end_at):  # its end is no estimate
            low_s = max(low_s, _unlogged_s(start_at, end_at, requests) - culprit.log_error_s)
            if whole and culprit.size and culprit.size.source == "log":
                low_s = max(low_s, (length_s - culprit.log_error_s) * min(1, self._batch_tokens / culprit.size.read))
        one_batch = whole or 2 * low_s > length_s
        high_s = length_s + culprit.start_error_s * (start_at == culprit.start_at or bool(culprit.logged))
        return _Piece(start_at, end_at, victims, Bounded(low_s, length_s if one_batch else low_s, high_s))

    def _flowed(self, victims: list[WatchedRequest], polls: list[AnsweredPoll]) -> bool:
        """If the watch read an answer late, the next poll shows that the streams never lost that time."""
        first, last, waited_s = polls[0], polls[-1], max(poll.waited_s for poll in polls[:-1] or polls)
        gains = [
            last.decoded[each] - first.decoded[each] for each in victims if each in first.decoded.keys() & last.decoded
        ]
        return max(gains, default=0) * (self._slots.least_token_s or 0) > last.at - first.at - waited_s / 2


def _unlogged_s(start_at: float, end_at: float, requests: Iterable[WatchedRequest]) -> float:
    """For how long the log would have shown the end of a batch, and did not."""
    quiet = [
        each.start_at + _QUIET_S
        for each in requests
        if each.start_at < end_at - SLACK_S and (each.prefill_end_at or end_at) > start_at
        if not (each.logged and "prompt" in each.logged.said)
    ]
    return end_at - max([start_at, *quiet])
