"""What any proposal does, shown on the simulator's, and the launch line."""

import json

import pytest

from servers.tuning.proposing import CLIENTS, tuned
from slothound.scenario.model import Scenario
from slothound.servers.launch.server_process import LaunchFailed
from slothound.servers.manager import TargetOptions
from slothound.servers.tuning.launch_line import launch_line

SERVER = {"parallel": 2, "ctx_size": 4000}


def test_more_slots_get_more_context_and_a_context_too_large_fails_to_start(tmp_path):
    with tuned(tmp_path, server=SERVER, simulator={"batch_size": 2048, "memory_tokens": 9000}) as found:
        batch, slots = found.settings["server.flags.batch-size"], found.settings["server.parallel"]
        assert (batch.default, batch.values, batch.hints["freeze"]) == (2048, [64, 128, 256, 512, 1024, 2048], -1)
        assert (slots.default, slots.values, slots.hints["queue"]) == (2, [1, 2, 4, 8], 1)
        assert found.proposal.candidate({batch.key: 2048, slots.key: 2}).overrides == {}
        facts, _ = found.launch({slots.key: 4})
        assert facts.slots == 4 and facts.slot_context == 2000
        with pytest.raises(LaunchFailed, match="Out of memory"):
            found.launch({slots.key: 8})


def test_a_pinned_context_refuses_the_slots_that_would_not_hold_the_workload(tmp_path):
    given = {"server.flags.c": [4000], "server.flags.b": [64, 16]}
    with tuned(tmp_path, server=SERVER, given=given) as found:
        assert "server.ctx_size" not in found.settings
        assert found.settings["server.flags.batch-size"].values == [16, 64]
        assert found.proposal.candidate({"server.parallel": 1}).refusal is None
        assert "1,000 tokens" in found.proposal.candidate({"server.parallel": 4}).refusal


def test_a_workload_that_is_sized_from_the_context_keeps_that_context(tmp_path):
    with tuned(tmp_path, server=SERVER, clients={"agent": {"kind": "fast", "workload": {"agent": True}}}) as found:
        assert "server.flags.batch-size" not in found.settings  # without one, its prefills block nobody
        assert [found.proposal.candidate({"server.parallel": n}).slot_context for n in (1, 4)] == [2000, 2000]


def test_slots_that_the_scenario_needs_are_not_tuned(tmp_path):
    with tuned(tmp_path, server=SERVER, needs={"slots": 2}) as found:
        assert "server.parallel" not in found.settings


def test_a_files_longest_prompt_sets_the_context(tmp_path):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"prompt": "word " * n}) + "\n" for n in (10, 2500, 200)))
    clients = {"chat": {"kind": "fast", "users": 8, "workload": {"prompts": str(prompts), "output_tokens": 100}}}
    with tuned(tmp_path, server={"parallel": 2, "ctx_size": 8000}, clients=clients) as found:
        assert found.proposal.candidate({"server.parallel": 8}).slot_context == 2816  # 2,600, rounded up


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh x --host ${host} --port ${port} -n ${parallel}", ["x", "-n", "3"]),
        ("sh x --listen=${host}:${port} y", ["x", "y"]),
        ("sh -c 'ADDRESS=http://${host}:${port} x --port ${port} y'", ["-c", "x y"]),
        ("sh x ${port}", ["x", "8080"]),
        ("sh -e ${port}.sh", ["-e", "8080.sh"]),
    ],
)
def test_a_launch_line_has_no_address(command, expected):
    scenario = Scenario.model_validate({"clients": CLIENTS, "server": {"command": command, "parallel": 3}})
    assert launch_line(scenario, TargetOptions())[1:] == expected


def test_a_launch_line_has_the_variables_but_not_their_secrets(monkeypatch):
    monkeypatch.setenv("SLOTHOUND_API_KEY", "a-made-up-key")
    server = {
        "command": "A=1 AT=${host}:${port} sh",
        "env": {"B": None, "C": "${dir}/cache", "API_KEY": "${SLOTHOUND_API_KEY}"},
    }
    line = launch_line(Scenario.model_validate({"clients": CLIENTS, "server": server}), TargetOptions())
    assert line[:-1] == ["env", "-u", "B", "A=1", "API_KEY=${SLOTHOUND_API_KEY}"]
