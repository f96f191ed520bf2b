"""One cell of a scenario, with every default filled in."""

from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from slothound.scenario.agent import agent_conflict
from slothound.scenario.base import Block, Invalid
from slothound.scenario.clients import Client
from slothound.scenario.distributions import typical
from slothound.scenario.endpoint_checks import check_endpoints
from slothound.scenario.target import Needs, Proxy, Server, Simulator
from slothound.scenario.units import Amount, Count, Flag, Number, Period, Seconds, Size, Text, Users, number, share
from slothound.scenario.workload import FILE_OPTIONS, Workload

ClientName = Annotated[str, Field(pattern=r"^\w[\w-]{0,39}$")]
DEFAULT_DURATION_S = 30.0
GRACE_S = 2  # a healthy server checks its sockets once a second
STALL_S = 1
MAX_CLIENTS = 100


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

    prompt: Number = 0
    output: Number = 0
    currency: str = "$"


class Search(Block):
    """Finds the largest value of one key at which the gates pass."""

    key: str = "users"
    min: Amount = 1
    max: Amount = 64
    step: Amount = 1
    """The resolution of the answer."""
    tolerance: Annotated[float, Field(ge=0.01, le=0.2), BeforeValidator(share)] = 0.1
    """How close is close enough, where a gate breaks little by little. Half of it takes four times the requests."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise Invalid(f"({self.min:g}) must be below search.max ({self.max:g}).", "min")
        return self


class Scenario(Block):
    name: Text = "scenario"
    description: Text = ""
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] | None = None
    """Makes lengths, times and arrivals reproducible. By default one is drawn and recorded."""
    needs: Needs = Field(default_factory=Needs)
    server: Server = Field(default_factory=Server)
    simulator: Simulator = Field(default_factory=Simulator)
    proxy: Proxy | None = None
    workload: Workload = Field(default_factory=Workload)
    users: Users | None = None
    """Closed-loop users, shared out by weight. By default, one for each client."""
    clients: Annotated[dict[ClientName, Client], Field(min_length=1, max_length=MAX_CLIENTS)]
    """Name -> behaviour. Once validated, each client's `workload` is whole: its own keys over the scenario's."""
    warmup: Seconds = 0
    duration: Period | None = None
    """The measured window. With neither this nor `requests`: until every client is done, or 30 s if one never is."""
    requests: Size | None = None
    drain: Seconds = 60
    """How long the load stays on after the window, at most, for the requests that overlap it."""
    grace: Seconds = GRACE_S
    """How long a slot may stay busy for nobody before that counts as leaked."""
    stall: Period = STALL_S
    """A gap between chunks that is longer than this is a stall."""
    slots: Literal["sample", "ignore"] = "sample"
    """`ignore` never polls the server."""
    probe_hang_ups: Flag = True
    """Where the server shows no slots, try each client's kind of hang-up on its own after the cell."""
    traces: Count = 3
    """How many measured requests of each client are traced event by event."""
    targets: Targets = Field(default_factory=Targets)
    price: Price | None = None
    repeats: Annotated[int, Field(ge=1, le=1000), BeforeValidator(number)] = 1
    search: Search | None = None
    gates: list[str] = Field(default=[])

    @field_validator("clients", mode="before")
    @classmethod
    def _skip_removed_clients(cls, clients: Any) -> Any:
        if not isinstance(clients, dict):
            return clients
        return {name: client for name, client in clients.items() if client is not None}

    @field_validator("clients")
    @classmethod
    def _inherit_workload(cls, clients: dict[str, Client], info: ValidationInfo) -> dict[str, Client]:
        shared = info.data.get("workload") or Workload()
        return {
            name: each.model_copy(update={"workload": each.workload.over(shared)}) for name, each in clients.items()
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.duration is not None and self.requests is not None:
            raise Invalid("cannot stand beside duration: a cell ends by time or by count. Keep one.", "requests")
        for name, client in self.clients.items():
            self._check_workload(name, client)
        check_endpoints(self.clients)
        self.user_counts()
        return self

    def _check_workload(self, name: str, client: Client) -> None:
        workload = client.workload
        if client.replays and not workload.prompts:
            text = "is trace, which needs a file with arrival times in workload.prompts."
            raise Invalid(text, "clients", name, "arrivals", "pattern")
        if workload.agent and (conflict := agent_conflict(workload.model_dump(), workload.dialect.generates)):
            raise Invalid(conflict, "clients", name, "workload", "agent")
        options = workload.model_dump(include=set(FILE_OPTIONS), exclude_defaults=True)
        if options and not any(each.workload.prompts for each in self.clients.values()):
            raise Invalid("applies to a file in workload.prompts, and there is none.", "workload", next(iter(options)))
        prefix = workload.shared_prefix_tokens
        if prefix and not workload.prompts and prefix >= (prompt := typical(workload.prompt_tokens)):
            owner = () if prefix == self.workload.shared_prefix_tokens else ("clients", name)
            text = f"({prefix}) is a part of {name}'s prompt_tokens ({prompt:.0f}), so it must be smaller."
            raise Invalid(text, *owner, "workload", "shared_prefix_tokens")

    def user_counts(self) -> dict[str, int]:
        """The users of each closed-loop client, at least one each."""
        closed = {name: client for name, client in self.clients.items() if client.closed_loop}
        least = {name: client.users or 1 for name, client in closed.items()}
        if self.users is None or not closed:
            return least
        weights = {name: client.weight for name, client in closed.items() if client.users is None}
        needed = sum(least.values())
        listed = ", ".join(f"{name} {count}" for name, count in least.items())
        if self.users < needed:
            text = f"is {self.users}, but the clients need at least {needed} ({listed}). Raise it, or remove a client."
            raise Invalid(text, "users")
        if self.users > needed and not weights:
            raise Invalid(f"is {self.users}, but every client has its own number ({listed}). Remove it.", "users")
        return least | _share_out(self.users - needed + len(weights), weights)

    def steady(self) -> bool:
        """Whether the start of its window stands for the rest, so that a search may end it early."""
        return not any(
            client.finite or client.workload.agent or client.kind == "stalled" or client.start_after > self.warmup
            for client in self.clients.values()
        )

    def window_s(self) -> float | None:
        """The measured window's length, or None where it ends with the last request."""
        if self.duration is not None:
            return self.duration
        if self.requests is not None or all(client.finite for client in self.clients.values()):
            return None
        return DEFAULT_DURATION_S


def _share_out(users: int, weights: dict[str, float]) -> dict[str, int]:
    """By largest remainders, ties to the first named. Whoever would get none gets one, and the rest is shared anew."""
    exact = {name: Fraction(str(weight)) for name, weight in weights.items()}
    total = sum(exact.values())
    quotas = {name: users * weight / total for name, weight in exact.items()}
    counts = {name: int(quota) for name, quota in quotas.items()}
    for name in sorted(quotas, key=lambda name: counts[name] - quotas[name])[: users - sum(counts.values())]:
        counts[name] += 1
    left_out = {name: 1 for name, count in counts.items() if not count}
    if not left_out:
        return counts
    return left_out | _share_out(users - len(left_out), {name: weights[name] for name in counts if counts[name]})
