"""A scenario's cells: the product of its `sweep` axes, the last one changing fastest, each validated up front."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from slothound.errors import BadInput
from slothound.scenario.base import Invalid, KeyPath
from slothound.scenario.gates import check_figure, parse_gate
from slothound.scenario.loading.error_messages import explain
from slothound.scenario.loading.keys import KeyLocations, assigned, is_switch, split, value_at, within
from slothound.scenario.loading.yaml_text import value_count
from slothound.scenario.model import Scenario
from slothound.text import one_line

MAX_CELLS = 1000
MAX_VALUES_IN_ALL_CELLS = 2_000_000
_DEFAULTS_PER_CLIENT = 50
RUN_WIDE_KEYS = ("name", "seed", "repeats", "gates", "search", "needs", "sweep")


@dataclass(frozen=True)
class Cell:
    number: int
    """From 1."""
    settings: dict[str, Any]
    """Each swept key's value, in base units such as seconds."""
    scenario: Scenario


@dataclass(frozen=True)
class _SweptValue:
    key: str
    value: Any
    key_at: KeyPath  # where each was written
    value_at: KeyPath


@dataclass(frozen=True)
class Sweep:
    document: dict[str, Any]
    """Plain JSON values, from which `from_document` builds the same cells."""
    cells: list[Cell]
    source: KeyLocations = field(compare=False, repr=False)

    @classmethod
    def from_document(
        cls, document: Mapping[str, Any], source: KeyLocations | None = None, *, resumed: bool = False
    ) -> Self:
        """Raises BadInput. A `resumed` run keeps the gates that it began with, even one that would now be refused."""
        plain, source = to_jsonable_python(dict(document)), source or KeyLocations()
        combinations = enumerate(product(*_axes(plain, source)), 1)
        sweep = cls(plain, [_cell(plain, source, list(chosen), number) for number, chosen in combinations], source)
        if not resumed:
            sweep._check_gates()
        sweep._check_search()
        return sweep

    @property
    def base(self) -> Scenario:
        """The first cell's scenario, for the keys that hold for the whole run."""
        return self.cells[0].scenario

    @property
    def swept(self) -> list[str]:
        return list(self.cells[0].settings)

    def variant(self, cell: Cell, key: str, value: Any, number: int, written_at: KeyPath = ("search",)) -> Cell:
        """`cell` with the search's key set too."""
        kept = [_SweptValue(each, was, ("sweep", each), ("sweep", each)) for each, was in cell.settings.items()]
        searched = _SweptValue(key, value, ("search", "key"), written_at)
        return _cell(self.document, self.source, [*(each for each in kept if each.key != key), searched], number)

    def _check_gates(self) -> None:
        clients = {name: None for cell in self.cells for name in cell.scenario.clients}
        for index, text in enumerate(self.base.gates):
            try:
                check_figure(parse_gate(text), clients)
            except Invalid as error:
                raise BadInput(one_line(f"{self.source.place(('gates', str(index)))}: {error}", 1000)) from None

    def _check_search(self) -> None:
        if not (search := self.base.search):
            return
        key_at = ("search", "key")
        if not self.base.gates:
            raise self.source.error(("search",), "needs gates: it looks for the largest value at which they pass.")
        if search.key in self.swept:
            raise self.source.error(key_at, f"is {search.key}, which is also swept. Take it out of sweep.")
        _check_key(search.key, self.source, key_at)
        values = {"min": search.min, "max": search.max, "step": min(search.min + search.step, search.max)}
        for cell, (name, value) in product(self.cells, values.items()):
            try:
                tried = self.variant(cell, search.key, value, cell.number, ("search", name))
            except BadInput as error:
                cause = f"With search.{name}, the search would set {search.key} to {value:g}."
                raise BadInput(f"{error} ({cause})") from None
            if type(tried.settings[search.key]) not in (int, float):
                raise self.source.error(key_at, f"is {search.key}, which is not a number that can be searched.")


def cell_length_s(scenario: Scenario) -> float | None:
    """From a cell's start to the end of its window, where the scenario alone settles that."""
    if (window_s := scenario.window_s()) is not None:
        return scenario.warmup + window_s
    ends = []
    for client in scenario.clients.values():
        if scenario.requests or not client.arrivals or not client.arrivals.stages:
            return None
        ends.append(client.start_after + sum(stage.duration for stage in client.arrivals.stages))
    return max(ends)


