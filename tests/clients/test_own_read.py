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
    (tmp_path / "mine.py").write_text(LOCUSTFILE.format(settings=settings, error=error))
    with hostile() as server:
        command = [sys.executable, "-m", "locust", "-f", "mine.py", "--headless", "-t", "60s", "--host", server.url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2, done.stderr
    assert f"raised {error.partition('(')[0].removeprefix('gevent.')}" in done.stdout + done.stderr
