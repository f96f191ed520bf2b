"""How a client behaves: when it asks, how it reads, and when it gives up."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from slothound.scenario.base import Block, Invalid
from slothound.scenario.distributions import LengthOrZero, Time
from slothound.scenario.units import Count, Flag, Number, Period, Rate, Seconds, Share, Size, Users, number
from slothound.scenario.workload import Workload


class Timeouts(Block):
    """A program's limits. Passing one makes the request `timed_out`. Null turns one off."""

    connect: Period | None = 10
    first_token: Period | None = 600
    gap: Period | None = 600
    total: Period | None = None


class Patience(Block):
    """A person's limits, drawn for each request. Passing one makes the request `abandoned`."""

    first_token: Time | None = None
    gap: Time | None = None


class Retries(Block):
    """Asks again after a timeout, a rejection or an error."""

    max: Count = 0
    backoff: Seconds = 1
    """The wait before the first retry."""
    multiplier: Annotated[float, Field(ge=1, le=100), BeforeValidator(number)] = 2
    jitter: Share = 0.2
    """The share of each wait that is taken off at random."""


class Stage(Block):
    rate: Number
    duration: Period


class Arrivals(Block):
    """Open-loop load: requests fall due on a schedule, whether or not earlier ones have ended."""

    pattern: Literal["constant", "poisson", "bursty", "trace"] = "poisson"
    """`trace` replays the arrival times in the prompt file."""
    rate: Rate | None = None
    """Requests per second."""
    stages: list[Stage] = Field(default=[])
    """Rates that follow one another, in place of `rate`. Nothing is due after the last."""
    burst: Users = 8
    """How many requests a `bursty` pattern sends at once."""
    speed: Rate = 1
    """How much faster than recorded a `trace` is replayed."""
    max_in_flight: Users = 1000
    max_wait: Seconds = 10
    """A request that `max_in_flight` holds back for longer than this is `dropped`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pattern == "trace":
            if self.rate is not None or self.stages:
                raise Invalid("replays a trace, which takes no rate or stages. Use speed to change its pace.")
        elif self.rate is None and not self.stages:
            raise Invalid("needs a rate (requests per second), stages, or pattern: trace with a prompt file.")
        elif self.rate is not None and self.stages:
            raise Invalid("has both rate and stages. Keep one.")
        elif self.stages and not any(stage.rate for stage in self.stages):
            raise Invalid("would send nothing: every rate is 0.", "stages")
        return self


class Batch(Block):
    """A backlog that is worked off once."""

    items: Size
    fan_out: Users = 4
    overlap: Flag = False
    """Retrieve the next item while this one is generated."""


class Render(Block):
    """What showing a chunk costs. The client does not read meanwhile."""

    per_chunk: Seconds = 0
    per_1k_chars: Seconds = 0
    """Added for every 1,000 characters shown so far: a UI that redraws everything."""


class BaseClient(Block):
    weight: Rate = 1
    """Its share of the scenario's `users`."""
    users: Users | None = None
    """A fixed number of users, taken from the scenario's `users` before the rest is shared out."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    think_time: Time = 0
    workload: Workload = Field(default_factory=Workload)
    """Keys given here override the scenario's."""
    start_after: Seconds = 0
    """How long after the cell's start it begins."""
    max_requests: Size | None = None
    """Each user stops after this many."""
    patience: Patience = Field(default_factory=Patience)
    retries: Retries = Field(default_factory=Retries)
    retrieval: Time = 0
    """A delay before each request, as in RAG. The clock starts before it."""
    arrivals: Arrivals | None = None
    batch: Batch | None = None
    close: Literal["fin", "rst"] = "fin"
    """How it hangs up."""
    keep_alive: Flag = True

    @property
    def streams(self) -> bool:
        return True

    @property
    def closed_loop(self) -> bool:
        """Whether it gets a share of the scenario's users."""
        return self.arrivals is None and self.batch is None

    @property
    def replays(self) -> bool:
        """Whether it asks at the times in its prompt file."""
        return self.arrivals is not None and self.arrivals.pattern == "trace"

    @property
    def finite(self) -> bool:
        """Whether it runs out of requests by itself."""
        if self.arrivals and (self.arrivals.stages or self.arrivals.pattern == "trace"):
            return True
        return self.batch is not None or self.max_requests is not None

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.arrivals and self.batch:
            raise Invalid("cannot stand beside arrivals: a client has one schedule. Make it two clients.", "batch")
        if self.users is not None and not self.closed_loop:
            limit = "batch.fan_out" if self.batch else "arrivals.max_in_flight"
            raise Invalid(f"has no effect on this client, whose requests at once are set by {limit}.", "users")
        return self


class StreamingClient(BaseClient):
    parser: Literal["incremental", "sseclient", "join"] = "incremental"
    render: Render = Field(default_factory=Render)

    @property
    def counts_tokens(self) -> bool:
        """Whether what it does next depends on how many tokens it has read."""
        return False

    @model_validator(mode="after")
    def _check_parser(self) -> Self:
        if self.parser == "join" and self.counts_tokens:
            raise Invalid(
                "cannot be join, which sees no token until the stream ends: this client counts tokens as it reads. "
                "Use incremental or sseclient.",
                "parser",
            )
        return self


class SlowClient(StreamingClient):
    receive_buffer: Size | None = 4096
    """Bytes. With it comes a network-sized segment, or loopback's buffers would swallow any stream."""

    @property
    def counts_tokens(self) -> bool:
        return True


class FastClient(StreamingClient):
    kind: Literal["fast"]


class LazyClient(SlowClient):
    kind: Literal["lazy"]
    tokens_per_s: Rate = 5


class StalledClient(SlowClient):
    kind: Literal["stalled"]
    after_tokens: LengthOrZero = 20
    pause: Time | None = None
    """Null stalls for good."""


class AbandoningClient(StreamingClient):
    """Hangs up at whichever limit comes first. With neither, it hangs up after 20 tokens."""

    kind: Literal["abandoning"]
    after_tokens: LengthOrZero | None = None
    """0 hangs up as soon as the request is written."""
    after: Time | None = None

    @property
    def counts_tokens(self) -> bool:
        return self.after_tokens is not None or self.after is None


class BufferedClient(BaseClient):
    kind: Literal["buffered"]
    stream: Flag = False
    """Stream, and assemble the answer locally."""

    @property
    def streams(self) -> bool:
        return self.stream


Client = Annotated[
    FastClient | LazyClient | StalledClient | AbandoningClient | BufferedClient, Field(discriminator="kind")
]
