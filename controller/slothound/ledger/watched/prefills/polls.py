"""Dates the requests of one model from /slots.

llama-server answers a poll between two batches, and each batch gives every decoding slot a token. So the counts of the
slots that decoded all along say how much of the time between two polls went to prefills.
"""

import math
from collections import deque
from collections.abc import Callable
from statistics import median_low
from typing import NamedTuple

from slothound.ledger.long_batches import FIRST_TOKENS, SHORTEST_BATCH_S, SLACK_S
from slothound.ledger.watched.prefills.requests import PolledRequest, PromptSize, WatchedRequest, caused
from slothound.records.types import SlotSample
from slothound.scenario.model import STALL_S

_KEPT_POLLS = 500
_SPEEDS = 15
_POLL_S = 2.0


class AnsweredPoll(NamedTuple):
    at: float
    waited_s: float  # at least, for one batch
    decoded: dict[WatchedRequest, int]  # of those that were decoding, or had just ended


class _SlotInterval(NamedTuple):
    """One slot, from one poll's answer to the next."""

    since_at: float
    at: float
    tokens: int  # that it had decoded by then
    still_s: float  # that went to prefills
    batch_s: float  # the same, if the poll had to wait for their end
    cause: bool  # its own prefill may have lasted until then


class PolledSlots:
    def __init__(self, request_in: Callable[[SlotSample], WatchedRequest]) -> None:
        self.polls: deque[AnsweredPoll] = deque(maxlen=_KEPT_POLLS)
        self.idle_at = -math.inf  # the server was idle then, by other evidence than a poll
        self.healthy_at: deque[float] = deque(maxlen=2)  # when it last answered /health
        self._request_in = request_in
        self._samples: dict[int, SlotSample] = {}  # of the last poll
        self._running: dict[int, WatchedRequest] = {}  # by slot
        self._token_times_s: deque[float] = deque(maxlen=_SPEEDS)
        self._quickest_s = math.inf
        self._uncounted: list[WatchedRequest] = []  # their prefills have ended since the counters were read
        self._counters: tuple[int, float] | None = None

    @property
    def token_s(self) -> float | None:
        """How long a batch with no prefill has lately taken."""
        return median_low(self._token_times_s) if self._token_times_s else None

    @property
    def least_token_s(self) -> float | None:
        return min(self._token_times_s, default=None)

    def interrupt(self) -> None:
        """Nothing is known of the time until the next poll."""
        self._samples, self._counters, self._uncounted = {}, None, []

    def end_all(self) -> None:
        self.interrupt()
        for request in self._running.values():
            assert request.polled
            request.polled.end_at = request.polled.seen_at
        self._running = {}

    def add(self, samples: list[SlotSample], counters: tuple[int, float] | None, *, disturbed: bool) -> None:
        """`disturbed`: the watch itself stood still while it waited for this answer."""
        at, took_s = samples[0].answered_at, samples[0].answered_at - samples[0].sent_at
        self._quickest_s = min(self._quickest_s, took_s, SHORTEST_BATCH_S)
        slow = took_s > self._quickest_s + SHORTEST_BATCH_S and not disturbed
        waited_s = took_s - self._quickest_s - SLACK_S if slow else 0
        since_at = max(self.polls[-1].at, self.idle_at) if self._samples and self.polls else at
        since_at = min(since_at, samples[0].sent_at) if self._samples else at
        new = [each for each in samples if self._is_new(each)]
        still_s = self._still_s(samples, bool(new), at - since_at, waited_s)
        waited_s = min(waited_s, 2 * still_s)  # or it was the watch that was slow
        # The slots for which it may have read a prompt. One that is idle again counts only for want of another.
        reading = [each for each in samples if each in new or self._was_in_prefill(each)]
        all_idle = not any(each.busy for each in reading)
        counts = {each.slot: self._count(each, waited=waited_s > 0, all_idle=all_idle) for each in samples}
        most = 1 if any(counts[each.slot] <= 1 for each in reading) else FIRST_TOKENS
        causes = [each for each in reading if counts[each.slot] <= most]
        causes = [each for each in causes if each.busy or all_idle or counts[each.slot]]
        # A request that hung up during the batch has left its slot, perhaps to one that was queued.
        unsure = all(each.busy for each in samples) or any(not each.busy for each in reading)
        ran = any(samples[0].sent_at < each < at - SHORTEST_BATCH_S for each in self.healthy_at)
        decoded: dict[WatchedRequest, int] = {}
        for sample in samples:
            seen = _SlotInterval(since_at, at, counts[sample.slot], still_s, still_s * (waited_s > 0), sample in causes)
            if sample in new:
                self._begin(sample, seen, later=any((each.task or 0) < (sample.task or 0) for each in causes))
            if request := self._running.get(sample.slot):
                self._follow(request, sample, seen)
                assert request.polled
                if seen.batch_s and seen.cause:
                    just_came = sample in new and sample.busy and not seen.tokens
                    request.polled.in_doubt = just_came and unsure
                    request.polled.maybe_stopped = just_came and not ran
                if request.polled.first_token_at:
                    decoded[request] = request.polled.decoded
        self._samples = {sample.slot: sample for sample in samples}
        self.polls.append(AnsweredPoll(at, waited_s, decoded))
        self._share_out(counters)

    def _is_new(self, sample: SlotSample) -> bool:
        running, was = self._running.get(sample.slot), self._samples.get(sample.slot)
        if sample.task is None or (running and running.task == sample.task):
            return False
        return sample.busy or (was is not None and was.task != sample.task)

    def _was_in_prefill(self, sample: SlotSample) -> bool:
        request = self._running.get(sample.slot)
        return bool(request and request.polled and request.polled.first_token_at is None)

    def _count(self, sample: SlotSample, *, waited: bool, all_idle: bool) -> int:
        """Until its first token, a slot shows its last task's count. It keeps that if it is cancelled by then."""
        was = self._samples.get(sample.slot)
        if self._is_new(sample):
            reading = sample.busy or (waited and all_idle)
        else:
            reading = self._was_in_prefill(sample) and (sample.busy or waited)
        stale = reading and was and was.decoded == sample.decoded and (sample.decoded or 0) > 1
        return 0 if sample.prefilling or stale else sample.decoded or 0

    def _still_s(self, samples: list[SlotSample], any_new: bool, between_s: float, waited_s: float) -> float:
        """For how long no batch ended. Where no slot decoded all along, only the poll's wait tells."""
        before = self.polls[-1].decoded if self._samples and self.polls else {}
        gains = [
            (each.decoded or 0) - before[request]
            for each in samples
            if each.busy and (request := self._running.get(each.slot)) in before and request.task == each.task
        ]
        gain = max(gains, default=0)
        on_time = gain > FIRST_TOKENS and max(waited_s, self.polls[-1].waited_s) < STALL_S
        if on_time and not (any_new or any(map(self._was_in_prefill, samples))):
            self._token_times_s.append(between_s / gain)
        if gain <= 0 or (token_s := self.token_s) is None:
            return (waited_s + between_s) / 2 if waited_s else 0
        if waited_s > 2 * (between_s - gain * (self.least_token_s or 0)):
            return 0
        return max(between_s - (gain - 1) * token_s, waited_s)

    def _decoding_s(self, tokens: int) -> float:
        return max(0, tokens - 1) * (self.token_s or 0)

    def _begin(self, sample: SlotSample, seen: _SlotInterval, *, later: bool) -> None:
        """`later`: a task with a lower number may have caused the long batch, so this one may have come during it."""
        since_at, at = seen.since_at, seen.at
        start_at = max(since_at, at - seen.still_s - self._decoding_s(seen.tokens))
        if not self._samples:
            start_at = at
        elif seen.batch_s and seen.cause and later and not seen.tokens:
            start_at, since_at = at, start_at
        elif not (seen.cause and (seen.batch_s or sample.busy)) and not (sample.busy and self.token_s):
            start_at = (since_at + start_at) / 2
        if (last := self._running.get(sample.slot)) and (polled := last.polled):
            polled.end_at = (polled.seen_at + max(polled.seen_at, start_at)) / 2 if self._samples else polled.seen_at
            if polled.first_token_at and self.token_s:
                polled.decoded += round((polled.end_at - polled.seen_at) / self.token_s)
        request = self._running[sample.slot] = self._request_in(sample)
        request.polled = PolledRequest(start_at, min(at - since_at, max(start_at - since_at, _POLL_S)), at)
        if not self._samples and seen.tokens and not request.logged:
            request.polled.decoded_before = seen.tokens

    def _follow(self, request: WatchedRequest, sample: SlotSample, seen: _SlotInterval) -> None:
        polled, at, count = request.polled, seen.at, seen.tokens
        assert polled
        if sample.task != request.task:  # the server has restarted
            polled.end_at = polled.seen_at
            del self._running[sample.slot]
            return
        if sample.busy and count < polled.decoded:  # so the last count was stale
            polled.first_token_at, polled.decoded, polled.size = None, 0, None
        since_at = max(seen.since_at, polled.start_at)
        polled.seen_reading |= seen.cause and at - polled.start_at > SHORTEST_BATCH_S
        if count and polled.first_token_at is None:
            if seen.cause and (seen.batch_s or sample.busy):
                polled.first_token_at = at
            elif sample.busy and self.token_s:
                polled.first_token_at = max(since_at, at - seen.batch_s - self._decoding_s(count))
            else:  # nothing dates it, so its prefill gets only the time that the others lost
                polled.first_token_at = min(at, since_at + seen.still_s - seen.batch_s)
            polled.decoding_at = at
            self._uncounted.append(request)
        if sample.busy and sample.prefilled and sample.cached is not None and polled.decoded_before is None:
            polled.size = PromptSize(sample.prefilled, sample.cached, "slots")
        if not sample.busy:
            from_at, until_at = max(since_at, polled.first_token_at or 0), at - seen.batch_s * (not seen.cause)
            rest_s = self._decoding_s(count - polled.decoded) or (until_at - from_at) / 2
            polled.end_at = at if seen.cause and seen.batch_s else max(from_at, min(from_at + rest_s, until_at))
            if not count and polled.decoded and self.token_s:  # newer builds do not keep the final count
                count = polled.decoded + round((polled.end_at - from_at) / self.token_s)
            del self._running[sample.slot]
        polled.seen_at, polled.decoded = at, max(polled.decoded, count)

    def _share_out(self, counters: tuple[int, float] | None) -> None:
        """The counters grow at a request's first token. They include requests that no poll showed."""
        if counters is None:
            del self._uncounted[: -len(self._samples)]
            return
        before, self._counters = self._counters, counters
        requests, self._uncounted = self._uncounted, []
        if before is None or counters[0] <= before[0]:
            return
        weights = [each.prefill_s * caused(each, requests) + SLACK_S for each in requests]
        for request, weight in zip(requests, weights, strict=True):
            polled, share = request.polled, weight / sum(weights)
            assert polled
            polled.size = polled.size or PromptSize(max(1, round(share * (counters[0] - before[0]))), None, "metrics")
            if len(requests) > 1 or not polled.first_token_at or polled.decoded_before is not None:
                continue
            took_s, poll = counters[1] - before[1], self.polls[-1]
            if polled.start_at < self.polls[-2].at and polled.first_token_at < poll.at:  # its start is the surer end
                polled.first_token_at = min(poll.at, max(self.polls[-2].at, polled.start_at + took_s))
            else:
                polled.start_at = polled.first_token_at - took_s
