"""An agent's sessions and their cache figures, held against the simulator's own log and llama-server's."""

import json
import re
import subprocess
import sys
import time
from itertools import pairwise

import pytest

import slothound
from support.components import trained_model
from support.llama import llama
from support.runs import Run, run
from support.scripted import frame, scripted, token
from support.sim import simulator

pytestmark = pytest.mark.xdist_group("agent")
QUICK = {"profile": "fixed", "slowdown": 0, "tokens_per_s": 1000, "prefill_tokens_per_s": 20_000}
AGENT = {"system_tokens": 600, "tool_result_tokens": 100, "tool_time": 0.05, "side_requests": 0}
SESSION = {"agent": AGENT, "turns": 4, "prompt_tokens": 40, "output_tokens": 10}


def agent(workload=None, client=None, **keys):
    return {"kind": "fast", "max_requests": 1, "workload": {"agent": keys, **(workload or {})}, **(client or {})}


def findings(result, kind):
    return [each["sentence"] for each in result.summary["findings"] if each["kind"] == kind]


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """There are slots for all, so nothing is evicted."""
    retrying = {"timeouts": {"total": 0.2}, "retries": {"max": 1, "backoff": 0}}
    clients = {
        "plain": agent(tool_time=0.2),
        "text": agent(native_tools=False, tools=3),
        "messages": agent({"endpoint": "messages"}),
        "responses": agent({"endpoint": "responses"}),
        "buffered": agent(client={"kind": "buffered"}),
        "job": agent(client={"batch": {"items": 2, "fan_out": 2}, "max_requests": None}, side_requests=1),
        "arriving": agent(client={"arrivals": {"pattern": "constant", "rate": 20}, "max_requests": 2}),
        "sides": agent({"output_tokens": 100}, side_requests=0.5),
        "changing": agent(changing_prefix=True),
        "compacting": agent({"turns": 12}, context=1500, tool_result_tokens=200),
        "sharing": agent({"unique": False, "turns": 1}, {"max_requests": 3}),
        "retrying": agent({"output_tokens": 500}, retrying),
    }
    scenario = {"server": {"parallel": 64, "ctx_size": 64 * 4096}, "simulator": QUICK, "workload": SESSION}
    return run(tmp_path_factory.mktemp("run"), scenario | {"clients": clients}, "--sim")


@pytest.mark.parametrize("client", ["plain", "text", "messages", "responses", "buffered"])
def test_a_session_has_the_asked_lengths_and_loses_nothing(roomy, client):
    rows, truth = roomy.requests(client=client), roomy.truth()
    assert [(row["turn"], row["outcome"]) for row in rows] == [(turn, "completed") for turn in (1, 2, 3, 4)]
    assert rows[0]["prompt_tokens"] == 600 + 40
    for earlier, later in pairwise(rows):
        assert 10 + 100 < later["prompt_tokens"] - earlier["prompt_tokens"] < 10 + 100 + 10
        assert earlier["prompt_tokens"] <= later["cached_tokens"] == later["reusable_tokens"]
        assert later["lost_prefill_s"] == 0
    if client != "messages":  # which drops the seed
        assert [row["cached_tokens"] for row in rows] == [truth[row["seed"]]["cached_tokens"] for row in rows]
    cache = roomy.cells[0]["clients"][client]["cache"]
    assert (cache["n"], cache["lost_tokens"], cache["kept_turns"], cache["losses"]) == (3, 0, 3, [])


def test_it_waits_for_its_tools(roomy):
    rows = roomy.requests(client="plain")
    assert all(later["sent_at"] - earlier["closed_at"] >= 0.2 for earlier, later in pairwise(rows))


def test_every_schedule_carries_whole_sessions(roomy):
    assert roomy.cells[0]["clients"]["job"]["job"]["completed"] == 2
    for client in ("job", "arriving"):
        turns = sorted((row["item"], row["turn"]) for row in roomy.requests(client=client, purpose="turn"))
        assert turns == [(item, turn) for item in (0, 1) for turn in (1, 2, 3, 4)]


