"""Files of lengths, blocks and sessions, replayed and checked against what the server got."""

import json

import pytest

from scenario.prompts.reading_support import lines, user
from servers.fake_server import fake_server, listing
from support.runs import run, scenario_file, slothound
from support.sim import simulator

pytestmark = pytest.mark.xdist_group("replay")
SERVER = {"server": {"parallel": 16, "ctx_size": 16 * 4096}, "simulator": {"tokens_per_s": 100, "slowdown": 0}}
BLOCKS = [(0, 1100, [0, 1, 2]), (1000, 1500, [0, 1, 3]), (2000, 9000, [4]), (3000, 700, [0, 5])]


def step(at, ids, kind="s", out=5, **more):
    return {"t": at, "type": kind, "in": 64 * len(ids), "out": out, "hash_ids": ids} | more


SUB_AGENT = {"t": 0.5, "type": "subagent", "requests": [step(0, [7, 8]), step(0.1, [7, 8, 9], "n", out=100)]}
SESSION = [
    step(0, [1, 2], "n"),
    SUB_AGENT,
    step(1, [1, 2, 3]),
    step(4, [1, 2, 3, 4], think_time=0.5),
    step(4.1, [1], think_time=1),
]


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    names = ("timestamp", "input_length", "hash_ids")
    (folder / "b.jsonl").write_text(lines(*(dict(zip(names, row, strict=True), output_length=6) for row in BLOCKS)))
    (folder / "s.json").write_text(json.dumps({"block_size": 64, "requests": SESSION}))
    (folder / "t.jsonl").write_text(lines({"prompt": "long " * 5000}, {"turns": ["one two", "three"], "max_tokens": 9}))
    (folder / "n.json").write_text(json.dumps({"requests": [step(0, [1], "n")]}))
    trace = {"kind": "fast", "arrivals": {"pattern": "trace"}}
    clients = {
        "blocks": trace | {"workload": {"prompts": "b.jsonl"}},
        "halved": trace | {"workload": {"prompts": "b.jsonl", "scale": 0.5, "slice": {"duration": 1.5}}},
        "cycled": {"kind": "fast", "max_requests": 8, "workload": {"prompts": "b.jsonl"}},
        "timed": trace | {"workload": {"prompts": "s.json"}},
        "unstreamed": trace | {"workload": {"prompts": "n.json"}},
        "paced": {"kind": "fast", "max_requests": 6, "workload": {"prompts": "s.json"}},
        "talker": {"kind": "fast", "max_requests": 2, "workload": {"prompts": "t.jsonl"}},
    }
    return run(folder, SERVER | {"clients": clients, "sweep": {"grace": [2, 3]}}, "--sim", "--workers", 2)


def served(result, client, cell=1, **equal):
    """Each request, with the simulator's own record of it."""
    rows = sorted(result.requests(client=client, cell=cell, **equal), key=lambda row: row["due_at"])
    assert {row["outcome"] for row in rows} == {"completed"}
    return [row | {"truth": result.truth()[row["seed"]]} for row in rows]


def counts(rows, name):
    return [row["truth"][name] for row in rows]


@pytest.mark.parametrize("cell", [1, 2])
def test_lengths_and_shared_blocks_are_the_files_in_every_cell(replayed, cell):
    rows, halved = served(replayed, "blocks", cell), served(replayed, "halved", cell)
    assert (counts(rows, "prompt_tokens"), counts(rows, "tokens")) == ([1100, 1500, 4089, 700], [6] * 4)
    assert counts(rows, "cached_tokens")[:3] == pytest.approx([0, 1024, 0], abs=8)
    assert [row["due_at"] - rows[0]["due_at"] for row in rows] == pytest.approx([0, 1, 2, 3], abs=1e-3)
    assert (counts(halved, "prompt_tokens"), counts(halved, "tokens")) == ([550, 750], [3, 3])
    assert counts(halved, "cached_tokens") == pytest.approx([0, 512], abs=8)


def test_a_second_pass_through_the_file_finds_nothing_of_the_first(replayed):
    cached = counts(served(replayed, "cycled"), "cached_tokens")
    assert cached[:2] + cached[4:6] == pytest.approx([0, 1024] * 2, abs=8)


