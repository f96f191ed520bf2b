"""Which model a client gets when it names none.

Naming a model makes many servers load it, perhaps in place of the running one. So a model is chosen only where the
server leaves no doubt.
"""

from slothound.errors import BadInput
from slothound.servers.adapters.base import ServerAdapter


def choose_model(front: ServerAdapter, monitored: ServerAdapter, earlier: str | None) -> str | None:
    """`front` is where the load goes. `earlier` was chosen for it before, and stays while it is on offer."""
    names = list(front.models)
    if not names:  # a proxy may hide the list of a server that insists on a name
        return choose_model(monitored, monitored, earlier) if monitored.needs_model_name and monitored.models else None
    if default := front.default_model(earlier):
        return default
    if earlier in names:
        return earlier
    if len(names) == 1:
        return names[0]
    loaded = set(names).intersection(front.loaded_models())
    if not loaded and monitored.lists_own_models:
        loaded = set(names).intersection(monitored.loaded_models())
    if len(loaded) == 1:
        return loaded.pop()
    state = f"{len(loaded)} of them are loaded" if loaded else "names none of them as loaded"
    raise BadInput(
        f"{front.control.url} offers {len(names)} models ({front.describe_models()}), and {state}. "
        f"Name the one to test with --set workload.model=NAME.{front.model_name_hint}"
    )
