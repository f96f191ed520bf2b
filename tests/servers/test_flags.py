"""`server.flags` against the --help of real builds, each of which must take the arguments that come out."""

import subprocess

import pytest

from slothound.errors import BadInput
from slothound.scenario.loading.loader import load
from slothound.scenario.target import Server
from slothound.servers.adapters import launch_command
from slothound.servers.launch.commands import simulator
from slothound.servers.launch.llama_server import shares_context
from support.components import llama_server


def arguments(build, **keys):
    """Those after `-hf REPO`."""
    return launch_command(Server(hf="org/repo", binary=llama_server(build), **keys))[3:]


@pytest.mark.real
@pytest.mark.parametrize(
    ("flags", "old", "new"),
    [
        ({"batch-size": 128, "keep": None}, "--batch-size 128", None),
        ({"--ubatch_size": "2k", "b": 64.0}, "--ubatch-size 2000 --batch-size 64", None),
        ({"temp": 0.5, "keep": -1}, "--temp 0.5 --keep -1", None),
        ({"flash-attn": True}, "--flash-attn on", None),
        ({"fa": False, "cpu-strict": True}, "--flash-attn off --cpu-strict 1", None),
        ({"mlock": True, "swa-full": False}, "--mlock", None),
        ({"mmap": False}, "--no-mmap", None),
        ({"mmap": True}, "", "--mmap"),
        ({"no-mmap": False}, "", "--mmap"),
        ({"cont-batching": "off"}, "--no-cont-batching", None),
        ({"kvu": False}, "", "--no-kv-unified"),
        ({"control-vector-layer-range": [1, 2]}, "--control-vector-layer-range 1 2", None),
    ],
)
def test_each_build_gets_its_own_spelling(flags, old, new):
    for build, expected in ((6999, old), (9222, old if new is None else new)):
        words = arguments(build, flags=flags)
        assert words == ["--metrics", "--slots", *expected.split()]
        assert subprocess.run([llama_server(build), *words, "--version"], capture_output=True).returncode == 0


@pytest.mark.real
def test_a_flag_replaces_one_that_slothound_adds():
    assert arguments(9222, flags={"slots": False, "metrics": False}) == ["--no-slots"]
    tiny = launch_command(Server(model="tiny", binary=llama_server(), flags={"t": 2}))
    assert (tiny.count("--threads"), tiny[-2:]) == (1, ["--threads", "2"])


@pytest.mark.real
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"flags": {"bach-size": 1}}, r"flags.bach-size is not a flag of .*llama-6999.* Did you mean batch-size\?"),
        ({"flags": {"sleep-idle-seconds": 1}}, "is not a flag of"),
        ({"flags": {"batch-size": True}}, r"takes a value \(N\)"),
        ({"flags": {"batch-size": "1,024"}}, "comma"),
        ({"flags": {"mlock": 7}}, "takes no value"),
        ({"flags": {"batch-size": 1, "b": 2}}, "flags.b is also set by server.flags.batch-size"),
        ({"flags": {"batch-size": 1}, "args": ["-b", "2"]}, "is also set by server.args"),
    ],
)
def test_what_the_build_would_not_take_is_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        arguments(6999, **keys)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("server.flags.api-key=hunter2", "Set SLOTHOUND_API_KEY"),
        ("sweep.server.flags.hf_token=[hunter2]", "Set HF_TOKEN"),
        ("server.flags={'api-key hunter2': true}", "not a flag's name"),
        ("server.flags.host=0.0.0.0", "which server.host sets"),
        ("server.flags.np=2", "which server.parallel sets"),
    ],
)
def test_secrets_and_our_own_flags_are_refused(override, words):
    with pytest.raises(BadInput, match=words) as refusal:
        load("ci-smoke", [override])
    assert "hunter2" not in str(refusal.value)


def test_the_simulator_heeds_the_flags_that_it_has(tmp_path):
    scenario = load(
        "ci-smoke", ["simulator.batch_size=64", "server.flags.batch-size=1k", "server.flags.mlock=true"]
    ).base
    assert '"batch_size": 1000' in " ".join(simulator(scenario, tmp_path))


def test_flags_cannot_be_swept_on_a_running_server():
    with pytest.raises(BadInput, match="is a launch setting"):
        load("ci-smoke", ["sweep.server.flags.batch-size=[1, 2]"], {"server.url": "localhost:1"})


@pytest.mark.parametrize(
    ("flags", "shared"),
    [({}, True), ({"np": 2}, False), ({"np": 2, "kvu": True}, True), ({"np": 2, "kvu": False}, False)],
)
def test_flags_tell_whether_the_slots_share_one_context(flags, shared):
    assert shares_context(Server(flags=flags)) == shared
