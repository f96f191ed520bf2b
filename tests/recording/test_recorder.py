"""The recorder on its own: behind a source of load that is not the workers, and behind none.

Each script runs in a process of its own, which gevent patches.
"""

import json
import subprocess
import sys
import textwrap

from support.faults import STEADY
from support.runs import Run, rows, scenario_file, slothound
from support.sim import simulator

SET_UP = """
from gevent import monkey; monkey.patch_all()
import json, sys
from pathlib import Path

import gevent, requests
from msgspec.structs import replace

from slothound import clock
from slothound.recording.observer import Observer
from slothound.recording.recorder import AttemptRecorder, Recorder
from slothound.recording.poll_schedule import Sampler
from slothound.records.types import Attempt, Request
from slothound.records.writer import RunWriter
from slothound.servers.adapters import detect
from slothound.servers.control_client import ControlClient
from slothound.servers.poller import Poller


class Log(Observer):
    wants_ledger, polls, snapshot, ended = True, 0, None, []

    def polled(self, result):
        self.polls += 1

    def tick(self, live):
        self.snapshot = live.snapshot

    def requests_ended(self, requests):
        self.ended = [*self.ended, *(request.seed for request in requests)]


url, log = sys.argv[1], Log()
adapter = detect(ControlClient(url))
facts = adapter.facts(None)
recorder = Recorder(RunWriter.claim(Path(sys.argv[2]), "alone"), [log])
recorder.begin("alone", "run", facts, {}, {})


def start(scenario):
    attempt = Attempt(1, 1, 1, {}, scenario, facts, 1, clock.now(), clock.now())
    sampler = Sampler(Poller(adapter, facts, None), 30, silence_s=(0.2, 0.2))
    recording = AttemptRecorder(recorder, attempt, sampler)
    recording.start()
    return recording
"""


def result_of(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def recorded(script, url, path):
    return result_of(SET_UP + textwrap.dedent(script), url, path)


def test_it_records_a_server_with_no_scenario_no_worker_and_no_locust(tmp_path):
    script = """
    recording = start({})
    while log.polls < 3 or log.snapshot is None:
        gevent.sleep(0.05)
        recording.tick()
    recording.write_end(recording.stop())
    recorder.close()
    unwanted = ("locust", "slothound.control", "slothound.locust_bridge", "slothound.clients")
    (records,) = recorder.folder.records()
    print(json.dumps([log.polls, records.polls.height, [name for name in sys.modules if name.startswith(unwanted)]]))
    """
    with simulator(tmp_path, parallel=3) as sim:
        polls, read_back, unwanted = recorded(script, sim.url, tmp_path / "run")
    assert unwanted == []
    assert sim.received() == []
    assert len(rows(tmp_path / "run/polls.csv")) == polls == read_back
    samples = [(row["slot"], row["busy"]) for row in rows(tmp_path / "run/slots.csv")]
    assert samples == [(0, False), (1, False), (2, False)] * polls
    (attempt,) = Run(tmp_path / "run").attempts
    assert attempt["stopped_at"] and attempt["problems"] == []


def test_a_new_source_of_load_has_only_to_hand_in_its_records(tmp_path):
    script = """
    recording = start({"clients": {"toy": {"kind": "buffered"}}})
    request = Request(1, 1, "toy", "buffered", "here", "measure", 77, "lost", clock.now(), clock.now(), stream=False)
    recording.add_requests([], [request])
    body = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 7, "ignore_eos": True, "seed": 77}
    tokens = requests.post(f"{url}/v1/chat/completions", json=body, timeout=30).json()["usage"]["completion_tokens"]
    recording.add_requests([replace(request, outcome="completed", closed_at=clock.now(), output_tokens=tokens)])
    recording.write_end(recording.stop())
    print(json.dumps([log.ended, recorder.analyse_last().records.requests["output_tokens"].to_list()]))
    """
    with simulator(tmp_path) as sim:
        assert recorded(script, sim.url, tmp_path / "run") == [[77], [7]]
    assert [line["seed"] for line in sim.received()] == [77]
    assert [(row["seed"], row["outcome"]) for row in rows(tmp_path / "run/in_flight.csv")] == [(77, "lost")]
    assert [(row["seed"], row["outcome"]) for row in rows(tmp_path / "run/requests.csv")] == [(77, "completed")]


def test_a_run_analyses_each_attempt_once_and_reports_what_its_folder_does(tmp_path):
    script = """
    import locust, atexit, json
    from slothound import cli
    from slothound.analysis import attempt

    analysed, analyse_all = [], attempt.analyse_all

    def counted(records):
        analysed.extend(each.attempt.key for each in records)
        return analyse_all(records)

    attempt.analyse_all = counted
    atexit.register(lambda: print(json.dumps(analysed)))
    try:
        cli.main()
    except SystemExit:
        pass
    """
    workload = STEADY["workload"] | {"headers": {"X-Team": "not-for-the-folder"}}
    scenario = scenario_file(tmp_path, STEADY | {"duration": 1, "workload": workload, "sweep": {"users": [1, 2]}})
    analysed = result_of(textwrap.dedent(script), "run", scenario, "--sim", "--out", tmp_path / "run")
    assert analysed == [[each["cell"], each["attempt"]] for each in Run(tmp_path / "run").attempts]
    reports = [tmp_path / "run" / name for name in ("summary.json", "report.md", "report.html")]
    written = [path.read_text() for path in reports]
    assert not any("not-for-the-folder" in text for text in written)
    slothound("report", tmp_path / "run")
    assert [path.read_text() for path in reports] == written
