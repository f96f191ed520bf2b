"""The FREEZE finding, its gates, and what a sweep and `compare` make of a cure."""

import pytest
from msgspec.structs import replace

from slothound.analysis.sweeps.comparison import compare_runs
from slothound.errors import BadInput
from slothound.scenario.loading.sweep import Sweep
from support.frozen_records import CLIENTS, FrozenAttempt, one_freeze, steps
from support.synthetic_records import said, summary_of


def on(name, attempt):
    attempt.attempt = replace(attempt.attempt, server=replace(attempt.attempt.server, name=name))
    return attempt


def test_it_leads_and_names_the_victim_the_cause_the_cost_and_the_setting():
    summary = summary_of([on("llama-server", one_freeze())])
    assert (summary.findings[0].label, summary.cells[0].clients["chat"].diagnosis.cause) == ("FREEZE", "stalls")
    assert summary.findings[0].sentence == (
        "chat's streams stood still for up to 10 s, 25% of their time (10 s in all), while the server read agent's "
        "2,000-token prompt. Try a smaller --batch-size (--ubatch-size does not help). At this speed, start with 128 "
        "tokens. Smaller is not always better, so measure a few values."
    )
    assert "chat" not in said(summary, "diagnosis")


@pytest.mark.parametrize(
    ("server", "setting"), [("Ollama", "num_batch"), ("vLLM", "--max-num-batched-tokens"), (None, "smaller batches")]
)
def test_the_setting_is_that_of_the_server_at_hand(server, setting):
    sentence = said(summary_of([on(server, one_freeze())]), "freeze")
    assert setting in sentence
    assert "--batch-size" not in sentence


def test_steps_under_a_stall_are_no_freeze_and_not_healthy():
    summary = summary_of([one_freeze(batches=16)])
    assert (summary.findings[0].label, summary.cells[0].clients["chat"].diagnosis.cause) == ("SLOWED", "stalls")
    assert "steps of up to 625 ms, 25% of their time" in summary.findings[0].sentence


def test_one_freeze_among_many_streams_is_not_healthy():
    attempt = one_freeze()
    for at in range(40, 59):
        attempt.chat(sent=at, end=at + 1)
    assert attempt.cell().clients["chat"].diagnosis.sign == "frozen"


def test_it_tells_of_other_causes_other_victims_the_cache_and_a_hang_up():
    attempt = FrozenAttempt().chat((5, 15), (20, 22)).ask("third", 1, 1.2, 16, gaps=[(5, 15)])
    attempt.ask("agent", 5, None, 8, prompt=2000, outcome="timed_out").ask("job", 20, 22, prompt=3000, cached=2600)
    assert said(summary_of([attempt]), "freeze").startswith(
        "chat's streams stood still for up to 9.98 s, 30% of their time (12 s in all), while the server read agent's "
        "2,000-token prompt (9.98 s) and job's 3,000-token prompt (2 s; 400 tokens not cached). agent hung up on it "
        "before the first token. The same held up third (9.98 s)."
    )


def test_a_sweep_names_the_cure_and_what_it_costs():
    cells = [one_freeze(cell=1, settings={"server.flags.batch-size": 2048})]
    slower = FrozenAttempt(cell=2, settings={"server.flags.batch-size": 64}).chat(*steps(5, 25, 32))
    sentence = said(summary_of([*cells, slower.ask("agent", 5, 25, prompt=2000)]), "freeze")
    assert "batch-size: 64) cut the longest freeze to 625 ms, but there agent's prefill took 20 s" in sentence
    assert "Try" not in sentence


def test_a_queue_in_place_of_a_freeze_is_said_and_a_lighter_load_is_no_cure():
    queued = FrozenAttempt(cell=2, settings={"users": 1}).ask("agent", 5, 15, prompt=2000)
    queued.ask("chat", 6, 15.4, 20, began=15.2)
    sentence = said(summary_of([one_freeze(settings={"users": 2}), queued]), "freeze")
    assert "had no freeze, but there chat's slowest first token took 9.4 s in place of 200 ms." in sentence
    assert "smaller batches" in sentence


def test_compare_sees_the_cure_and_its_loss():
    frozen, cured = summary_of([one_freeze()]), summary_of([one_freeze(batches=16)])
    for base, new, judgement in (
        (frozen, cured, "improvement"),
        (cured, frozen, "regression"),
        (frozen, frozen, "noise"),
    ):
        (pair,) = compare_runs(base, new, 0.05).pairs
        found = {each.difference.path: each.judgement for each in pair.changes if "freeze" in each.difference.path}
        assert found == {"clients.chat.freeze.longest_s": judgement}


def test_gates():
    gates = {
        "clients.chat.stalled_by.agent < 1s": "fail",
        "clients.chat.stalled_by.third < 1s": "pass",
        "clients.job.stalled_by.agent < 1s": "unknown",
        "states.blocked < 5%": "fail",
        "clients.chat.freeze.longest_s < 11s": "pass",
        "clients.agent.first_token_wait.others_prefill_s < 100ms": "pass",
        "clients.agent.first_token_wait.own_prefill_s < 5s": "fail",
    }
    summary = summary_of([one_freeze(scenario={"gates": list(gates)})])
    assert {gate.gate: gate.status for gate in summary.gates} == gates


@pytest.mark.parametrize("figure", ["stalled_by.agnet", "stalled_by"])
def test_a_gate_must_name_a_client_as_the_cause(figure):
    with pytest.raises(BadInput, match=r"Did you mean clients\.chat\.stalled_by\.\w+\?"):
        Sweep.from_document({"clients": CLIENTS, "gates": [f"clients.chat.{figure} < 1s"]})
