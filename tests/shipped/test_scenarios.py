"""Each shipped scenario, by its name and scaled down, must answer the question that it opens with."""

import os
from pathlib import Path

import pytest

from support.components import llama_server, program
from support.runs import run, slothound
from support.sim import simulator


def scaled(folder, name, *settings, target=("--sim",), code=0, env=None):
    return run(
        folder, name, *target, *(part for setting in settings for part in ("--set", setting)), code=code, env=env
    )


def with_on_path(name):
    return {"PATH": os.pathsep.join([str(Path(program(name)).parent), os.environ["PATH"]])}


def test_leak_hunt(tmp_path):
    result = scaled(tmp_path, "leak-hunt", "duration=7", "drain=0")
    assert [cell["clients"]["backend"]["verdict"] for cell in result.cells] == ["leak", "clean"]
    assert "leak" not in {client["verdict"] for name, client in result.cells[0]["clients"].items() if name != "backend"}


def test_streaming_vs_buffered(tmp_path):
    settings = (
        "duration=2",
        "warmup=0",
        "repeats=1",
        "workload.output_tokens=50",
        "simulator.prefill_tokens_per_s=200k",
    )
    result = scaled(tmp_path, "streaming-vs-buffered", *settings)
    assert [row["settings"] for row in result.summary["streaming"]] == [{"users": 1}, {"users": 8}]
    assert {row["prompt_tokens"] for row in result.requests(outcome="completed")} == {2000}
    assert [cell["ttft"]["p50"] is None for cell in result.cells] == [True, False, True, False]


def test_timeout_sweep(tmp_path):
    settings = ("duration=3", "repeats=1", "workload.output_tokens=100", "clients.backend.stream=true")
    result = scaled(tmp_path, "timeout-sweep", *settings, "sweep.clients.backend.timeouts.total=[300ms, 60s]")
    short, long = (cell["clients"]["backend"]["outcomes"] for cell in result.cells)
    assert (short["completed"], long["timed_out"]) == (0, 0)
    assert min(short["timed_out"], long["completed"]) > 0
    assert "TIMEOUT" in result.stdout


@pytest.mark.real
@pytest.mark.heavy
def test_duration_cap_is_traefiks_and_not_the_servers(tmp_path):
    target = ("--model", "tiny", "--llama-server", llama_server())
    settings = ("requests=1", "server.timeout=1s", "sweep.proxy.settings.cap=[0s, 1s]", "workload.output_tokens=3000")
    result = scaled(tmp_path, "duration-cap", *settings, target=target, env=with_on_path("traefik"))
    (uncapped,), (capped,) = result.requests(cell=1), result.requests(cell=2)
    assert (uncapped["outcome"], uncapped["frames"]) == ("completed", 3000)
    assert uncapped["total_s"] > 1.5
    assert (capped["outcome"], capped["total_s"]) == ("truncated", pytest.approx(1.2, abs=0.4))
    assert result.stderr.count("Starting llama-server") == 1
    assert result.stderr.count("Starting the proxy") == 2


@pytest.mark.real
def test_nginx_timeout(tmp_path):
    settings = ("duration=8", "drain=0", "proxy.settings.read_timeout=1s")
    result = scaled(tmp_path, "nginx-timeout", *settings, env=with_on_path("nginx"))
    assert {row["status"] for row in result.requests(client="backend", outcome="server_error")} == {504}
    assert result.cells[0]["clients"]["backend"]["verdict"] == "leak"


@pytest.mark.parametrize(("profile", "waits_for_reading"), [("llama-server", False), ("backpressure", True)])
def test_ninth_request(tmp_path, profile, waits_for_reading):
    settings = (
        "duration=3",
        "repeats=1",
        "clients.readers.tokens_per_s=30",
        "workload.output_tokens=200",
        "simulator.slowdown=0",
    )
    result = scaled(tmp_path, "ninth-request", *settings, target=("--sim", profile))
    # Generation takes 2 s and reading 6.7 s, and the ninth comes after 0.5 s.
    ttft_s = result.cells[0]["clients"]["ninth"]["ttft"]["p50"]
    assert ttft_s > 3.5 if waits_for_reading else 1 < ttft_s < 2.5


