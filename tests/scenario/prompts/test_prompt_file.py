import json

import pytest

from scenario.prompts.reading_support import read, user
from slothound.errors import BadInput


def read_prompts(path, trace=False):
    return read(path, trace=trace).entries


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "Hi, you\nCafé?"),
        ("p", "\ufeffHi, you\r\n\r\n  Café?  \r\n"),
        ("p.jsonl", '\ufeff"Hi, you"\r\n\r\n{"Text": "Café?", "id": 1}'),
        ("p.json", '[\n  {"prompt": "Hi, you"},\n  "Caf\\u00e9?"\n]\n'),
        ("p.csv", 'prompt\nHi, you\n"Café?"\n'),
        ("p.CSV", "\ufeffMy prompts\r\n\r\nID;Prompt \r\n1;Hi, you\r\n;\r\n2;Café?\r\n"),
        ("p.csv", 'id, text\r1, "Hi, you"\r2, Café?\r'),
        ("p.csv", '```csv\nprompt,id\n"Hi, you",1\nCafé?,2\n```\n'),
        ("p.tsv", "PROMPT\tnote\nHi, you\tx\nCafé?\n"),
    ],
)
def test_every_format_gives_the_same_prompts(saved, name, content):
    assert [entry.messages for entry in read_prompts(saved(name, content))] == [[user("Hi, you")], [user("Café?")]]


