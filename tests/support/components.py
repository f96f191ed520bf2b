"""Finds the real programs that tests run. A missing one skips the test, or fails it if SLOTHOUND_TEST_ALL is set.

SLOTHOUND_TEST_COMPONENTS names the folder that .ci/run fills.
"""

import os
import shutil
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("SLOTHOUND_TEST_COMPONENTS", Path(__file__).parents[2] / ".components"))


def missing(reason):
    if os.environ.get("SLOTHOUND_TEST_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    path = os.pathsep.join([str(FOLDER / "tools/bin"), str(FOLDER / f"{name}/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def trained_model():
    """SmolLM2-135M-Instruct, which on one thread is about as slow as a large model on a Mac."""
    path = FOLDER / "trained.gguf"
    return path if path.exists() else missing("the trained model is not installed (see .ci/run)")


def llama_server(build=9222):
    """Builds differ in what they leak, so a test names its build and never takes the one on PATH."""
    path = FOLDER / f"llama-{build}/bin/llama-server"
    return str(path) if path.exists() else missing(f"llama-server build {build} is not installed (see .ci/run)")
