"""Seeded mutations: input is accepted, or refused with one line of BadInput. Nothing else comes out."""

import contextlib
import json
import re
from pathlib import Path
from random import Random

import pytest
from jsonschema import Draft202012Validator

from scenario_schema import json_schema
from slothound.cli.check import check
from slothound.errors import BadInput
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import requests_of
from slothound.scenario.prompts.reading import Need, take_prompts
from slothound.scenario.workload import Workload

MANUAL = (Path(__file__).parents[2] / "docs/scenarios.md").read_text(encoding="utf-8")
SCENARIOS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
PROMPTS = {
    "p.csv": 'prompt;max_tokens;at\n"a\nb";5;1\nc;6;2025-01-31T09:30:00\n',
    "p.json": '[{"conversations": [{"from": "human", "value": "a"}], "at": 1}, {"messages": [{"role": "user", '
    '"content": "b"}], "system": "s", "max_tokens": 5}, "c"]',
    "p.jsonl": '{"timestamp": 0, "input_length": 600, "output_length": 4, "hash_ids": [0, 1], "session_id": 1}\n'
    '{"body": {"input": [{"type": "function_call", "name": "f"}, {"role": "user", "content": [{"value": "a"}]}], '
    '"tools": [{"name": "f"}]}}\n{"turns": ["a", "b"]}',
    "s.json": '{"block_size": 4, "requests": [{"t": 0, "in": 9, "out": 1, "hash_ids": [1, 2], "think_time": 1}, '
    '{"t": 1, "duration_ms": 5, "requests": [{"t": 0, "in": 4, "out": 2}]}]}',
}
ODD = [
    *("null", "true", "0", "-1", "1e999", "1e-320", "9" * 30, "2k", "30 s", "''", "[]", "{}", "[[1]]", "{a: 1}", "{}"),
    *("&a", "*a", "<<", "!x", "|", "?", "-", ":", ",", ".", '"', "#", "\t", "\n", "\r", "\0", "\x85", "é", "\udcff"),
    *('"\\0"', '"\\ud800"', "${", "---", "%", "٣", "sweep", "clients", "0", "search", "kind", "[key]"),
]
KEYS = sorted({*re.findall(r"[a-z_.]+(?=:)", "".join(SCENARIOS))})


def mutated(text, rng):
    pieces = re.findall(r"\w+|\W", text)
    words = [index for index, piece in enumerate(pieces) if piece.isalnum()]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice(words) if rng.random() < 0.8 else rng.randrange(len(pieces))
        pieces[at] = rng.choice([rng.choice(ODD), rng.choice(ODD), pieces[rng.choice(words)], ""])
    return "".join(pieces).encode(errors="surrogateescape")


@pytest.mark.parametrize("seed", range(2))
def test_scenarios(loaded, seed):
    rng, editor, accepted = Random(seed), Draft202012Validator(json_schema()), 0
    for _ in range(400):
        text, overrides = rng.choice(SCENARIOS), []
        if rng.random() < 0.4:
            overrides = [f"{'.'.join(rng.sample(KEYS + ODD[-6:], rng.randint(1, 2)))}={rng.choice(ODD)}"]
        try:
            sweep = loaded(text if overrides else mutated(text, rng), *overrides)
        except BadInput as error:
            assert str(error).isprintable()
            continue
        accepted += 1
        assert Sweep.from_document(json.loads(json.dumps(sweep.document))).cells == sweep.cells
        assert Scenario.model_validate(sweep.base.model_dump(mode="json")) == sweep.base
        editor.validate(sweep.base.model_dump(mode="json") if sweep.swept else sweep.document)
        with contextlib.suppress(BadInput):
            check("s.yaml", overrides)
    assert 10 < accepted < 390


@pytest.mark.parametrize("name", PROMPTS)
def test_prompt_files(tmp_path, name):
    rng = Random(0)
    for _ in range(500):
        (tmp_path / name).write_bytes(mutated(PROMPTS[name], rng))
        try:
            file = take_prompts(Workload(prompts=str(tmp_path / name)), Need(trace=rng.random() < 0.5))
            assert all(
                each.prompt_tokens or each.messages[-1]["role"] in ("user", "tool")
                for each in requests_of(file.entries)
            )
        except BadInput as error:
            assert str(error).isprintable()
