"""The verdicts on real llama-server builds. The expected ones come from measurements with bare sockets."""

import shutil
import subprocess

import pytest

from audit.audits import JUDGED, audit, in_parallel, nginx
from slothound.servers.launch.tiny_model import tiny_model
from support.components import llama_server
from support.llama import free_port, llama, wait_for

pytestmark = [pytest.mark.real, pytest.mark.heavy]

BUFFERED_LEAK = ["queued-disconnect", "buffered-disconnect-busy", "monitoring-starves-cancel"]


def failing(*names):
    return {name: "fail" if name in names else "pass" for name in JUDGED}


def launched(path, build):
    # With --thorough, no check is left out because a noisy core made the model look slow.
    arguments = ["--model", "tiny", "--llama-server", llama_server(build), "--thorough"]
    return audit(path, *arguments, only=JUDGED, settings=["server.parallel=2"])


def test_9222_leaks_buffered_requests_and_the_simulator_agrees(tmp_path):
    settings = ["server.parallel=2", "simulator.tokens_per_s=250"]
    audits = in_parallel(
        real=lambda: launched(tmp_path / "real", 9222),
        simulated=lambda: audit(tmp_path / "sim", "--sim", "llama-server", only=JUDGED, settings=settings),
    )
    real, simulated = audits.values()
    assert real.verdicts == failing(*BUFFERED_LEAK), real.stdout
    assert simulated.verdicts == real.verdicts, simulated.stdout
    assert (real.code, real.result["simulated"], simulated.result["simulated"]) == (1, False, True)
    for name in BUFFERED_LEAK:
        assert real.checks[name]["source"] == "slots"
        upgrade, measured, *_ = real.checks[name]["remedy"]
        assert ("October 2026" in upgrade["text"], upgrade["measured_here"]) == (True, False)
        assert measured["measured_here"]


@pytest.mark.long
def test_6999_also_runs_out_of_threads(tmp_path):
    found = launched(tmp_path / "audit", 6999)
    assert found.verdicts == failing(*BUFFERED_LEAK, "thread-exhaustion"), found.stdout
    assert "/health gave no answer" in found.checks["thread-exhaustion"]["evidence"]


def test_the_buffered_leak_is_found_from_outside(tmp_path):
    # The proxy hides /metrics too, which leaves only the canary.
    with llama(tmp_path, "--no-slots", "-np", 2, "-c", 65536) as url, nginx(tmp_path, url) as front:
        found = audit(tmp_path / "audit", "--url", front, only=["buffered-disconnect-busy"])
    check = found.checks["buffered-disconnect-busy"]
    assert (check["verdict"], check["source"]) == ("fail", "canary"), found.stdout
    assert "canary" in check["evidence"]
    assert check["remedy"][1]["measured_here"]


def test_gzip_in_nginx_holds_the_stream_back(tmp_path):
    gzip = "gzip on; gzip_types text/event-stream;"
    with llama(tmp_path, "-np", 2, "-c", 32768) as url:
        with nginx(tmp_path, url) as front:
            plain = audit(tmp_path / "plain", "--url", front, "--monitor-url", url, only=["stream-buffering"])
        with nginx(tmp_path, url, gzip) as front:
            checks = ["stream-disconnect", "stream-buffering"]
            zipped = audit(tmp_path / "zipped", "--url", front, "--monitor-url", url, only=checks)
    assert (plain.code, plain.verdicts) == (0, {"stream-buffering": "pass"}), plain.stdout
    assert zipped.verdicts == {"stream-disconnect": "pass", "stream-buffering": "fail"}, zipped.stdout
    assert zipped.checks["stream-disconnect"]["source"] == "slots"  # through --monitor-url
    assert "compressed" in zipped.checks["stream-buffering"]["evidence"]


def test_a_router_shows_the_slots_of_the_named_model(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in ("first", "second"):
        shutil.copy(tiny_model(), models / f"{name}.gguf")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [llama_server(9222), "--models-dir", models, "--host", "127.0.0.1", "--port", port, "-t", 1, "-np", 2]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as router:
        try:
            wait_for(f"{url}/health", router)
            found = audit(tmp_path / "a", "--url", url, only=["stream-disconnect"], settings=["workload.model=second"])
        finally:
            router.terminate()  # it then stops the server that it started
    check, server = found.checks["stream-disconnect"], found.result["server"]
    assert (check["verdict"], check["source"]) == ("pass", "slots"), found.stdout
    assert (server["router"], server["model"], server["slots"]) == (True, "second", 2)
