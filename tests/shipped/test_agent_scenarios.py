"""The two scenarios on agents, scaled down, must lead with the answers to their questions."""

import pytest

from support.runs import run


def scaled(folder, name, *settings):
    return run(folder, name, "--sim", *(part for setting in settings for part in ("--set", setting)))


def test_chat_and_agents(tmp_path):
    settings = ("duration=5", "clients.agent.start_after=0.5", "clients.agent.workload.agent.system_tokens=1600")
    settings += ("clients.chat.think_time=0", "clients.chat.workload.output_tokens=150")
    result = scaled(tmp_path, "chat-and-agents", *settings, "clients.agent.workload.output_tokens=20")
    assert [(cell["settings"], list(cell["clients"])) for cell in result.cells] == [
        ({"clients.agent": False}, ["chat"]),
        ({"clients.agent": True}, ["chat", "agent"]),
    ]
    assert result.cells[1]["clients"]["chat"]["gap"]["max"] > 1.9  # 1,664 tokens, at 800 a second
    beside, freeze, *_ = result.summary["findings"]
    assert beside["sentence"].startswith("Beside agent, chat's longest pause in mid-answer was 2")
    assert (freeze["kind"], "agent's" in freeze["sentence"]) == ("freeze", True)


@pytest.mark.parametrize(("host_tokens", "answer"), [(0, "holds 1 of"), (100_000, "holds at least 3 of")])
def test_prompt_cache(tmp_path, host_tokens, answer):
    settings = ("server.parallel=1", "sweep.users=[1, 3]", "workload.agent.system_tokens={lasting: 100ms}")
    settings += ("workload.agent.tool_time=0", f"simulator.host_cache_tokens={host_tokens}")
    result = scaled(tmp_path, "prompt-cache", *settings)
    sessions, prefix, *_ = result.summary["findings"]
    assert answer in sessions["sentence"]
    assert (prefix["kind"], "against 0% with a stable one" in prefix["sentence"]) == ("prefix", True)
    assert 256 <= result.attempts[0]["scenario"]["clients"]["agent"]["workload"]["agent"]["system_tokens"] <= 500
