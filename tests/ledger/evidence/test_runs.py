"""Runs on servers that show no slots, against what the simulator or the test's own server logged."""

import json
import shutil
import signal
import subprocess
from dataclasses import replace
from functools import partial

import pytest

from audit.audits import audit, in_parallel
from ledger.evidence.batching import Job, batching
from slothound.ledger.ledger import snapshot_of
from slothound.records.reader import RunFolder
from support.runs import COMMAND, Run, rows, run, scenario_file, slothound
from support.sim import simulator

pytestmark = [pytest.mark.crowded, pytest.mark.xdist_group("evidence-runs")]

GRACE_S = 1
CHAT = {"kind": "fast", "workload": {"output_tokens": 20}}
QUITTER = {"kind": "abandoning", "after": "600ms", "think_time": "1s"}
BACKEND = {"kind": "buffered", "timeouts": {"total": "600ms"}, "think_time": "1s"}


def scenario(tokens, **keys):
    clients = {"chat": CHAT, "quitter": QUITTER, "backend": BACKEND}
    workload = {"prompt_tokens": 64, "output_tokens": tokens}
    return {"clients": clients, "workload": workload, "duration": "7s", "grace": GRACE_S, **keys}


def on_simulator(folder, document, **settings):
    folder.mkdir()
    with simulator(folder, **{"slots": False, "tokens_per_s": 200} | settings) as sim:
        found = run(folder, document, "--url", sim.url, code=None)
    found.jobs = [
        Job(each["received_at"], each["stream"], each["started_at"], each["released_at"]) for each in sim.truth()
    ]
    return found


def on_batching(folder, document, **ways):
    folder.mkdir()
    with batching(**ways) as server:
        found = run(folder, document, "--url", server.url, code=None)
    found.jobs = server.jobs
    return found


