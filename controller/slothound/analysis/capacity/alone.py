"""Whether one request on the idle server is likely to break a gate, and the cell that would prove it.

More of the workload's requests than the gate lets miss are at least as long as the one that is tried. If it misses in
every try, no load can meet the gate.
"""

import math
from typing import NamedTuple

from slothound.analysis.capacity.prediction import Lengths, prefill_s, token_s
from slothound.analysis.requests.limits import RequestLimit, request_limits
from slothound.records.steps import AloneTrial, IdleSpeed
from slothound.scenario.clients import Client, SlowClient
from slothound.scenario.distributions import Lasting
from slothound.scenario.model import Scenario
from slothound.scenario.sample_counts import FIRST_TOKEN

_LONGEST_TRY_S = 6  # or twice the limit; a shorter request that misses proves the same
_CHEAP_TRY_S = 5  # then there are three tries, and otherwise two
_TPOT_TOKENS = 24


class Suspect(NamedTuple):
    trial: AloneTrial
    scenario: Scenario
    predicted_s: float


def suspect(scenario: Scenario, speed: IdleSpeed, lengths: Lengths) -> Suspect | None:
    """The gate that is predicted to be furthest off. Where it covers several clients, each of them must miss it."""
    found = []
    for limit in filter(None, request_limits(scenario).values()):
        for time in sorted(limit.times.keys() - {"gap"}):
            each = [_of_client(scenario, name, limit, time, speed, lengths[name]) for name in limit.clients(scenario)]
            if all(each):
                found.append(min(filter(None, each), key=lambda one: one.predicted_s))
    return max(
        found, key=lambda each: (each.trial.figure == "ttft", each.predicted_s / each.trial.limit_s), default=None
    )


def _of_client(
    scenario: Scenario, name: str, limit: RequestLimit, time: str, speed: IdleSpeed, lengths: list[tuple[int, int]]
) -> Suspect | None:
    client, limit_s, gap_s = scenario.clients[name], limit.times[time], token_s(speed, 1)
    figure = "ttft" if time in FIRST_TOKEN and client.streams else "total" if time == "first_shown" else time
    if not _comparable(client, figure) or (client.workload.turns > 1 and figure != "tpot"):
        return None
    longest_s = max(_LONGEST_TRY_S, 2 * limit_s)

    def predicted_s(pair: tuple[int, int]) -> float:
        return {"ttft": prefill_s(speed, pair[0]), "tpot": gap_s}.get(figure) or prefill_s(speed, pair[0]) + pair[
            1
        ] * gap_s

    # Prompt and output must both be as long, for more requests than may miss.
    prompts = sorted({prompt for prompt, _ in lengths})
    rank, candidates = math.floor(limit.allowed * len(lengths)), []
    for least in prompts[:: 1 + len(prompts) // 20] if figure == "total" else ():
        if len(outputs := sorted((out for prompt, out in lengths if prompt >= least), reverse=True)) > rank:
            candidates.append((least, outputs[rank]))
    prompt = sorted((prompt for prompt, _ in lengths), reverse=True)[rank] if figure == "ttft" else prompts[0]
    prompt, output = max(candidates, key=predicted_s, default=(prompt, _TPOT_TOKENS if figure == "tpot" else 1))
    if predicted_s((prompt, output)) <= limit_s:
        return None
    while prefill_s(speed, prompt) > longest_s and prompt > speed.prefill[0][0]:
        prompt = round(prompt * 0.9)
    output = min(output, max(2, math.ceil(longest_s / gap_s)))
    prompt -= prompt % 10 * (prompt > 200)
    if prompt <= client.workload.shared_prefix_tokens:
        return None
    keys = {"prompts": None, "prompt_tokens": prompt, "output_tokens": output, "turns": 1}
    workload = client.workload.model_dump(exclude={"slice", "scale", "output_scale", "time_unit"}) | keys
    tries = 2 + (prefill_s(speed, prompt) + output * gap_s < _CHEAP_TRY_S)
    own = {"kind": "fast" if client.streams else "buffered", "workload": workload}
    cell = {"clients": {name: own}, "users": None, "workload": {}, "gates": [limit.gate], "traces": 0}
    cell |= {"warmup": 0, "duration": None, "requests": tries}
    longer_share = sum(each >= prompt for each, _ in lengths) / len(lengths)
    trial = AloneTrial(figure, limit_s, longer_share)
    return Suspect(trial, Scenario.model_validate(scenario.model_dump() | cell), predicted_s((prompt, output)))


def _comparable(client: Client, figure: str) -> bool:
    """Whether its requests take at least as long as those of a plain reader that asks for the same lengths."""
    workload = client.workload
    if isinstance(client, SlowClient) or (not client.streams and figure != "total") or not workload.unique:
        return False
    whole = workload.ignore_eos and client.kind != "abandoning" and not isinstance(workload.output_tokens, Lasting)
    return figure != "total" or whole
