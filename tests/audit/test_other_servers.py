"""The disconnect checks on real Ollama, LiteLLM and vLLM, each held against a bare socket or the server's own word."""

import os
import re
import time

import pytest
import requests

from audit import raw_socket
from audit.audits import audit
from support import servers
from support.components import trained_model
from support.llama import llama

pytestmark = [pytest.mark.real, pytest.mark.heavy]

STREAM, QUIET, BUSY = "stream-disconnect", "buffered-disconnect-quiet", "buffered-disconnect-busy"


def test_ollama_cancels_streams_and_buffered_requests(tmp_path):
    with servers.ollama(tmp_path) as ollama:
        found = audit(tmp_path / "audit", "--url", ollama.url, only=[STREAM, QUIET, BUSY])
        request = raw_socket.send(ollama.url, "smollm2", 2000, stream=False, temperature=0)
        worked_on_s = raw_socket.cpu_after_close_s(ollama.pid, request)
        began_s = raw_socket.cpu_s(ollama.pid)
        raw_socket.read_all(raw_socket.send(ollama.url, "smollm2", 400, stream=False, temperature=0))
        whole_answer_s = raw_socket.cpu_s(ollama.pid) - began_s
        aborted = ollama.log.read_text().count("| 500 |")  # as it logs a buffered request that its client closed
    assert (found.code, found.verdicts) == (0, {STREAM: "pass", QUIET: "pass", BUSY: "skipped"}), found.stdout
    assert found.checks[QUIET]["figures"]["controls"] >= 1
    assert worked_on_s < (whole_answer_s - 0.5) / 2
    assert aborted > len(found.hang_ups("buffered-quiet"))


@pytest.mark.parametrize("cancels", [False, True])
def test_litellm_loses_a_buffered_hang_up_unless_told_to_cancel(tmp_path, monkeypatch, cancels):
    with (
        llama(tmp_path, "-np", 1, "-c", 4096, source=["-m", trained_model()]) as backend,
        servers.litellm(tmp_path, backend, cancel_on_disconnect=cancels) as gateway,
    ):
        monkeypatch.setenv("SLOTHOUND_API_KEY", gateway.api_key)
        monitored = audit(tmp_path / "monitored", "--url", gateway.url, "--monitor-url", backend, only=[QUIET])
        alone = audit(tmp_path / "alone", "--url", gateway.url, only=[QUIET])
        request = raw_socket.send(gateway.url, "local", 4000, stream=False, api_key=gateway.api_key, ignore_eos=True)
        assert raw_socket.outlives_its_client(backend, request) != cancels
    for found in (monitored, alone):
        assert (found.code, found.verdicts) == ((0, {QUIET: "pass"}) if cancels else (1, {QUIET: "fail"})), found.stdout
        assert ("cancel_on_disconnect" in found.stdout, "Upgrade llama.cpp" in found.stdout) == (not cancels, False)
    if not cancels:
        assert "It is LiteLLM that loses the hang-up" in monitored.checks[QUIET]["evidence"]
        assert "--monitor-url" in alone.checks[QUIET]["evidence"]


@pytest.mark.skipif(not os.environ.get("SLOTHOUND_TEST_VLLM"), reason="it takes minutes: set SLOTHOUND_TEST_VLLM=1")
def test_vllm_is_settled_from_its_gauge(tmp_path):
    def generated():
        page = requests.get(f"{vllm.url}/metrics", timeout=30).text
        return float(re.search(r"^vllm:generation_tokens_total\S* (\S+)", page, re.MULTILINE)[1])

    with servers.vllm(tmp_path) as vllm:
        found = audit(tmp_path / "audit", "--url", vllm.url, only=[STREAM, QUIET, BUSY, "queued-disconnect"])
        before = generated()
        with raw_socket.send(vllm.url, found.result["server"]["model"], 8000, stream=False, ignore_eos=True):
            while generated() == before:
                time.sleep(0.2)
        time.sleep(2)
        stopped_at = generated()
        time.sleep(2)
        assert generated() == stopped_at < before + 8000
    assert {(each["verdict"], each["source"]) for each in found.checks.values()} == {("pass", "metrics")}, found.stdout
