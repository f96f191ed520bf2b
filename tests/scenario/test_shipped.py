"""The shipped scenarios, the JSON Schema and the manual agree with the loader."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from scenario_schema import json_schema
from slothound.errors import BadInput
from slothound.scenario.loading.loader import load, shipped_scenarios
from slothound.scenario.loading.yaml_text import parse

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/scenarios.md").read_text(encoding="utf-8")
SCHEMA = json.loads((ROOT / "scenarios/scenario.schema.json").read_text(encoding="utf-8"))
EDITOR = Draft202012Validator(SCHEMA)


def test_the_committed_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert json_schema() == SCHEMA, "python tools/scenario_schema.py > scenarios/scenario.schema.json"


@pytest.mark.parametrize("name", shipped_scenarios())
def test_shipped_scenarios_load_and_fit_the_schema(name):
    assert load(name).base.name == name
    EDITOR.validate(parse(shipped_scenarios()[name].read_text(encoding="utf-8"), str)[0])
    with pytest.raises(BadInput, match=f"Did you mean {name}"):
        load(name + "x")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=lambda _: "example")
def test_the_manuals_examples_load_and_fit_the_schema(loaded, example):
    assert loaded(example).cells
    EDITOR.validate(parse(example, str)[0])


def test_the_manual_names_every_key():
    keys = {key for block in (SCHEMA, *SCHEMA["$defs"].values()) for key in block.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", MANUAL)} == set()


@pytest.mark.parametrize(
    "text",
    [
        "clients: {a: {kind: fast}}\nusrs: 1",
        "clients: {a: {kind: fast, tokens_per_s: 1}}",
        "clients: {a: {kind: fast, think_time: {dist: normal, sigma: 1}}}",
        "clients: {a: {kind: fast}}\nduration: 30 parsecs",
        "clients: {a: {kind: fast}}\nsweep: {usrs: [1]}",
        "users: 1",
    ],
)
def test_the_schema_rejects(text):
    assert not EDITOR.is_valid(parse(text, str)[0])
