"""The launchd file and the systemd unit start the same watch, with options that the command has."""

import configparser
import plistlib
import shlex
import shutil
import subprocess

import pytest
import typer.main

from slothound.cli import app
from slothound.shipped_files import shipped

UNIT, PLIST = shipped("deploy") / "slothound-watch.service", shipped("deploy") / "slothound.watch.plist"


@pytest.fixture
def home(tmp_path):
    """Its `slothound` prints its key and its arguments."""
    home = tmp_path / "a home"
    files = {".local/bin/slothound": '#!/bin/sh\nprintf "%s\\n" "$SLOTHOUND_API_KEY" "$@"\n'}
    files |= {".config/slothound/env": "SLOTHOUND_API_KEY=the-key\n", "Library/Logs/other.log": ""}
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
        (home / name).chmod(0o700)
    return home


def test_both_start_a_watch_whose_options_parse(home):
    agent = plistlib.loads(PLIST.read_bytes())
    assert agent["Label"] == PLIST.stem and agent["KeepAlive"]
    subprocess.run(agent["ProgramArguments"], env={"HOME": str(home)}, check=True)
    key, *arguments = (home / "Library/Logs/slothound-watch.log").read_text().splitlines()
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    assert [word.replace("%h", str(home)) for word in shlex.split(unit["Service"]["ExecStart"])[1:]] == arguments
    given = typer.main.get_command(app).commands[arguments[0]].make_context("watch", arguments[1:]).params
    assert (key, given["prometheus_port"], given["duration"]) == ("the-key", 9477, None)


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    if not (analyze := shutil.which("systemd-analyze")):
        pytest.skip("there is no systemd here")
    (tmp_path / UNIT.name).write_text(
        UNIT.read_text().replace("ExecStart=%h/.local/bin/slothound", "ExecStart=/bin/sh")
    )
    done = subprocess.run([analyze, "verify", tmp_path / UNIT.name], capture_output=True, text=True)
    assert done.returncode == 0 and UNIT.name not in done.stderr, done.stderr
