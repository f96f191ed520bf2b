"""What every block of a scenario has in common."""

from pydantic import BaseModel, ConfigDict


class Block(BaseModel):
    """Immutable, and an unknown key is an error. Attribute docstrings become the JSON Schema's descriptions."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)
