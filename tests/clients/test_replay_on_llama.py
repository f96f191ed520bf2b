"""A trace through a real llama-server, and then that server's own log through it again."""

import re

import pytest

from scenario.prompts.reading_support import lines, user
from support.components import trained_model
from support.llama import llama
from support.runs import run

pytestmark = pytest.mark.heavy
TIMESTAMPS = ("--log-timestamps", "--log-prefix")
# Milliseconds, prompt, output and blocks. The third arrives while the second has the one slot.
TRACE = [(0, 200, 6, [0, 1, 2, 3]), (3000, 170, 12, [0, 1, 4]), (3100, 90, 4, [5, 6]), (5500, 64, 8, [7])]


def replay(folder, name, url, out):
    rows = sorted(run(folder, str(folder / name), "--url", url, out=out).requests(), key=lambda row: row["due_at"])
    assert [(row["prompt_tokens"], row["output_tokens"]) for row in rows] == [row[1:3] for row in TRACE]
    assert {row["tokens_counted_by"] for row in rows} == {"server"}
    return rows


def since_first(rows, name):
    return [row[name] - rows[0][name] for row in rows]


@pytest.mark.parametrize(("build", "model"), [(9222, "trained"), (6999, "tiny")])
def test_a_trace_and_then_the_servers_log_of_it_are_replayed_as_they_were(tmp_path, build, model):
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    (tmp_path / "t.jsonl").write_text(lines(*(dict(zip(names, row, strict=True), block_size=64) for row in TRACE)))
    source = ["-m", trained_model()] if model == "trained" else None
    with llama(tmp_path, "-np", 1, "-c", 1024, *TIMESTAMPS, build=build, source=source) as url:
        first = replay(tmp_path, "t.jsonl", url, "first")
        log = next(tmp_path.glob("llama-*.log")).read_text()
        (tmp_path / "yesterday.log").write_text(log)
        again = replay(tmp_path, "yesterday.log", url, "again")

    times = [row[0] / 1000 for row in TRACE]
    assert since_first(first, "due_at") == pytest.approx(times, abs=1e-3)
    arrivals = [float(at) for at in re.findall(r"^0\.(\d\d\.\d{3})\.\d{3} I srv +params_from_: Chat format", log, re.M)]
    assert [at - arrivals[0] for at in arrivals] == pytest.approx(times, abs=0.25)
    assert since_first(again, "due_at") == pytest.approx([at - arrivals[0] for at in arrivals], abs=2e-3)
    template = first[0]["template_tokens"]
    for rows in (first, again):
        assert [row["cached_tokens"] > template for row in rows] == [False, True, False, False]
        assert 128 <= rows[1]["cached_tokens"] <= 132  # the texts that follow may start alike by chance


def test_requests_that_are_too_long_are_served_together_on_one_shared_context(tmp_path):
    (tmp_path / "t.csv").write_text("Timestamp,Request tokens,Response tokens\n" + "0,9000,40\n" * 4)
    with llama(tmp_path, "-c", 2048) as url:
        done = run(tmp_path, str(tmp_path / "t.csv"), "--url", url)
    assert [(row["outcome"], row["output_tokens"]) for row in done.requests()] == [("completed", 40)] * 4
    assert done.cells[0]["unfit"]["replay"]["shortened"] == 4


def with_tools(folder):
    turns = {
        "human": "When?",
        "function_call": '{"name": "tide", "arguments": {}}',
        "observation": "noon",
        "gpt": "Noon.",
    }
    chat = [{"from": who, "value": text} for who, text in turns.items()]
    (folder / "t.jsonl").write_text(
        lines(
            {"conversations": [*chat, chat[0]], "tools": '[{"name": "tide"}]', "max_tokens": 5},
            {"conversations": chat[:3], "tools": '[{"name": "tide"}]', "max_tokens": 5},
            {"messages": [user([{"type": "text", "value": "When?"}])], "max_tokens": 5},
        )
    )
    return str(folder / "t.jsonl")


def test_tool_calls_and_text_parts_are_served(tmp_path):
    with llama(tmp_path, "-np", 4, "-c", 8192) as url:
        done = run(tmp_path, with_tools(tmp_path), "--url", url, "--set", "requests=4")
    assert [(row["outcome"], row["output_tokens"]) for row in done.requests()] == [("completed", 5)] * 4


def test_tools_that_the_server_refuses_are_refused_before_the_load(tmp_path):
    with llama(tmp_path, build=6999) as url:
        done = run(tmp_path, with_tools(tmp_path), "--url", url, code=2)
    assert re.search(r"has requests with tools, and the server refuses .*--jinja", done.stderr)
