"""The five user classes. Each says only how it reads; subclass one and set `settings`, or override `read`."""

from random import Random
from time import monotonic
from typing import Any, ClassVar, Generic, TypeVar, cast

from gevent.event import Event as Signal
from locust import User, task
from locust.exception import StopUser

from slothound.clients.runtime import ClientRuntime
from slothound.clients.schedules import run_user
from slothound.clients.stream import Stream
from slothound.clients.timers import SLACK_S
from slothound.scenario.clients import (
    AbandoningClient,
    BaseClient,
    BufferedClient,
    FastClient,
    LazyClient,
    StalledClient,
)
from slothound.scenario.distributions import draw

KindSettings = TypeVar("KindSettings", bound=BaseClient)
DEFAULT_ABANDON_TOKENS = 20


class LlmUser(User, Generic[KindSettings]):
    """Acts as the client that has its class's name."""

    abstract = True
    kind: ClassVar[str]
    settings: ClassVar[dict[str, Any]] = {}
    """Under plain `locust -f`, the keys that a scenario would give this client."""
    behaviour: KindSettings

    def read(self, stream: Stream, rng: Random) -> None:
        """Deals with one response. If it returns before the response has ended, the client hangs up."""
        stream.read()

    @task
    def ask(self) -> None:
        runtime: ClientRuntime = self.environment.slothound.runtimes[type(self).__name__]
        self.behaviour = cast("KindSettings", runtime.client)
        run_user(runtime, self.read, self.environment.slothound.report_error)
        if runtime.attempt.manual:
            Signal().wait()  # Locust would replace a user that had stopped
        raise StopUser


class FastReader(LlmUser[FastClient]):
    """Reads each token as it arrives."""

    abstract = True
    kind = "fast"


class LazyReader(LlmUser[LazyClient]):
    """Takes tokens off the socket at a set rate, so that TCP's back-pressure is real."""

    abstract = True
    kind = "lazy"

    def read(self, stream: Stream, rng: Random) -> None:
        each_s, next_at, taken = 1 / self.behaviour.tokens_per_s, 0.0, 0
        while stream.read(tokens=1):
            # It keeps to its deadlines, but earns no credit while the server is the slower one.
            next_at = max(next_at, monotonic() - max(each_s, 0.01 + SLACK_S)) if taken else monotonic()
            next_at += (stream.tokens - taken) * each_s
            taken = stream.tokens
            stream.rest_until(next_at)


class StalledReader(LlmUser[StalledClient]):
    """Stops reading after some tokens, for a while or for good, and keeps the connection open: a background tab."""

    abstract = True
    kind = "stalled"

    def read(self, stream: Stream, rng: Random) -> None:
        pause = self.behaviour.pause
        if stream.read(tokens=round(draw(self.behaviour.after_tokens, rng))):
            stream.pause(None if pause is None else draw(pause, rng))
            stream.read()


class AbandoningReader(LlmUser[AbandoningClient]):
    """Reads until it has seen enough or its time is up, then hangs up."""

    abstract = True
    kind = "abandoning"

    def read(self, stream: Stream, rng: Random) -> None:
        after_tokens, after = self.behaviour.after_tokens, self.behaviour.after
        if after_tokens is None and after is None:
            after_tokens = DEFAULT_ABANDON_TOKENS
        tokens = None if after_tokens is None else round(draw(after_tokens, rng))
        if stream.read(tokens, None if after is None else draw(after, rng)):
            stream.hang_up("after_tokens" if tokens is not None and stream.tokens >= tokens else "after")


class BufferedCaller(LlmUser[BufferedClient]):
    """A program that waits for the whole answer. With `stream: true` it streams, and assembles the answer itself."""

    abstract = True
    kind = "buffered"


KINDS: dict[str, type[LlmUser[Any]]] = {
    user.kind: user for user in (FastReader, LazyReader, StalledReader, AbandoningReader, BufferedCaller)
}
