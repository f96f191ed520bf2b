"""What the workers must know of a cell's prompts, found once and checked before any load."""

from collections.abc import Callable
from pathlib import Path

from slothound.errors import CannotMeasure
from slothound.results.messages import Lexicon
from slothound.scenario.distributions import typical
from slothound.scenario.model import Scenario
from slothound.scenario.prompt_file import Entry, take_prompts
from slothound.server.control import NoAnswer
from slothound.server.lexicon import Tokenizer, check_fit
from slothound.server.stage import Site
from slothound.wire.words import OWN_WORDS


def read_prompt_files(scenarios: list[Scenario]) -> dict[str, list[Entry]]:
    traced: dict[str, bool] = {}
    for client in (client for scenario in scenarios for client in scenario.clients.values()):
        if name := client.workload.prompts:
            traced[name] = traced.get(name, False) or bool(client.arrivals and client.arrivals.pattern == "trace")
    return {name: take_prompts(Path(name), trace=trace).entries for name, trace in traced.items()}


class Briefing:
    def __init__(self, prompt_files: dict[str, list[Entry]], note: Callable[[str], None]) -> None:
        self.prompt_files = prompt_files
        self._note = note
        self._lexicons: dict[tuple[str, str | None, str], Lexicon] = {}
        self._fitting: set[tuple[str, int | None]] = set()

    def lexicons(self, scenario: Scenario, site: Site) -> dict[str, Lexicon]:
        """Also refuses a prompt that does not fit a slot."""
        self.prompt_files |= read_prompt_files([] if self._has_files(scenario) else [scenario])
        found = {}
        for name, client in scenario.clients.items():
            workload = client.workload
            model = workload.model or site.facts.model
            tokenizer, key = (
                Tokenizer(site.control, model, workload.endpoint),
                (site.control.url, model, workload.endpoint),
            )
            fit = (workload.model_dump_json(), site.facts.slot_context)
            try:
                found[name] = lexicon = self._lexicons[key] = self._lexicons.get(key) or tokenizer.lexicon()
                if fit not in self._fitting:
                    check_fit(name, workload, site.facts, tokenizer, self.prompt_files.get(workload.prompts or "", []))
                    self._fitting.add(fit)
            except NoAnswer as error:
                raise CannotMeasure(f"{site.control.url} stopped answering: {error}.") from None
            least = lexicon.overhead_tokens + workload.shared_prefix_tokens + OWN_WORDS
            if workload.prompts:
                continue
            if not lexicon.exact:
                self._note(
                    "The server does not count prompts for us, so their lengths are approximate: a word for a token"
                )
            elif typical(workload.prompt_tokens) < least:
                self._note(
                    f"With this model's template, the shortest prompt has {least} tokens; shorter ones are sent at that"
                )
        return found

    def _has_files(self, scenario: Scenario) -> bool:
        return all(client.workload.prompts in (None, *self.prompt_files) for client in scenario.clients.values())
