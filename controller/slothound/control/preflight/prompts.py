"""What the workers must know of a cell's prompts, found once and checked before any load."""

from collections.abc import Callable
from pathlib import Path

from slothound.control.preflight.request_fields import RequestFields
from slothound.errors import CannotMeasure
from slothound.records.worker_messages import PromptCalibration
from slothound.scenario.distributions import typical
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptEntry, take_prompts
from slothound.servers.control_client import NoAnswer
from slothound.servers.launch.llama_server import expected_facts, shares_context
from slothound.servers.manager import ReadyServer, ServerManager, named_models
from slothound.servers.prompt_sizes import Tokenizer, check_fit, output_room, shortest_prompt


def read_prompt_files(scenarios: list[Scenario]) -> dict[str, list[PromptEntry]]:
    traced: dict[str, bool] = {}
    for client in (client for scenario in scenarios for client in scenario.clients.values()):
        if name := client.workload.prompts:
            traced[name] = traced.get(name, False) or bool(client.arrivals and client.arrivals.pattern == "trace")
    return {name: take_prompts(Path(name), trace=trace).entries for name, trace in traced.items()}


def _addresses(scenario: Scenario) -> tuple[str | None, str | None]:
    return scenario.server.url, scenario.server.monitor_url


def _same_server(one: Scenario, other: Scenario) -> bool:
    if one.server.url:
        return _addresses(one) == _addresses(other) and named_models(one) == named_models(other)
    return one.server == other.server


class PromptPreflight:
    def __init__(self, prompt_files: dict[str, list[PromptEntry]], note: Callable[[str], None]) -> None:
        self.prompt_files = prompt_files
        self.fields = RequestFields(note)
        self._note = note
        self._calibrations: dict[tuple[str, str | None, str], PromptCalibration] = {}
        self._fitting: set[tuple[str, int | None]] = set()

    def preview(self, scenarios: list[Scenario], manager: ServerManager, *, simulated: bool) -> ReadyServer:
        """Checks every cell as far as can be done with one launch. Returns the first cell's server."""
        first = scenarios[0]
        for scenario in scenarios:
            if not _same_server(scenario, first) and (facts := expected_facts(scenario.server, simulated=simulated)):
                for name, client in scenario.clients.items():
                    check_fit(name, client.workload, facts, None, [])
        others = {each.server.url: each for each in scenarios if each.server.url not in (None, first.server.url)}
        for leader in (*others.values(), first):
            ready = manager.prepare(leader)
            for scenario in scenarios:
                if scenario.server.url == leader.server.url and not ready.gateway:
                    ready.front_adapter.check_offered(named_models(scenario))
                if _same_server(scenario, leader):
                    self.calibrations(scenario, ready)
                    self.fields.omissions(scenario, ready)
        return ready

    def calibrations(self, scenario: Scenario, ready: ReadyServer) -> dict[str, PromptCalibration]:
        """Also refuses a prompt that does not fit a slot."""
        self.prompt_files |= read_prompt_files([] if self._has_files(scenario) else [scenario])
        if len(ready.facts.model_slots) > 1 and ready.facts.slots_off:
            self._note(f"There will be no leak verdict: {ready.facts.slots_off}")
        found = {}
        for name, client in scenario.clients.items():
            workload = client.workload
            facts = ready.facts_of(workload)
            tokenizer = Tokenizer(ready.adapter, facts.model, workload.dialect)
            key = (ready.control.url, facts.model, workload.endpoint)
            fit = (workload.model_dump_json(), facts.slot_context)
            try:
                found[name] = calibration = self._calibrations[key] = (
                    self._calibrations.get(key) or tokenizer.calibration()
                )
                if fit not in self._fitting:
                    check_fit(name, workload, facts, tokenizer, self.prompt_files.get(workload.prompts or "", []))
                    self._fitting.add(fit)
            except NoAnswer as error:
                raise CannotMeasure(f"{ready.control.url} stopped answering: {error}.") from None
            least = shortest_prompt(workload, calibration)
            if workload.prompts:
                continue
            if not calibration.exact:
                self._note(
                    "The server does not count prompts for us, so their lengths are approximate: a word for a token"
                )
            elif typical(workload.prompt_tokens) < least:
                self._note(
                    f"With this model's template, the shortest prompt has {least} tokens; shorter ones are sent at that"
                )
        return found

    def output_room(self, scenario: Scenario, name: str, ready: ReadyServer) -> int | None:
        """The most output tokens that fit a slot, where the server tells its context."""
        workload, calibration = scenario.clients[name].workload, self.calibrations(scenario, ready)[name]
        facts = ready.facts_of(workload)
        if not facts.slot_context:
            return None
        shared = ready.facts.command and not facts.simulated and shares_context(scenario.server)
        context = facts.slot_context // (facts.slots or 1) if shared else facts.slot_context
        tokenizer = Tokenizer(ready.adapter, facts.model, workload.dialect)
        try:
            return output_room(
                workload, context, tokenizer, calibration, self.prompt_files.get(workload.prompts or "", [])
            )
        except NoAnswer as error:
            raise CannotMeasure(f"{ready.control.url} stopped answering: {error}.") from None

    def _has_files(self, scenario: Scenario) -> bool:
        return all(client.workload.prompts in (None, *self.prompt_files) for client in scenario.clients.values())
