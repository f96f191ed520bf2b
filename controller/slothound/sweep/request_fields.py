"""Which of its usual fields each client's requests go without, settled and said before the load."""

from collections.abc import Callable
from typing import NamedTuple

from slothound.scenario.model import Scenario
from slothound.scenario.workload import Workload
from slothound.server.preflight import CONSEQUENCES, Preflight
from slothound.server.stage import Site


class Omissions(NamedTuple):
    by_client: dict[str, list[str]]
    refused: dict[str, str]  # those that the server refuses, each with what follows


def _echoes_ids(scenario: Scenario, site: Site) -> bool:
    """A seed changes how some servers work (mlx-lm stops batching), so it goes only where we read it back."""
    keeps_truth_log = site.facts.simulated and site.facts.command is not None
    return keeps_truth_log or (site.facts.slots_off is None and scenario.slots == "sample")


def _takes_everything(site: Site, workload: Workload) -> bool:
    """llama-server takes every field of ours, though not every value of the user's."""
    return site.catalog.llama_server and (site.facts.simulated or not workload.body)


class RequestFields:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._refused: dict[tuple[str, bool], list[str]] = {}

    def omissions(self, scenario: Scenario, site: Site) -> Omissions:
        with_id = _echoes_ids(scenario, site)
        # What is found for a streaming client also holds for a buffered one, so those go first.
        names = sorted(scenario.clients, key=lambda name: not scenario.clients[name].streams)
        refused = {name: self._refused_fields(name, scenario, site, with_id=with_id) for name in names}
        consequences = {field: CONSEQUENCES[field] for fields in refused.values() for field in fields}
        for field, consequence in consequences.items():
            self._note(f"The server refuses {field}, so {consequence}")
        return Omissions({name: fields + ["seed"] * (not with_id) for name, fields in refused.items()}, consequences)

    def _refused_fields(self, name: str, scenario: Scenario, site: Site, *, with_id: bool) -> list[str]:
        client = scenario.clients[name]
        workload, model = client.workload, site.model_of(client.workload)
        if not site.gateway and _takes_everything(site, workload):
            return []
        given = workload.model_dump(include={"endpoint", "ignore_eos", "headers", "body"})
        shape = repr((site.front.url, model, with_id, given))
        if not client.streams and (shape, True) in self._refused:
            return [field for field in self._refused[shape, True] if field != "stream_options"]
        if (shape, client.streams) not in self._refused:
            preflight = Preflight(site.catalog, name, workload, model, client.streams, with_id)
            preflight.run()
            if preflight.doubt and not site.catalog.llama_server:
                self._note(
                    f"A request for one token failed before the load ({preflight.doubt}), so it is not known whether "
                    "the server takes every field that the clients send"
                )
            self._refused[shape, client.streams] = preflight.refused
        return self._refused[shape, client.streams]
