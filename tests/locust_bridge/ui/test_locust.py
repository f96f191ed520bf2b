"""The user classes under plain `locust -f`."""

import json
from collections import Counter
from pathlib import Path

import psutil
import pytest

from influx.influxd import influxdb
from support.llama import free_port
from support.runs import Run, rows
from support.sim import simulator

SHIPPED = Path(__file__).parents[3] / "locustfiles"
NEWCOMER = """
from slothound.users import FastReader

class Chat(FastReader):
    weight = 3
    settings = {"workload": {"output_tokens": 12}, "think_time": "100ms"}

class Peek(FastReader):
    settings = {"think_time": "100ms"}

    def read(self, stream, rng):
        stream.read(tokens=3)
        stream.hang_up("seen_enough")
"""


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    with simulator(tmp_path_factory.mktemp("sim"), parallel=16, profile="fixed") as running:
        yield running


def _locustfile(folder, text=NEWCOMER):
    (folder / "mine.py").write_text(text)
    return "mine.py"


def _the_run(folder):
    (path,) = folder.glob("runs/*")
    return Run(path)


def _assert_newcomer_ran(run):
    assert {row["output_tokens"] for row in run.requests(client="Chat", outcome="completed")} == {12}
    assert {row["reason"] for row in run.requests(client="Peek") if row["outcome"] != "cut"} == {"seen_enough"}
    assert Counter(name for name, _ in {(row["client"], row["user"]) for row in run.all_requests}) == {
        "Chat": 3,
        "Peek": 1,
    }


@pytest.mark.real
def test_a_newcomers_file_runs_headless_and_streams_to_influxdb(program, sim, tmp_path):
    with influxdb(tmp_path) as influx:
        bucket = influx.bucket()
        arguments = ["-f", _locustfile(tmp_path), "--host", sim.url, "--headless", "-u", 4, "-r", 10, "-t", 4]
        arguments += ["--json-file", "stats", "--html", "locust.html", "--slothound-influx", influx.url]
        with program(tmp_path, "locust", *arguments, page=False, env=bucket.env) as locust:
            code = locust.wait()
        (streamed,) = bucket.rows("SELECT count(seed) FROM request")
    run = _the_run(tmp_path)
    _assert_newcomer_ran(run)
    assert code == run.summary["exit_code"]
    assert streamed["count"] == len(run.all_requests)
    assert f"The reports are in runs/{run.path.name}" in locust.output
    counted = {(row["name"], row["method"]): row for row in json.loads((tmp_path / "stats.json").read_text())}
    assert counted["Chat", "total"]["num_requests"] == len(run.requests(client="Chat", outcome="completed"))
    assert not any(row["num_failures"] for row in counted.values())


def test_a_master_and_a_worker_with_the_page(program, sim, tmp_path):
    file, port = _locustfile(tmp_path), free_port()
    with (
        program(tmp_path, "locust", "-f", file, "--worker", "--master-port", port, page=False) as worker,
        program(tmp_path, "locust", "-f", file, "--master", "--master-bind-port", port) as master,
    ):
        sockets = psutil.Process(master.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        master.until(lambda answer: answer["worker_count"] == 1, "/worker-count")
        assert "There is no server to test" in master.swarm(4)["message"]
        assert "class of the locustfile" in master.swarm(1, {"Peek": ("lazy", {})}, host=sim.url)["message"]
        assert master.swarm(4, host=sim.url, html_file="named.html")["success"]
        master.until(lambda stats: {"total", "hang-up"} <= {row["method"] for row in stats["stats"]}, "/stats/requests")
        master.interrupt()
        assert worker.wait() == 0
    run = _the_run(tmp_path)
    _assert_newcomer_ran(run)
    assert {problem["kind"] for problem in run.attempts[0]["problems"]} <= {"generator_lag"}
    assert not (tmp_path / "named.html").exists()


SHAPE = """
from locust import LoadTestShape

class Steps(LoadTestShape):
    ticks = iter([(1, 100), (8, 100), (8, 100)])

    def tick(self):
        return next(self.ticks, None)
"""


@pytest.mark.parametrize("shaped", [False, True])
def test_the_shipped_files_run(program, sim, tmp_path, shaped):
    """The mix goes through --processes, and the single kinds follow a load shape."""
    singles = [path for path in sorted(SHIPPED.glob("*.py")) if path.name != "mix.py"]
    files = [*singles, _locustfile(tmp_path, SHAPE)] if shaped else [SHIPPED / "mix.py"]
    mode = [] if shaped else ["-r", 10, "-t", 3, "--processes", 1]
    port = free_port()
    arguments = ["-f", ",".join(map(str, files)), "--host", sim.url, "--master-bind-port", port, "--master-port", port]
    with program(tmp_path, "locust", *arguments, "--headless", *mode, page=False) as locust:
        locust.wait()
    run = _the_run(tmp_path)
    kinds = {"Chat": "fast", "Phone": "lazy", "Tab": "stalled", "Quitter": "abandoning", "Backend": "buffered"}
    assert {row["client"]: row["kind"] for row in run.all_requests} == kinds | (
        {"Skimmer": "stalled"} if shaped else {}
    )
    assert [row["users"] for row in rows(run.path / "user_counts.csv")] == ([1, 8] if shaped else [5])
    assert (run.path / "report.html").exists()


def _own(body):
    return f"from locust import *\nfrom slothound.users import FastReader\nclass Chat(FastReader):\n    {body}\n"


@pytest.mark.parametrize(
    ("text", "arguments", "code", "message"),
    [
        (NEWCOMER, ["--host", "htp:/local host"], 2, "--host: The URL must be an http:// or https:// address"),
        (NEWCOMER, ["--host", "CLOSED"], 3, "Cannot reach http://127.0.0.1:"),
        (NEWCOMER, ["--host", "CLOSED", "-u", 1], 2, "the clients need at least 2 (Chat 1, Peek 1)"),
        (_own("settings = {'think_tim': 1}"), [], 2, "Did you mean think_time?"),
        (_own("wait_time = between(1, 2)"), [], 2, "mine.py: Chat has a wait_time"),
    ],
    ids=["bad host", "closed port", "too few users", "misspelt", "wait_time"],
)
def test_bad_input_gets_one_message(program, tmp_path, text, arguments, code, message):
    arguments = [f"127.0.0.1:{free_port()}" if each == "CLOSED" else each for each in arguments]
    with program(tmp_path, "locust", "-f", _locustfile(tmp_path, text), "--headless", *arguments, page=False) as locust:
        assert locust.wait() == code
    assert locust.output.count(message) == 1
    assert not list(tmp_path.glob("runs/*"))