def interrupted(folder):
    """The exit codes, and the cell before and after `resume`."""
    folder.mkdir()
    path = scenario_file(folder, scenario(900, clients={"chat": CHAT, "backend": BACKEND}, duration="4s"))
    with simulator(folder, slots=False, tokens_per_s=200, parallel=8) as sim:
        command = [*COMMAND, "run", path, "--url", sim.url, "--out", folder / "run"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            assert any("a probe now tries" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            process.communicate()
        before, resumed = Run(folder / "run").cells[0], slothound("resume", folder / "run")
    return (process.returncode, resumed.returncode), before, Run(folder / "run").cells[0]


def on_audit(folder):
    with batching(runs_on=(False,), socket="kept") as server:
        return audit(folder, "--url", server.url, only=["buffered-disconnect-quiet"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, gated = tmp_path_factory.mktemp("runs"), {"gates": ["verdict == clean"]}
    sweep = {"sweep": {"clients.backend.stream": [False, True]}}
    one = {"clients": {"chat": CHAT, "backend": BACKEND}, "duration": "5s"}
    anonymous = {"workload": {"output_tokens": 900, "body": {"seed": None}}}
    queueing = {
        "clients": {"chat": CHAT | {"workload": {"output_tokens": 150}}, "backend": BACKEND | {"start_after": 0.2}}
    }
    cases = {
        "gauge": partial(on_simulator, document=scenario(900, **gated, **sweep), parallel=8),
        "canary": partial(on_simulator, document=scenario(900, **gated), parallel=4, metrics=False),
        "healthy": partial(on_simulator, document=scenario(900, **gated), parallel=1, metrics=False, profile="fixed"),
        "off": partial(on_simulator, document=scenario(900, **gated, probe_hang_ups=False), parallel=8),
        "blind": partial(on_simulator, document=scenario(20, clients={"chat": CHAT}, duration="3s"), metrics=False),
        "no_ids": partial(on_simulator, document=scenario(900, **one) | anonymous, slots=True, parallel=8),
        "queue": partial(on_batching, document=scenario(500, **one | queueing), slots=1, deaf_in_queue=True),
        "audit": on_audit,
        "interrupted": interrupted,
        "sockets": partial(on_batching, document=scenario(120), runs_on=(False,), socket="kept"),
        "gateway": partial(on_batching, document=scenario(250, **one), runs_on=(False,), gauge="shared"),
        "lingering": partial(on_batching, document=scenario(250, **one), socket="lost", gauge="stale"),
        "terse": partial(on_batching, document=scenario(250, **one), runs_on=(False,), slots=1, ends_after=230),
    }
    return in_parallel(**{name: partial(case, folder / name) for name, case in cases.items()})


def verdicts(cell):
    return {name: (client["verdict"], client["evidence"]) for name, client in cell["clients"].items()}


def true_leaked_s(found, client):
    """In the first cell. No request carries an id, so each is paired with a job by the order in which they came."""
    attempt = [each for each in found.attempts if each["cell"] == 1][-1]
    start_at, end_at, streams = attempt["window_start_at"], attempt["window_end_at"], client != "backend"
    sent = sorted(
        (row for row in found.requests(cell=1) if row["stream"] == streams and row["sent_at"]),
        key=lambda row: row["sent_at"],
    )
    jobs = [
        job
        for job in sorted(found.jobs, key=lambda job: job.received_at)
        if job.stream == streams and job.received_at > start_at
    ]
    return sum(
        max(0, min(job.ended_at, end_at) - max(job.started_at, row["closed_at"]) - GRACE_S)
        for row, job in zip(sent, jobs, strict=False)
        if row["client"] == client and row["outcome"] in ("timed_out", "abandoned") and job.started_at
    )


@pytest.mark.parametrize(("name", "evidence"), [("gauge", "gauge"), ("canary", "canary"), ("sockets", "sockets")])
def test_the_buffered_client_alone_is_blamed_and_the_bounds_hold_the_truth(runs, name, evidence):
    found = runs[name]
    cell = found.cells[0]
    assert verdicts(cell)["backend"] == ("leak", evidence), found.stdout
    assert [verdicts(cell)[other][0] for other in ("chat", "quitter")] == ["clean", "clean"], found.stdout
    assert (cell["verdict"], cell["evidence"]) == ("leak", evidence)
    low, high = cell["bounds"]["clients.backend.leaked_s"]
    assert low - 0.1 <= true_leaked_s(found, "backend") <= high + 0.1
    assert true_leaked_s(found, "backend") > 1
    assert [cell[figure] for figure in ("states", "tokens_for_nobody", "orphaned_share")] == [None] * 3


def test_sockets_count_the_leak_and_a_canary_only_bounds_it(runs):
    counted, bounded = (runs[name].cells[0]["clients"]["backend"] for name in ("sockets", "canary"))
    assert 0 < counted["leaked_requests"] <= counted["hang_ups"]
    assert runs["sockets"].cells[0]["bounds"]["clients.backend.leaked_s"][0] > 0
    assert (counted["leaked_share"], bounded["leaked_s"], bounded["leaked_requests"]) == (None, None, None)


def test_gates_and_exit_codes_follow(runs):
    assert [gate["status"] for gate in runs["gauge"].summary["gates"]] == ["fail", "pass"]
    assert [runs[name].code for name in ("gauge", "canary", "healthy", "off")] == [1, 1, 0, 3]


def test_a_server_that_cancels_is_clean_by_its_canary(runs):
    found = runs["healthy"]
    assert set(verdicts(found.cells[0]).values()) == {("clean", "canary")}, found.stdout
    assert true_leaked_s(found, "backend") == 0


def test_a_leak_behind_closed_sockets_and_a_shared_gauge_shows_in_the_pace(runs):
    found = runs["gateway"]
    assert verdicts(found.cells[0])["backend"] == ("leak", "pace"), found.stdout
    assert true_leaked_s(found, "backend") > 1


def test_kept_sockets_and_a_stale_gauge_blame_nobody(runs):
    found = runs["lingering"]
    assert verdicts(found.cells[0])["backend"] == ("clean", "pace"), found.stdout
    assert any("CLOSE_WAIT" in (poll["sockets"] or "") for poll in rows(found.path / "polls.csv"))
    assert true_leaked_s(found, "backend") == 0


def test_an_answer_that_ends_by_itself_is_not_taken_for_a_cancel(runs):
    client = runs["terse"].cells[0]["clients"]["backend"]
    assert client["verdict"] != "clean", runs["terse"].stdout


def test_with_the_probe_off_nothing_is_sent_and_nobody_is_blamed(runs):
    found = runs["off"]
    assert not (found.path / "probes").exists()
    assert max(job.received_at for job in found.jobs) < found.attempts[-1]["stopped_at"] + 1
    assert [found.cells[0]["clients"][name]["verdict"] for name in ("quitter", "backend")] == ["unknown"] * 2
    assert "probe_hang_ups" in found.stdout


def test_with_no_hang_up_and_no_gauge_there_is_no_probe_and_no_verdict(runs):
    found = runs["blind"]
    assert (found.cells[0]["verdict"], found.cells[0]["leaked_share"], found.summary["probes"]) == (
        "unknown",
        None,
        None,
    )
    assert "start llama-server with --slots" in found.cells[0]["reason"]


def test_slots_that_show_no_id_leave_it_to_the_gauge(runs):
    assert verdicts(runs["no_ids"].cells[0])["backend"] == ("leak", "gauge"), runs["no_ids"].stdout


def test_an_audit_reads_sockets_and_pace_and_report_reads_them_again(runs, tmp_path):
    found = runs["audit"]
    check = found.checks["buffered-disconnect-quiet"]
    assert (found.code, check["verdict"], check["source"]) == (1, "fail", "sockets"), found.stdout
    assert any(each["measured_here"] and "had stopped within" in each["text"] for each in check["remedy"])
    copy = shutil.copytree(found.path, tmp_path / "copy", ignore=shutil.ignore_patterns("audit.json"))
    assert slothound("report", copy).returncode == 1
    assert json.loads((copy / "audit.json").read_text()) == found.result


def test_a_server_that_stops_running_requests_and_runs_closed_queued_ones_is_not_clean(runs):
    found = runs["queue"]
    assert true_leaked_s(found, "backend") > 1
    assert verdicts(found.cells[0])["backend"] == ("leak", "canary"), found.stdout
    assert "closed in the queue" in found.cells[0]["clients"]["backend"]["reason"]


def test_a_probe_runs_once_outside_the_windows_and_says_what_it_added(runs):
    found = runs["gauge"]
    sent, load = rows(found.path / "probes/requests.csv"), found.summary["probes"]
    assert (load["probes"], load["requests"]) == (2, len(sent))
    assert load["asked_tokens"] == sum(row["asked_tokens"] for row in sent)
    assert f"added {len(sent)} requests" in " ".join(found.stdout.split())
    for attempt in found.attempts:
        assert not any(
            row["sent_at"] < attempt["stopped_at"] and row["closed_at"] > attempt["started_at"] for row in sent
        )
        earlier = [job for job in found.jobs if job.received_at < attempt["started_at"]]
        assert all(job.ended_at < attempt["started_at"] for job in earlier if job.started_at)


def test_report_gives_the_same_from_a_copy(runs, tmp_path):
    found = runs["sockets"]
    copy = shutil.copytree(found.path, tmp_path / "copy", ignore=shutil.ignore_patterns("summary.json"))
    assert slothound("report", copy).returncode == 0
    assert Run(copy).summary == found.summary


@pytest.mark.parametrize("name", ["gauge", "canary", "sockets"])
def test_taking_experiments_or_polls_away_never_clears_the_leak(runs, name):
    whole = next(each for each in RunFolder(runs[name].path).records() if each.attempt.valid)
    experiments = whole.probes["backend.buffered"]
    fewer = [experiments[:index] + experiments[index + 1 :] for index in range(len(experiments))]
    fewer += [experiments[:count] for count in range(len(experiments))]
    fewer += [[replace(each, polls=each.polls[:count]) for each in experiments] for count in (0, 1, 2, 3)]
    for polls in (whole.polls, whole.polls[:1], whole.polls[::2]):
        for left in fewer:
            records = replace(whole, polls=polls, probes=whole.probes | {"backend.buffered": left})
            clients = snapshot_of(records).account.clients
            assert clients["backend"].verdict != "clean"
            assert "leak" not in (clients["chat"].verdict, clients["quitter"].verdict)


def test_compare_finds_the_new_leak(runs):
    done = slothound("compare", runs["healthy"].path, runs["canary"].path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "backend was clean, and now leaks" in " ".join(done.stdout.split())


def test_a_damaged_probe_is_refused(runs, tmp_path):
    copy = shutil.copytree(runs["canary"].path, tmp_path / "copy")
    lines = (copy / "probes/requests.csv").read_text().splitlines(keepends=True)
    (copy / "probes/requests.csv").write_text("".join(lines[:-3]))
    done = slothound("report", copy)
    assert (done.returncode, "probes/requests.csv" in done.stderr) == (2, True)
    assert json.loads((copy / "summary.json").read_text()) == runs["canary"].summary


def test_an_interrupted_probe_leaves_the_cell_valid_and_is_finished_on_resume(runs):
    codes, before, after = runs["interrupted"]
    assert (codes, before["valid"], before["verdict"]) == ((130, 0), True, "unknown")
    assert (after["verdict"], after["attempts"], after["ttft"]) == ("leak", before["attempts"], before["ttft"])
