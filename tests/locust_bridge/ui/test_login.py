"""The page's password: where there is one, and that nothing answers without it."""

import re
import subprocess
import sys
import time
from base64 import b64encode

import pytest

from locust_bridge.network import HUB, machines
from support import browser

TOKEN = "0f3c9d2e71b84a65-own"
PATHS = ("/", "/logs", "/stats/requests", "/stats/report", "/slothound/live", "/slothound/static/page.js", "/nowhere")
LOCUSTFILE = "from slothound.users import FastReader\nclass Chat(FastReader):\n    pass\n"
ASK = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=60)
connection.request("GET", "/slothound/live", headers={"Authorization": f"Bearer {sys.argv[2]}"} if sys.argv[2] else {})
print(connection.getresponse().status)
"""


def _basic(password):
    return {"Authorization": "Basic " + b64encode(f"anyone:{password}".encode()).decode()}


def _generated(ui):
    return re.search(r"Give any user name, and: (\S+)", ui.output)[1]


@pytest.mark.real
def test_a_token_from_the_environment_guards_every_route_and_is_never_shown(program, tmp_path):
    with program(tmp_path, "slothound ui", "--sim", "--workers", 0, env={"SLOTHOUND_WEB_TOKEN": TOKEN}) as ui:
        for wrong in ({}, _basic(""), _basic(TOKEN[:-1]), _basic("é"), {"Authorization": "Bearer"}):
            assert {ui.ask(path, headers=wrong)[0] for path in PATHS} == {401}
            assert ui.ask("/swarm", {"user_count": 5, "spawn_rate": 1}, wrong)[0] == 401
        assert not list(tmp_path.glob("runs/*"))
        assert ui.ask("/", headers=_basic(TOKEN) | {"Origin": "http://other.test"})[0] == 403
        texts = [ui.ask(path, headers={"Authorization": f"Bearer {TOKEN}"}) for path in PATHS[:-1]]
        assert {status for status, _, _ in texts} == {200}
        credentials = {"username": "me", "password": TOKEN}
        with browser.chromium() as chromium, browser.visit(chromium, ui.url, http_credentials=credentials) as visit:
            visit.page.get_by_role("group", name="chat").wait_for()
        assert visit.errors == []
    assert TOKEN not in ui.output + "".join(text for _, _, text in texts)


def test_a_page_that_answers_to_any_name_gets_a_password(program, tmp_path):
    with program(tmp_path, "slothound ui", "--sim", "--workers", 0, "--web-allowed-hosts", "*") as ui:
        assert ui.ask("/slothound/live", headers={"Host": "rebound.test"})[0] == 401
        status, _, logs = ui.ask("/logs", headers=_basic(_generated(ui)))
    assert (status, _generated(ui) in logs) == (200, False)


def test_a_short_token_is_refused(program, tmp_path):
    env = {"SLOTHOUND_WEB_TOKEN": "hunter2"}
    with program(tmp_path, "slothound ui", "--sim", "--workers", 0, "--web-port", 0, page=False, env=env) as ui:
        assert ui.wait() == 2
    assert "16 characters" in ui.output
    assert "hunter2" not in ui.output


@pytest.mark.real
def test_a_master_beyond_loopback_needs_the_workers_secret(program, tmp_path):
    (tmp_path / "mine.py").write_text(LOCUSTFILE)
    arguments = ["-f", "mine.py", "--master", "--master-bind-host", HUB]
    with machines() as (hub, *_), program(tmp_path, "locust", *arguments, prefix=hub.prefix) as master:
        assert master.wait() == 2
    assert "SLOTHOUND_WORKER_SECRET" in master.output


@pytest.mark.real
@pytest.mark.parametrize(
    "words", ["slothound ui|--sim --workers 0 --web-host 0.0.0.0", "locust|-f mine.py --web-host *"]
)
def test_another_machine_needs_the_generated_password(program, tmp_path, words):
    command, arguments = words.split("|")
    (tmp_path / "mine.py").write_text(LOCUSTFILE)
    with machines() as (hub, other, _), program(tmp_path, command, *arguments.split(), prefix=hub.prefix) as ui:

        def status(token=""):
            ask = [*other.prefix, sys.executable, "-c", ASK, f"{HUB}:{ui.url.rpartition(':')[2]}", token]
            return subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip()

        while not (refused := status()):
            assert ui.process.poll() is None
            time.sleep(0.5)
        assert (refused, status("x" * 24), status(_generated(ui))) == ("401", "401", "200")
