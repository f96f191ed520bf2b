"""llama-server in router mode runs a server for each model. Those that a cell uses are polled as one."""

from collections.abc import Sequence

from msgspec.structs import replace

from slothound.records.types import ServerFacts
from slothound.servers.adapters.base import FactsByModel, SendThroughGateway, SleepState, list_models
from slothound.servers.adapters.llama_server import LlamaEndpoints, LlamaServer
from slothound.servers.control_client import LOADING_S, field

_NOT_LOCATED = (
    "the router at --monitor-url has no model loaded, so the load does not seem to reach it; pass the address of the "
    "llama-server behind --url"
)


class LlamaRouter(LlamaServer):
    needs_model_name = True
    loaded_models = LlamaEndpoints.loaded_models  # unlike a single server, it lists models that are not loaded

    def detected(self) -> bool:
        return bool(self.page("/props").field("role", str) == "router")

    def check_offered(self, models: Sequence[str | None]) -> None:
        for model in models:
            if model and self.models and not self.listed_as(model):
                raise self.cannot_serve(model, "it is not in the router's list")

    def poll_query(self, model: str | None) -> dict[str, str] | None:
        return {"model": model, "autoload": "false"} if model else None  # a poll must never load a model

    def discover(
        self, models: Sequence[str | None], default: str | None, send: SendThroughGateway | None
    ) -> tuple[ServerFacts, FactsByModel]:
        """A gateway may know the models by other names than the router does, so there a request finds each."""
        found: dict[str, ServerFacts] = {}
        unknown = ServerFacts(self.control.url, slots_off=_NOT_LOCATED, router=True)
        each: FactsByModel = {}
        for model in models:
            if send:
                names = self._locate(model, send(model))
            else:
                names = [self.listed_as(model) or model] if model else self.loaded_models()
            found |= {name: self._load(name) for name in names if name not in found}
            each[model] = found[names[0]] if len(names) == 1 else unknown
        return _combined(found, self.page("/props").field("max_instances", int)) if found else unknown, each

    def passive_facts(self) -> ServerFacts:
        names = self.models_in_state("loaded", "sleeping")
        pages = {name: self.control.request("/props", params=self.poll_query(name)).json() for name in names}
        found = {name: replace(self._passive_facts(name, page), router=True) for name, page in pages.items() if page}
        none = ServerFacts(self.control.url, slots_off="the router has no model loaded", router=True)
        return _combined(found, None) if found else none

    def sleep_states(self) -> dict[str | None, SleepState]:
        statuses = {name: entry.get("status") for name, entry in list_models(self.control).items()}
        return {
            name: SleepState(state == "sleeping", list(map(str, field(status, "args", list) or ())))
            for name, status in statuses.items()
            if (state := field(status, "value", str)) in ("loaded", "sleeping")
        }

    def _load(self, model: str) -> ServerFacts:
        """The facts leave out its size, which the list gives only for the models that happen to be loaded."""
        props = self.control.request("/props", params={"model": model}, timeout_s=LOADING_S)
        if props.status != 200:
            raise self.cannot_serve(model, props.complaint)
        return replace(self._facts(model, props.json(), {"model": model}), router=True)

    def _locate(self, model: str | None, request_id: int) -> list[str]:
        """The models that may have served a request. An idle slot still shows its last one."""
        now = LlamaRouter(self.control, list_models(self.control), self.page)
        awake = now.models_in_state("loaded", "loading")
        for name in awake:
            slots = self.control.request(self.slots_path, params=self.poll_query(name)).json()
            rows = slots if isinstance(slots, list) else []
            if request_id in (field(field(row, "params", dict), "seed", int) for row in rows):
                return [name]
        return [name for name in awake if name == now.listed_as(model)] or awake


def _combined(found: dict[str, ServerFacts], most_loaded: int | None) -> ServerFacts:
    model_slots = {name: facts.slots or 0 for name, facts in found.items()}
    whole = replace(
        next(iter(found.values())),
        model_slots=model_slots,
        model_file=", ".join(facts.model_file for facts in found.values() if facts.model_file) or None,
        slots=sum(model_slots.values()) or None,
        slot_context=min((facts.slot_context for facts in found.values() if facts.slot_context), default=None),
        slots_off=next((facts.slots_off for facts in found.values() if facts.slots_off), None),
        has_metrics=all(facts.has_metrics for facts in found.values()),
    )
    if most_loaded and most_loaded < len(found):
        swapping = (
            f"the clients use {len(found)} models and the router keeps only {most_loaded} loaded, so they keep "
            f"replacing one another and no poll can see them all; start it with --models-max {len(found)}"
        )
        return replace(whole, slots_off=swapping, has_metrics=False)
    return whole
