"""Which models a server offers, and which one a client gets when it names none.

Naming a model makes many servers load it, perhaps in place of the running one. So a model is chosen only where the
server leaves no doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from slothound.errors import BadInput
from slothound.server.control import Control, field
from slothound.text import one_line

MLX_DEFAULT = "default_model"  # mlx-lm's name for the model, with its adapter, that it was started with
_MLX_ENTRY = {"id", "object", "created"}
_LISTED = 30
# Who tells which models are loaded: the path, the list in its answer, an entry's name, and its state where it has one.
_LOADED_LISTS = (
    ("/api/ps", "models", "name", None),  # Ollama
    ("/api/v0/models", "data", "id", "state"),  # LM Studio
    ("/running", "running", "model", None),  # llama-swap
)


@dataclass(frozen=True)
class Catalog:
    """What one address says that it serves."""

    control: Control
    props: Any  # llama-server's /props
    entries: dict[str, dict[str, Any]]  # of /v1/models, by name
    mlx: bool

    @classmethod
    def of(cls, control: Control, *, props_optional: bool = False) -> Self:
        """A gateway may guard /props with a key that we have no need of."""
        props = control.call("/props")
        listed = control.authorised(control.call("/v1/models")).field("data", list) or []
        entries = {name: entry for entry in listed if (name := field(entry, "id", str))}
        mlx = props == (404, b"Not Found") and all(entry.keys() == _MLX_ENTRY for entry in entries.values())
        return cls(
            control, (props if props_optional else control.authorised(props)).json(), entries, mlx and bool(entries)
        )

    @property
    def router(self) -> bool:
        return bool(field(self.props, "role", str) == "router")

    @property
    def llama_server(self) -> bool:
        return self.router or field(self.props, "total_slots", int) is not None

    def listed_as(self, model: str | None) -> str | None:
        """The name in the list for `model`, which may be an alias."""
        if model in self.entries:
            return model
        aliased = (name for name, entry in self.entries.items() if model in (field(entry, "aliases", list) or ()))
        return next(aliased, None)

    def loaded(self) -> list[str]:
        """Empty where the server does not tell."""
        states = {name: field(field(entry, "status", dict), "value", str) for name, entry in self.entries.items()}
        if any(states.values()):
            return [name for name, state in states.items() if state in ("loaded", "sleeping")]
        if self.llama_server:
            return list(self.entries)
        for path, member, name, state in _LOADED_LISTS:
            if (found := self.control.call(path).field(member, list)) is not None:
                generating = (each for each in found if field(each, "type", str) != "embeddings")
                names = {
                    field(each, name, str) for each in generating if not state or field(each, state, str) == "loaded"
                }
                return [listed for listed in self.entries if listed in names]
        return []

    def describe(self) -> str:
        names = [one_line(name, 120) for name in list(self.entries)[:_LISTED]]
        more = len(self.entries) - len(names)
        return ", ".join(names) + f" and {more} more" * bool(more)


def choose_model(front: Catalog, monitored: Catalog, earlier: str | None) -> str | None:
    """`front` is where the load goes. `earlier` was chosen for it before, and stays while it is on offer."""
    names = list(front.entries)
    if not names:  # a proxy that hides the list, in front of a router that insists on a name
        return choose_model(monitored, monitored, earlier) if monitored.router and monitored.entries else None
    if front.mlx and names[-1].startswith("/"):  # it lists a folder only if it was started with that one
        return MLX_DEFAULT
    if len(names) == 1:
        return names[0]
    if earlier in names:
        return earlier
    loaded = front.loaded()
    if not loaded and monitored is not front:
        loaded = [name for name in monitored.loaded() if name in names]
    if len(loaded) == 1:
        return loaded[0]
    raise BadInput(_ask_for_a_name(front, loaded))


def _ask_for_a_name(front: Catalog, loaded: Sequence[str]) -> str:
    state = f"{len(loaded)} of them are loaded" if loaded else "names none of them as loaded"
    mlx = f" On mlx-lm, the name {MLX_DEFAULT} stands for the one that it was started with." * front.mlx
    return (
        f"{front.control.url} offers {len(front.entries)} models ({front.describe()}), and {state}. "
        f"Name the one to test with --set workload.model=NAME.{mlx}"
    )


def cannot_serve(catalog: Catalog, model: str, why: str) -> BadInput:
    offer = f" It offers {catalog.describe()}. Name one with --set workload.model=NAME." * bool(catalog.entries)
    return BadInput(f"{catalog.control.url} cannot serve the model {one_line(model)} ({why}).{offer}")
