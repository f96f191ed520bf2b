"""The client mix as the form shows it, and the cell that an edited mix stands for.

Only the keys listed here can be set from the page. None of them names a file, a command, a header or a server.
"""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from slothound.errors import BadInput
from slothound.scenario.loading.keys import KeyLocations, assigned, split, value_at
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.loading.yaml_text import parse
from slothound.scenario.model import MAX_CLIENTS, Scenario
from slothound.text import one_line

FORM = KeyLocations("The form")


class FormField(NamedTuple):
    key: str
    label: str
    unit: str = ""  # put after a bare number
    blank: str = ""  # what an empty field means


_SHARE = (FormField("weight", "Weight"), FormField("users", "Fixed users", blank="by weight"))
_COMMON = (
    FormField("workload.prompt_tokens", "Prompt tokens"),
    FormField("workload.output_tokens", "Output tokens"),
    FormField("think_time", "Think time", "s"),
    FormField("timeouts.connect", "Connect timeout", "s", "off"),
    FormField("timeouts.first_token", "First token timeout", "s", "off"),
    FormField("timeouts.gap", "Gap timeout", "s", "off"),
    FormField("timeouts.total", "Total timeout", "s", "off"),
)
BY_KIND: dict[str, tuple[FormField, ...]] = {
    "fast": (),
    "lazy": (FormField("tokens_per_s", "Reads tokens/s"),),
    "stalled": (FormField("after_tokens", "Stalls after tokens"), FormField("pause", "Stalls for", "s", "good")),
    "abandoning": (
        FormField("after_tokens", "Hangs up after tokens", blank="–"),
        FormField("after", "Hangs up after time", "s", "–"),
    ),
    "buffered": (FormField("stream", "Streams"),),
}


class ClientRow(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A client, as the page sends it. A key that it leaves out stays as it was."""

    name: Annotated[str, msgspec.Meta(max_length=100)]
    kind: str
    values: dict[str, Annotated[str, msgspec.Meta(max_length=1000)]] = {}


_ROWS = msgspec.json.Decoder(Annotated[list[ClientRow], msgspec.Meta(max_length=MAX_CLIENTS)])


def _fields(client: Mapping[str, Any]) -> tuple[FormField, ...]:
    own: tuple[FormField, ...] = _SHARE
    if client["batch"]:
        own = (FormField("batch.items", "Batch items"), FormField("batch.fan_out", "Fan-out"))
    elif client["arrivals"]:
        own = (FormField("arrivals.rate", "Requests/s"),) if client["arrivals"]["rate"] else ()
    return (*own, *_COMMON, *BY_KIND[client["kind"]])


def _text(value: Any, unit: str) -> str:
    if isinstance(value, dict):
        parts = {key: _text(each, "" if key == "weights" else unit) for key, each in value.items() if each is not None}
        return "{" + ", ".join(f"{key}: {text}" for key, text in parts.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(_text(each, unit) for each in value)}]"
    if isinstance(value, bool | str):
        return str(value).lower()
    return "" if value is None else f"{value:.10g}{unit}"


def _shown(name: str, client: Mapping[str, Any]) -> dict[str, Any]:
    fields = [
        field._asdict() | {"value": _text(value_at(client, split(field.key)), field.unit)} for field in _fields(client)
    ]
    schedule = "batch" if client["batch"] else "open loop" if client["arrivals"] else None
    return {"name": name, "kind": client["kind"], "schedule": schedule, "fields": fields}


def _new_clients(scenario: Scenario) -> dict[str, Any]:
    """One of each kind, with the scenario's workload."""
    clients = {kind: {"kind": kind} for kind in BY_KIND}
    blank = Scenario.model_validate({"workload": scenario.workload.model_dump(), "clients": clients})
    return dict(blank.model_dump(mode="json")["clients"])


def describe(scenario: Scenario) -> dict[str, Any]:
    return {
        "users": sum(scenario.user_counts().values()),
        "clients": [_shown(*each) for each in scenario.model_dump(mode="json")["clients"].items()],
        "kinds": [_shown(*each) for each in _new_clients(scenario).items()],
    }


def edited(scenario: Scenario, rows_json: str | None) -> dict[str, Any]:
    """The document of one cell that lasts until it is stopped, with these rows for its clients."""
    document: dict[str, Any] = scenario.model_dump(mode="json")
    document |= {"duration": None, "requests": None, "search": None, "repeats": 1}
    if rows_json is None:
        return document
    try:
        rows = _ROWS.decode(rows_json)
    except ValueError as error:
        raise BadInput(f"The form: clients cannot be read ({one_line(str(error))}). Load the page again.") from None
    if not rows:
        raise BadInput("The form: there is no client. Add one.")
    old, new, clients = document["clients"], _new_clients(scenario), {}
    for row in rows:
        name = row.name.strip()
        if row.kind not in new:
            raise FORM.error(("clients", name, "kind"), f"must be one of {', '.join(new)}.")
        if name in clients:
            raise FORM.error(("clients", name), "is there twice. Give each client a name of its own.")
        kept = name in old and old[name]["kind"] == row.kind
        clients[name] = _with_values(name, old[name] if kept else new[row.kind], row.values)
    gone = [f"clients.{name}." for name in old.keys() - clients.keys()]
    gates = [gate for gate in scenario.gates if not gate.strip().startswith(tuple(gone))]
    return document | {"clients": clients, "gates": gates}


def _with_values(name: str, client: dict[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    fields = {field.key: field for field in _fields(client)}
    for key, text in values.items():
        if key not in fields:
            raise FORM.error(("clients", name, key), "cannot be set from the page. Put it in a scenario file.")
        if text != _text(value_at(client, split(key)), fields[key].unit):
            place = one_line(f"The form: clients.{name}.{key}")
            client = assigned(client, split(key), parse(text, lambda _, place=place: place)[0])  # type: ignore[misc]
    return client


def with_users(document: dict[str, Any], users: int | None, source: KeyLocations = FORM) -> Sweep:
    """Validates all of it. The count is of closed-loop users; a mix that has no such client has no use for one."""
    sweep = Sweep.from_document(document | {"users": None}, source)
    if not sweep.base.user_counts():
        return sweep
    return Sweep.from_document(document if users is None else document | {"users": users}, source)
