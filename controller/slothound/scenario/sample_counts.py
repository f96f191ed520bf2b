"""Whether a cell can give a percentile gate enough samples, judged before any load.

Every estimate is an upper bound, so a warning that there are too few is never a false alarm (chance apart).
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from slothound.figure_table import samples_needed
from slothound.scenario.clients import Arrivals, Client, LazyClient, StalledClient
from slothound.scenario.distributions import typical
from slothound.scenario.gates import Gate
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptFile, requests_of

FIRST_TOKEN = ("ttft", "first_answer", "first_shown")
REQUEST_TIMES = (*FIRST_TOKEN, "tpot", "total")
# A closed-loop client that must turn requests around faster than this deserves a warning.
_SAFE_REQUEST_S = 60.0


class SampleShortfall(NamedTuple):
    needed: int
    at_most: int | None = None
    """The samples that the cell can give over all its repeats, however fast the server."""
    request_s: float | None = None
    """Or: how long a request may take on average, for the cell to give enough."""


def _arrivals(arrivals: Arrivals, start_s: float, end_s: float, trace: PromptFile | None) -> float:
    """How many fall due between two times on the client's own clock."""
    if arrivals.pattern == "trace":
        entries = requests_of(trace.entries if trace else [])
        return sum(start_s <= (entry.at_s or 0) / arrivals.speed < end_s for entry in entries)
    due, at_s = 0.0, 0.0
    for rate, length_s in [(each.rate, each.duration) for each in arrivals.stages] or [(arrivals.rate or 0, math.inf)]:
        due += rate * max(0, min(at_s + length_s, end_s) - max(at_s, start_s))
        at_s += length_s
    return due


def _pacing_s(client: Client) -> float:
    """How long the client's own reading makes a request last, at least."""
    limit_s = client.timeouts.total or math.inf
    if isinstance(client, LazyClient) and client.workload.ignore_eos and not client.workload.prompts:
        return min(limit_s, typical(client.workload.output_length) / client.tokens_per_s)
    if isinstance(client, StalledClient):
        return min(limit_s, math.inf if client.pause is None else typical(client.pause))
    return 0


def _rounds(open_s: float, cycle_s: float) -> float:
    """How many requests one user can start."""
    if math.isinf(cycle_s):
        return 1
    return -(-open_s // cycle_s) if cycle_s and math.isfinite(open_s) else math.inf


def shortfall(gate: Gate, scenario: Scenario, traces: Mapping[str, PromptFile]) -> SampleShortfall | None:
    """None where the gate is not on a percentile over requests, or will have its samples."""
    percentile = re.fullmatch(r"p(\d\d)", gate.path[-1])
    if not percentile or gate.path[-2] == "gap":  # each chunk gives a gap
        return None
    open_ended = scenario.search and scenario.steady() and not (scenario.duration or scenario.requests)
    if open_ended and gate.path[-2] in REQUEST_TIMES:  # each step runs until it has them
        return None
    names = gate.path[1:2] if gate.path[0] == "clients" else tuple(scenario.clients)
    clients = {name: scenario.clients[name] for name in names if name in scenario.clients}
    needed, users = samples_needed(float(percentile[1])), scenario.user_counts()
    per_repeat = needed / scenario.repeats
    end_s = scenario.warmup + (scenario.window_s() or math.inf)
    scheduled, looped, budgets_s = 0.0, 0.0, []
    for name, client in clients.items():
        open_s = max(0, end_s - max(scenario.warmup, client.start_after))
        attempts = 1 + client.retries.max
        if client.batch:
            scheduled += client.batch.items * attempts
        elif client.arrivals:
            times_s = (scenario.warmup - client.start_after, end_s - client.start_after)
            due = _arrivals(client.arrivals, *times_s, traces.get(client.workload.prompts_key or ""))
            scheduled += min(due, client.max_requests or math.inf) * attempts
        elif open_s:
            waits_s = typical(client.think_time) + typical(client.retrieval)
            rounds = _rounds(open_s, waits_s + _pacing_s(client))
            looped += users[name] * min(rounds, client.max_requests or math.inf) * attempts
            budgets_s.append((users[name] * open_s, waits_s))
    at_most = min(scheduled + looped, scenario.requests or math.inf)
    if at_most < per_repeat:
        return SampleShortfall(needed, at_most=int(at_most * scenario.repeats)) if clients else None
    if scheduled >= per_repeat or not budgets_s or math.isinf(end_s):
        return None
    cycle_s = sum(user_s for user_s, _ in budgets_s) / (per_repeat - scheduled)
    request_s = max(0, cycle_s - min(waits_s for _, waits_s in budgets_s))
    return SampleShortfall(needed, request_s=request_s) if request_s < _SAFE_REQUEST_S else None
