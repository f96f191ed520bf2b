"""Predicts the knee from the idle server's speed, with a queue in virtual time. It only chooses what to measure.

The model has slots, a time per token that grows with the requests that decode together, and prefills that either run
side by side or take the whole server. It knows nothing of caches, timeouts, retries or slow readers.
"""

import heapq
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from slothound.analysis.capacity.boundary import Aim, points, value_at
from slothound.analysis.requests.limits import request_limits
from slothound.records.steps import IdleSpeed
from slothound.scenario.distributions import Lasting, draw
from slothound.scenario.model import Scenario, Search
from slothound.scenario.sample_counts import FIRST_TOKEN
from slothound.scenario.start_times import arrival_times

_REQUESTS = 10_000
_MOST_USERS = 5000
_SURE, _PASSES, _FAILS = 0.1, 0.5, 4.5  # times the odds of a miss that a gate allows
_RARE = 0.005  # stands for a gate that allows none
_QUEUED = 0.25  # where no gate is on a time, the knee is where this share waits for a slot
_CLOSE_ENOUGH = 0.35  # a short step is off by nearly so much from luck alone

WorkloadLengths = Mapping[str, list[tuple[int, int]]]  # by client: the prompt and output tokens of some of its requests


class _Served(NamedTuple):
    client: str
    queue: float
    ttft: float
    tpot: float
    total: float


def is_load(key: str) -> bool:
    """Whether a searched key changes how many requests come, and neither what they are nor the server."""
    return key == "users" or (key.startswith("clients.") and key.split(".")[2:] in (["users"], ["arrivals", "rate"]))


def prefill_s(speed: IdleSpeed, tokens: float) -> float:
    """Beyond the longest prompt that was measured, in proportion."""
    lengths, times_s = zip(*speed.prefill, strict=True)
    return float(np.interp(tokens, lengths, times_s) * max(1, tokens / lengths[-1]))


def token_s(speed: IdleSpeed, together: int) -> float:
    """Beyond the most that were measured together, the server makes no more tokens a second."""
    sizes, times_s = zip(*speed.decode, strict=True)
    return float(np.interp(together, sizes, times_s) * max(1, together / sizes[-1]))


