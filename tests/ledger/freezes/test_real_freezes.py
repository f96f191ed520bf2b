"""The blame for a freeze on llama-server with the trained model, against what a bare socket saw of it."""

from itertools import pairwise

import pytest
from pytest import approx

from ledger.freezes.raw_stream import raw_stream
from support.components import trained_model
from support.llama import llama
from support.runs import run

pytestmark = [pytest.mark.real, pytest.mark.heavy]

CHAT = {"prompt_tokens": 50, "output_tokens": 1500}
SCENARIO = {
    "clients": {
        "chat": {"kind": "abandoning", "after": "11s", "max_requests": 1, "workload": CHAT},
        "innocent": {"kind": "fast", "think_time": "500ms", "workload": {"prompt_tokens": 40, "output_tokens": 8}},
        "agent": {"kind": "fast", "max_requests": 1, "start_after": "3s", "workload": {"prompt_tokens": 1000}},
    },
    "workload": {"output_tokens": 4},
    "probe_hang_ups": False,
    "duration": "5s",
    "drain": "90s",
    "gates": ["clients.chat.stalled_by.innocent == 0", "clients.chat.stalled_by.agent < 1s"],
}


@pytest.mark.parametrize("flags", [(), ("--no-slots", "--batch-size", 128)], ids=["default", "no slots, small batches"])
def test_the_blamed_time_is_the_freeze_and_an_innocent_client_gets_none(flags, tmp_path):
    source = ["-m", trained_model()]
    with llama(tmp_path, "-np", 4, "-c", 8192, *flags, source=source) as url, raw_stream(url) as times:
        done = run(tmp_path, SCENARIO, "--url", url, code=1)
    (cell,), (agent,) = done.cells, done.requests(client="agent")
    chat = cell["clients"]["chat"]
    until_at = min(agent["first_token_at"], done.requests(client="chat")[0]["closed_at"])
    overlaps_s = (min(b, until_at) - max(a, agent["sent_at"]) for a, b in pairwise(times))
    gaps_s = [seconds for seconds in overlaps_s if seconds > 0.2]
    print(f"raw: {sum(gaps_s):.2f} s, longest {max(gaps_s):.2f} s; blamed: {chat['stalled_by']}, {chat['freeze']}")

    assert chat["stalled_by"] == {"agent": approx(sum(gaps_s), rel=0.2)}
    assert chat["freeze"]["longest_s"] == approx(max(gaps_s), rel=0.2)
    assert not any("innocent" in (client["stalled_by"] or ()) for client in cell["clients"].values())
    assert [gate["status"] for gate in cell["gates"]] == ["pass", "fail"]
    own_s = cell["clients"]["agent"]["first_token_wait"]["own_prefill_s"]
    assert own_s == approx(agent["server_prefill_s"], rel=0.2)
    (finding,) = (each for each in done.summary["findings"] if each["kind"] == "freeze")
    assert "agent's 1,000-token prompt" in finding["sentence"]
    if flags:
        assert cell["states"] is None
        assert chat["freeze"]["longest_s"] < own_s / 2
    else:
        assert finding["label"] == "FREEZE"
        assert "--batch-size" in finding["sentence"]
        assert chat["states"]["blocked"] > 0 == cell["clients"]["agent"]["states"]["blocked"]
