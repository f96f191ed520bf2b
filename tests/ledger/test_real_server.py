"""The main job, against llama-server 9222 with the tiny model. One run launches it and goes through the cells."""

import re
import urllib.request

import pytest

from support.components import llama_server
from support.llama import llama
from support.runs import run

pytestmark = [pytest.mark.real, pytest.mark.heavy, pytest.mark.xdist_group("real-leaks")]
CHAT = {"kind": "fast", "workload": {"output_tokens": 300}}
BACKEND = {"kind": "buffered", "timeouts": {"total": 0.5}, "think_time": 1.5, "workload": {"output_tokens": 7000}}
MIXES = {
    "buffered beside a stream": {"chat": CHAT, "backend": BACKEND},
    "streamed instead": {"chat": CHAT, "backend": BACKEND | {"stream": True}},
    "slow and leaving readers": {
        "phone": {"kind": "lazy", "workload": {"output_tokens": 500}},
        "tab": {"kind": "stalled", "workload": {"output_tokens": 500}},
        "quitter": {"kind": "abandoning", "think_time": 1, "workload": {"output_tokens": 7000}},
    },
    "buffered alone": {"backend": BACKEND | {"think_time": 2}},
}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    scenario = {
        "server": {"parallel": 4, "ctx_size": 32768},
        "clients": {"chat": CHAT},
        "duration": 12,
        "drain": 0,
        "sweep": {"clients": list(MIXES.values())},
    }
    result = run(tmp_path_factory.mktemp("run"), scenario, "--model", "tiny", "--llama-server", llama_server())
    assert result.stderr.count("Starting llama-server") == 1
    return dict(zip(MIXES, result.cells, strict=True))


def verdicts(cell):
    return {name: client["verdict"] for name, client in cell["clients"].items()}


def test_a_buffered_timeout_beside_a_stream_leaks_and_is_blamed_alone(cells):
    cell = cells["buffered beside a stream"]
    assert (cell["verdict"], verdicts(cell)["backend"]) == ("leak", "leak")
    # How much of it is proven depends on where the polls happen to fall.
    assert cell["leaked_share"] > 0.1 and cell["bounds"]["leaked_share"][0] > 0
    assert (verdicts(cell)["chat"], cell["clients"]["chat"]["leaked_share"]) == ("clean", 0)


@pytest.mark.parametrize("mix", ["streamed instead", "slow and leaving readers"])
def test_clients_that_stream_are_clean(cells, mix):
    assert set(verdicts(cells[mix]).values()) == {"clean"}


def test_the_sampler_does_not_cause_the_leak(cells):
    assert cells["buffered alone"]["verdict"] == "clean"


def test_counts_are_the_servers_own_and_without_slots_no_state_is_known(tmp_path):
    clients = {
        f"{kind}-{endpoint}": {"kind": kind, "max_requests": 2, "workload": {"endpoint": endpoint}}
        for kind in ("fast", "buffered")
        for endpoint in ("chat", "completions", "completion")
    }
    workload = {"prompt_tokens": 333, "output_tokens": {"dist": "uniform", "min": 20, "max": 80}}
    with llama(tmp_path, "--no-slots", "-np", 2, "-c", 4096) as url:
        result = run(tmp_path, {"clients": clients, "workload": workload}, "--url", url)
        with urllib.request.urlopen(f"{url}/metrics") as response:
            generated = int(re.search(rb"^llamacpp:tokens_predicted_total (\d+)", response.read(), re.MULTILINE)[1])

    assert sum(row["output_tokens"] for row in result.all_requests) == generated
    for row in result.all_requests:
        assert (row["outcome"], row["prompt_tokens"], row["output_tokens"]) == ("completed", 333, row["asked_tokens"])
        assert row["frames"] == (row["asked_tokens"] if row["stream"] else 0)
        assert row["cached_tokens"] < 30  # the template's first words
    assert result.cells[0]["states"] is None
    assert result.cells[0]["evidence"] == "gauge" or "--slots" in result.stdout  # if no poll fell within the load
