"""The JSON Schema that editors use. It accepts all that the loader accepts, and rejects unknown keys.

`python tools/scenario_schema.py > scenarios/scenario.schema.json` refreshes the shipped copy.
"""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from slothound.scenario import units
from slothound.scenario.agent import agent_block
from slothound.scenario.base import Block
from slothound.scenario.loading.sweep import RUN_WIDE_KEYS
from slothound.scenario.model import Scenario
from slothound.scenario.workload import ENDPOINT_PATHS, endpoint_name

_NULL = {"type": "null"}


def _any_case(*words: str) -> str:
    """JSON Schema's patterns have no flag for this."""
    return "|".join("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)


def _spelled_out() -> dict[str, Any]:
    spellings = {
        f"{read.name}_text": rf"^\s*{units.NUMBER_PATTERN}\s*({_any_case(*read.units)})?\s*$"
        for read in (units.seconds, units.number, units.share, units.amount)
    }
    spellings["boolean_text"] = f"^({_any_case(*units.BOOLEAN_WORDS)})$"
    return {name: {"type": "string", "pattern": pattern} for name, pattern in spellings.items()}


def _descriptions(block: type[Block]) -> dict[str, str]:
    """Attribute docstrings. pydantic can read them too, but does so at import, which slows every command."""
    found = {}
    for owner in reversed(block.__mro__):
        # A parametrized distribution has no source of its own.
        if issubclass(owner, Block) and "[" not in owner.__name__:
            definition: Any = ast.parse(inspect.getsource(owner)).body[0]
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[key] = text
    return found


class _AsTyped(GenerateJsonSchema):
    """Describes values as they may be written, before validators read them."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        read: Any = schema["function"]["function"]
        plain = super().function_before_schema(schema)
        if isinstance(read, units.Quantity):
            return {"anyOf": [plain, {"$spelled": f"{read.name}_text"}]}
        if read is units.boolean:
            return {"anyOf": [plain, {"enum": [0, 1]}, {"$spelled": "boolean_text"}]}
        if read is units.scalar_as_text:
            return {"type": ["string", "number", "boolean"]}
        if read is endpoint_name:
            return {"enum": [*plain["enum"], *ENDPOINT_PATHS]}
        if read is agent_block:
            return {"anyOf": [*plain["anyOf"], {"type": "boolean"}]}
        return plain

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        block: Any = schema["cls"]
        described = super().model_schema(schema)
        for key, field in described["properties"].items():
            if block.may_be_empty(key):
                described["properties"][key] = {"anyOf": [field, _NULL]}
        for key, text in _descriptions(block).items():
            described["properties"][key]["description"] = text
        return described

    def normalize_name(self, name: str) -> str:
        """pydantic names a distribution after its type argument, at great length."""
        if name.startswith("Distribution["):
            return "TimeDistribution" if "float" in name else "LengthDistribution"
        return super().normalize_name(name)


def _finished(node: Any) -> Any:
    if isinstance(node, list):
        return [_finished(each) for each in node]
    if not isinstance(node, dict):
        return node
    if "$spelled" in node:
        return {"$ref": f"#/$defs/{node['$spelled']}"}
    return {key: _finished(each) for key, each in node.items() if key not in ("title", "discriminator")}


def json_schema() -> dict[str, Any]:
    schema = _finished(Scenario.model_json_schema(schema_generator=_AsTyped))
    keys = schema["properties"]
    (client,) = keys["clients"].pop("patternProperties").values()
    keys["clients"]["additionalProperties"] = {"anyOf": [client, _NULL]}
    keys["sweep"] = {
        "description": "Dotted keys, each with a list of values. The cells are their product.",
        "type": ["object", "null"],
        "propertyNames": {"pattern": rf"^({'|'.join(key for key in keys if key not in RUN_WIDE_KEYS)})(\..+)?$"},
        "additionalProperties": {"type": "array", "minItems": 1},
    }
    schema["$defs"] |= _spelled_out()
    # The sweep may supply any key, a required one too. Only the keys that say which block this is stay required.
    for block in schema["$defs"].values():
        if "required" in block:
            block["required"] = [key for key in block["required"] if key == "kind"]
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["sweep"]}]
    heading = {"$schema": GenerateJsonSchema.schema_dialect, "title": "slothound scenario"}
    return {**heading, **schema, "description": "A load test: its clients, its target and the cells to run."}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
