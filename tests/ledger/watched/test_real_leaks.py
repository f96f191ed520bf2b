"""`slothound watch` on real servers, whose traffic comes from raw sockets. benchmarks/watch_leaks.py has the sizes."""

import time

import pytest

from support import servers
from support.llama import llama
from support.traffic import Traffic
from support.watched_leaks import true_leaked_s, watching

pytestmark = pytest.mark.heavy


def wait_for_leak(output):
    deadline = time.monotonic() + 120
    while "LEAK" not in output.read_text():
        assert time.monotonic() < deadline, output.read_text()
        time.sleep(0.1)


@pytest.mark.parametrize("reset", [False, True])
def test_llama_server_leaks_a_buffered_request_beside_a_stream(tmp_path, reset):
    with llama(tmp_path, "-np", 4, "-c", 65536) as url, Traffic(url) as traffic:
        with watching(url, tmp_path / "watch") as watch:
            traffic.idle_connection()
            traffic.repeat(stream=True, tokens=15000, source="127.0.0.2")
            while not any(each.first_token_at for each in traffic.sent):
                time.sleep(0.05)
            traffic.repeat(
                stream=False, tokens=15000, patience_s=1, reset=reset, times=3, pause_s=20, source="127.0.0.3"
            )
            wait_for_leak(tmp_path / "watch.txt")
        log = next(tmp_path.glob("llama-*.log")).read_text()
    summary = watch.summary
    low, _ = summary["bounds"]["leaked_share"]
    assert summary["verdict"] == "leak"
    assert 0 < low <= true_leaked_s(log, traffic.sent, summary["end_at"]) / summary["slot_s"] + 0.1
    # A reset between two polls leaves no address.
    assert {(each["client"] or "127.0.0.3").split()[0] for each in summary["episodes"] if each["kind"] == "leak"} == {
        "127.0.0.3"
    }


def test_mlx_lm_leaks_a_buffered_request_beside_a_stream(tmp_path):
    with servers.mlx_lm(tmp_path) as server, Traffic(server.url) as traffic:
        with watching(server.url, tmp_path / "watch") as watch:
            traffic.repeat(stream=True, tokens=30)
            traffic.repeat(stream=False, tokens=20000, patience_s=1, times=1)
            wait_for_leak(tmp_path / "watch.txt")
        assert (watch.summary["verdict"], watch.summary["slots"]) == ("leak", None)