def test_side_requests_run_beside_their_turn(roomy):
    turns, sides = roomy.requests(client="sides", purpose="turn"), roomy.requests(client="sides", purpose="side")
    assert [(row["branch"], row["rewrite"]) for row in sides] == [(1, None), (2, None)]
    for side, turn in zip(sides, turns[::2], strict=True):
        assert turn["due_at"] - 0.01 < side["due_at"] < turn["closed_at"]
        assert side["prompt_tokens"] < 60


def test_a_changing_prefix_loses_each_turn_before(roomy):
    rows = roomy.requests(client="changing")
    assert [row["reusable_tokens"] for row in rows[1:]] == [row["prompt_tokens"] for row in rows[:-1]]
    assert {row["rewrite"] for row in rows[1:]} == {"prefix"}
    (loss,) = roomy.cells[0]["clients"]["changing"]["cache"]["losses"]
    lost = sum(
        earlier["prompt_tokens"] - roomy.truth()[row["seed"]]["cached_tokens"] for earlier, row in pairwise(rows)
    )
    assert (loss["cause"], loss["requests"], loss["lost_tokens"]) == ("prefix", 3, lost)
    assert loss["lost_prefill_s"] >= lost / 20_000
    assert any(each.startswith("changing's prompt") and "first line" in each for each in findings(roomy, "cache_loss"))


def test_compaction_keeps_a_session_inside_its_context(roomy):
    rows = roomy.requests(client="compacting")
    assert {row["outcome"] for row in rows} == {"completed"}
    assert 1100 < max(row["prompt_tokens"] + row["output_tokens"] for row in rows) <= 1500
    assert [row["turn"] for row in rows if row["purpose"] == "turn"] == list(range(1, 13))
    pairs = [(summary, after) for summary, after in pairwise(rows) if summary["purpose"] == "summary"]
    assert len(pairs) >= 2
    for summary, after in pairs:
        assert summary["lost_prefill_s"] == 0
        assert (after["rewrite"], after["prompt_tokens"] < summary["prompt_tokens"]) == ("compaction", True)
        assert 590 <= after["cached_tokens"] < 700  # the system prompt, and a summary that reads like the last
    figures = roomy.cells[0]["clients"]["compacting"]
    assert [(loss["cause"], loss["requests"]) for loss in figures["cache"]["losses"]] == [("compaction", len(pairs))]
    assert figures["cut_prompts"]["n"] == 0


def test_sessions_that_are_not_unique_share_their_system_prompt(roomy):
    first, *later = roomy.requests(client="sharing")
    assert first["reusable_tokens"] == first["cached_tokens"] < 100
    assert [590 <= row["cached_tokens"] == row["reusable_tokens"] <= 610 for row in later] == [True, True]


def test_the_first_session_of_a_cell_shares_no_text_with_those_that_are_not_unique(tmp_path):
    clients = {"own": agent(), "sharing": agent({"unique": False}, {"start_after": 1})}
    scenario = {"simulator": QUICK, "workload": SESSION | {"turns": 1}, "clients": clients}
    assert [row["cached_tokens"] < 100 for row in run(tmp_path, scenario, "--sim").requests()] == [True, True]


def test_a_turn_that_times_out_is_retried_and_then_ends_the_session(roomy):
    rows = roomy.requests(client="retrying")
    assert [(row["turn"], row["retry"], row["outcome"]) for row in rows] == [(1, 0, "timed_out"), (1, 1, "timed_out")]
    assert [(row["cached_tokens"], row["lost_prefill_s"]) for row in rows] == [(None, None)] * 2


def test_the_figures_reach_the_frames_and_every_report(roomy):
    frame = slothound.load_run(roomy.path).requests.filter(client="plain")
    assert frame["reusable_tokens"].to_list() == [row["reusable_tokens"] for row in roomy.requests(client="plain")]
    for text in (roomy.stdout, *((roomy.path / name).read_text() for name in ("report.md", "report.html"))):
        assert "Prompt cache by turn" in text


