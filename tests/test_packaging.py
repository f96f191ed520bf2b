"""Installed outside the checkout, from a wheel and from a git URL, it runs a shipped scenario by name."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.components import missing, program

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.real  # pip fetches the build backend


def from_wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def from_git(folder):
    program("git")
    return f"git+file://{ROOT}" if (ROOT / ".git").exists() else missing("this is not a git checkout")


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_finds_a_leak(tmp_path, source):
    # Its dependencies come from this environment by PYTHONPATH, which leaves out the checkout's editable install.
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(tmp_path)]
    subprocess.run(install, check=True, capture_output=True)
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")},
        "check": True,
        "capture_output": True,
        "text": True,
    }

    shipped = Path(subprocess.run([python.with_name("slothound"), "files"], **options).stdout.strip())
    assert shipped.is_relative_to(tmp_path)
    assert {path.name for path in shipped.iterdir()} == {"scenarios", "dashboards", "deploy", "locustfiles"}
    assert {path.suffix for path in (shipped / "deploy").iterdir()} == {".yml", ".service", ".plist"}

    settings = ["--set", "duration=6", "--set", "drain=0", "--set", "sweep=null"]
    subprocess.run([python.with_name("slothound"), "run", "leak-hunt", "--sim", "--out", "run", *settings], **options)
    assert json.loads((tmp_path / "run/summary.json").read_text())["cells"][0]["verdict"] == "leak"
    assert (tmp_path / "run/report.html").stat().st_size > 100_000
