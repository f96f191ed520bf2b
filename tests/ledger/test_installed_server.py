"""Whatever llama-server is on PATH, such as Homebrew's. Builds differ in what they leak, so only this much is asked."""

import shutil

import pytest

from support.components import llama_server
from support.runs import run

pytestmark = [pytest.mark.real, pytest.mark.heavy, pytest.mark.xdist_group("real-leaks")]


def test_leak_hunt_reaches_a_verdict_and_streaming_is_clean(tmp_path):
    installed = shutil.which("llama-server")
    arguments = ["--model", "tiny", "--llama-server", installed or llama_server(), "--set", "duration=15"]
    buffered, streamed = (
        cell["clients"]["backend"]["verdict"] for cell in run(tmp_path, "leak-hunt", *arguments).cells
    )
    assert buffered in (("leak", "clean") if installed else ("leak",))
    assert streamed == "clean"
