"""A locustfile's user classes, as a scenario. Each class is the client of its name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from locust import User
from pydantic_core import PydanticSerializationError, to_jsonable_python

from slothound.clients.kinds import LlmUser
from slothound.errors import BadInput
from slothound.scenario.loading.keys import anchored
from slothound.scenario.loading.locations import KeyLocations
from slothound.scenario.loading.overrides import ScenarioDraft, parse_override
from slothound.scenario.sweep import Sweep
from slothound.scenario.target import checked_url

Classes = Mapping[str, type[LlmUser[Any]]]


def own_classes(classes: Sequence[type[User]]) -> Classes:
    return {each.__name__: each for each in classes if issubclass(each, LlmUser)}


def as_sweep(classes: Sequence[type[User]], file: Path, host: str | None, overrides: Sequence[str]) -> Sweep:
    ours = own_classes(classes)
    if others := [each.__name__ for each in classes if each.__name__ not in ours]:
        raise BadInput(
            f"{file.name}: {others[0]} is not one of slothound's user classes, and cannot run beside them. "
            "Run it from a locustfile of its own."
        )
    clients = {name: _client(each, f"{file.name}: {name}") for name, each in ours.items()}
    draft = ScenarioDraft(
        anchored({"name": file.stem, "clients": clients}, (), file.absolute().parent), KeyLocations(file.name)
    )
    for text in overrides:
        draft.set(*parse_override(text), "--slothound-set")
    hosts = {host} if host else {each.host for each in classes if each.host}
    if len(hosts) > 1:
        raise BadInput(f"{file.name}: the classes name different hosts, and a run has one server. Give it with --host.")
    for url in hosts:
        try:
            draft.set("server.url", checked_url(url), "--host")
        except BadInput as error:
            raise BadInput(f"{'--host' if host else file.name}: {error}") from None
    return Sweep.from_document(draft.document, draft.source)


def _client(user: type[LlmUser[Any]], place: str) -> dict[str, Any]:
    """Refuses what Locust would heed and slothound would not."""
    if not hasattr(user, "kind"):
        raise BadInput(f"{place} has no kind. Derive it from FastReader, or another of the five classes.")
    if user.wait_time is not User.wait_time:
        raise BadInput(f'{place} has a wait_time, which is never used. Write settings = {{"think_time": "1s"}}.')
    if set(user.tasks) != set(LlmUser.tasks):
        raise BadInput(f"{place} has a task of its own, which would never run. Override `read` instead.")
    try:
        settings = to_jsonable_python(user.settings)
    except PydanticSerializationError:
        settings = None
    if not isinstance(settings, dict):
        raise BadInput(f'{place}.settings must be a dict of plain values, such as {{"think_time": "1s"}}.')
    if settings.get("kind", user.kind) != user.kind:
        raise BadInput(f"{place}.settings names a kind, and its class is {user.kind}. Derive it from the other class.")
    share = {"users": user.fixed_count} if user.fixed_count else {"weight": user.weight}
    return {"kind": user.kind, **share, **settings}