def test_capacity(tmp_path):
    """With no think time, a second user on one slot always waits for a whole request."""
    settings = (
        "server.parallel=1",
        "warmup=0",
        "requests=12",
        "search.max=3",
        "clients.chat.think_time=0",
        "simulator.slowdown=0",
    )
    settings += ("workload={prompt_tokens: 50, output_tokens: 40}", "gates=['ttft.p50 < 200ms']")
    (found,) = scaled(tmp_path, "capacity", *settings).summary["capacity"]
    assert (found["value"], found["fails_at"], found["confirmed"]) == (1, 2, True)


def test_abandonment(tmp_path):
    settings = ("duration=4", "warmup=0", "drain=2", "sweep.users=[2, 24]", "workload.output_tokens=60")
    settings += (
        "clients.people.patience.first_token={dist: uniform, min: 0.7, max: 1.5}",
        "clients.people.think_time=0.2",
    )
    calm, crowded = (cell["outcomes"] for cell in scaled(tmp_path, "abandonment", *settings).cells)
    assert (calm["abandoned"], crowded["abandoned"] > 10) == (0, True)


def test_retry_storm(tmp_path):
    stages = "[{rate: 20, duration: 1}, {rate: 1, duration: 13}]"
    settings = (
        "duration=14",
        "drain=0",
        f"clients.backend.arrivals={{pattern: constant, stages: {stages}}}",
        "simulator.slowdown=0",
    )
    settings += ("workload.output_tokens=50", "clients.backend.timeouts.total=1.5s", "clients.backend.stream=false")
    result = scaled(tmp_path, "retry-storm", *settings, "clients.backend.retries={max: 1, backoff: 200ms}")
    assert result.cells[0]["retries"] > 5
    assert result.cells[0]["recovery"] is not None
    assert "RECOVERY" in result.stdout


def test_rag_stream_vs_batch(tmp_path):
    settings = [
        "repeats=1",
        "workload={prompt_tokens: 100, output_tokens: 50}",
        "clients.job.batch.items=16",
        "simulator.slowdown=0",
    ]
    settings += [f"clients.{name}.retrieval=0.5" for name in ("streamed", "buffered", "job")]
    settings += [f"clients.{name}.max_requests=2" for name in ("streamed", "buffered")]
    serial, overlapped = (cell["clients"] for cell in scaled(tmp_path, "rag-stream-vs-batch", *settings).cells)
    assert 0.5 < serial["streamed"]["first_shown"]["p50"] < serial["buffered"]["first_shown"]["p50"] - 0.25
    assert overlapped["job"]["job"]["completion_s"] < serial["job"]["job"]["completion_s"] - 0.7


@pytest.mark.parametrize(
    ("profile", "setting", "code"),
    [
        ("llama-server", "simulator.tokens_per_s=100", 1),
        ("fixed", "simulator.tokens_per_s=8", 0),
        ("fixed", "simulator.tokens_per_s=1500", 0),
        ("fixed", "slots=ignore", 3),
    ],
)
def test_ci_smoke_fails_on_the_leak_and_passes_only_on_evidence(tmp_path, profile, setting, code):
    result = scaled(tmp_path, "ci-smoke", "duration=14", setting, target=("--sim", profile), code=code)
    junit = (result.path / "junit.xml").read_text()
    assert ("<failure" in junit, "<error" in junit) == (code == 1, code == 3)


@pytest.mark.parametrize(
    ("name", "words"), [("ninth-request", "needs a server with 8 slots"), ("duration-cap", "launch")]
)
def test_a_scenario_checks_what_it_needs_before_any_load(tmp_path, name, words):
    with simulator(tmp_path) as sim:
        done = slothound("run", name, "--url", sim.url, "--out", tmp_path / "run")
    assert (done.returncode, sim.received()) == (2, [])
    assert words in done.stderr
