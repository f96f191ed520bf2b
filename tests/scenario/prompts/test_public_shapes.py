"""Made-up samples in the shapes of public workload files."""

import bz2
import gzip
import json
import lzma
from datetime import datetime

import polars as pl
import pytest

from scenario.prompts.reading_support import lengths, lines, read, user
from slothound.errors import BadInput
from slothound.scenario.prompts.prompt_file import requests_of
from slothound.scenario.prompts.shared_text import SharedText

AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-03-01 08:00:00.2500000,300,7\n2023-03-01 08:00:02.7500000,1200,9\n"
)
TWO = [(0, 300, 7), (2.5, 1200, 9)]


def spend(at, prompt, output, **more):
    row = {"startTime": f"2025-06-01T{at}", "prompt_tokens": prompt, "completion_tokens": output, "messages": "{}"}
    return row | {"session_id": "one"} | more


def mooncake(at, prompt, output, ids=None, **more):
    return {"timestamp": at, "input_length": prompt, "output_length": output, "hash_ids": ids} | more


SPEND = [
    spend("10:00:02.5Z", 1200, 9, messages='[{"role": "user", "content": "cut sh..."}]'),
    spend("10:00:02Z", 40, 0, status="failure"),
    spend("10:00:01Z", 40, 5, cache_hit="True"),
    spend("10:00:00Z", 300, 7, messages={}),
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("azure.csv", AZURE),
        ("azure-2024.csv", AZURE.replace("00000,", "0000+00:00,")),
        ("azure.csv.gz", gzip.compress(AZURE.encode())),
        ("azure.csv.bz2", bz2.compress(AZURE.encode())),
        ("azure.CSV.xz", lzma.compress(AZURE.encode())),
        ("images.csv", "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n"
         "2024-10-01T12:00:00.000Z,2,300,7\n2024-10-01T12:00:02.500Z,0,1200,9\n"),
        ("burst.csv", "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
         "3,A,9,0,9,API log\n5,A,300,7,307,API log\n6,B,0,3,3,API log\n7.5,B,1200,9,1209,API log\n"),
        ("burst-3.csv", "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
         "19000000.0,s,1,A,300,7,307,Conversation log\n19000002.5,s,1,A,1200,9,1209,Conversation log\n"),
        ("sheet.csv", 'Timestamp;Request tokens;Response tokens\n1;300;7\n3,5;"1,200";9.0\n'),
        ("mooncake.jsonl", lines(mooncake(500, 300, 7, [0]), mooncake(3000, 1200, 9, [1, 2, 3]))),
        ("unix-ms.jsonl", lines(mooncake(1750000000000, 300, 7), mooncake(1750000002500, 1200, 9))),
        ("bailian.jsonl", lines(*(mooncake(*each, chat_id=n, parent_chat_id=-1) for n, each in enumerate(TWO)))),
        ("spend.jsonl", lines(*SPEND)),
        ("spend-page.json", json.dumps({"data": SPEND, "total": 4})),
        ("usage.csv", "time,prompt_tokens,max_tokens,completion_tokens\n0,300,99,7\n2.5,1200,99,9\n"),
        ("own.csv", "at_ms,input_tokens,output_tokens\n0,300,7\n2500,1200,9\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)  # fmt: skip
def test_traces_give_their_lengths_in_their_own_unit_of_time(saved, name, content):
    assert lengths(read(saved(name, content), trace=True).entries) == TWO


def test_parquet(tmp_path):
    times = [datetime(2024, 1, 1, 0, 0, 0), datetime(2024, 1, 1, 0, 0, 2, 500000)]
    table = {"TIMESTAMP": times, "ContextTokens": [300, 1200], "GeneratedTokens": [7, 9]}
    pl.DataFrame(table).write_parquet(tmp_path / "t.parquet")
    assert lengths(read(tmp_path / "t.parquet", trace=True).entries) == TWO


def test_what_is_left_out_is_counted(saved):
    assert sorted(read(saved("spend.jsonl", lines(*SPEND)), trace=True).remarks.items()) == [
        ("Left out, as the gateway answered them from its cache", 1),
        ("Left out, as they failed or gave no output", 1),
    ]


@pytest.mark.parametrize("times", [(0.5, 3.0), (1750000000, 1750000002.5)])
def test_mooncake_fields_with_times_like_seconds_are_not_guessed(saved, times):
    path = saved("t.jsonl", lines(mooncake(times[0], 300, 7), mooncake(times[1], 1200, 9)))
    with pytest.raises(BadInput, match=r"t\.jsonl:1: .* look like seconds\. Set workload\.time_unit"):
        read(path, trace=True)
    assert lengths(read(path, trace=True, time_unit="s").entries) == TWO


def repeated(entries):
    return SharedText(entry.spans for entry in requests_of(entries)).repeated_tokens


@pytest.mark.parametrize(
    ("records", "tokens"),
    [
        ([(1100, [7, 8, 9]), (1500, [7, 8, 3]), (600, [7, 1])], 1024 + 512),
        ([(900, [0, 1]), (1400, [0, 1, 2])], 900),
        ([(1100, ["a", 2**63, -4]), (1100, ["a", 2**63, "b"])], 1024),
        ([(5000, [0]), (5000, [0])], 512),
        ([(200, [0, 1, 2, 3]), (130, [0, 1, 4])], 128),
        ([(100, []), (100, [])], 0),
    ],
)
def test_equal_ids_are_shared_blocks(saved, records, tokens):
    path = saved("t.jsonl", lines(*(mooncake(0, length, 1, ids) for length, ids in records)))
    assert repeated(read(path).entries) == tokens
    assert repeated(read(path, scale=0.25).entries) == tokens / 4


def test_blocks_of_no_one_size_are_refused(saved):
    records = [mooncake(0, 100, 1, list(range(10))), mooncake(0, 1000, 1, [0, 1, 2])]
    with pytest.raises(BadInput, match="block_size"):
        read(saved("t.jsonl", lines(*records)))
    assert repeated(read(saved("t.jsonl", lines(*(each | {"block_size": 10} for each in records)))).entries) == 30


def test_a_mooncake_session_may_have_text_and_pauses(saved):
    turns = [{"text_input": "a", "timestamp": 0}, {"text_input": "b", "delay": 1500}]
    file = read(saved("t.jsonl", lines(*(each | {"session_id": "s"} for each in turns))), trace=True)
    assert [(each.continues, each.pause_s) for each in file.entries[0].steps] == [(False, None), (True, 1.5)]
    assert file.shape == "a Mooncake trace with times in milliseconds"


def test_bailian_turns_follow_their_parents(saved):
    rows = [(0, -1, 1.0, [0, 1]), (1, -1, 2.0, [0, 2]), (2, 0, 9.5, [0, 1, 3]), (3, 2, 20.0, [0, 1, 3, 4])]
    records = [mooncake(at, 16 * len(ids), 5, ids, chat_id=own, parent_chat_id=parent) for own, parent, at, ids in rows]
    first, second = entries = read(saved("t.jsonl", lines(*records)), trace=True).entries
    assert (lengths(first.steps), lengths([second])) == ([(0, 32, 5), (8.5, 48, 5), (19, 64, 5)], [(1, 32, 5)])
    assert repeated(entries) == 16 + 32 + 48


def step(at, ids, kind="s", **more):
    return {"t": at, "type": kind, "in": 32 * len(ids), "out": 5, "hash_ids": ids} | more


def session(*requests, scope="local"):
    return json.dumps({"block_size": 32, "hash_id_scope": scope, "requests": requests})


@pytest.mark.parametrize(
    ("dated", "first_s"),
    [({"t": 10}, 0), ({"t": 10}, 10), ({"t": 10, "duration_ms": 8000}, 0), ({"t": 18, "duration_ms": 8000}, 0)],
)
def test_a_sub_agent_may_be_dated_by_its_start_or_its_end_and_have_its_own_clock(saved, dated, first_s):
    sub_agent = {"type": "subagent", "requests": [step(first_s, [9]), step(first_s + 3, [9, 10], "n")]} | dated
    (entry,) = read(saved("s.json", session(step(0, [1], "n"), sub_agent, step(20, [1, 2], think_time=12)))).entries
    assert [(each.at_s, each.buffered, each.pause_s) for each in requests_of([entry])] == [
        (0, True, None),
        (10, False, None),
        (13, True, None),
        (20, False, 12),
    ]
    assert [len(each.steps) for each in entry.steps] == [0, 2, 0]


@pytest.mark.parametrize(("scope", "tokens"), [("local", 2 * 32), ("global", 2 * 32 + 64)])
def test_a_folder_of_sessions_shares_blocks_only_where_it_says_so(saved, tmp_path, scope, tokens):
    for name in ("a.json", "b.json"):
        saved(name, session(step(0, [1]), step(5, [1, 2]), scope=scope))
    saved("README.md", "Two sessions.")
    entries = read(tmp_path).entries
    assert ([len(each.steps) for each in entries], repeated(entries)) == ([2, 2], tokens)


def test_a_session_may_be_larger_than_an_entry(saved):
    text = session(*(step(at, list(range(100_000, 110_000))) for at in range(60)))
    assert len(text) > 4_000_000
    assert len(read(saved("s.json", text)).entries[0].steps) == 60


def test_a_slice_cuts_sessions(saved):
    path = saved("s.json", session(*(step(at, [1]) for at in (0, 10, 20, 30))))
    (entry,) = read(path, trace=True, slice={"start": 5, "duration": 25}).entries
    assert [each.at_s for each in entry.steps] == [0, 10]


SYSTEM = {"role": "system", "content": "Be brief."}


def batch(url, **body):
    return {"custom_id": "1", "method": "POST", "url": f"/v1/{url}", "body": {"model": "m"} | body}


@pytest.mark.parametrize(
    ("record", "messages", "output"),
    [
        ({"instruction": "Sort.", "input": "b a", "output": "a b"}, [user("Sort.\n\nb a")], None),
        ({"instruction": "Who?", "context": "Ada wrote.", "response": "Ada"}, [user("Who?\n\nAda wrote.")], None),
        (
            {"instruction": "q2", "input": "", "system": "Be brief.", "history": [["q1", "a1"]]},
            [SYSTEM, user("q1"), {"role": "assistant", "content": "a1"}, user("q2")],
            None,
        ),
        ({"question_id": 1, "turns": ["Why?"]}, [user("Why?")], None),
        ({"messages": [user([{"type": "text", "value": "a"}, {"type": "text", "text": "b"}])]}, [user("a\nb")], None),
        ({"messages": [user([{"type": "image_url", "value": "1.jpg"}, {"value": "a"}])]}, [user("a")], None),
        ({"messages": json.dumps([user("a")]), "max_tokens": 4}, [user("a")], 4),
        (batch("chat/completions", messages=[user("a")], max_completion_tokens=3), [user("a")], 3),
        (batch("completions", prompt=["a"], max_tokens=3), [user("a")], 3),
        (batch("responses", input="a", instructions="Be brief.", max_output_tokens=20), [SYSTEM, user("a")], 20),
        (batch("responses", input=[user([{"type": "input_text", "text": "a"}])]), [user("a")], None),
        (batch("embeddings", input=["a", "b"]), [user("a\nb")], None),
        (batch("rerank", query="a", documents=["b"]), [user("a\n\nb")], None),
        (batch("score", text_1="a", text_2=["b", "c"]), [user("a\n\nb\nc")], None),
        (
            {"params": {"system": [{"type": "text", "text": "Be brief."}], "messages": [user("a")]}},
            [SYSTEM, user("a")],
            None,
        ),
    ],
)
def test_texts_become_chat_messages(saved, record, messages, output):
    (entry,) = read(saved("t.jsonl", lines(record))).entries
    assert (entry.messages, entry.output_tokens) == (messages, output)


SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "tide", "description": "When it is high.", "parameters": SCHEMA}
CALL = {"name": "tide", "arguments": {"city": "Brest"}}
WIRE_CALL = {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": '{"city": "Brest"}'}}


@pytest.mark.parametrize(
    "record",
    [
        {
            "conversations": [
                {"from": who, "value": text}
                for who, text in (("human", "q"), ("function_call", json.dumps(CALL)), ("observation", "noon"))
            ],
            "tools": json.dumps([FUNCTION]),
        },
        {
            "messages": [
                user("q"),
                {
                    "role": "assistant",
                    "content": [
                        {"type": "reasoning", "value": "Hm."},
                        {"type": "tool_call", "value": json.dumps(CALL)},
                    ],
                },
                {"role": "tool", "content": [{"type": "text", "value": "noon"}]},
            ],
            "tools": json.dumps([{"type": "function", "function": FUNCTION}]),
        },
        batch(
            "responses",
            input=[
                user("q"),
                {"type": "function_call", "call_id": "call00001", **WIRE_CALL["function"]},
                {"type": "function_call_output", "call_id": "call00001", "output": "noon"},
            ],
            tools=[{"type": "function", **FUNCTION}, {"type": "web_search"}],
        ),
        {
            "messages": [
                user("q"),
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "call00001", "name": "tide", "input": CALL["arguments"]}],
                },
                user([{"type": "tool_result", "tool_use_id": "call00001", "content": "noon"}]),
            ],
            "tools": [{"name": "tide", "description": "When it is high.", "input_schema": SCHEMA}],
        },
    ],
)
def test_tool_calls_and_their_results_are_paired(saved, record):
    (entry,) = read(saved("t.jsonl", lines(record))).entries
    assert entry.tools == [{"type": "function", "function": FUNCTION}]
    assert entry.messages == [
        user("q"),
        {"role": "assistant", "content": None, "tool_calls": [WIRE_CALL]},
        {"role": "tool", "tool_call_id": "call00001", "content": "noon"},
    ]
