"""Keys from the command line, laid over a scenario file. What the command line sets holds in every cell."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slothound.errors import BadInput
from slothound.scenario.base import Invalid, KeyPath, suggestion
from slothound.scenario.loading.keys import KeyLocations, assigned, is_switch, resolve_files, split, value_at, within
from slothound.scenario.loading.yaml_text import parse
from slothound.scenario.target import TARGET_KEYS
from slothound.text import one_line

_TARGETS = tuple(("server", key) for key in TARGET_KEYS)
_ENDS = (("duration",), ("requests",))
_PROGRAMS = (("server", "url"), ("server", "command"))
_BINARIES = "server.binary"


def parse_override(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is YAML."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise BadInput("--set takes KEY=VALUE, such as --set users=4.")
    if not value:
        raise BadInput(f"--set: {one_line(key, 120)} has no value. To unset it, write null.")
    return key, parse(value, lambda _: f"--set {one_line(key, 120)}")[0]


@dataclass
class ScenarioDraft:
    """A scenario's document while it is being changed."""

    document: dict[str, Any]
    source: KeyLocations

    def set(self, key: str, value: Any, place: str, *, exclusive: bool = False) -> None:
        """Setting one way to end a cell, or one target, drops the others. With `exclusive`, even null does."""
        is_axis = key.startswith("sweep.")
        try:
            path = split(key.removeprefix("sweep."))
            if value is not None or exclusive:
                self._drop_alternatives(path)
            if is_axis:
                self._set_axis(".".join(path), value, place)
            else:
                self._set_key(path, value, place)
        except Invalid as error:
            raise KeyLocations(place).error((key,), str(error)) from None

    def _axes(self) -> dict[str, Any]:
        axes = self.document.get("sweep")
        return axes if isinstance(axes, dict) else {}

    def _drop_alternatives(self, path: KeyPath) -> None:
        for other in (each for group in (_TARGETS, _PROGRAMS, _ENDS) if path in group for each in group):
            if other != path:
                self._replace(other, None, create=False)

    def _set_axis(self, key: str, values: Any, place: str) -> None:
        if values is not None:
            if key in ("server", "server.url", "server.command") and _BINARIES in self._axes():
                self._set_axis(_BINARIES, None, place)  # these servers are compared instead
            self._put(("sweep", key), resolve_files(values, ("sweep", key), Path.cwd()))
            self.source = self.source.moved(("sweep", key), place)
        elif key in self._axes():
            self._put(("sweep",), {other: each for other, each in self._axes().items() if other != key})
        else:
            raise Invalid(f"is not swept. {suggestion(key, self._axes()) if self._axes() else ''}")

    def _set_key(self, path: KeyPath, value: Any, place: str) -> None:
        clients = self.document.get("clients")
        removes_client = value is None and len(path) == 2 and path[0] == "clients"
        if removes_client and isinstance(clients, dict) and path[1] not in clients and not self._swept_around(path):
            raise Invalid(f"is not a client of this scenario. {suggestion(path[1], clients)}")
        self._replace(path, resolve_files(value, path, Path.cwd()), create=True)
        self.source = self.source.moved(path, place)
        for key, rest in self._swept_around(path):
            for index in range(len(self._axes()[key]) if key in self._axes() else 0):
                self.source = self.source.moved(("sweep", key, str(index), *rest), place)

    def _swept_around(self, path: KeyPath) -> list[tuple[str, KeyPath]]:
        """The axes whose values hold `path`, each with the rest of the path."""
        axes = {key: tuple(key.split(".")) for key, values in self._axes().items() if isinstance(values, list)}
        switches = {key for key, block in axes.items() if any(is_switch(block, each) for each in self._axes()[key])}
        return [(key, path[len(block) :]) for key, block in axes.items() if within(path, block) and key not in switches]

    def _replace(self, path: KeyPath, value: Any, *, create: bool) -> None:
        def changed(holder: Any, rest: KeyPath) -> Any:
            return assigned(holder, rest, value) if create or value_at(holder, rest) is not None else holder

        if axes := self._axes():
            self._put(("sweep",), {key: each for key, each in axes.items() if not within(tuple(key.split(".")), path)})
        around = self._swept_around(path)
        for key, rest in around:
            self._put(("sweep", key), [None if each is None else changed(each, rest) for each in self._axes()[key]])
        if not around or path[0] == "server":
            self.document = changed(self.document, path)

    def _put(self, path: KeyPath, value: Any) -> None:
        self.document = assigned(self.document, path, value)