def _check_key(key: str, source: KeyLocations, at: KeyPath) -> None:
    try:
        if split(key)[0] in RUN_WIDE_KEYS:
            raise Invalid("holds for the whole run, so it cannot differ between cells.")
    except Invalid as error:
        raise source.error((key,), str(error), at) from None


def _axes(document: dict[str, Any], source: KeyLocations) -> list[list[_SweptValue]]:
    sweep = {} if document.get("sweep") is None else document["sweep"]
    if not isinstance(sweep, dict):
        raise source.error(("sweep",), "must be a block of dotted keys, each with a list, such as users: [1, 8].")
    for key, values in sweep.items():
        _check_key(key, source, ("sweep", key))
        if not isinstance(values, list) or not values:
            advice = " Write nested keys with dots: server.timeout." if isinstance(values, dict) else ""
            raise source.error(("sweep", key), f"must be a list of at least one value, such as [1, 8].{advice}")
    cells = math.prod(map(len, sweep.values()))
    if cells > MAX_CELLS:
        raise source.error(("sweep",), f"makes more than {MAX_CELLS:,} cells, which is the limit. Sweep fewer values.")
    per_cell = value_count({**document, "sweep": None}) + sum(value_count(each) // len(each) for each in sweep.values())
    clients = document["clients"] if isinstance(document.get("clients"), dict) else {}
    if cells * (per_cell + _DEFAULTS_PER_CLIENT * len(clients) + len(sweep) ** 2) > MAX_VALUES_IN_ALL_CELLS:
        text = f"makes cells that hold over {MAX_VALUES_IN_ALL_CELLS:,} values in all, which is the limit. Split it."
        raise source.error(("sweep",), text)
    return [
        [_SweptValue(key, value, ("sweep", key), ("sweep", key, str(index))) for index, value in enumerate(values)]
        for key, values in sweep.items()
    ]


def _cell(document: dict[str, Any], source: KeyLocations, settings: list[_SweptValue], number: int) -> Cell:
    given = {key: value for key, value in document.items() if key != "sweep"}
    # A block goes in before the keys inside it, and those of a client that this cell leaves out are skipped.
    ordered = sorted((_switched(each, given) for each in settings), key=lambda setting: setting.key.count("."))
    removed = {split(setting.key) for setting in ordered if setting.value is None}
    for setting in ordered:
        try:
            path = split(setting.key)
            if not (path[0] == "clients" and len(path) > 2 and path[:2] in removed):
                given = assigned(given, path, setting.value)
        except Invalid as error:
            raise source.error((setting.key,), str(error), setting.key_at) from None
    try:
        scenario = Scenario.model_validate(given)
    except ValidationError as failure:
        path, text = explain(failure, given)
        raise source.error(path, text, _written_at(path, text, ordered, source)) from None
    values = {each.key: to_jsonable_python(value_at(scenario, split(each.key))) for each in settings}
    values |= {each.key: each.value for each in settings if is_switch(split(each.key), each.value)}
    return Cell(number, {each.key: _as_given(values[each.key], each.value) for each in settings}, scenario)


def _switched(setting: _SweptValue, given: dict[str, Any]) -> _SweptValue:
    """A switch as the client's block, or as null. It stays as it is, and is refused, where there is no such client."""
    if not is_switch(path := split(setting.key), setting.value) or (client := value_at(given, path)) is None:
        return setting
    return _SweptValue(setting.key, client if setting.value else None, setting.key_at, path)


def _written_at(path: KeyPath, text: str, settings: list[_SweptValue], source: KeyLocations) -> KeyPath:
    """Where the key at `path` was written: in the sweep, if that is what set it."""
    for setting in reversed(settings):
        key = split(setting.key)
        if within(path, key) and not (path == key and text.startswith("is not a setting")):
            return (*setting.value_at, *path[len(key) :])
        if within(key, path) and (path == key or path not in source.places):
            return setting.key_at
    return path


def _as_given(validated: Any, given: Any) -> Any:
    """A swept block's validated values, without the defaults that it left out."""
    if isinstance(validated, dict) and isinstance(given, dict):
        return {key: _as_given(validated.get(key), each) for key, each in given.items()}
    return validated
