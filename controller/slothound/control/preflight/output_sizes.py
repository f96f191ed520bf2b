"""Turns each `{lasting: T}` into a number of tokens, from the server's measured speed."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from msgspec.structs import replace

from slothound.control.preflight.agent_sizes import AgentPreflight
from slothound.control.preflight.prompts import PromptPreflight
from slothound.errors import CannotMeasure
from slothound.protocol.dialects.base import Dialect
from slothound.protocol.errors import ProtocolError
from slothound.records.types import Attempt, ServerFacts
from slothound.records.worker_messages import AgentSizes
from slothound.scenario.distributions import Lasting
from slothound.scenario.model import Scenario
from slothound.scenario.units import MAX_TOKENS
from slothound.servers.control_client import NoAnswer, Reply
from slothound.servers.field_preflight import id_fields, small_request
from slothound.servers.manager import ReadyServer

_MOST_MEASURED_TOKENS = 2048
_FIRST_TOKENS = 8
_AIM_S, _ENOUGH_S = 1.0, 0.6
_MOST_GROWTH = 16
_AGENT_OUTPUT_SHARE = 0.04  # of its context, which must hold four answers besides all else


def _target(server: Mapping[str, Any]) -> tuple[str | None, ...]:
    """Launch flags are no part of it: cells that sweep them must get the same load."""
    return server["url"], server["model"], server["hf"]


def _with_workload(scenario: Scenario, name: str, **keys: object) -> Scenario:
    client = scenario.clients[name]
    changed = client.model_copy(update={"workload": client.workload.model_copy(update=keys)})
    return scenario.model_copy(update={"clients": scenario.clients | {name: changed}})


class _Speeds(NamedTuple):
    """Tokens a second, by the model that a client names, which is empty for none."""

    output: dict[str, float]
    prompt: dict[str, float]


class OutputSizes:
    def __init__(self, prompt_preflight: PromptPreflight, note: Callable[[str], None]) -> None:
        self._prompt_preflight, self._note = prompt_preflight, note
        self._agents = AgentPreflight(prompt_preflight, note)
        self._speeds: defaultdict[tuple[str | None, ...], _Speeds] = defaultdict(lambda: _Speeds({}, {}))

    def learn(self, attempt: Attempt) -> None:
        """Keeps the speeds that a run measured before it was resumed."""
        speeds = self._speeds[_target(attempt.scenario["server"])]
        speeds.output.update(attempt.server.tokens_per_s)
        speeds.prompt.update(attempt.server.prompt_tokens_per_s)

    def _speeds_of(self, scenario: Scenario) -> _Speeds:
        return self._speeds[_target(scenario.server.model_dump())]

    def with_speeds(self, facts: ServerFacts, scenario: Scenario) -> ServerFacts:
        speeds = self._speeds_of(scenario)
        return replace(facts, tokens_per_s=dict(speeds.output), prompt_tokens_per_s=dict(speeds.prompt))

    def check_agents(self, scenarios: list[Scenario], ready: ReadyServer) -> None:
        """Refuses, before any load, an agent that the first cell's server cannot take at any speed."""
        for scenario in scenarios:
            for name, client in scenario.clients.items():
                if client.workload.agent and scenario.server == scenarios[0].server:
                    self._agents.sizer(scenario, name, ready).sizes(prompt_tokens_per_s=0)

    def measure(self, scenario: Scenario, ready: ReadyServer) -> bool:
        """Whether it had to send anything."""
        speeds, sent = self._speeds_of(scenario), False
        for name, client in scenario.clients.items():
            model, agent = client.workload.named_model or "", client.workload.agent
            if isinstance(client.workload.output_tokens, Lasting) and model not in speeds.output:
                speeds.output[model], sent = float(f"{self._measure(scenario, name, ready):.3g}"), True
            if agent and isinstance(agent.system_tokens, Lasting) and model not in speeds.prompt:
                sizer = self._agents.sizer(scenario, name, ready)
                speed = sizer.probe.prompt_tokens_per_s(agent.system_tokens.lasting, sizer.most_lasting_tokens)
                speeds.prompt[model], sent = float(f"{speed:.3g}"), True
        return sent

    def _room(self, scenario: Scenario, name: str, ready: ReadyServer) -> int | None:
        if scenario.clients[name].workload.agent:
            return int(_AGENT_OUTPUT_SHARE * self._agents.context(scenario, name, ready))
        return self._prompt_preflight.output_room(scenario, name, ready)

    def _measure(self, scenario: Scenario, name: str, ready: ReadyServer) -> float:
        client = scenario.clients[name]
        workload = client.workload
        without = self._prompt_preflight.fields.omissions(scenario, ready).by_client[name] + id_fields(workload)

        def ask(tokens: int) -> Reply:
            model = ready.model_of(workload)
            return small_request(ready.front, workload, model, without, stream=client.streams, tokens=tokens)

        room = self._room(scenario, name, ready)
        most_tokens = _MOST_MEASURED_TOKENS if room is None else min(room, _MOST_MEASURED_TOKENS)
        return measure_tokens_per_s(ask, workload.dialect, most_tokens)

    def sized(self, scenario: Scenario, ready: ReadyServer) -> tuple[Scenario, dict[str, AgentSizes]]:
        """With plain numbers in each client's workload. Call `measure` first."""
        agents = {}
        for name, client in scenario.clients.items():
            if isinstance(lasting := client.workload.output_tokens, Lasting):
                scenario = _with_workload(scenario, name, output_tokens=self._tokens(scenario, name, lasting, ready))
            if agent := client.workload.agent:
                speed = self._speeds_of(scenario).prompt.get(client.workload.named_model or "", 0)
                agents[name] = sizes = self._agents.sizes(scenario, name, ready, speed)
                found = {"system_tokens": sizes.system_tokens, "tools": sizes.tools, "native_tools": sizes.native_tools}
                scenario = _with_workload(scenario, name, agent=agent.model_copy(update=found))
        return scenario, agents

    def _tokens(self, scenario: Scenario, name: str, output: Lasting, ready: ReadyServer) -> int:
        speed = self._speeds_of(scenario).output[scenario.clients[name].workload.named_model or ""]
        wanted = int(float(f"{speed * output.lasting:.2g}"))
        room = self._room(scenario, name, ready)
        tokens = max(min(wanted, MAX_TOKENS if room is None else room), output.LEAST_TOKENS)
        cut = f"; no more fit a slot's context, though it should last {output.lasting:g} s" * (tokens < wanted / 2)
        self._note(
            f"{name} asks for {tokens:,} output tokens, which take about {round(tokens / speed, 1):g} s at the "
            f"{speed:,g} tokens/s of one request alone{cut}"
        )
        return tokens


