"""A worker's limit on open files. Each test runs in a subprocess, whose limit and platform it changes."""

import json
import subprocess
import sys
import textwrap

import pytest


def result_of(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(json.dumps, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)


@pytest.mark.parametrize(("backend", "capped"), [("", True), ("kqueue", False)])
def test_on_macos_a_worker_stays_within_what_select_can_watch(backend, capped):
    returned, in_force, hard = result_of(
        """
        import json, os, resource, sys
        from slothound.file_limit import limit_worker_files

        sys.platform, os.environ["GEVENT_BACKEND"] = "darwin", json.loads(sys.argv[1])
        print(json.dumps([limit_worker_files(), *resource.getrlimit(resource.RLIMIT_NOFILE)]))
        """,
        backend,
    )
    if 0 < hard <= 1024:
        pytest.skip("this machine's own limit is lower")
    assert (returned == in_force == 1024) if capped else (in_force >= returned > 1024)
