"""What the page refuses: bad values, other sites, and secrets for a server that was not named at start."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import browser
from support.llama import free_port
from support.runs import scenario_file
from support.sim import simulator

pytestmark = pytest.mark.xdist_group("ui-guards")

KEY, TEAM = "sk-3f9a1c77", "team-51d0e2"
MARKUP = "<img src=x onerror=alert(1)>"
SCENARIO = {
    "name": MARKUP,
    "description": MARKUP,
    "workload": {"output_tokens": 10, "headers": {"X-Team": "${SLOTHOUND_TEAM}", "X-Plain": "yes"}},
    "clients": {"chat": {"kind": "fast", "think_time": "100ms"}, "job": {"kind": "buffered", "think_time": "100ms"}},
}


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    with simulator(tmp_path_factory.mktemp("sim"), api_key=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def ui(program, sim, tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("ui"), {"SLOTHOUND_API_KEY": KEY, "SLOTHOUND_TEAM": TEAM}
    arguments = [scenario_file(folder, SCENARIO), "--url", sim.url, "--workers", 0, "--web-allowed-hosts", "rig.test"]
    with program(folder, "slothound ui", *arguments, env=env) as running:
        yield running


@contextmanager
def other_server():
    """A server that fails every completion with markup. Yields its URL and the headers of each request."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, dict(self.headers)))
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps({"error": {"message": MARKUP}}).encode()
            self.send_response(500 if "completions" in self.path else 200 if self.path == "/health" else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def chat(**values):
    return {"clients": {"chat": ("fast", {key.replace("__", "."): text for key, text in values.items()})}}


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"users": 1}, "the clients need at least 2 (chat 1, job 1)"),
        ({"users": "2.5"}, "Number of users must be a whole number"),
        ({"users": "many"}, "Number of users must be a number"),
        ({"users": 10**9}, "at most 100,000"),
        ({"spawn_rate": 0}, "Ramp up must be from"),
        ({"spawn_rate": "nan"}, "Ramp up must be a number"),
        ({"run_time": "soon"}, "Run time must be"),
        ({"host": "ftp://127.0.0.1"}, "must be an http:// or https:// address"),
        ({"scenario": "scenario.yaml"}, "is not on offer"),
        ({"scenario": "duration-cap"}, "--model"),
        ({"cell": 2}, "has no cell '2'"),
        ({"clients": {}}, "there is no client"),
        ({"clients": {MARKUP: ("fast", {})}}, "name"),
        ({"clients": {"chat": ("shell", {})}}, "clients.chat.kind must be one of"),
        (chat(workload__prompts="scenario.yaml"), "cannot be set from the page"),
        (chat(workload="{prompts: scenario.yaml}"), "cannot be set from the page"),
        (chat(workload__output_tokens="-5"), "clients.chat.workload.output_tokens"),
        (chat(workload__output_tokens=""), "clients.chat.workload.output_tokens"),
        (chat(workload__output_tokens="1,500"), "comma"),
        (chat(workload__prompt_tokens="100k"), "slot"),
        (chat(timeouts__total="[1"), "clients.chat.timeouts.total"),
        (chat(think_time="1" * 2000), "cannot be read"),
    ],
)
def test_a_bad_value_is_refused_before_any_load(ui, sim, form, message):
    before = len(sim.received()), list(ui.folder.glob("runs/*"))
    answer = ui.swarm(**{"users": 2} | form)
    assert not answer["success"]
    assert message in answer["message"]
    assert (len(sim.received()), list(ui.folder.glob("runs/*"))) == before


def test_a_host_that_does_not_answer_is_named(ui):
    url = f"http://127.0.0.1:{free_port()}"
    assert f"Cannot reach {url}" in ui.swarm(2, host=url)["message"]


@pytest.mark.parametrize(
    "headers",
    [{"Host": "rebound.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_other_sites_can_neither_read_nor_start(ui, headers):
    for path in ("/", "/stats/requests", "/logs", "/slothound/live", "/slothound/menu"):
        status, answered, _ = ui.ask(path, headers=headers)
        assert status == 403
        assert "Access-Control-Allow-Origin" not in answered
    assert ui.ask("/swarm", {"user_count": 2, "spawn_rate": 1}, headers)[0] == 403
    assert ui.json("/slothound/live")["phase"] == "idle"


def test_links_and_known_names_reach_the_page_and_frames_do_not(ui):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in ({"Host": "localhost"}, {"Host": "rig.test"}, link):
        status, answered, _ = ui.ask("/", headers=headers)
        assert (status, answered["X-Frame-Options"], answered["Access-Control-Allow-Origin"]) == (200, "DENY", None)
    assert ui.ask("/", headers=link | {"Sec-Fetch-Dest": "iframe"})[0] == 403
    assert ui.ask("/user", {})[0] == 403
    assert ui.ask("/swarm", {"clients": "x" * 300_000})[0] == 413


def test_the_key_goes_to_the_given_server_and_never_to_the_page(ui, sim):
    assert ui.swarm(2, host=f"{sim.url}/v1/")["success"]
    ui.until(lambda stats: stats["stats"][-1]["num_requests"] > 2, "/stats/requests")
    run = ui.stop()
    assert {row["outcome"] for row in run.all_requests} - {"cut"} == {"completed"}
    paths = ("/", "/logs", "/stats/requests", "/stats/report", "/slothound/live", "/slothound/menu", "/slothound/mix")
    answers = [ui.ask(path) for path in paths]
    assert {status for status, _, _ in answers} == {200}
    texts = [text for _, _, text in answers] + [path.read_text() for path in run.path.glob("*.*")]
    assert not any(KEY in text or TEAM in text for text in texts)


def test_a_server_typed_into_the_page_gets_no_secret(ui):
    with other_server() as (url, heard):
        assert ui.swarm(2, host=url)["success"]
        ui.until(lambda stats: stats["errors"], "/stats/requests")
        ui.stop()
    assert {"/health", "/v1/chat/completions"} <= {path for path, _ in heard}
    assert all(headers["X-Plain"] == "yes" for _, headers in heard)
    assert KEY not in str(heard)
    assert TEAM not in str(heard)


@pytest.mark.real
def test_names_and_server_errors_stay_text(ui):
    with other_server() as (url, _):
        assert ui.swarm(2, host=url)["success"]
        ui.until(lambda stats: stats["errors"], "/stats/requests")
        ui.stop()
    with browser.chromium() as chromium, browser.visit(chromium, f"{ui.url}/?tab=failures") as visit:
        page = visit.page
        page.get_by_role("cell", name=f"HTTP 500: {MARKUP}").first.wait_for()
        page.get_by_role("tab", name="Slots").click()
        page.get_by_role("table", name="Runs").get_by_text(MARKUP).first.wait_for()
        page.get_by_text("No slots to show").wait_for()
        page.get_by_role("button", name="New").click()
        page.locator(".sh-mix p").get_by_text(MARKUP).wait_for()
        assert page.locator("img[src=x]").count() == 0
    assert visit.errors == []
