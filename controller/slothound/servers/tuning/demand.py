"""What a scenario's workload asks of any launch: the context of its largest request, and how many run at once."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slothound.scenario.distributions import Lasting, largest
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.context_fit import generated_tokens, largest_request
from slothound.scenario.prompts.prompt_file import PromptFile
from slothound.scenario.workload import Workload
from slothound.servers.manager import ReadyServer

MOST_SLOTS = 64
_TEMPLATE_TOKENS = 32  # around each turn
_UNCOUNTED = 1.5  # tokens for a word, where the server does not count prompts for us


class WorkloadDemand(NamedTuple):
    tokens: int | None  # of the largest request. None where the workload is sized from the slot's context.
    requests: int  # that may be in flight at once
    slots: int | None  # that the scenario needs exactly
    generates: bool  # false if some client asks for embeddings or ranks, whose prompts cannot be read in parts


def workload_demand(scenario: Scenario, ready: ReadyServer, files: Mapping[str, PromptFile]) -> WorkloadDemand:
    workloads = [client.workload for client in scenario.clients.values()]
    sizes = [_largest_tokens(workload, ready, files) for workload in workloads]
    return WorkloadDemand(
        None if None in sizes else max(size or 0 for size in sizes),
        MOST_SLOTS if scenario.search else min(sum(_in_flight(scenario)), MOST_SLOTS),
        scenario.needs.slots,
        all(workload.dialect.generates for workload in workloads),
    )


def _largest_tokens(workload: Workload, ready: ReadyServer, files: Mapping[str, PromptFile]) -> int | None:
    if workload.agent:
        return workload.agent.context
    if isinstance(workload.output_tokens, Lasting):
        return None
    model = ready.facts_of(workload).model
    margin = 1 if ready.adapter.count_tokens("Hello", model) else _UNCOUNTED
    if workload.prompts_key:
        entries = files[workload.prompts_key].entries
        tokens = largest_request(entries, workload, lambda messages: ready.adapter.count_tokens(messages, model))
    else:
        tokens = generated_tokens(workload)
    if not workload.ignore_eos:  # an answer may still run to its limit
        tokens += round(largest(workload.output_length)) * workload.turns
    return math.ceil(tokens * margin) + _TEMPLATE_TOKENS * workload.turns


def _in_flight(scenario: Scenario) -> Iterator[int]:
    users = scenario.user_counts()
    for name, client in scenario.clients.items():
        agent = client.workload.agent
        yield users.get(name, MOST_SLOTS) * (1 + math.ceil(agent.side_requests if agent else 0))
