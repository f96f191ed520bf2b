"""Where each key of a scenario was given, so that an error can name the place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slothound.errors import BadInput
from slothound.scenario.base import KeyPath
from slothound.scenario.loading.keys import within
from slothound.text import one_line


@dataclass(frozen=True)
class KeyLocations:
    name: str = "scenario"
    places: Mapping[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        """Of the key itself or, where it was left out, of the nearest block around it."""
        around = (path[:length] for length in range(len(path), 0, -1))
        return next((self.places[each] for each in around if each in self.places), self.name)

    def error(self, path: KeyPath, text: str, at: KeyPath | None = None) -> BadInput:
        """`text` continues a sentence that opens with the key. `at` is where it was written, if not at `path`."""
        return BadInput(one_line(f"{self.place(at or path)}: {one_line('.'.join(path), 120)} {text}", 1000))

    def moved(self, path: KeyPath, place: str) -> "KeyLocations":
        """With `path`, and all below it, given at `place`."""
        made = {path[:length]: place for length in range(1, len(path) + 1)}
        return KeyLocations(self.name, made | {each: at for each, at in self.places.items() if not within(each, path)})
