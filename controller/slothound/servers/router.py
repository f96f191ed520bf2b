"""A llama-server router runs a server for each model. Those that a cell uses are watched as one."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from slothound.records.types import ServerFacts
from slothound.servers.catalog import ModelCatalog
from slothound.servers.control_client import field
from slothound.servers.discovery import discover

_NOT_LOCATED = (
    "the router at --monitor-url has no model loaded, so the load does not seem to reach it; pass the address of the "
    "llama-server behind --url"
)


def discover_models(
    router: ModelCatalog, models: Sequence[str | None], send: Callable[[str | None], int] | None
) -> tuple[ServerFacts, dict[str | None, ServerFacts]]:
    """The facts of all that must be watched, and those of each of `models`, which are the names in requests.

    A gateway may know them by other names than the router does. There, `send` sends a request through it for one
    model, and returns the request's id.
    """
    found: dict[str, ServerFacts] = {}
    unknown = ServerFacts(router.control.url, slots_off=_NOT_LOCATED, router=True)
    each: dict[str | None, ServerFacts] = {}
    for model in models:
        if send:
            names = _locate(router, model, send(model))
        else:
            names = [router.listed_as(model) or model] if model else router.loaded()
        found |= {name: discover(router, name) for name in names if name not in found}
        each[model] = found[names[0]] if len(names) == 1 else unknown
    return _combined(found, field(router.props, "max_instances", int)) if found else unknown, each


def _locate(router: ModelCatalog, model: str | None, request_id: int) -> list[str]:
    """The router's models that may have served a request. An idle slot still shows its last one."""
    now = ModelCatalog.of(router.control)
    awake = now.in_state("loaded", "loading")
    for name in awake:
        slots = now.control.request("/slots", params={"model": name, "autoload": "false"}).json()
        seeds = [field(field(slot, "params", dict), "seed", int) for slot in slots] if isinstance(slots, list) else []
        if request_id in seeds:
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