def test_plain_conversations_evict_each_other_from_one_slot(tmp_path):
    chat = {"kind": "fast", "max_requests": 3, "workload": {"turns": 3, "prompt_tokens": 300, "output_tokens": 50}}
    scenario = {"server": {"parallel": 1}, "simulator": QUICK, "clients": {"chat": chat}, "sweep": {"users": [1, 2]}}
    result = run(tmp_path, scenario | {"gates": ["clients.chat.cache.lost_share < 10%"]}, "--sim", code=1)
    assert [gate["status"] for gate in result.summary["gates"]] == ["pass", "fail"]
    (found,) = findings(result, "cache_loss")
    assert found.startswith("chat's prompt was evicted")
    assert "(cell 2)" in found


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ({"agent": {"context": 9000}}, "a slot's context holds 8,192"),
        ({"agent": {"system_tokens": 8000}}, "Lower agent.system_tokens"),
        ({"agent": {"system_tokens": 100, "tools": 30}}, "30 tool definitions take"),
        ({"agent": {"native_tools": True}, "endpoint": "completions"}, "leaves tool definitions out of the prompt"),
        ({"agent": True, "shared_prefix_tokens": 10}, "With unique: false"),
        ({"agent": {"changing_prefx": True}}, "Did you mean changing_prefix?"),
    ],
)
def test_an_agent_that_cannot_run_is_refused_before_any_load(tmp_path, workload, words):
    scenario = {"simulator": QUICK, "clients": {"coder": {"kind": "fast", "workload": workload}}}
    result = run(tmp_path, scenario, "--sim", code=2)
    assert words in " ".join(result.stderr.split())
    assert not (result.path / "requests.csv").exists()


def test_plain_locust_carries_an_agent(tmp_path):
    settings = {"workload": SESSION}
    (tmp_path / "mine.py").write_text(
        f"from slothound.users import FastReader\nclass Coder(FastReader):\n    settings = {settings}\n"
    )
    with simulator(tmp_path, **QUICK) as sim:
        command = [sys.executable, "-m", "locust", "-f", "mine.py", "--host", sim.url, "--headless", "-u1", "-t3"]
        subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    cache = Run(next(tmp_path.glob("runs/*"))).cells[0]["clients"]["Coder"]["cache"]
    assert ([turn["turn"] for turn in cache["turns"]], cache["lost_tokens"]) == ([1, 2, 3, 4], 0)


def answering(cached_by_turn, wait_s_by_turn):
    """Prompts of 1,000, 1,100 ... tokens, with no timings."""

    def answer(handler, seen):
        turn = len(seen["body"]["messages"]) // 2
        time.sleep(wait_s_by_turn[turn])
        usage = {"prompt_tokens": 1000 + 100 * turn, "prompt_tokens_details": {"cached_tokens": cached_by_turn[turn]}}
        end = frame({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage | {"completion_tokens": 1}})
        body = token("Yes") + end + b"data: [DONE]\n\n"
        handler.wfile.write(b"%x\r\n%b\r\n" % (len(body), body))

    return [answer]


def test_a_count_of_zero_is_unknown_until_the_server_has_shown_a_real_one(tmp_path):
    scripts = {"zeros": answering([0, 0, 0], [0, 0, 0]), "real": answering([0, 1000, 0], [0.1, 0.1, 3])}
    workload = {"turns": 3, "output_tokens": 1, "prompt_tokens": 50}
    scenario = {"workload": workload, "clients": {"chat": {"kind": "fast", "max_requests": 3}}}
    with scripted(scripts) as server:
        result = run(tmp_path, scenario | {"sweep": {"workload.body.script": list(scripts)}}, "--url", server.url)
    zeros, real = (result.requests(cell=cell)[1:] for cell in (1, 2))
    assert [(row["reusable_tokens"], row["cached_tokens"], row["lost_prefill_s"]) for row in zeros] == [
        (1000, None, None),
        (1100, None, None),
    ]
    assert (result.cells[0]["cache"]["lost_share"], result.cells[1]["cache"]["lost_tokens"]) == (None, 1100)
    # At the quickest pace so far. The rest of its own wait may have been queueing.
    assert 0.11 <= real[1]["lost_prefill_s"] <= 1.1 * result.requests(cell=2)[0]["ttft_s"] + 1e-4


