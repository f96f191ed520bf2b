"""What follows from a server's answers: the model to ask it for, and what to call it and any gateway in front of it."""

from msgspec.structs import replace

from slothound.errors import BadInput
from slothound.records.server_title import UNKNOWN_GATEWAY, UNKNOWN_SERVER
from slothound.records.types import ServerFacts
from slothound.servers.adapters.base import ServerAdapter
from slothound.servers.control_client import Reply
from slothound.text import one_line


def choose_model(front: ServerAdapter, monitored: ServerAdapter, earlier: str | None) -> str | None:
    """For a client that names none. `earlier` was chosen for `front` before, and stays while it is on offer.

    Naming a model makes many servers load it, perhaps in place of the running one. So a model is chosen only where the
    server leaves no doubt.
    """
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


def identified(facts: ServerFacts, server: ServerAdapter, front: ServerAdapter | None, answer: Reply) -> ServerFacts:
    """`front` is what stands before `server`, if that does not just pass it on."""

    def version(adapter: ServerAdapter) -> str | None:
        return one_line(adapter.version(answer) or "", 60) or None

    if server.is_gateway:
        facts, front = replace(facts, name=UNKNOWN_SERVER), server
    else:
        facts = replace(facts, name=server.name, build=version(server) or facts.build)
    if front and front.is_gateway:
        return replace(facts, gateway=front.name, gateway_build=version(front))
    return replace(facts, gateway=front and UNKNOWN_GATEWAY)