def test_conversations_end_with_a_user_turn(saved):
    system, answer = {"role": "system", "content": "s"}, {"role": "assistant", "content": "a"}
    turns = [{"from": who, "value": text} for who, text in zip(["gpt", "human"] * 2 + ["gpt"], "xqarb", strict=True)]
    records = [{"messages": [system, user("q"), answer]}, {"conversations": []}, {"conversations": turns}]
    entries = read_prompts(saved("p.json", json.dumps(records, indent=1)))
    assert [entry.messages for entry in entries] == [[system, user("q")], [user("q"), answer, user("r")]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'Prompt;Max Tokens;Time\n"a\r\nb";2k;10\nc;;11,5\n'),
        (
            "p.jsonl",
            '{"prompt": "a\\nb", "output_tokens": 2000, "timestamp": "2025-01-31T09:30:00Z"}\n'
            '{"prompt": "c", "timestamp": "2025-01-31 10:30:01.5+01:00"}',
        ),
    ],
)
def test_lengths_and_times(saved, name, content):
    entries = [
        (each.messages, each.output_tokens, each.at_s) for each in read_prompts(saved(name, content), trace=True)
    ]
    assert entries == [([user("a\nb")], 2000, 0), ([user("c")], None, 1.5)]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("p.txt", "\n\n", "p.txt: there are no prompts"),
        ("p.txt", b"a\ncaf\xe9\n", "p.txt:2: this is not UTF-8"),
        ("p.jsonl", '"a"'.encode("utf-16"), "p.jsonl:1: this is not UTF-8"),
        ("p.txt", '{"prompt": "a"}', "Name the file .jsonl"),
        ("p.jsonl", '"a"\n{"prompt": "b"\n"c"', "p.jsonl:2: this entry is not valid JSON"),
        ("p.jsonl", '"a"\n\n{"promt": "b"}', "p.jsonl:3: .* Did you mean prompt"),
        ("p.jsonl", '{"messages": [{"role": "robot", "content": "a"}]}', "item 1 of messages has the role 'robot'"),
        ("p.jsonl", '{"messages": [{"role": "system", "content": "a"}]}', "no user turn"),
        ("p.jsonl", '"\\ud800"', "surrogate"),
        ("p.json", '["a",', "ends inside its array"),
        ("p.json", "[" * 100_000, "nested too deeply"),
        ("p.csv", "prompt,max_tokens\na,1\nTotal,1", "p.csv:3: .* totals"),
        ("p.csv", "prompt,time\na,45670.395833", "date in days"),
        ("p.jsonl", '{"prompt": "a", "max_tokens": NaN}', "max_tokens must be a number"),
        ("p.txt", "TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3", "Name the file .csv"),
        ("p.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        ("p.csv.gz", "prompt\na", "not compressed as its name says"),
        ("p.csv.xz", "prompt\na" * 9, "not compressed as its name says"),
        ("p.csv", "prompt_tokens,input_tokens\n5,9", "prompt_tokens and input_tokens each give"),
        ("p.zip", "PK", "Unpack it"),
        ("p.parquet", "prompt\na", "not a Parquet file"),
        ("p.jsonl", '{"prompt": [1, 2]}', "Token ids"),
        ("p.jsonl", '{"prompt": "a", "tools": "search"}', "tools is text that should hold JSON"),
        ("p.jsonl", '{"messages": [{"role": "user", "content": [{"type": "text"}]}]}', "a text part with no text"),
        ("p.csv", "Request tokens,Response tokens\n5,0", "no request is left to send. Left out, as they failed"),
        ("p.csv", "ContextTokens,GeneratedTokens\n5,1\n-5,1", "p.csv:3: context_tokens must be a whole number"),
        ("p.csv", "title\na", "no header row"),
        ("p.csv", "prompt,id\na,1\nb, c,2", "p.csv:3: this row has 3 fields"),
        ("p.csv", 'prompt,id\na,1\n"b,2\nc,3', "p.csv:3: a quote is left open"),
        ("p.csv", "prompt,max_tokens\na,0", "p.csv:2: max_tokens must be a whole number"),
        ("p.csv", "prompt;max_tokens\na;2.000", "thousands"),
        ("p.csv", "prompt,at\na,01/02/2024 10:00", "ISO timestamp"),
        ("p.csv", "prompt,at\na,1\nb,2025-01-31T09:30", "one form"),
        ("p.txt", "a\n" + "x" * 4_000_001, "p.txt:2: .* 4,000,000 characters"),
        ("p.jsonl", '"' + "x" * 9_000_000, "4,000,000 characters"),
        ("p.csv", 'prompt\n"' + ("x" * 999 + "\n") * 5000, "p.csv:2: .* 4,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_errors_name_the_line_and_the_cause(saved, name, content, says):
    with pytest.raises(BadInput, match=says):
        read_prompts(saved(name, content), trace=any(each in says for each in ("days", "ISO", "one form")))


def test_a_missing_file_or_an_empty_folder(tmp_path):
    with pytest.raises(BadInput, match="cannot be read: No such file"):
        read_prompts(tmp_path / "none.txt")
    with pytest.raises(BadInput, match="no prompts in this file or folder"):
        read_prompts(tmp_path)


def test_an_array_larger_than_the_window_is_read_whole(saved):
    texts = [f"{index} " + "x" * 9973 for index in range(1500)]
    assert [entry.messages[0]["content"] for entry in read_prompts(saved("p.json", json.dumps(texts)))] == texts


def test_fields_of_other_formats_mean_nothing_beside_a_prompt(saved):
    text = "prompt,session_id,chat_id,delay,requests,input_length,timestamp\na,1,1,long,2,9,0\nb,1,1,,2,9,5\n"
    entries = read_prompts(saved("p.csv", text), trace=True)
    assert [(each.messages, each.at_s) for each in entries] == [([user("a")], 0), ([user("b")], 5)]


def test_only_a_trace_or_a_slice_needs_times(saved):
    assert len(read_prompts(saved("p.csv", "prompt,time\na,noon\n"))) == 1
    with pytest.raises(BadInput, match=r"p\.csv:3: a trace needs arrival times"):
        read_prompts(saved("p.csv", "prompt,at\na,1\nb,\n"), trace=True)
    with pytest.raises(BadInput, match="a slice needs arrival times"):
        read(saved("p.txt", "a"), slice={"duration": 5})
