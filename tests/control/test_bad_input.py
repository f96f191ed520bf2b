"""What can be known before the load gets one message and its exit code, and no request is sent."""

import os
import signal
import socket
import sys

import pytest

from support.faults import STEADY, STEADY_SIMULATOR, background, started
from support.llama import free_port
from support.runs import scenario_file, slothound
from support.sim import simulator

KEY = "a-key-for-this-test"


def refused(folder, code, *arguments, scenario=STEADY, env=None):
    """The message, once it is clear that the command left no run behind."""
    done = slothound("run", scenario_file(folder, scenario), "--out", folder / "run", *arguments, env=env)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert not (folder / "run/run.json").exists()
    assert not (folder / "run/truth.jsonl").exists() or not (folder / "run/truth.jsonl").read_text()
    (message,) = (line for line in done.stderr.splitlines() if not line.startswith("Starting "))
    return message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--sim", "--set", "clients.chat.kind=quick"], "clients.chat.kind"),
        (["--sim", "--workers", 0], "--workers 0 leaves nobody to send the load"),
        (["--sim", "--expect-workers", 2], "--expect-workers needs --bind"),
        (["--sim", "--bind", "127.0.0.1:http"], "is not HOST:PORT"),
        (["--sim", "--ssh", "far", "--ssh-command", "ssh 'open"], "quote that is not closed"),
        ([], "There is no server to test. Give --url"),
        (["--model", "tiny", "--llama-server", "/nowhere/llama-server"], "is not a program that can be run"),
    ],
)
def test_wrong_arguments(tmp_path, arguments, words):
    assert words in refused(tmp_path, 2, *arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("arguments", [["--workers", 0], ["--ssh", " "], ["--bind", "127.0.0.1:http"]])
def test_a_bad_worker_option_creates_no_folder(tmp_path, arguments):
    done = slothound("run", scenario_file(tmp_path, STEADY), "--sim", "--out", tmp_path / "runs/first", *arguments)
    assert done.returncode == 2
    assert done.stderr.startswith(arguments[0])
    assert not (tmp_path / "runs").exists()


def test_llama_server_is_not_installed(tmp_path):
    assert "brew install llama.cpp" in refused(tmp_path, 2, "--model", "tiny", env={"PATH": str(tmp_path)})


def test_a_prompt_too_long_for_a_later_cell_is_refused_before_any_launch(tmp_path):
    scenario = STEADY | {"sweep": {"server.ctx_size": [8192, 512]}}
    assert "a slot's context holds 64 tokens" in refused(tmp_path, 2, "--sim", scenario=scenario)
    assert not (tmp_path / "run").exists()


def test_an_unreachable_server(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    assert f"Cannot reach {url}: Connection refused" in refused(tmp_path, 3, "--url", url)


def test_ports_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another server.host or server.port" in refused(tmp_path, 3, "--sim", f"--set=server.port={port}")
        assert f"cannot listen on 127.0.0.1:{port}" in refused(tmp_path, 3, "--sim", "--bind", f"localhost:{port}")


def test_a_bad_key_a_long_prompt_and_a_frozen_server(tmp_path):
    with simulator(tmp_path, api_key=KEY, **STEADY_SIMULATOR) as sim:
        message = refused(tmp_path, 2, "--url", sim.url, env={"SLOTHOUND_API_KEY": "another-key"})
        assert "wants a valid API key" in message
        assert "another-key" not in message

        scenario, env = STEADY | {"sweep": {"workload.prompt_tokens": [32, 5000]}}, {"SLOTHOUND_API_KEY": KEY}
        message = refused(tmp_path, 2, "--url", sim.url, scenario=scenario, env=env)
        assert "prompt_tokens is up to 5,000" in message
        assert "holds 4,096 tokens" in message

        os.kill(sim.pid, signal.SIGSTOP)
        try:
            message = refused(tmp_path, 3, "--url", sim.url, "--set", "server.hang_timeout=1s", env=env)
        finally:
            os.kill(sim.pid, signal.SIGCONT)
        assert "no answer to /health in 1 s" in message
        assert sim.received() == []


@pytest.mark.parametrize("name", ["run.json", "report.html"])
def test_a_folder_in_use_is_never_overwritten(tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    done = slothound("run", scenario_file(tmp_path, STEADY), "--sim", "--out", tmp_path / "run")
    assert done.returncode == 2
    assert "already holds" in done.stderr
    assert {path.name: path.read_text() for path in (tmp_path / "run").iterdir()} == {name: "mine"}


def test_a_worker_of_another_version_is_refused(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    old = "import slothound; slothound.__version__ = '0.0.0'; from slothound.cli import main; main()"
    with (
        background([sys.executable, "-c", old, "worker", "--controller", address]),
        started(tmp_path, STEADY, "--sim", "--bind", address, "--expect-workers", 1) as running,
    ):
        run = running.finish(3)
    assert "runs slothound 0.0.0" in run.stderr
    assert "Install one version on both" in run.stderr
    assert run.truth("received") == {}