@pytest.mark.parametrize("client", ["timed", "paced"])
def test_a_session_keeps_its_order_and_its_pauses(replayed, client):
    parent, child = served(replayed, client, branch=0), served(replayed, client, branch=1)
    assert counts(parent + child, "prompt_tokens") == [128, 192, 256, 64, 128, 192]
    assert [row["stream"] for row in parent + child] == [False, True, True, True, True, False]
    assert [row["frames"] > 1 for row in parent + child] == [False, True, True, True, True, False]
    assert child[0]["due_at"] - parent[0]["due_at"] >= 0.499
    assert parent[1]["due_at"] >= child[1]["closed_at"]
    assert parent[3]["due_at"] - parent[2]["closed_at"] >= 1
    assert not replayed.cells[0]["cut_prompts"]["n"]  # though the last prompt is smaller than the one before
    if client == "timed":
        assert parent[2]["due_at"] >= max(parent[0]["due_at"] + 3.999, parent[1]["closed_at"] + 0.5)
    else:
        assert 0.5 <= parent[2]["due_at"] - parent[1]["closed_at"] < 2


def test_buffered_answers_are_not_taken_for_streams_without_a_token(replayed):
    assert replayed.cells[0]["clients"]["unstreamed"]["diagnosis"] is None


def test_questions_follow_the_servers_answers(replayed):
    first, second = counts(served(replayed, "talker"), "prompt_tokens")
    assert second - first == 9 + 1 + 2  # the answer, the question, and a token for each of their roles


def test_what_does_not_fit_is_said_and_counted(replayed):
    unfit = replayed.cells[0]["unfit"]
    assert {name: (each["shortened"], each["left_out"]) for name, each in unfit.items()} == {
        "blocks": (1, 0),
        "cycled": (1, 0),
        "talker": (0, 1),
    }
    assert "1 of the 4 requests in blocks's file does not fit a slot's context of 4,096" in replayed.stdout


def same_start(one, other):
    return next(index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])


def test_equal_ids_are_equal_text_wherever_they_stand(tmp_path):
    rows = ([0, 1], [0, 2], [3, 1])
    (tmp_path / "b.jsonl").write_text(
        lines(*({"input_length": 1024, "output_length": 1, "hash_ids": ids} for ids in rows))
    )
    with fake_server({"/v1/models": listing("m")}) as server:
        scenario = {"workload": {"prompts": "b.jsonl"}, "clients": {"a": {"kind": "buffered", "max_requests": 3}}}
        run(tmp_path, scenario, "--url", server.url)
    first, second, third = (body["messages"][0]["content"] for body in server.load)
    assert 0.4 < same_start(first, second) / len(first) < 0.6
    assert 0.4 < same_start(first[::-1], third[::-1]) / len(first) < 0.6
    assert same_start(first, third) < 30


def test_a_file_is_its_own_scenario_and_check_asks_only_for_the_context(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("Timestamp,Request tokens,Response tokens\n60,100,10\n90,9,0\n150,3000,96\n")
    with simulator(tmp_path, parallel=2, ctx_size=2048) as server:
        said = slothound("check", path, "--url", server.url).stdout
        assert server.received() == []
        assert (
            "every request of replay fits"
            in slothound("check", path, "--url", server.url, "--set", "workload.scale=0.32").stdout
        )
    for part in (
        "replay trace",
        "Duration: 90 s",
        "2 requests in",
        "read as a BurstGPT trace",
        "Time span: 90 s",
        "prompts of 100 to 3,000 tokens",
        "Left out, as they failed or gave no output: 1.",
        "1 of the 2 requests in replay's file does not fit a slot's context of 1,024 tokens",
        "--set workload.scale=0.32",
    ):
        assert part in said
    assert "Context: unknown" in slothound("check", path, "--url", server.url).stdout


def test_check_says_how_to_replay_a_files_times(tmp_path):
    (tmp_path / "t.jsonl").write_text(lines({"messages": [user("a")], "at": 0}, {"prompt": "b", "at": 4}))
    path = scenario_file(tmp_path, {"workload": {"prompts": "t.jsonl"}, "clients": {"chat": {"kind": "fast"}}})
    option = "clients.chat.arrivals.pattern=trace"
    assert option in slothound("check", path).stdout
    assert "chat trace" in slothound("check", path, "--set", option).stdout
