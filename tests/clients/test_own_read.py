"""A `read` of the user's own, under plain `locust -f`."""

import subprocess
import sys

import pytest

from support.hostile import hostile

LOCUSTFILE = """
import gevent
from slothound.users import FastReader

class Mine(FastReader):
    settings = {settings}

    def read(self, stream, rng):
        raise {error}
"""


def locust(folder, text):
    (folder / "mine.py").write_text(text)
    with hostile() as server:
        command = [sys.executable, "-m", "locust", "-f", "mine.py", "--headless", "-t", "60s", "--host", server.url]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"arrivals": {"rate": 20}}, "KeyError('oops')"),
        ({"batch": {"items": 1000}}, "KeyError('oops')"),
        ({}, "gevent.Timeout(None, 'oops')"),
    ],
    ids=["arrivals", "batch", "closed loop"],
)
def test_what_it_raises_ends_the_run_under_every_schedule(tmp_path, settings, error):
    done = locust(tmp_path, LOCUSTFILE.format(settings=settings, error=error))
    assert done.returncode == 2, done.stderr
    assert f"raised {error.partition('(')[0].removeprefix('gevent.')}" in done.stdout + done.stderr


def test_a_worker_that_cannot_prepare_says_why(tmp_path):
    broken = "from slothound.clients.runtime import ClientRuntime\nClientRuntime.__init__ = lambda *_: 1 / 0\n"
    done = locust(tmp_path, LOCUSTFILE.format(settings={}, error="KeyError") + broken)
    assert done.returncode == 3, done.stderr
    assert "cannot run cell 1: it raised ZeroDivisionError" in done.stdout + done.stderr
