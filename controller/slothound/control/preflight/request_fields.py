"""Which of its usual fields each client's requests go without, decided and said before the load."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from slothound.control.preflight import api_support
from slothound.protocol.request import ApiSupport
from slothound.scenario.model import Scenario
from slothound.scenario.workload import Workload
from slothound.servers.field_preflight import CONSEQUENCES, FieldPreflight, id_fields
from slothound.servers.manager import ReadyServer

_IN_EVERY_BUILD = ("chat", "completions", "completion")  # of a server that takes all our fields


class Omissions(NamedTuple):
    by_client: dict[str, list[str]]
    refused: dict[str, str]  # those that the server refuses, each with what follows
    support: dict[str, ApiSupport]  # by client


def _shape(ready: ReadyServer, workload: Workload, *more_keys: str) -> str:
    given = workload.model_dump(include={"endpoint", "ignore_eos", "headers", "body", *more_keys})
    return repr((ready.front.url, ready.facts.command, ready.model_of(workload), given))


class RequestFields:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._refused: dict[tuple[str, bool, bool], list[str]] = {}
        self._support: dict[str, ApiSupport] = {}
        self._inconclusive = False  # a small request has failed, so no more are sent than must be

    def omissions(self, scenario: Scenario, ready: ReadyServer) -> Omissions:
        # A seed changes how some servers work (mlx-lm stops batching), so it goes only where we read it back.
        keeps_truth_log = ready.facts.simulated and ready.facts.command is not None
        with_id = keeps_truth_log or (ready.facts.slots_off is None and scenario.slots == "sample")
        clients = scenario.clients
        known = {name: api_support.known_support(ready, client.workload) for name, client in clients.items()}
        # What is found for a streaming client also holds for a buffered one, so those go first.
        names = sorted(clients, key=lambda name: not clients[name].streams)
        refused = {name: self._refused_fields(name, scenario, ready, known[name], with_id=with_id) for name in names}
        support = {name: self._tried(name, clients[name].workload, ready, known[name], refused[name]) for name in names}
        consequences = {field: CONSEQUENCES[field] for fields in refused.values() for field in fields}
        for field, consequence in consequences.items():
            self._note(f"The server refuses {field}, so {consequence}")
        unused = {name: [] if with_id else id_fields(client.workload) for name, client in scenario.clients.items()}
        return Omissions({name: fields + unused[name] for name, fields in refused.items()}, consequences, support)

    def _tried(
        self, name: str, workload: Workload, ready: ReadyServer, known: ApiSupport, refused: list[str]
    ) -> ApiSupport:
        dialect = workload.dialect
        shape = _shape(ready, workload, *(() if dialect.generates else ("inputs", "prompt_tokens")))
        if shape in self._support:
            return replace(self._support[shape], defaults=known.defaults)
        if not dialect.generates:
            api_support.check_input_sizes(ready, name, workload)
        if not (self._inconclusive or (dialect.generates and known.heeds_extensions)):
            known = replace(known, added_tokens=api_support.added_tokens(ready, workload, refused))
        forced = known.defaults.get("ignore_eos") or ready.facts.simulated
        if workload.ignore_eos and dialect.generates and not (dialect.force_length_field or forced):
            way_out = ". Start the server with --ignore-eos to prevent that" * ("ignore_eos" in known.defaults)
            self._note(f"The {workload.endpoint} API has no ignore_eos, so {CONSEQUENCES['ignore_eos']}{way_out}")
        return self._support.setdefault(shape, known)

    def _refused_fields(
        self, name: str, scenario: Scenario, ready: ReadyServer, support: ApiSupport, *, with_id: bool
    ) -> list[str]:
        client = scenario.clients[name]
        workload, front = client.workload, ready.front_adapter
        # A server that takes every field of ours may still refuse a value of the user's.
        sure = support.heeds_extensions and workload.endpoint in _IN_EVERY_BUILD
        if sure and (ready.facts.simulated or not workload.body):
            return []
        shape = _shape(ready, workload)
        if not client.streams and (streamed := self._refused.get((shape, with_id, True))) is not None:
            return [field for field in streamed if field not in workload.dialect.stream_fields]
        if (key := (shape, with_id, client.streams)) not in self._refused:
            model = ready.model_of(workload)
            preflight = FieldPreflight(front, name, workload, model, client.streams, with_id, support)
            preflight.run()
            self._inconclusive = bool(preflight.inconclusive)
            if preflight.inconclusive and not front.takes_all_fields:
                self._note(
                    f"A request for one token failed before the load ({preflight.inconclusive}), so it is not known "
                    "whether the server takes every field that the clients send"
                )
            self._refused[key] = preflight.refused
        return self._refused[key]
