"""Reads a gate as a limit on each request, which a share of them may miss. `ttft.p95 < 2s` lets 5% take longer."""

from typing import NamedTuple

from slothound.figure_table import samples_needed, split_path
from slothound.scenario.clients import Client
from slothound.scenario.gates import parse_gate
from slothound.scenario.model import Scenario
from slothound.scenario.sample_counts import REQUEST_TIMES

ERROR_SHARES = ("error_share", "rejected_share")
_ALLOWED = {"p50": 0.5, "p95": 0.05, "p99": 0.01, "max": 0.0}
_FEWEST_REQUESTS = 30


class RequestLimit(NamedTuple):
    gate: str
    client: str | None  # None: all
    figure: str  # a time such as `ttft`, `good_share`, or one of ERROR_SHARES
    allowed: float
    times: dict[str, float]  # the limits in seconds, by the name of the time

    def __hash__(self) -> int:
        return hash(self.gate)

    @property
    def samples(self) -> int:
        """The fewest on which it may pass."""
        tested = self.allowed and self.figure not in ERROR_SHARES
        return max(_FEWEST_REQUESTS, samples_needed(100 * self.allowed) if tested else 0)

    def clients(self, scenario: Scenario) -> dict[str, Client]:
        return {name: each for name, each in scenario.clients.items() if self.client in (None, name)}


def request_limits(scenario: Scenario) -> dict[str, RequestLimit | None]:
    """By the text of each gate that applies. None for one that says nothing of single requests."""
    limits: dict[str, RequestLimit | None] = {}
    for gate in map(parse_gate, scenario.gates):
        client, figure = split_path(".".join(gate.path))
        if client is not None and client not in scenario.clients:
            continue
        (time, _, statistic), limits[gate.text] = figure.partition("."), None
        if isinstance(limit := gate.value, str):
            continue
        upper = gate.op[0] == "<" or (gate.op, limit) == ("==", 0)
        if upper and limit > 0 and ((time in REQUEST_TIMES and statistic in _ALLOWED) or figure == "gap.max"):
            limits[gate.text] = RequestLimit(gate.text, client, time, _ALLOWED[statistic], {time: limit})
        elif upper and figure in ERROR_SHARES and limit < 1:
            limits[gate.text] = RequestLimit(gate.text, client, figure, limit, {})
        elif gate.op[0] == ">" and figure == "good_share" and 0 < limit <= 1:
            targets = scenario.targets.model_dump(exclude_none=True)
            limits[gate.text] = RequestLimit(gate.text, client, figure, round(1 - limit, 9), targets)
    return limits
