import json
from pathlib import Path

import pytest

from slothound.scenario.gates import Gate, parse_gate
from slothound.scenario.loading.loader import load
from slothound.scenario.loading.sweep import Sweep, cell_length_s

TEXT = """\
server:
  model: tiny
workload:
  prompt_tokens: 2000
clients:
  chat: {kind: fast}
  backend: {kind: buffered, timeouts: {total: 2}}
warmup: 5
duration: 30
repeats: 2
sweep:
  users: [8, 16]
  clients.backend.timeouts.total: [500ms, null]
"""
TOTAL = "clients.backend.timeouts.total"


def test_cells_are_the_product_in_base_units(loaded):
    sweep = loaded(TEXT)
    assert (sweep.base.name, sweep.swept, sweep.base.repeats) == ("s", ["users", TOTAL], 2)
    assert [cell_length_s(cell.scenario) for cell in sweep.cells] == [35] * 4
    assert [(cell.number, *cell.settings.values()) for cell in sweep.cells] == [
        (1, 8, 0.5),
        (2, 8, None),
        (3, 16, 0.5),
        (4, 16, None),
    ]
    assert sweep.cells[2].scenario.clients["backend"].timeouts.total == 0.5
    assert Sweep.from_document(json.loads(json.dumps(sweep.document))).cells == sweep.cells


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "---\n" + TEXT.replace("\n", "  \n\n") + "---\n",
        TEXT.replace("30", "30 s").replace("2000", "2K").replace("500ms", "0.5"),
        TEXT.replace("30", "030").replace("2000", "2_000").replace("[8, 16]", "[8,16]"),
        TEXT + "targets:\n  # ttft: 1s\ngates:\n",
        TEXT.replace("{kind: fast}", "&c {kind: fast}").replace("{kind: buffered", "{<<: *c, kind: buffered"),
    ],
)
def test_files_as_people_save_them(loaded, saved):
    assert loaded(saved).cells == loaded(TEXT).cells


def test_yaml_words_stay_text_where_text_is_meant(loaded):
    base = loaded("server: {args: [-fa, on, 010]}\nclients: {no: {kind: fast, keep_alive: off}, 1: {kind: fast}}").base
    assert (base.server.args, list(base.clients)) == (["-fa", "on", "010"], ["no", "1"])
    assert base.clients["no"].keep_alive is False


def test_blocks_lists_and_items_can_be_swept(loaded):
    sweep = loaded("""
        clients: {a: {kind: fast, arrivals: {stages: [{rate: 1, duration: 4}]}}}
        sweep:
          clients.b.think_time: [1s]
          clients.b: [{kind: lazy, timeouts: {gap: 1min}}, null]
          clients.a.arrivals.stages.0.rate: [3]
          server.args: [[-t, 2]]
          workload.output_tokens: [7]
    """)
    with_b, without = sweep.cells
    assert with_b.settings["clients.b"] == {"kind": "lazy", "timeouts": {"gap": 60}}
    assert (with_b.scenario.clients["b"].think_time, with_b.scenario.clients["b"].workload.output_tokens) == (1, 7)
    assert list(without.scenario.clients) == ["a"]
    assert without.scenario.clients["a"].arrivals.stages[0].rate == 3
    assert without.scenario.server.args == ["-t", "2"]
    assert [cell_length_s(cell.scenario) for cell in sweep.cells] == [30, 4]


@pytest.mark.parametrize(
    ("override", "swept", "cells"),
    [
        ("users=4", [TOTAL], 2),
        ("sweep.users=[2,4,128]", ["users", TOTAL], 6),
        ("sweep.server.timeout=[1]", ["users", TOTAL, "server.timeout"], 4),
        ("sweep.users=null", [TOTAL], 2),
        ("sweep=null", [], 1),
        ("clients.backend=null", ["users"], 2),
    ],
)
def test_overrides_change_axes(loaded, override, swept, cells):
    sweep = loaded(TEXT, override)
    assert (sweep.swept, len(sweep.cells)) == (swept, cells)


def test_an_override_holds_inside_a_swept_block(loaded):
    sweep = loaded("sweep: {clients.a: [{kind: fast}, {kind: lazy, think_time: 9}]}", "clients.a.think_time=2")
    assert [cell.scenario.clients["a"].think_time for cell in sweep.cells] == [2, 2]


def test_setting_requests_drops_the_duration(loaded):
    sweep = loaded(TEXT, "requests=5")
    assert (sweep.base.duration, sweep.base.requests, cell_length_s(sweep.base)) == (None, 5, None)


def test_a_target_replaces_the_scenarios(loaded, refusal):
    server = loaded(TEXT, target={"server.url": "localhost:1", "server.hf": None}).base.server
    assert (server.url, server.model) == ("http://localhost:1", None)
    assert loaded(TEXT, target={"server.url": None}).base.server.model is None
    assert "launch setting" in refusal(TEXT + "  server.timeout: [1, 2]", target={"server.url": "localhost:1"})


def test_paths_resolve_against_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/s.yaml").write_text(
        "server: {model: m.gguf}\nclients: {a: {kind: fast}}\nsweep: {clients.a.workload: [{prompts: p.txt}]}"
    )
    monkeypatch.chdir(tmp_path)
    base = load("in/s.yaml", ["workload.prompts=q.txt"]).base
    paths = (base.server.model, base.clients["a"].workload.prompts, base.workload.prompts)
    assert list(map(Path, paths)) == [tmp_path / "in/m.gguf", tmp_path / "in/p.txt", tmp_path / "q.txt"]


def test_a_variant_reaches_every_client(loaded):
    sweep = loaded(TEXT)
    cell = sweep.variant(sweep.cells[2], "workload.output_tokens", 64.0, 9)
    assert (cell.number, cell.settings) == (9, {"users": 16, TOTAL: 0.5, "workload.output_tokens": 64})
    assert cell.scenario.clients["chat"].workload.output_tokens == 64


@pytest.mark.parametrize(
    ("text", "path", "op", "value"),
    [
        ("leaked_share < 2%", ("leaked_share",), "<", 0.02),
        ("clients.my-app.ttft.p95<=800 ms", ("clients", "my-app", "ttft", "p95"), "<=", 0.8),
        ("tokens_per_s >= 1.5k", ("tokens_per_s",), ">=", 1500),
        ("verdict != leak", ("verdict",), "!=", "leak"),
    ],
)
def test_gates(text, path, op, value):
    assert parse_gate(text) == Gate(text, path, op, value)


@pytest.mark.parametrize(
    "gate", ["states.orphaned < 5%", "states.idle > 0.5", "gap.max < 2min", "queue.max < 1k", "server.cpu_mean < 350%"]
)
def test_a_limit_in_its_figures_unit_loads(loaded, gate):
    assert loaded(f"clients: {{chat: {{kind: fast}}}}\ngates: [{gate}]").base.gates == [gate]
