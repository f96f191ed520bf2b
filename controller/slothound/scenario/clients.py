"""How a client behaves: when it asks, how it reads, and when it gives up."""

from typing import Annotated, Literal

from pydantic import Field

from slothound.scenario.base import Block
from slothound.scenario.distributions import Length, Time
from slothound.scenario.units import Count, Period, Rate, Seconds, Size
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
    multiplier: Annotated[float, Field(ge=1)] = 2
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The share of each wait that is taken off at random."""


class Stage(Block):
    rate: Annotated[float, Field(ge=0)]
    duration: Period


class Arrivals(Block):
    """Open-loop load: requests fall due on a schedule, whether or not earlier ones have ended."""

    pattern: Literal["constant", "poisson", "bursty", "trace"] = "poisson"
    """`trace` replays the arrival times in the prompt file."""
    rate: Rate | None = None
    """Requests per second."""
    stages: list[Stage] = []
    """Rates that follow one another, in place of `rate`. Nothing is due after the last."""
    burst: Size = 8
    """How many requests a `bursty` pattern sends at once."""
    speed: Rate = 1
    """How much faster than recorded a `trace` is replayed."""
    max_in_flight: Size = 1000
    max_wait: Seconds = 10
    """A request that `max_in_flight` holds back for longer than this is `dropped`."""


class Batch(Block):
    """A backlog that is worked off once."""

    items: Size
    fan_out: Size = 4
    overlap: bool = False
    """Retrieve the next item while this one is generated."""


class Render(Block):
    """What showing a chunk costs. The client does not read meanwhile."""

    per_chunk: Seconds = 0
    per_1k_chars: Seconds = 0
    """Added for every 1,000 characters shown so far: a UI that redraws everything."""


class BaseClient(Block):
    weight: Rate = 1
    """Its share of the scenario's `users`."""
    users: Size | None = None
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
    keep_alive: bool = True

    @property
    def closed_loop(self) -> bool:
        """Whether it is played by a share of the scenario's users."""
        return self.arrivals is None and self.batch is None


class StreamingClient(BaseClient):
    parser: Literal["incremental", "sseclient", "join"] = "incremental"
    render: Render = Field(default_factory=Render)


class SlowClient(StreamingClient):
    receive_buffer: Size | None = 4096
    """Bytes. With it comes a network-sized segment, or loopback's buffers would swallow any stream."""


class FastClient(StreamingClient):
    kind: Literal["fast"]


class LazyClient(SlowClient):
    kind: Literal["lazy"]
    tokens_per_s: Rate = 5


class StalledClient(SlowClient):
    kind: Literal["stalled"]
    after_tokens: Count | Length = 20
    pause: Time | None = None
    """Null stalls for good."""


class AbandoningClient(StreamingClient):
    """Hangs up at whichever limit comes first. With neither, it hangs up after 20 tokens."""

    kind: Literal["abandoning"]
    after_tokens: Count | Length | None = None
    """0 hangs up as soon as the request is written."""
    after: Time | None = None


class BufferedClient(BaseClient):
    kind: Literal["buffered"]
    stream: bool = False
    """Stream, and assemble the answer locally."""


Client = Annotated[
    FastClient | LazyClient | StalledClient | AbandoningClient | BufferedClient, Field(discriminator="kind")
]
