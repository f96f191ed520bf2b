"""The one owner of every poll of the server.

Polling too often can itself keep a server from noticing a hang-up. So after each answer the sampler stays silent for
the adapter's interval: at random within it, since a fixed period would alias with periodic clients.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from time import monotonic

import gevent

from slothound import clock
from slothound.records.types import Poll
from slothound.servers.poller import Poller, PollResult

_SETTLE_S = 0.03  # a closed stream frees its slot within a few tokens
_LOADED_TIMEOUT_FACTOR = 4  # under load, the answer that ends a long batch is the evidence of it
_UNANSWERED = "no answer to /slots before the load stopped"


def shared_poll_at(answered_at: float, interval_s: tuple[float, float]) -> float:
    """When a watch polls next.

    Two that kept times of their own would fill each other's silence. So all keep to moments that follow from the clock
    alone, and any number of them, on any machines whose clocks agree, leave the server as long a silence as one does.
    Where the next such moment is too far off, as after a slow answer, the least silence brings it nearer.
    """
    least_s, most_s = interval_s
    earliest_at, step_s, spread_s = answered_at + least_s, least_s + 0.8 * (most_s - least_s), 0.4 * (most_s - least_s)
    moments = (step * step_s + spread_s * random.Random(step).random() for step in count(int(earliest_at // step_s)))
    shared_at = next(at for at in moments if at >= earliest_at)
    return shared_at if shared_at <= answered_at + most_s + 2 * spread_s else earliest_at


@dataclass
class Sampler:
    poller: Poller
    timeout_s: float
    ask_server: bool = True  # otherwise a poll holds only the use of this machine's memory and cores
    silence_s: tuple[float, float] | None = None  # in place of the safe interval, for experiments on polling itself
    key: tuple[int, int] = (0, 0)  # the cell and attempt that the polls belong to
    on_result: Callable[[PollResult], None] = lambda result: None
    last: PollResult | None = None
    failure: str | None = None  # the error of the first poll that failed
    _asked_at: float | None = None
    _loop: "gevent.Greenlet[[], None] | None" = None
    _under_way: "gevent.Greenlet[..., PollResult] | None" = None

    @property
    def sees_server(self) -> bool:
        return self.ask_server and self.poller.sees_server

    def poll(self, timeout_s: float | None = None) -> PollResult:
        self._asked_at = clock.now()
        return self._record(self._ask(timeout_s or self.timeout_s))

    def _ask(self, timeout_s: float) -> PollResult:
        return self.poller.poll(*self.key, timeout_s, ask_server=self.ask_server)

    def _record(self, result: PollResult) -> PollResult:
        self._asked_at, self.last, self.failure = None, result, self.failure or result.poll.error
        self.on_result(result)
        return result

    def start(self) -> None:
        self._loop = gevent.spawn(self._sample)

    def _sample(self) -> None:
        while True:
            gevent.sleep(random.uniform(*(self.silence_s or self.poller.interval_s)))
            self._asked_at = clock.now()
            self._under_way = gevent.spawn(self._ask, _LOADED_TIMEOUT_FACTOR * self.timeout_s)
            result, self._under_way = self._under_way.get(), None
            self._record(result)

    def stop(self) -> None:
        """A poll that is under way goes on, for `wait_until` to collect."""
        if self._loop is not None:
            self._loop.kill()
        if self._asked_at is not None and clock.now() - self._asked_at > self.poller.interval_s[0]:
            self._record_silence(_UNANSWERED)

    def _record_silence(self, error: str) -> PollResult:
        times = round(self._asked_at or clock.now(), 6), round(clock.now(), 6)
        return self._record(PollResult(Poll(*self.key, *times, error), [], silent=True))

    def wait_until(self, settled: Callable[[PollResult], bool], limit_s: float) -> bool:
        """With no load on. One early poll costs a closed request one more second at most; later ones keep the rule."""
        deadline = monotonic() + limit_s
        if self._under_way is not None and (unanswered := self._collect(self._under_way)):
            return settled(unanswered)
        gevent.sleep(_SETTLE_S)
        while not settled(self.poll()):
            if monotonic() >= deadline:
                return False
            gevent.sleep(random.uniform(*self.poller.interval_s))
        return True

    def _collect(self, under_way: "gevent.Greenlet[..., PollResult]") -> PollResult | None:
        """Takes the answer to the poll that was under way when the load stopped. Returns a failed one if none comes."""
        self._under_way, self._asked_at = None, clock.now()
        under_way.join(self.timeout_s)
        if under_way.value is None:
            under_way.kill()
            return self._record_silence(f"no answer to /slots in {self.timeout_s:g} s")
        self.failure = None if self.failure == _UNANSWERED else self.failure
        self._record(under_way.value)
        return None