def test_a_traces_shared_blocks_are_reusable_once_they_have_been_read(tmp_path):
    entries = [(0, [1, 2]), (0, [1, 3]), (1000, [1, 2, 4]), (2000, [5]), (3000, [1, 3, 6])]
    lines = [
        json.dumps({"timestamp": at, "input_length": 512 * len(ids), "output_length": 5, "hash_ids": ids})
        for at, ids in entries
    ]
    (tmp_path / "trace.jsonl").write_text("\n".join(lines))
    client = {"kind": "fast", "arrivals": {"pattern": "trace"}, "workload": {"prompts": "trace.jsonl"}}
    result = run(tmp_path, {"server": {"parallel": 2}, "simulator": QUICK, "clients": {"replay": client}}, "--sim")
    rows = sorted(result.requests(), key=lambda row: row["due_at"])
    assert [round(row["reusable_tokens"] / 512) for row in rows] == [0, 0, 2, 0, 2]
    assert [round(row["cached_tokens"] / 512) for row in rows] == [0, 0, 2, 0, 1]  # the fourth took the second's slot
    (loss,) = result.cells[0]["clients"]["replay"]["cache"]["losses"]
    assert (loss["cause"], loss["lost_tokens"]) == ("unshared", pytest.approx(512, abs=8))


_TASK = re.compile(
    r"prompt eval time = +([\d.]+) ms / +(\d+) tokens.*?eval time = +[\d.]+ ms / +(\d+) tokens.*?n_tokens = (\d+)", re.S
)


def logged_prompts(folder):
    """Each task's prompt tokens, those that it did not read, and its prefill time. The last output is never read."""
    tasks = _TASK.findall(next(folder.glob("llama-*.log")).read_text())
    counts = [(int(held) - int(made) + 1, int(read), float(ms) / 1000) for ms, read, made, held in tasks]
    return [(prompt, prompt - read, prefill_s) for prompt, read, prefill_s in counts]


@pytest.mark.real
@pytest.mark.heavy
def test_cache_figures_equal_llama_servers_log_through_each_api(tmp_path):
    """The trained model's template drops tools. On one slot with no cache in host memory, two sessions take turns."""
    workload = SESSION | {"agent": AGENT | {"system_tokens": 250, "tool_time": 0}, "turns": 2, "output_tokens": 4}
    sweep = {"workload.endpoint": ["chat", "messages", "responses"], "users": [1, 2]}
    scenario = {"workload": workload, "clients": {"coder": {"kind": "fast", "max_requests": 1}}, "sweep": sweep}
    with llama(tmp_path, "-np", 1, "-c", 2048, "--cache-ram", 0, "--ignore-eos", source=["-m", trained_model()]) as url:
        result = run(tmp_path, scenario | {"slots": "ignore"}, "--url", url)
    assert "leaves tool definitions out of the prompt" in result.stderr
    logged = iter(logged_prompts(tmp_path))  # in order, with the requests from before the load among them
    for cell in result.cells:
        rows = sorted(result.requests(cell=cell["cell"]), key=lambda row: row["first_token_at"])
        tasks = [
            next(task for task in logged if task[:2] == (row["prompt_tokens"], row["cached_tokens"])) for row in rows
        ]
        users, cache = cell["settings"]["users"], cell["clients"]["coder"]["cache"]
        first, second = tasks[:users], tasks[users:]
        assert [prompt for prompt, _, _ in first] == [250 + 40] * users
        assert cache["cached_tokens"] == sum(cached for _, cached, _ in second)
        if users == 1:
            assert (cache["lost_tokens"], cache["lost_prefill_s"]) == (0, 0)
        else:
            assert cache["lost_tokens"] == sum(290 - cached for _, cached, _ in second) > 500
            assert [loss["cause"] for loss in cache["losses"]] == ["evicted"]
        if users == 2 and cell["settings"]["workload.endpoint"] == "chat":
            lost_s = sum(prefill_s * (290 - cached) / (prompt - cached) for prompt, cached, prefill_s in second)
            assert cache["lost_prefill_s"] == pytest.approx(lost_s, abs=0.001)
    assert all("--cache-ram" in each for each in findings(result, "cache_loss"))
