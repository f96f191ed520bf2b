"""One cell of a scenario, with every default filled in."""

from typing import Annotated, Literal

from pydantic import Field

from slothound.scenario.base import Block
from slothound.scenario.clients import Client
from slothound.scenario.target import Needs, Proxy, Server, Simulator
from slothound.scenario.units import Count, Period, Seconds, Size
from slothound.scenario.workload import Workload

ClientName = Annotated[str, Field(pattern=r"^\w[\w-]{0,39}$")]
DEFAULT_DURATION_S = 30.0


class Targets(Block):
    """A request counts as good when it completed within all of these."""

    ttft: Period | None = None
    tpot: Period | None = None
    """Time per output token."""
    gap: Period | None = None
    """The longest wait between two chunks."""
    total: Period | None = None


class Price(Block):
    """Per million tokens."""

    prompt: Annotated[float, Field(ge=0)] = 0
    output: Annotated[float, Field(ge=0)] = 0
    currency: str = "$"


class Search(Block):
    """Finds the largest value of one key at which the gates pass."""

    key: str = "users"
    min: Annotated[float, Field(gt=0)] = 1
    max: Annotated[float, Field(gt=0)] = 64
    step: Annotated[float, Field(gt=0)] = 1
    """The resolution of the answer."""


class Scenario(Block):
    name: str = "scenario"
    description: str = ""
    seed: int | None = None
    """Makes lengths, times and arrivals reproducible. By default one is drawn and recorded."""
    needs: Needs = Field(default_factory=Needs)
    server: Server = Field(default_factory=Server)
    simulator: Simulator = Field(default_factory=Simulator)
    proxy: Proxy | None = None
    workload: Workload = Field(default_factory=Workload)
    users: Size | None = None
    """Closed-loop users, shared out by weight. By default, one for each client."""
    clients: Annotated[dict[ClientName, Client], Field(min_length=1)]
    """After validation each client's `workload` is whole: its own keys over the scenario's."""
    warmup: Seconds = 0
    duration: Period | None = None
    """The measured window. With neither this nor `requests`: until every client is done, or 30 s if one never is."""
    requests: Size | None = None
    drain: Seconds = 60
    """How long the load stays on after the window, at most, for the requests that overlap it."""
    grace: Seconds = 2
    """How long a slot may stay busy for nobody before that counts as leaked."""
    stall: Period = 1
    """A gap between chunks that is longer than this is a stall."""
    slots: Literal["sample", "ignore"] = "sample"
    """`ignore` never polls the server."""
    traces: Count = 3
    """How many measured requests of each client are traced event by event."""
    targets: Targets = Field(default_factory=Targets)
    price: Price | None = None
    repeats: Size = 1
    search: Search | None = None
    gates: list[str] = []

    def user_counts(self) -> dict[str, int]:
        """The users of each closed-loop client, at least one each."""
        raise NotImplementedError

    def window_s(self) -> float | None:
        """The measured window's length, or None where it ends with the last request."""
        raise NotImplementedError
