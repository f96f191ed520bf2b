"""Installing on a Mac compiles nothing: each pinned version has a wheel for Apple Silicon.

The oldest Python and the newest are the ones that lack them, and each takes half a minute to try.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PINS = [Requirement(line) for line in (Path(__file__).parents[1] / "constraints.txt").read_text().splitlines()]


@pytest.mark.real
@pytest.mark.xdist_group("wheels")
@pytest.mark.parametrize("python", ["3.11", "3.15"])
def test_every_pin_has_a_wheel(tmp_path_factory, python):
    # pip judges a marker by the interpreter that it runs on, whatever it downloads for.
    mac = {"sys_platform": "darwin", "python_version": python}
    pins = [f"{pin.name}{pin.specifier}" for pin in PINS if not pin.marker or pin.marker.evaluate(mac)]
    assert len(pins) == len({pin.name for pin in PINS})
    target = ["--python-version", python, "--platform", "macosx_14_0_arm64", "--only-binary", ":all:"]
    folder = tmp_path_factory.getbasetemp() / "wheels"
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder, *target, *pins]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
