"""Which models a server offers, and which one a client gets when it names none.

Naming a model makes many servers load it, perhaps in place of the running one. So a model is chosen only where the
server leaves no doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from slothound.errors import BadInput
from slothound.servers.control_client import ControlClient, field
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
class ModelCatalog:
    """What one address says that it serves."""

    control: ControlClient
    props: Any  # llama-server's /props
    entries: dict[str, dict[str, Any]]  # of /v1/models, by name
    mlx: bool

    @classmethod
    def of(cls, control: ControlClient, *, props_optional: bool = False) -> Self:
        """A gateway may guard /props with a key that we have no need of."""
        props = control.request("/props")
        listed = control.authorised(control.request("/v1/models")).field("data", list) or []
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

    def in_state(self, *states: str) -> list[str]:
        """A router gives each model's state in its list."""
        return [name for name, entry in self.entries.items() if field(entry.get("status"), "value", str) in states]

    def loaded(self) -> list[str]:
        """Empty where the server does not tell."""
        if (loaded := self.in_state("loaded", "loading", "sleeping")) or self.router:
            return loaded
        if self.llama_server:
            return list(self.entries)
        for path, member, name, state in _LOADED_LISTS:
            if (found := self.control.request(path).field(member, list)) is not None:
                generating = (each for each in found if field(each, "type", str) != "embeddings")
                names = {
                    field(each, name, str) for each in generating if not state or field(each, state, str) == "loaded"
                }
                return [listed for listed in self.entries if listed in names]
        return []

    @property
    def mlx_folder(self) -> str | None:
        """The only folder that mlx-lm lists is the one that it was started with."""
        return next((name for name in self.entries if self.mlx and name.startswith("/")), None)

    def display_name(self, model: str | None) -> str | None:
        return (self.mlx_folder or model) if model == MLX_DEFAULT else model

    def describe(self) -> str:
        names = [one_line(name, 120) for name in list(self.entries)[:_LISTED]]
        more = len(self.entries) - len(names)
        return ", ".join(names) + f" and {more} more" * bool(more)


def choose_model(front: ModelCatalog, monitored: ModelCatalog, earlier: str | None) -> str | None:
    """`front` is where the load goes. `earlier` was chosen for it before, and stays while it is on offer."""
    names = list(front.entries)
    if not names:  # a proxy that hides the list, in front of a router that insists on a name
        return choose_model(monitored, monitored, earlier) if monitored.router and monitored.entries else None
    if front.mlx_folder or (front.mlx and earlier == MLX_DEFAULT):
        return MLX_DEFAULT
    if earlier in names:
        return earlier
    if len(names) == 1:
        return MLX_DEFAULT if front.mlx and _has_default(front.control) else names[0]
    loaded = front.loaded()
    if not loaded and monitored.llama_server:
        loaded = [name for name in monitored.loaded() if name in names]
    if len(loaded) == 1:
        return loaded[0]
    raise BadInput(_ask_for_a_name(front, loaded))


def _has_default(mlx: ControlClient) -> bool:
    """Whether mlx-lm was started with a model, which its list, being of its download cache, may lack.

    Asking for a default that it lacks unloads its model, so this is only for a server with no other model to run.
    """
    question = {"model": MLX_DEFAULT, "prompt": "Hello", "max_tokens": 1}
    return mlx.request("/v1/completions", question).status == 200


def _ask_for_a_name(front: ModelCatalog, loaded: Sequence[str]) -> str:
    state = f"{len(loaded)} of them are loaded" if loaded else "names none of them as loaded"
    mlx = f" On mlx-lm, the name {MLX_DEFAULT} stands for the one that it was started with." * front.mlx
    return (
        f"{front.control.url} offers {len(front.entries)} models ({front.describe()}), and {state}. "
        f"Name the one to test with --set workload.model=NAME.{mlx}"
    )


def check_offered(catalog: ModelCatalog, models: Sequence[str | None]) -> None:
    """Loads nothing. Only a router's list is sure to be whole: other servers take names that they do not list."""
    for model in models if catalog.router and catalog.entries else ():
        if model and not catalog.listed_as(model):
            raise cannot_serve(catalog, model, "it is not in the router's list")


def cannot_serve(catalog: ModelCatalog, model: str | None, why: str) -> BadInput:
    what = f"the model {one_line(model)}" if model else "a request that names no model"
    offer = f" It offers {catalog.describe()}." * bool(catalog.entries)
    return BadInput(
        f"{catalog.control.url} cannot serve {what} ({why}).{offer} Name one with --set workload.model=NAME."
    )
