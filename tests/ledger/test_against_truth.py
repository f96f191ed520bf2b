"""The ledger beside the simulator's own log of what held each slot."""

import pytest
import yaml

from slothound.shipped_files import shipped
from support.components import program
from support.runs import run
from support.sim import simulator

GRACE_S = 2
BASE = {
    "server": {"parallel": 4},
    "simulator": {"tokens_per_s": 100, "slowdown": 0.1},
    "workload": {"prompt_tokens": 50, "output_tokens": 400},
    "duration": 14,
    "drain": 0,
}
CHAT = {"kind": "fast", "workload": {"output_tokens": 250}}
BACKEND = {"kind": "buffered", "timeouts": {"total": 0.5}, "think_time": 1.5}
LAZY = {"kind": "lazy", "tokens_per_s": 20, "workload": {"output_tokens": 200}}


def true_seconds(result, stretch):
    """Slot time inside the window. `stretch` gives a served request's part."""
    attempt = result.attempts[-1]
    served = [line for line in result.truth().values() if line["started_at"]]
    return sum(
        max(0, min(end_at, attempt["window_end_at"]) - max(start_at, attempt["window_start_at"]))
        for start_at, end_at in filter(None, map(stretch, served))
    )


def check_bounds(result, leak):
    cell, attempt = result.cells[0], result.attempts[-1]
    slot_s = attempt["server"]["slots"] * (attempt["window_end_at"] - attempt["window_start_at"])
    true_share = true_seconds(result, leak) / slot_s
    low, high = cell["bounds"]["leaked_share"]
    assert true_share > 0.1
    # The simulator notes a close a moment after the client does.
    assert 0 < low - 0.005 <= true_share <= high + 0.005
    assert cell["leaked_share"] == pytest.approx(true_share, abs=0.05)
    busy = true_seconds(result, lambda line: (line["started_at"], line["released_at"])) / slot_s
    assert sum(cell["states"].values()) == pytest.approx(1)
    assert 1 - cell["states"]["idle"] == pytest.approx(busy, abs=0.05)


def orphaned(line):
    return line["disconnected_at"] and (max(line["disconnected_at"], line["started_at"]) + GRACE_S, line["released_at"])


def pinned(line):
    return line["generated_at"] and (line["generated_at"] + GRACE_S, line["released_at"])


def verdicts(result):
    return {name: client["verdict"] for name, client in result.cells[0]["clients"].items()}


@pytest.mark.parametrize("backends", [1, 3], ids=["free slots", "a queue"])
def test_orphans_are_blamed_on_their_client_and_bounded(tmp_path, backends):
    result = run(tmp_path, BASE | {"clients": {"chat": CHAT, "backend": BACKEND | {"users": backends}}}, "--sim")
    assert verdicts(result) == {"chat": "clean", "backend": "leak"}
    check_bounds(result, orphaned)
    findings = result.stdout.partition("\n\nCells")[0]
    assert "LEAK" in findings
    assert "backend (buffered)" in findings
    for name in ("report.md", "report.html", "junit.xml", "summary.json", "run.json"):
        assert "simulated" in (result.path / name).read_text().lower()


def test_a_server_that_notices_every_disconnect_is_clean(tmp_path):
    clients = {"chat": CHAT, "backend": BACKEND, "quitter": {"kind": "abandoning", "think_time": 1}, "phone": LAZY}
    result = run(tmp_path, BASE | {"clients": clients, "duration": 10}, "--sim", "fixed")
    assert set(verdicts(result).values()) == {"clean"}
    assert result.cells[0]["leaked_share"] == 0


def test_backpressure_pins_slots(tmp_path):
    clients = {"chat": CHAT, "phone": LAZY | {"users": 2}, "tab": {"kind": "stalled", "workload": LAZY["workload"]}}
    result = run(tmp_path, BASE | {"clients": clients}, "--sim", "backpressure")
    assert verdicts(result) == {"chat": "clean", "phone": "leak", "tab": "leak"}
    assert result.cells[0]["states"]["pinned"] > 0.3
    assert result.cells[0]["states"]["orphaned"] == 0
    check_bounds(result, pinned)


def test_a_duration_cap_cuts_the_pin(tmp_path):
    scenario = BASE | {"clients": {"phone": LAZY}, "duration": 10, "simulator": {"tokens_per_s": 200, "cap": 2}}
    result = run(tmp_path, scenario, "--sim", "backpressure", code=3)  # every answer is cut
    assert result.cells[0]["bounds"]["leaked_share"][0] == 0
    assert result.cells[0]["verdict"] != "leak"
    assert result.cells[0]["clients"]["phone"]["outcomes"]["truncated"] >= 2


def test_without_evidence_the_verdict_is_unknown(tmp_path):
    clients = {
        "chat": CHAT,
        "fixed-seed": BACKEND | {"workload": {"body": {"seed": 42}}},
        "too-short": {"kind": "abandoning", "after_tokens": 3, "think_time": 0.5, "workload": {"output_tokens": 4}},
    }
    result = run(tmp_path, BASE | {"clients": clients, "duration": 6, "server": {"parallel": 8}}, "--sim")
    found = result.cells[0]["clients"]
    assert verdicts(result) == {"chat": "clean", "fixed-seed": "unknown", "too-short": "unknown"}
    assert "fixed seed" in found["fixed-seed"]["reason"]
    assert "longer outputs" in found["too-short"]["reason"]
    assert result.cells[0]["states"]["foreign"] > 0


@pytest.mark.real
def test_a_clean_backend_does_not_vouch_for_another_behind_the_same_proxy(tmp_path):
    program("nginx")
    settings = {"parallel": 8, "tokens_per_s": 100}
    with simulator(tmp_path, profile="fixed", **settings) as watched, simulator(tmp_path, **settings) as leaky:
        servers = " ".join(f"server {sim.url.removeprefix('http://')};" for sim in (watched, leaky))
        proxy = yaml.safe_load((shipped("scenarios") / "nginx-timeout.yaml").read_text())["proxy"]
        proxy["config"] = proxy["config"].replace("${upstream}", "http://both")
        proxy["config"] = proxy["config"].replace("http {", f"http {{ upstream both {{ {servers} }}")
        scenario = {"workload": BASE["workload"], "clients": {"chat": CHAT, "backend": BACKEND}, "proxy": proxy}
        result = run(tmp_path, scenario | {"duration": 12, "drain": 0}, "--url", watched.url)
    assert leaky.truth()
    assert verdicts(result) == {"chat": "unknown", "backend": "unknown"}
    assert "whose slots were not watched" in result.cells[0]["reason"]
