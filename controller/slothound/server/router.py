"""A llama-server router runs a server for each model. Those that a cell uses are watched as one."""

from collections.abc import Sequence

from msgspec.structs import replace

from slothound.results.records import ServerFacts
from slothound.server.control import field
from slothound.server.discovery import discover
from slothound.server.models import Catalog

_NOT_LOCATED = (
    "the router at --monitor-url has no model loaded, so the load does not seem to reach it; pass the address of the "
    "llama-server behind --url"
)


def discover_models(
    router: Catalog, front: Catalog, models: Sequence[str | None]
) -> tuple[ServerFacts, dict[str | None, ServerFacts]]:
    """The facts of all that must be watched, and those of each of `models`, which are the names sent to `front`."""
    direct = front.router or not front.entries
    names = {model: router.listed_as(model) or (model if direct else None) for model in models}
    watched = [name for name in names.values() if name]
    if not all(names.values()):  # a gateway's own name may stand for any of them
        watched += router.loaded()
    found = {name: discover(router, name) for name in dict.fromkeys(watched)}
    nothing = ServerFacts(router.control.url, slots_off=_NOT_LOCATED, router=True)
    whole = _combined(found, field(router.props, "max_instances", int)) if found else nothing
    return whole, {model: found[name] if name else nothing for model, name in names.items()}


def _combined(found: dict[str, ServerFacts], most_loaded: int | None) -> ServerFacts:
    model_slots = {name: facts.slots or 0 for name, facts in found.items()}
    whole = replace(
        next(iter(found.values())),
        model_slots=model_slots,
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
