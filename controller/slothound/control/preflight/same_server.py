"""A sweep compares its cells, so a server that comes back as another one must not get the rest of them."""

from collections.abc import Mapping
from typing import Any

from slothound.errors import BadInput
from slothound.records.types import ServerFacts
from slothound.records.without_secrets import stored_facts
from slothound.servers.adapters import LAUNCHED
from slothound.text import one_line

_LABELS = {
    "model": "its model",
    "model_file": "its model file",
    "build": "its build",
    "slots": "its number of slots",
    "slot_context": "its context for each slot",
}


class KnownServers:
    """The first facts that each of a run's targets gave. A scenario here is a cell's, as the run folder has it."""

    def __init__(self) -> None:
        self._first: dict[str, ServerFacts] = {}
        self.chosen_models: dict[str, str | None] = {}  # by URL: what the clients that name no model were given

    def learn(self, scenario: Mapping[str, Any], facts: ServerFacts) -> ServerFacts:
        server, models = scenario["server"], _named_models(scenario)
        if server["url"] and None in models:
            self.chosen_models.setdefault(server["url"], facts.model)
        target = (server["url"], server["monitor_url"], models) if server["url"] else (server["model"], server["hf"])
        return self._first.setdefault(repr(target), facts)

    def check(self, scenario: Mapping[str, Any], facts: ServerFacts) -> None:
        now = stored_facts(facts)
        was = self.learn(scenario, now)
        url = scenario["server"]["url"]
        # A launch's slots and context are the cell's own settings.
        compared = ["model_file", "build"]
        if url and not (was.router and not was.model_slots):  # older folders hold the slots of one model only
            compared += ["slots", "slot_context"]
        if url and _named_models(scenario) == [None]:
            compared.insert(0, "model")
        changes = [
            f"{_LABELS[name]} was {before} and is now {getattr(now, name) or 'not shown'}"
            for name in compared
            if (before := getattr(was, name)) not in (None, getattr(now, name))
        ]
        if changes:
            raise BadInput(
                one_line(
                    f"{now.url if url else LAUNCHED.program} is no longer the server that this run began on: "
                    f"{'; '.join(changes)}. Start it as it was, or begin a new run.",
                    1000,
                )
            )


def _named_models(scenario: Mapping[str, Any]) -> list[str | None]:
    workloads = (client["workload"] for client in scenario["clients"].values())
    return list(dict.fromkeys(str(each["body"].get("model", each["model"]) or "") or None for each in workloads))
