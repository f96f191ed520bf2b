"""`slothound watch --log` on real servers, against the counts in their own answers."""

import json
import os
import shutil
import time
import urllib.request

import pytest

from support.llama import llama
from support.runs import rows, slothound
from support.watched_leaks import watching

pytestmark = [pytest.mark.real, pytest.mark.heavy]
SECRET = "zanzibar"


def ask(url, words, tokens, **fields):
    messages = [{"role": "user", "content": f"{SECRET} " * words}]
    body = json.dumps({"messages": messages, "max_tokens": tokens, "ignore_eos": True, **fields}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
        usage = json.load(answer)["usage"]
    return usage["prompt_tokens"], usage["completion_tokens"]


def wait_for(out, files, text, count):
    deadline = time.monotonic() + 60
    while sum(path.read_text().count(text) for path in out.glob(files)) < count:
        assert time.monotonic() < deadline, out.with_suffix(".txt").read_text()
        time.sleep(0.1)


@pytest.mark.parametrize(("build", "rotation"), [(9222, "copy and truncate"), (6999, "rename")])
def test_the_trace_has_the_servers_counts_through_a_rotation_and_a_lost_cache_is_found(tmp_path, build, rotation):
    out = tmp_path / "watch"
    with llama(tmp_path, "-np", 1, "-c", 4096, build=build) as url:
        (log,) = tmp_path.glob("llama-*.log")
        with watching(url, out, "--log", log) as watch:
            counts = [ask(url, 60, 5), ask(url, 70, 6)]
            if rotation == "rename":
                log.rename(f"{log}.1")
                log.touch()
            else:
                wait_for(out, "raw/*/log.csv", ",released,", 2)
                shutil.copy(log, f"{log}.1")
                os.truncate(log, 0)
            counts.append(ask(url, 80, 7, cache_prompt=False))
            wait_for(out, "trace.csv", ",log,", 3)
    trace = rows(out / "trace.csv")
    assert [(row["prompt_tokens"], row["output_tokens"]) for row in trace] == counts
    assert {row["lengths_from"] for row in trace} == {"log"}
    (loss,) = (each for each in watch.summary["episodes"] if each["kind"] == "lost_cache")
    assert (loss["requests"], loss["tokens"]) == (1, pytest.approx(counts[1][0], rel=0.1))
    assert not any(SECRET.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
    if build == 9222:
        assert "read as the trace of a watch" in slothound("check", out / "trace.csv").stdout