def measure_tokens_per_s(ask: Callable[[int], Reply], dialect: Dialect, most_tokens: int) -> float:
    """Of one request alone. `ask` requests so many tokens, and each request runs to its own end.

    What counts is the time beyond that of a one-token answer, which holds also where a proxy buffers the stream.
    """
    base_s = min(_timed(ask, dialect, 1)[1] for _ in range(2))  # the first may load the model
    asked = _FIRST_TOKENS
    while True:
        tokens, took_s = _timed(ask, dialect, asked)
        speed = max(tokens - 1, 1) / max(took_s - base_s, 1e-3)
        if took_s - base_s >= _ENOUGH_S or tokens < asked / 2 or asked >= most_tokens:
            return speed
        asked = min(max(round(speed * _AIM_S), 2 * asked), _MOST_GROWTH * asked, most_tokens)


def _timed(ask: Callable[[int], Reply], dialect: Dialect, asked: int) -> tuple[int, float]:
    began_at = monotonic()
    try:
        reply = ask(asked)
        took_s = monotonic() - began_at
        if reply.status != 200:
            raise NoAnswer(reply.complaint)
        answer, frames = dialect.read(reply.body)
        return answer.output_tokens or (asked if answer.finish_reason == "length" else frames), took_s
    except (NoAnswer, ProtocolError) as error:
        raise CannotMeasure(
            f"Could not measure the server's speed, which `lasting` needs: {error}. Try again, or give "
            "output_tokens as a number."
        ) from None
