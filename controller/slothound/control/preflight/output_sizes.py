"""Turns `output_tokens: {lasting: T}` into a number of tokens, from the server's measured speed."""

from collections.abc import Callable, Mapping
from typing import Any

from slothound.control.preflight.prompts import PromptPreflight
from slothound.records.types import Attempt
from slothound.scenario.distributions import Lasting
from slothound.scenario.model import Scenario
from slothound.scenario.units import MAX_TOKENS
from slothound.servers.control_client import Reply
from slothound.servers.field_preflight import small_request
from slothound.servers.manager import ReadyServer
from slothound.servers.speed import measure_tokens_per_s

_MOST_MEASURED_TOKENS = 2048


def _target(server: Mapping[str, Any]) -> tuple[str | None, ...]:
    """Launch flags are no part of it: cells that sweep them must get the same load."""
    return server["url"], server["model"], server["hf"]


class OutputSizes:
    def __init__(self, prompt_preflight: PromptPreflight, note: Callable[[str], None]) -> None:
        self._prompt_preflight, self._note = prompt_preflight, note
        self._speeds: dict[tuple[str | None, ...], dict[str, float]] = {}

    def learn(self, attempt: Attempt) -> None:
        """Keeps the speeds that a run measured before it was resumed."""
        self._speeds.setdefault(_target(attempt.scenario["server"]), {}).update(attempt.server.tokens_per_s)

    def speeds(self, scenario: Scenario) -> dict[str, float]:
        """By the model that a client names, which is empty for none."""
        return self._speeds.setdefault(_target(scenario.server.model_dump()), {})

    def measure(self, scenario: Scenario, ready: ReadyServer) -> bool:
        """Whether it had to send anything."""
        speeds, sent = self.speeds(scenario), False
        for name, client in scenario.clients.items():
            model = client.workload.named_model or ""
            if isinstance(client.workload.output_tokens, Lasting) and model not in speeds:
                speeds[model], sent = float(f"{self._measure(scenario, name, ready):.3g}"), True
        return sent

    def _measure(self, scenario: Scenario, name: str, ready: ReadyServer) -> float:
        client = scenario.clients[name]
        workload = client.workload
        without = [*self._prompt_preflight.fields.omissions(scenario, ready).by_client[name], "seed"]

        def ask(tokens: int) -> Reply:
            model = ready.model_of(workload)
            return small_request(ready.front, workload, model, without, stream=client.streams, tokens=tokens)

        room = self._prompt_preflight.output_room(scenario, name, ready)
        return measure_tokens_per_s(ask, _MOST_MEASURED_TOKENS if room is None else min(room, _MOST_MEASURED_TOKENS))

    def sized(self, scenario: Scenario, ready: ReadyServer) -> Scenario:
        """With a plain number in each client's workload. Call `measure` first."""
        clients = dict(scenario.clients)
        for name, client in scenario.clients.items():
            if isinstance(lasting := client.workload.output_tokens, Lasting):
                workload = client.workload.model_copy(
                    update={"output_tokens": self._tokens(scenario, name, lasting, ready)}
                )
                clients[name] = client.model_copy(update={"workload": workload})
        return scenario.model_copy(update={"clients": clients})

    def _tokens(self, scenario: Scenario, name: str, output: Lasting, ready: ReadyServer) -> int:
        speed = self.speeds(scenario)[scenario.clients[name].workload.named_model or ""]
        wanted = int(float(f"{speed * output.lasting:.2g}"))
        room = self._prompt_preflight.output_room(scenario, name, ready)
        tokens = max(min(wanted, MAX_TOKENS if room is None else room), output.LEAST_TOKENS)
        cut = f"; no more fit a slot's context, though it should last {output.lasting:g} s" * (tokens < wanted / 2)
        self._note(
            f"{name} asks for {tokens:,} output tokens, which take about {round(tokens / speed, 1):g} s at the "
            f"{speed:,g} tokens/s of one request alone{cut}"
        )
        return tokens
