"""Whether one request on the idle server is likely to break a gate, and the cell that would prove it.

More of the workload's requests than the gate lets miss are at least as long as the one that is tried. If it misses in
every try, no load can meet the gate.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from slothound.analysis.capacity.prediction import WorkloadLengths, prefill_s, token_s
from slothound.analysis.requests.limits import RequestLimit, request_limits
from slothound.records.steps import AloneTrial, IdleSpeed
from slothound.scenario.clients import Client, SlowClient
from slothound.scenario.distributions import Lasting
from slothound.scenario.model import Scenario
from slothound.scenario.sample_counts import FIRST_TOKEN
from slothound.scenario.workload import FILE_OPTIONS

_LONGEST_TRY_S = 6  # or twice the limit; a shorter request that misses proves the same
_CHEAP_TRY_S = 5  # then there are three tries, and otherwise two
_TPOT_TOKENS = 24
_ABOUT = 1.25


class Suspect(NamedTuple):
    trial: AloneTrial
    scenario: Scenario
    times_limit: float  # as predicted


def suspect(scenario: Scenario, speed: IdleSpeed, lengths: WorkloadLengths) -> Suspect | None:
    """The first token's gate, or else the one that is furthest off. Each client that it covers must miss it.

    `lengths` leaves out the clients whose prompts may come from a cache.
    """
    found = []
    for limit in filter(None, request_limits(scenario).values()):
        for time in sorted(limit.times.keys() - {"gap"}):
            each = [_of_client(scenario, name, limit, time, speed, lengths) for name in limit.clients(scenario)]
            if all(each):
                found.append(min(filter(None, each), key=lambda one: one.times_limit))
    return max(found, key=lambda each: (each.trial.figure == "ttft", each.times_limit), default=None)


def longest_fit(speed: IdleSpeed, limit_s: float) -> tuple[int, float] | None:
    """The longest prompt that was read within the limit, unless one of about its length was read much more slowly."""

    def fits(tokens: int) -> bool:
        near = [(other, took_s) for other, took_s in speed.prefill if other <= _ABOUT * tokens]
        return all(took_s * min(1, tokens / other) < limit_s for other, took_s in near)

    return max((pair for pair in speed.prefill if fits(pair[0])), default=None)


def _of_client(
    scenario: Scenario, name: str, limit: RequestLimit, time: str, speed: IdleSpeed, lengths: WorkloadLengths
) -> Suspect | None:
    client, limit_s, gap_s = scenario.clients[name], limit.times[time], token_s(speed, 1)
    figure = "ttft" if time in FIRST_TOKEN and client.streams else "total" if time == "first_shown" else time
    if name not in lengths or not _comparable(client, figure):
        return None

    def predicted_s(pair: tuple[int, int]) -> float:
        return gap_s if figure == "tpot" else prefill_s(speed, pair[0]) + (pair[1] - 1) * gap_s

    # Only a conversation's first turn is known to be read whole.
    may_miss = math.floor(limit.allowed * client.workload.turns * len(lengths[name]))
    longest = max(_exceeded(figure, lengths[name], may_miss), key=predicted_s, default=None)
    if longest is None or predicted_s(longest) <= limit_s:
        return None
    (prompt, output), longest_s = longest, max(_LONGEST_TRY_S, 2 * limit_s)
    while prefill_s(speed, prompt) > longest_s and prompt > speed.prefill[0][0]:
        prompt = round(prompt * 0.9)
    prompt, output = prompt - prompt % 10 * (prompt > 200), min(output, max(2, math.ceil(longest_s / gap_s)))
    if prompt <= client.workload.shared_prefix_tokens:
        return None
    tries = 2 + (prefill_s(speed, prompt) + output * gap_s < _CHEAP_TRY_S)
    trial = AloneTrial(figure, limit_s, sum(each >= prompt for each, _ in lengths[name]) / len(lengths[name]))
    return Suspect(trial, _lone_cell(scenario, name, limit, prompt, output, tries), predicted_s(longest) / limit_s)


def _exceeded(figure: str, lengths: list[tuple[int, int]], may_miss: int) -> Iterator[tuple[int, int]]:
    """Prompts and outputs such that more requests than may miss have both at least as long."""
    prompts = sorted((prompt for prompt, _ in lengths), reverse=True)
    if figure == "tpot":
        yield prompts[-1], _TPOT_TOKENS
    elif figure == "ttft":
        yield from ((prompt, 1) for prompt in prompts[may_miss : may_miss + 1])
    else:
        for least in {*prompts[may_miss :: 1 + len(prompts) // 20], prompts[-1]}:
            outputs = sorted((output for prompt, output in lengths if prompt >= least), reverse=True)
            yield from ((least, output) for output in outputs[may_miss : may_miss + 1])


def _lone_cell(scenario: Scenario, name: str, limit: RequestLimit, prompt: int, output: int, tries: int) -> Scenario:
    client = scenario.clients[name]
    workload = client.workload.model_dump(exclude=set(FILE_OPTIONS))
    workload |= {"prompts": None, "prompt_tokens": prompt, "output_tokens": output, "turns": 1}
    clients = {name: {"kind": "fast" if client.streams else "buffered", "workload": workload}}
    cell = {"clients": clients, "users": None, "workload": {}, "gates": [limit.gate], "traces": 0}
    return Scenario.model_validate(scenario.model_dump() | cell | {"warmup": 0, "duration": None, "requests": tries})


def _comparable(client: Client, figure: str) -> bool:
    """Whether its requests take at least as long as those of a plain reader that asks for the same lengths."""
    workload = client.workload
    if isinstance(client, SlowClient) or (not client.streams and figure != "total") or not workload.unique:
        return False
    whole = workload.ignore_eos and client.kind != "abandoning" and not isinstance(workload.output_tokens, Lasting)
    return figure != "total" or whole
