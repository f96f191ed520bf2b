"""`server.command`: any server is launched from a template, kept to loopback, and ended with all that it started."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from servers.fake_server import cell, prepared
from slothound.errors import BadInput
from slothound.scenario.loading.loader import load
from slothound.servers.launch.server_process import LaunchFailed
from slothound.servers.manager import TargetOptions, check_target
from support.components import missing
from support.runs import COMMAND, Run, json_lines, run, scenario_file, slothound

STAND_IN = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]
LISTENING = [*STAND_IN, "${host}", "${port}"]
CHAT = {"chat": {"kind": "fast", "think_time": "200ms"}}


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_NOTES", str(path := tmp_path / "notes.jsonl"))
    return path


def survivors(notes, patience_s=0):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids, deadline = [pid for each in json_lines(notes) for pid in each["pids"]], time.monotonic() + patience_s
    assert pids
    while (left := list(filter(is_running, pids))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


@contextmanager
def under_way(tmp_path, scenario, started):
    """A run whose progress has said `started`."""
    command = [*COMMAND, "run", scenario_file(tmp_path, scenario), "--out", tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(started in line.lower() for line in process.stderr)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_all_its_processes_end_however_the_run_does(tmp_path, notes, ending):
    with under_way(tmp_path, {"server": {"command": LISTENING}, "clients": CHAT}, "cell 1") as process:
        assert len(survivors(notes)) == 3
        process.send_signal(ending)
        process.wait(60)
    assert survivors(notes, patience_s=30 * (ending == signal.SIGKILL)) == []


def test_a_sweep_of_servers_with_their_own_flags_and_models_is_resumed(tmp_path, notes):
    flags = {"size": 128.0, "on": True, "off": False, "unset": None, "j": {"a": [1]}, "range": [1, "${parallel}"]}
    servers = [
        {"command": LISTENING, "flags": flags, "parallel": 3, "env": {"ITS_API_KEY": "${SLOTHOUND_API_KEY}"}},
        {"command": ["STAND_IN_MODEL=first second", *LISTENING], "model_name": "second"},
    ]
    with under_way(tmp_path, {"clients": CHAT, "duration": 2, "sweep": {"server": servers}}, "cell 2") as process:
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert slothound("resume", tmp_path / "run").returncode == 0
    result, first = Run(tmp_path / "run"), json_lines(notes)[0]
    assert first["flags"] == ["--size", "128", "--on", "-j", '{"a": [1]}', "--range", "1", "3"]
    assert {each["cell"]: each["server"]["model"] for each in result.attempts} == {1: "only", 2: "second"}
    assert [(each["valid"], each["error_share"]) for each in result.cells] == [(True, 0)] * 2
    assert not any(first["key"].encode() in file.read_bytes() for file in result.path.rglob("*") if file.is_file())
    assert survivors(notes) == []


@pytest.mark.real
def test_one_that_listens_beyond_loopback_is_stopped(tmp_path, notes):
    """In a network of its own, which has nothing but loopback."""
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        missing("no network namespace can be made")
    scenario = scenario_file(tmp_path, {"server": {"command": [*STAND_IN, "0.0.0.0", "${port}"]}, "clients": CHAT})
    done = subprocess.run([*isolated, *COMMAND, "run", scenario], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, survivors(notes)) == (2, [])
    assert "since it listened on 0.0.0.0" in done.stderr


def test_one_that_exits_is_reported_in_its_own_words(tmp_path):
    server = {"command": "sh -c 'echo unknown flag $1; exit 2' ${port}", "flags": {"nope": True}}
    with pytest.raises(LaunchFailed, match=r"(?s)Could not start sh: it exited with code 2.*unknown flag --nope"):
        prepared(tmp_path, cell(None, server=server))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["server.command=ollama serve"], r"is not told where to listen.*OLLAMA_HOST=\$\{host\}:\$\{port\}"),
        (["server.command=sh ${prot}"], "Did you mean port"),
        (["server.command=sh ${port} ${hf}"], "server.hf is not set"),
        (["server.command=sh ${port} 'open"], "quote that is not closed"),
        (["server.command=no-such-program ${port}"], "'no-such-program' is not a program"),
        (["server.command=A=${port}"], "'' is not a program"),
        (["server.command=sh ${port}", "server.host=192.0.2.1"], "is not a loopback address"),
        (["server.command=sh ${port} --api_key=hunter2"], "is --api-key, a secret"),
        (["server.command=LITELLM_MASTER_KEY=hunter2 sh ${port}"], "is LITELLM_MASTER_KEY, a secret"),
        (["server.command=sh -c 'vllm --api-key hunter2' ${port}"], "is --api-key, a secret"),
        (["server.command=sh ${port} ${SLOTHOUND_API_KEY}"], "Pass it in server.env"),
        (["server.env.HF_TOKEN=hunter2"], "Set HF_TOKEN in the environment"),
        (["server.command=sh ${port} ${model}", "server.model=org/name"], "no file or folder .*org/name"),
        (["server.env.A-B=1"], "not a variable's name"),
    ],
)
def test_bad_commands_are_refused_before_any_launch(overrides, words):
    with pytest.raises(BadInput, match=words) as refusal:
        check_target(load("ci-smoke", overrides).base, TargetOptions())
    assert "hunter2" not in str(refusal.value)


def test_a_setting_that_the_command_does_not_use_is_refused(tmp_path):
    command = "server.command=sh ${port}"
    with pytest.raises(BadInput, match="so --model would change nothing"):
        load("ci-smoke", [command], {"server.model": "tiny"})
    refused = run(tmp_path, "ci-smoke", "--set", command, "--set", "sweep.server.parallel=[1, 2]", code=2)
    assert "server.parallel is not used by server.command" in refused.stderr


def test_the_command_line_has_the_last_word():
    def servers(name, overrides, target):
        return [each.scenario.server for each in load(name, overrides, target).cells]

    (attached,) = servers("ci-smoke", ["server.command=sh ${port}"], {"server.url": "localhost:1"})
    assert attached.command is None
    both = servers("upgrade-check", ["sweep.server.command=[null, 'sh ${port}']"], {"server.model": "tiny"})
    assert [each.command for each in both] == [None, ["sh", "${port}"]]
    assert len(servers("upgrade-check", ["sweep.server.url=[localhost:1, localhost:2]"], {})) == 2
    builds = servers("upgrade-check", [], {"sweep.server.binary": ["old/llama-server", "llama-server"]})
    assert [each.binary for each in builds] == [os.fspath(Path.cwd() / "old/llama-server"), "llama-server"]