class QueueModel:
    def __init__(self, search: Search, scenario: Scenario, speed: IdleSpeed, lengths: WorkloadLengths) -> None:
        speed = replace(speed, prefill=speed.server_prefill or speed.prefill)
        self._search, self._scenario, self._speed = search, scenario, speed
        self._work = {
            name: [(prefill_s(speed, prompt), self._output(name, output)) for prompt, output in pairs]
            for name, pairs in lengths.items()
        }
        self._token_s = cache(lambda together: token_s(speed, together))
        self._served = cache(self._simulate)
        self._slowness = 1.0

    def aim(self, *, hurried: bool = False) -> Aim:
        """`hurried` aims for a pass that takes few requests to show."""
        passes, knee, fails = map(self._first_above, (_SURE if hurried else _PASSES, 1, _FAILS))
        return Aim(*(value_at(self._search, index) for index in (passes - 1, knee - 1, fails)))

    def request_s(self, value: float) -> float:
        """The mean, from start to end."""
        return fmean(each.total for each in self._served(value, self._slowness)[0])

    def requests_per_s(self, value: float) -> float:
        return self._served(value, self._slowness)[1]

    def correct(self, value: float, request_s: float) -> None:
        """Slows the model down, or speeds it up, if a step's mean request was far from its own."""
        if abs(math.log(request_s / self.request_s(value))) > _CLOSE_ENOUGH:
            for _ in range(3):
                self._slowness *= (request_s / self.request_s(value)) ** 0.6

    def _first_above(self, level: float) -> int:
        """The lowest point of the grid with so many misses. It doubles first, since a great load is slow to model."""

        def above(index: int) -> bool:
            return self._misses(value_at(self._search, index)) > level

        end, low, high = points(self._search), 0, 1
        while high < end and not above(high):
            low, high = high, 2 * high
        return bisect_left(range(end), True, low, min(high, end), key=above)

    def _misses(self, value: float) -> float:
        """As a multiple of what the worst gate allows."""
        if value > _MOST_USERS and self._search.key.endswith("users"):
            return math.inf
        served, worst = self._served(value, self._slowness)[0], []
        for limit in filter(None, request_limits(self._scenario).values()):
            times = {"ttft" if name in FIRST_TOKEN else name: limit_s for name, limit_s in limit.times.items()}
            times.pop("gap", None)
            if times and (own := [each for each in served if limit.client in (None, each.client)]):
                missed = fmean(any(getattr(each, name) > limit_s for name, limit_s in times.items()) for each in own)
                # Half of a median's samples may miss, so its shares are compared as odds.
                worst.append(missed / max(1 - missed, 1e-9) * (1 - limit.allowed) / (limit.allowed or _RARE))
        return max(worst, default=fmean(each.queue > 0 for each in served) / _QUEUED)

    def _output(self, name: str, tokens: int) -> float:
        asked = self._scenario.clients[name].workload.output_tokens
        return asked.lasting / token_s(self._speed, 1) if isinstance(asked, Lasting) else tokens

    def _load(self, value: float, rng: Random) -> tuple[dict[str, int], Iterator[tuple[float, str]]]:
        """The users of each closed loop, and all the arrivals in order."""
        scenario, (block, *inside) = self._scenario, self._search.key.split(".")
        clients = dict(scenario.clients)
        if block == "clients":
            client = clients[inside[0]]
            rate = client.arrivals and client.arrivals.model_copy(update={"rate": value})
            clients[inside[0]] = client.model_copy(update={"arrivals": rate} if rate else {"users": int(value)})
        users = int(value) if block == "users" else scenario.users
        counts = scenario.model_copy(update={"clients": clients, "users": users}).user_counts()
        schedules = [
            zip(arrival_times(client.arrivals, [], rng), iter(name.__str__, None), strict=False)
            for name, client in clients.items()
            if client.arrivals
        ]
        return counts, heapq.merge(*schedules)

    def _simulate(self, value: float, slowness: float) -> tuple[list[_Served], float]:
        rng, clients, speed = Random(0), self._scenario.clients, self._speed
        users, arrivals = self._load(value, rng)
        due = [(draw(clients[name].think_time, rng), name) for name, count_ in users.items() for _ in range(count_)]
        due += islice(arrivals, 1)
        heapq.heapify(due)
        waiting: deque[tuple[float, str]] = deque()
        reading: list[tuple[float, str, float, float, float]] = []  # ends at, client, due at, began at, output
        decoding: list[tuple[float, str, float, float, float, float]] = []  # its last token's number, ...
        served: list[_Served] = []
        now = tokens = read_until = 0.0  # `tokens` counts those that every decoding request gets
        skipped, free = 2 * sum(users.values()), speed.slots or math.inf
        for _ in range(3 * (_REQUESTS + 4 * skipped)):  # each request falls due, gets its first token, and ends
            gap_s = self._token_s(len(decoding)) * slowness
            flowing = decoding and not (reading and speed.prefills_block)
            ends_at = now + (decoding[0][0] - tokens) * gap_s if flowing else math.inf
            at = min(ends_at, due[0][0] if due else math.inf, reading[0][0] if reading else math.inf)
            tokens, now = tokens + (at - now) / gap_s * bool(flowing), at
            if at == ends_at:
                _, name, due_at, began_at, first_at, output = heapq.heappop(decoding)
                tpot_s, free = (now - first_at) / max(1, output - 1), free + 1
                served.append(_Served(name, began_at - due_at, first_at - due_at, tpot_s, now - due_at))
                if name in users:
                    heapq.heappush(due, (now + draw(clients[name].think_time, rng), name))
            elif reading and at == reading[0][0]:
                _, name, due_at, began_at, output = heapq.heappop(reading)
                heapq.heappush(decoding, (tokens + output - 1, name, due_at, began_at, now, output))
            else:
                waiting.append(heapq.heappop(due))
                if waiting[-1][1] not in users:
                    heapq.heappush(due, next(arrivals))
            while waiting and free:
                (due_at, name), free = waiting.popleft(), free - 1
                read_s, output = rng.choice(self._work[name])
                read_until = (max(now, read_until) if speed.prefills_block else now) + read_s * slowness
                heapq.heappush(reading, (read_until, name, due_at, now, output))
        served = served[skipped:] or [_Served(name, now, now, now, now) for name in clients]  # hopelessly overloaded
        return served, (skipped + len(served)) / now
