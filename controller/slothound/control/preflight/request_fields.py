"""Which of its usual fields each client's requests go without, decided and said before the load."""

from collections.abc import Callable
from typing import NamedTuple

from slothound.scenario.model import Scenario
from slothound.servers.field_preflight import CONSEQUENCES, FieldPreflight, id_fields
from slothound.servers.manager import ReadyServer


class Omissions(NamedTuple):
    by_client: dict[str, list[str]]
    refused: dict[str, str]  # those that the server refuses, each with what follows


class RequestFields:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._refused: dict[tuple[str, bool], list[str]] = {}

    def omissions(self, scenario: Scenario, ready: ReadyServer) -> Omissions:
        # A seed changes how some servers work (mlx-lm stops batching), so it goes only where we read it back.
        keeps_truth_log = ready.facts.simulated and ready.facts.command is not None
        with_id = keeps_truth_log or (ready.facts.slots_off is None and scenario.slots == "sample")
        # What is found for a streaming client also holds for a buffered one, so those go first.
        names = sorted(scenario.clients, key=lambda name: not scenario.clients[name].streams)
        refused = {name: self._refused_fields(name, scenario, ready, with_id=with_id) for name in names}
        consequences = {field: CONSEQUENCES[field] for fields in refused.values() for field in fields}
        for field, consequence in consequences.items():
            self._note(f"The server refuses {field}, so {consequence}")
        unused = {name: [] if with_id else id_fields(client.workload) for name, client in scenario.clients.items()}
        return Omissions({name: fields + unused[name] for name, fields in refused.items()}, consequences)

    def _refused_fields(self, name: str, scenario: Scenario, ready: ReadyServer, *, with_id: bool) -> list[str]:
        client = scenario.clients[name]
        workload, model = client.workload, ready.model_of(client.workload)
        front = ready.front_adapter
        # A server that takes every field of ours may still refuse a value of the user's.
        if front.takes_all_fields and not ready.gateway and (ready.facts.simulated or not workload.body):
            return []
        given = workload.model_dump(include={"endpoint", "ignore_eos", "headers", "body"})
        shape = repr((ready.front.url, model, with_id, given))
        if not client.streams and (shape, True) in self._refused:
            return [field for field in self._refused[shape, True] if field not in workload.dialect.stream_fields]
        if (shape, client.streams) not in self._refused:
            preflight = FieldPreflight(front, name, workload, model, client.streams, with_id)
            preflight.run()
            if preflight.inconclusive and not front.takes_all_fields:
                self._note(
                    f"A request for one token failed before the load ({preflight.inconclusive}), so it is not known "
                    "whether the server takes every field that the clients send"
                )
            self._refused[shape, client.streams] = preflight.refused
        return self._refused[shape, client.streams]
