"""What every block of a scenario has in common."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from slothound.errors import BadInput

KeyPath = tuple[str, ...]


class Invalid(BadInput, ValueError):
    """Raised by a validator. The text continues a sentence that opens with the key, `below` the one validated."""

    def __init__(self, text: str, *below: str) -> None:
        super().__init__(text)
        self.below = below


class Block(BaseModel):
    """Immutable, and an unknown key is an error. Attribute docstrings become the JSON Schema's descriptions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_blocks(cls, given: Any) -> Any:
        """YAML reads a block or list whose lines are all commented out as null."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or not cls.may_be_empty(key)}

    def given(self) -> dict[str, Any]:
        """The keys that were not left to their defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    @classmethod
    def may_be_empty(cls, key: str) -> bool:
        field = cls.model_fields.get(key)
        return field is not None and (field.default_factory is not None or field.default in ([], {}))


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that was most likely meant, whatever its case."""
    by_lower = {each.lower(): each for each in sorted(valid)}
    matches = get_close_matches(name[:200].lower().replace("-", "_"), by_lower, 1, cutoff)
    return by_lower[matches[0]] if matches else None


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name or, where none is near, with all of them."""
    names = list(valid)
    meant = nearest(name, names)
    return f"Did you mean {meant}?" if meant else f"Choose from {', '.join(names)}."
